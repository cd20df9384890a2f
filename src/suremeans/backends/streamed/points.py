"""A stream as Lloyd's algorithm sees it: one pass answers everything about a set of centres."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from suremeans.backends.cpu.kernels.assign.exact import weighted_median
from suremeans.backends.cpu.rows import read_only
from suremeans.backends.cpu.shard import furthest_first
from suremeans.backends.streamed import block_tasks
from suremeans.backends.streamed.checkpoint import Arrays, Recall
from suremeans.backends.streamed.stream import Stream
from suremeans.util.threads import Threads
from suremeans.util.types import Floats


@dataclass(frozen=True)
class PassResult:
    weights: Floats
    centroids: Floats
    cost: float
    typical_squared_distance: float

    @property
    def has_empty(self) -> bool:
        return not self.weights.all()

    def means(self, centers: Floats) -> Floats:
        return self.centroids


class StreamedPoints:
    def __init__(self, stream: Stream, recall: Recall) -> None:
        self._stream, self._recall = stream, recall
        self.metric = stream.metric
        self._last: tuple[Floats, PassResult] | None = None

    def tally(self, centers: Floats) -> PassResult:
        if self._last is None or self._last[0] is not centers:
            self._last = None
            key = f"pass {hashlib.sha256(centers.data).hexdigest()}"
            weights, means, totals = self._recall(key, lambda: self._one_pass(centers))
            self._last = centers, PassResult(weights, means, *totals.tolist())
        return self._last[1]

    def _one_pass(self, centers: Floats) -> Arrays:
        ask = partial(block_tasks.counts, centers)
        sums, cost, octaves = self._stream.fold(ask, block_tasks.Counts.merged)
        typical = weighted_median(np.empty(0), read_only(np.empty(0)), octaves.copy())
        means = sums.divided(centers, Threads(self._stream.n_threads))
        return [sums.weights, means, np.array([cost, typical])]

    def cost(self, centers: Floats) -> float:
        return self.tally(centers).cost

    def typical_squared_distance(self, centers: Floats) -> float:
        return self.tally(centers).typical_squared_distance

    def far_rows(self, centers: Floats, most: int) -> Floats:
        ask = partial(block_tasks.furthest, centers)
        reach, rows = self._stream.fold(ask, block_tasks.Furthest.merged)
        return rows[furthest_first(reach)[:most]]
