"""More rows than there will be centres, each standing for the rows nearest to it."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from suremeans.backends.cpu.rows import SparseRows, dense_rows
from suremeans.backends.cpu.shard import Shard
from suremeans.util.types import Floats, Integers

_MOST_VALUES = 1 << 22  # of rows made dense at once


class Pool:
    def __init__(self, shard: Shard, ids: Integers) -> None:
        self._shard, n = shard, shard.rows.shape[0]
        self.ids: Integers = np.empty(0, np.uint32)
        self.distances, self._owners = np.full(n, np.inf), np.zeros(n, np.int32)
        self.add(ids)

    def _batches(self, ids: Integers) -> list[Integers]:
        size = max(1, _MOST_VALUES // self._shard.rows.shape[1])
        return [ids[start : start + size] for start in range(0, len(ids), size)]

    def add(self, ids: Integers) -> None:
        for batch in self._batches(ids):
            nearest = self._shard.nearest(self._shard.rows.take(batch))
            won = nearest.squared_distances < self.distances
            self.distances[won] = nearest.squared_distances[won]
            self._owners[won] = nearest.labels[won] + len(self.ids)
            self.ids = np.append(self.ids, batch)

    def summary(self) -> tuple[Integers, Shard]:
        """The pool's distinct rows, and a shard of them, weighted by what they stand for."""
        shard = self._shard
        weights = np.bincount(self._owners, shard.weights if len(shard.weights) else None)
        in_use = np.flatnonzero(weights)
        ids, held = self.ids[in_use], weights[in_use].astype(np.float64)
        if not shard.screens.is_sparse:
            return ids, Shard(dense_rows(shard.rows.take(ids)), held, shard.threads)
        blocks = [sparse.csr_array(shard.rows.take(batch)) for batch in self._batches(ids)]
        return ids, Shard(SparseRows(sparse.vstack(blocks), shard.threads), held, shard.threads)

    def masses(self) -> Floats:
        """Each row's weight times its squared distance to the pool."""
        weights = self._shard.weights
        return (
            np.where(weights > 0, self.distances, 0) * weights if len(weights) else self.distances
        )

    def count_distinct(self) -> int:
        return int(np.count_nonzero(np.bincount(self._owners)))
