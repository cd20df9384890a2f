"""A start for thousands of centres: cluster coarsely, then cluster within each coarse cluster.

Each row meets about 2√k centres instead of k, and the coarse clusters run side by side.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from suremeans.backends.cpu.shard import Shard
from suremeans.backends.cpu.subsets import members_of
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers

# Clusters some rows into so many, and returns the centres and their sizes.
Solver = Callable[[Shard, int, np.random.RandomState], tuple[Floats, Floats]]


def two_level(
    shard: Shard, k: int, coarse: Floats, solver: Solver, rng: np.random.RandomState
) -> tuple[Floats, Floats]:
    nearest = shard.nearest(coarse)
    weights = shard.weights if len(shard.weights) else np.ones(shard.count)
    members = [ids[weights[ids] > 0] for ids in members_of(nearest.labels, len(coarse))]
    members = [ids for ids in members if len(ids)]
    # Weight times radius: the weight alone in high dimension, with more for cells that are spread.
    claims = [
        np.sqrt(weights[ids].sum() * (weights[ids] * nearest.squared_distances[ids]).sum())
        for ids in members
    ]
    quotas = _apportion(np.array(claims), np.array([len(ids) for ids in members]), k)
    seeds = rng.randint(2**31, size=len(members))

    def task(cell: int) -> tuple[Floats, Floats]:
        ids, alone = members[cell], Threads(1)
        rows = shard.alike(shard.rows.subset(ids, alone), weights[ids], alone)
        return solver(rows, int(quotas[cell]), np.random.RandomState(seeds[cell]))

    parts = shard.threads.each(task, range(len(members)))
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
