"""K-means++ followed by local search (Lattanzi and Sohler, 2019).

A step draws one row by D², and swaps it for the centre that is missed least if that lowers the
cost. O(k log log k) steps make the expected cost a constant times the optimum. The number taken
here, k⌈ln ln k⌉, has that order, but its factor is a practical one and not the proof's.
"""

from __future__ import annotations

import math

import numpy as np

from suremeans.algorithms.seeding.d_squared import d_squared
from suremeans.backends.cpu.coverage import draw_rows
from suremeans.backends.cpu.kernels.seeding.swapping import (
    TwoNearest,
    admit,
    rank_afresh,
    weigh_swaps,
)
from suremeans.backends.cpu.rows import numbered
from suremeans.backends.cpu.screens import exact_nanoseconds
from suremeans.backends.cpu.shard import Shard
from suremeans.util.types import Floats, Integers

_ROUNDING = 1 + 1e-12  # a swap that saves no more than this is a tie


def default_steps(k: int) -> int:
    return k * math.ceil(math.log(math.log(max(k, 3))))


def local_search(
    shard: Shard, k: int, rng: np.random.RandomState, steps: int | None = None
) -> Integers:
    chosen = d_squared(shard, k, rng, trials=1)
    n, centers = shard.rows.shape[0], shard.rows.take(chosen)
    two = TwoNearest(np.zeros(n, np.int32), np.zeros(n, np.int32), np.empty(n), np.empty(n))
    _rank(shard, numbered(0, n), centers, two)
    only_center, stale = np.zeros(n, np.int32), np.empty(n, np.uint32)
    for _ in range(default_steps(k) if steps is None else steps):
        drawn = draw_rows(two.first, shard.weights, rng.random_sample(1), shard.threads)
        if drawn is None:
            break
        candidate, losses = shard.rows.take(drawn), np.zeros(k)
        distances, _ = shard.measure(candidate, only_center)
        saving = weigh_swaps(distances, shard.weights, two, losses)
        j = int(losses.argmin())
        if saving > losses[j] * _ROUNDING:
            chosen[j], centers[j] = drawn[0], candidate[0]
            _rank(shard, stale[: admit(distances, j, two, stale)], centers, two)
    return chosen


def _rank(shard: Shard, ids: Integers, centers: Floats, two: TwoNearest) -> None:
    prepared, k = shard.screens.exact(centers), len(centers)

    def task(start: int, stop: int) -> None:
        block, at = shard.rows.read(ids[start:stop])
        rank_afresh(block, at, ids[start:stop], prepared, k, two)

    if len(ids):
        shard.threads.map(task, shard.screens.spans(k * exact_nanoseconds(shard.rows), len(ids)))
