"""Polishing centres on batches of rows, by stochastic gradient descent with momentum.

Where each centre has many rows, a part of them shows the way nearly as well as all. So a pass buys
several steps, and their noise, which fades as the steps shorten, shakes the centres out of shallow
minima. No centre travels far: the coarse structure must be right already.
"""

from __future__ import annotations

import math

import numpy as np

from suremeans.algorithms.search.budget import Budget
from suremeans.backends.cpu import subsets
from suremeans.backends.cpu.screens import Lookup
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.cpu.tally import Sums
from suremeans.util.types import Floats, Integers, Labels

_MOMENTUM = 0.5
_ROWS_PER_CENTER, _ROWS_PER_CALL = 32, 2048  # the fewest in a batch


def suits(shard: Shard, k: int) -> bool:
    """Whether clusters are so large that moving single rows has no edge over batches."""
    needed = max(k * max(200, 8 * shard.rows.shape[1]), 8 * _ROWS_PER_CALL)
    return shard.count >= needed and not shard.screens.is_sparse


def polish(
    shard: Shard, centers: Floats, effort: int, rng: np.random.RandomState, budget: Budget
) -> Floats:
    """`effort` counts levels from the default, at which the batches add up to two passes."""
    k, steps = len(centers), round((14 + 2.7 * math.sqrt(len(centers))) * 1.6**effort)
    passes = 2 * 2.2 ** min(effort, 2)
    size = max(_ROWS_PER_CENTER * k, _ROWS_PER_CALL, int(passes * shard.count / steps))
    steps = min(steps, budget.most_sweeps)
    velocity, largest = np.zeros(centers.shape), np.finfo(centers.dtype).max
    labels = np.empty(shard.rows.shape[0], np.int32)
    for step, ids in zip(range(steps), subsets.draws(shard, size, rng), strict=False):
        if budget.monitor.is_late():
            break
        means = shard.metric.project(_means(shard, ids, centers, labels))
        pull = np.subtract(means, centers, dtype=np.float64)
        velocity = _MOMENTUM * velocity + pull
        ahead = centers + (1 - step / steps) * (pull + _MOMENTUM * velocity)
        centers = shard.metric.project(ahead.clip(-largest, largest).astype(centers.dtype))
    return centers


def _means(shard: Shard, ids: Integers, centers: Floats, labels: Labels) -> Floats:
    """One Lloyd step on these rows, which count once each. `labels` is scratch space."""
    lookup, rows = Lookup(shard.screens, centers), shard.rows

    def task(part: Integers) -> Sums:
        total = Sums.of_nothing(*centers.shape)
        step = min(rows.most_per_read, int(2e6 / lookup.nanoseconds) + 64)
        for piece in (part[start : start + step] for start in range(0, len(part), step)):
            lookup.search(piece, labels)
            total.add_rows(rows, piece, labels.take(piece))
        return total

    work = len(ids) * lookup.nanoseconds
    count = 1 if work < 1e5 else 2 if work < 2e6 else max(8, int(work / 2e7))
    first, *others = shard.threads.each(task, np.array_split(ids, count))
    for other in others:
        first.add(other)
    return first.divided(centers, shard.threads)
