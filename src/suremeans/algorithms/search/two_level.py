"""A start for thousands of centres: cluster coarsely, then cluster within each coarse cluster.

Each row meets about 2√k centres instead of k, and the coarse clusters run side by side.
"""

from collections.abc import Callable

import numpy as np

from suremeans.backends.protocol import Resident
from suremeans.util.types import Floats, Integers

# Clusters some rows into so many, and returns the centres and their sizes.
Solver = Callable[[Resident, int, np.random.RandomState], tuple[Floats, Floats]]


def two_level(
    rows: Resident, k: int, coarse: Floats, solver: Solver, rng: np.random.RandomState
) -> tuple[Floats, Floats]:
    groups = rows.grouping(rows.nearest(coarse), len(coarse)).groups()
    # A group's claim on centres is its weight times its radius. In many dimensions the radii are
    # alike, so the weight decides.
    claims = np.sqrt([group.weight * group.cost for group in groups])
    quotas = _apportion(claims, np.array([group.size for group in groups]), k)
    seeds = rng.randint(2**31, size=len(groups))

    def task(at: int) -> tuple[Floats, Floats]:
        return solver(groups[at].rows(), int(quotas[at]), np.random.RandomState(seeds[at]))

    parts = rows.threads.each(task, range(len(groups)))
    centers, sizes = map(np.concatenate, zip(*parts, strict=True))
    return centers, sizes


def _apportion(claims: Floats, limits: Integers, total: int) -> Integers:
    """Shares in proportion to the claims, each at least one and at most its limit."""
    limits = np.minimum(limits, total)
    owners = np.repeat(np.arange(len(claims)), limits)
    ranks = np.arange(len(owners)) - (limits.cumsum() - limits)[owners]
    priorities = np.where(ranks == 0, np.inf, np.nan_to_num(claims[owners] / (ranks + 0.5)))
    winners = np.argsort(-priorities, kind="stable")[:total]
    return np.bincount(owners[winners], minlength=len(claims))
