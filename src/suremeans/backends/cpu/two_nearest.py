"""Each row's two nearest among some chosen rows: see `protocol.TwoNearest`."""

import numpy as np

from suremeans.util.types import Floats, Integers

from .coverage import draw_rows
from .kernels.seeding import swapping
from .row_lists import numbered
from .screens import exact_nanoseconds
from .shard import Shard


class ShardTwoNearest:
    def __init__(self, shard: Shard, chosen: Integers) -> None:
        self._shard, self._centers, n = shard, shard.rows.take(chosen), shard.shape[0]
        self._two = swapping.Ranking(*np.zeros((2, n), np.int32), *np.empty((2, n)))
        self._rank(numbered(0, n))

    def weigh_draw(self, uniform: float) -> tuple[int, float, Floats] | None:
        shard, losses = self._shard, np.zeros(len(self._centers))
        drawn = draw_rows(self._two.first, shard.weights, np.array([uniform]), shard.threads)
        if drawn is None:
            return None
        self._drawn = shard.rows.take(drawn)
        self._distances, _ = shard.measure(self._drawn, np.zeros(shard.shape[0], np.int32))
        saving = swapping.weigh_swaps(self._distances, shard.weights, self._two, losses)
        return int(drawn[0]), saving, losses

    def swap(self, position: int) -> None:
        self._centers[position], stale = self._drawn[0], np.empty(len(self._distances), np.uint32)
        if count := swapping.replace_center(self._distances, position, self._two, stale):
            self._rank(stale[:count])

    def _rank(self, ids: Integers) -> None:
        shard, k = self._shard, len(self._centers)
        centers = shard.screens.exact(self._centers)

        def task(start: int, stop: int) -> None:
            block, at = shard.rows.read(ids[start:stop])
            swapping.rank_afresh(block, at, ids[start:stop], centers, k, self._two)

        shard.threads.map(task, shard.screens.spans(k * exact_nanoseconds(shard.rows), len(ids)))
