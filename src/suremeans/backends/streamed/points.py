"""A stream's answers to `protocol.Streamed`. One pass tells all about a set of centres."""

import hashlib
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from suremeans.backends.cpu.build import METRICS, shard_of
from suremeans.backends.cpu.octaves import rough_median
from suremeans.backends.cpu.shard import furthest_first
from suremeans.backends.protocol import Assignment, OnDevice, Resident
from suremeans.backends.streamed import block_tasks
from suremeans.backends.streamed.checkpoint import Checkpoint
from suremeans.backends.streamed.stream import Stream
from suremeans.backends.streamed.summary import summarise
from suremeans.util.extras import needing_extras
from suremeans.util.scratch import reserver
from suremeans.util.types import Floats, Integers


class PassResult(NamedTuple):
    centers: Floats
    weights: Floats
    next_centers: Floats
    cost: float
    typical_squared_distance: float

    def means(self, centers: Floats) -> Floats:
        return self.next_centers


class StreamedPoints:
    is_streamed: Literal[True] = True
    is_on_device: Literal[False] = False

    def __init__(self, stream: Stream, checkpoint: Checkpoint | None = None) -> None:
        self._stream, self._checkpoint = stream, checkpoint
        self.shape, self.metric = stream.shape, METRICS[stream.metric]
        self.footprint, self.memory_limit = stream.footprint, stream.limit
        self._last: PassResult | None = None
        if checkpoint:
            # A limit that is too low is left for the fit to refuse, which knows all that it needs.
            reader = replace(stream, limit=max(stream.limit, self.footprint.least_limit)).reader
            digests = stream.over_sources(partial(block_tasks.digest, reader))
            checkpoint.require_same({"data": digests})

    def remembered(self, key: str, work: Callable[[], list[Any]]) -> list[Any]:
        return self._checkpoint.recall(key, work) if self._checkpoint else work()

    def summary(self, size: int, rng: np.random.RandomState) -> Resident | OnDevice:
        gpu, threads = self._stream.gpu_for_summary(), self._stream.threads
        X, weights = summarise(self._stream, size, rng.randint(2**31))
        if gpu:
            with needing_extras():
                from suremeans.backends.gpu.transfer import host_points
            return host_points(X, weights, self.metric.name, threads, gpu)
        return shard_of(X, weights, self.metric.name, threads, reused=True)

    def labels(self, centers: Floats) -> Any:
        return self._stream.per_row(partial(block_tasks.labels, centers), np.int32)

    def distances(self, centers: Floats, dtype: np.dtype[np.floating]) -> Any:
        ask = partial(block_tasks.distances, centers, dtype)
        return self._stream.per_row(ask, dtype, len(centers))

    def nearest(self, centers: Floats) -> Assignment:
        """Unless they are small, the arrays lie in a temporary file."""
        n, start, cost = self.shape[0], 0, 0.0
        reserve = reserver(on_disk=12 * n > self.memory_limit / 16)
        labels, squared = reserve(np.int32, n), reserve(np.float64, n)
        for found in self._stream.each(partial(block_tasks.nearest, centers)):
            rows = slice(start, start := start + len(found.labels))
            labels[rows], squared[rows] = found.labels, found.squared_distances
            cost += found.cost
        return Assignment(labels, squared, cost)

    def tally(self, centers: Floats) -> PassResult:
        if self._last is None or self._last.centers is not centers:
            self._last = None
            key = f"pass {hashlib.sha256(centers.data).hexdigest()}"
            weights, means, totals = self.remembered(key, lambda: self._one_pass(centers))
            self._last = PassResult(centers, weights, means, *totals.tolist())
        return self._last

    def _one_pass(self, centers: Floats) -> list[Floats]:
        ask = partial(block_tasks.counts, centers)
        sums, cost, octaves = self._stream.fold(ask, block_tasks.Counts.merged)
        typical = rough_median(octaves)
        means = sums.divided(centers, self._stream.threads)
        return [sums.weights, means, np.array([cost, typical])]

    def cost(self, centers: Floats) -> float:
        if self._last is None:  # no fit is under way, so nothing will ask for the sums
            return float(self._stream.fold(partial(block_tasks.cost, centers), operator.add))
        return self.tally(centers).cost

    def typical_squared_distance(self, centers: Floats) -> float:
        return self.tally(centers).typical_squared_distance

    def far_rows(self, centers: Floats, most: int) -> Floats:
        ask = partial(block_tasks.furthest, centers)
        squared, rows = self._stream.fold(ask, block_tasks.Furthest.merged)
        return rows[furthest_first(squared)[:most]]

    def renumber(self, centers: Floats, order: Integers) -> Floats:
        """Rows on a tie may change cluster, but their weight is not worth another pass."""
        _, weights, means, *totals = self.tally(centers)
        self._last = PassResult(centers[order], weights[order], means[order], *totals)
        return self._last.centers
