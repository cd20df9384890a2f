"""Fewer rows, or fewer columns, that can stand in for a shard: see `protocol.Subsets`."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from suremeans.backends.protocol import Resident
from suremeans.util.types import Floats, Integers

from .coverage import draw_rows
from .draws import stratified
from .row_lists import numbered
from .rows import SparseRows, dense_rows
from .shard import Shard


class ShardSubsets:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    def of(self, ids: Integers, weights: Floats | None = None) -> Resident:
        return self._shard.derived(self._shard.rows.subset(ids, self._shard.threads), weights)

    def sample(self, size: int, rng: np.random.RandomState) -> Resident:
        drawn, total = next(self.batches(size, rng)), self._shard.weights.sum() or self._shard.count
        firsts = np.flatnonzero(np.diff(drawn, prepend=-1))  # a row drawn twice weighs double
        return self.of(drawn[firsts], np.diff(firsts, append=size) * (total / size))

    def favouring_far(self, size: int, rng: np.random.RandomState) -> Resident:
        shard, uniforms = (
            self._shard,
            (np.arange(size // 2) + rng.random_sample(size // 2)) / (size // 2),
        )
        squared, cost = shard.measure(
            shard.screens.origin[None], np.zeros(shard.shape[0], np.int32)
        )
        if not math.isfinite(cost):
            shard.rows.require_finite()
        if (far := draw_rows(squared, shard.weights, uniforms, shard.threads)) is None:
            return self.sample(size, rng)
        drawn = np.concatenate([next(self.batches(len(far), rng)), far])
        ids, counts = np.unique(drawn, return_counts=True)
        # A row stands for one over its chance, which keeps the cost of any centres unbiased.
        chances = 1 / (shard.weights.sum() or shard.count) + squared[ids] / cost
        return self.of(ids, counts / (len(far) * chances))

    def batches(self, size: int, rng: np.random.RandomState) -> Iterator[Integers]:
        shard = self._shard
        running = shard.weights.cumsum() if shard.is_weighted else shard.count
        while True:
            yield stratified(running, rng.random_sample(size))

    def distinct(self, count: int, rng: np.random.RandomState) -> Integers:
        # Each row finishes a race after an exponential time over its weight. The winners are drawn.
        ids = np.flatnonzero(weights := self._shard.weights_of())
        finishes = np.log(rng.standard_exponential(len(ids))) - np.log(weights[ids])
        first = np.argpartition(finishes, min(count, len(ids)) - 1)[:count]
        return np.resize(ids[first[np.argsort(finishes[first])]], count).astype(np.uint32)

    def merged(self) -> Resident:
        ids = self._shard.spaced_ids(self._shard.count)
        values = self._shard.rows.take(ids)
        # Sorting by one arbitrary projection brings equal rows together.
        order = (values * np.sin(np.arange(1.0, values.shape[1] + 1))).sum(axis=1).argsort()
        values = values[order]
        firsts = np.flatnonzero(np.r_[True, (values[1:] != values[:-1]).any(axis=1)])
        weights = np.add.reduceat(self._shard.weights_of(ids[order]), firsts)
        return self._shard.derived(dense_rows(values[firsts]), weights)

    def narrowed(self, most_columns: float) -> tuple[Integers, Resident] | None:
        shard, (n, d) = self._shard, self._shard.shape
        (values, indices, starts), _ = shard.rows.read(numbered(0, n))
        is_used = np.zeros(d, bool)
        is_used[indices[: starts[-1]]] = True
        if not 1 < np.count_nonzero(is_used) < most_columns:
            return None
        places = (is_used.cumsum() - 1).astype(indices.dtype)
        parts = values[: starts[-1]], places[indices[: starts[-1]]], starts
        rows = SparseRows(sparse.csr_array(parts, (n, places[-1] + 1)), shard.threads)
        weights = shard.weights if shard.is_weighted else None
        return np.flatnonzero(is_used), shard.derived(rows, weights)
