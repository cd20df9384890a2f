"""Polishing centres on batches of rows, by stochastic gradient descent with momentum.

Where each centre has many rows, a part of them shows the way nearly as well as all. So a pass buys
several steps, and their noise, which fades as the steps shorten, shakes the centres out of shallow
minima. No centre travels far: the coarse structure must be right already.
"""

import math

import numpy as np

from suremeans.algorithms.search.budget import Budget
from suremeans.backends.protocol import Resident
from suremeans.util.types import Floats

_MOMENTUM = 0.5
_ROWS_PER_CENTER, _ROWS_PER_CALL = 32, 2048  # the fewest in a batch


def suits(rows: Resident, k: int) -> bool:
    """Whether clusters are so large that moving single rows has no edge over batches."""
    needed = max(k * max(200, 8 * rows.shape[1]), 8 * _ROWS_PER_CALL)
    return rows.count >= needed and not rows.is_sparse


def polish(
    rows: Resident, centers: Floats, effort: int, rng: np.random.RandomState, budget: Budget
) -> Floats:
    """`effort` counts levels from the default, at which the batches add up to two passes."""
    k, steps = len(centers), round((14 + 2.7 * math.sqrt(len(centers))) * 1.6**effort)
    passes = 2 * 2.2 ** min(effort, 2)
    size = max(_ROWS_PER_CENTER * k, _ROWS_PER_CALL, int(passes * rows.count / steps))
    steps = min(steps, budget.most_sweeps)
    velocity, largest = np.zeros(centers.shape), np.finfo(centers.dtype).max
    for step, ids in zip(range(steps), rows.subsets.batches(size, rng, in_turn=True), strict=False):
        if budget.monitor.is_late():
            break
        means = rows.metric.project(rows.batch_means(ids, centers))
        pull = np.subtract(means, centers, dtype=np.float64)
        velocity = _MOMENTUM * velocity + pull
        ahead = centers + (1 - step / steps) * (pull + _MOMENTUM * velocity)
        centers = rows.metric.project(ahead.clip(-largest, largest).astype(centers.dtype))
    return centers
