"""The incumbent: the best clustering known, which may be better than the caller's.

The searches start from it, and its cost tells them how much a bound could still gain.
"""

from typing import Any, NamedTuple

import numpy as np

from suremeans.algorithms.settings import Settings
from suremeans.algorithms.solve import solve
from suremeans.backends.cpu.build import shard_of
from suremeans.backends.protocol import Assignment
from suremeans.certificates.check.problem import Problem
from suremeans.certificates.deadline import Deadline
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Labels

CLOSED = 1e-6  # a gap not worth narrowing
_FLOAT64 = np.dtype(np.float64)
_MOST_CENTER_VALUES = 10_000_000  # a fit holds about ten copies of its centres


class Incumbent(NamedTuple):
    centers: Floats
    labels: Labels
    distances: Floats  # squared, from each row to its centre
    cost: float

    def gap(self, bound: float) -> float:
        """The share of the cost that the bound leaves open."""
        return 1 - max(bound, 0) / self.cost if self.cost > 0 else 0.0


def assign(table: Any, weights: Floats | None, centers: Floats, threads: Threads) -> Assignment:
    if centers.ndim != 2 or centers.shape[1] != table.shape[1] or len(centers) == 0:
        raise ValueError(f"centers has shape {centers.shape}, but X has {table.shape[1]} columns.")
    if weights is not None and weights.shape != table.shape[:1]:
        raise ValueError(f"sample_weight has shape {weights.shape}: expected one per row.")
    shard = shard_of(table, weights, threads=threads)
    return shard.nearest(np.ascontiguousarray(centers, _FLOAT64))


def incumbent_of(problem: Problem, centers: Floats) -> Incumbent:
    nearest = assign(problem.rows, problem.weights, centers, problem.threads)
    return Incumbent(centers, nearest.labels, nearest.squared_distances, nearest.cost)


def improve(problem: Problem, incumbent: Incumbent, deadline: Deadline) -> Incumbent:
    """The better of the incumbent and a fit of our own, made in a small share of the time left.

    A fit makes several passes whatever its time limit, so when time is short it gets a sample.
    """
    rows, weights, (n, d), k = problem.rows, problem.weights, problem.rows.shape, problem.k
    seconds_per_row = 2e-7 + 1e-9 * rows.size / n * (10 + k)
    count = int(min(n, (0.15 * deadline.left - 1e-7 * k * d) / seconds_per_row))
    if count < min(n, 10 * k) or k * d > _MOST_CENTER_VALUES:
        return incumbent
    if count < n:
        ids = np.random.default_rng(0).choice(n, count, replace=False)
        rows, weights = rows[ids], weights[ids]
    settings = Settings(k, "k-means++", _FLOAT64, effort=5, time_limit=0.04 * deadline.left)
    fit = solve(
        shard_of(rows, weights, threads=problem.threads), settings, np.random.RandomState(0)
    )
    found = incumbent_of(problem, fit.centers)
    return found if found.cost < incumbent.cost else incumbent
