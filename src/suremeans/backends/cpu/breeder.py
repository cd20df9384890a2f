"""A copy of a few rows, on which many tries run side by side: see `protocol.Breeder`."""

import threading
from typing import Any

import numpy as np

from suremeans.backends.protocol import Brood
from suremeans.util.threads import spans
from suremeans.util.types import Floats, Integers

from .kernels.assign.panel import PANEL, aligned, zeroed
from .kernels.search.breeding import Cover, breed
from .kernels.search.merging import Pairs
from .kernels.search.packed_clusters import STRIDE, Clusters, Table
from .shard import Shard

_BLURRED = 1e-8  # a cost, over that around the origin, below which float32 hides the clusters
_LARGEST = {np.float32: 1e12, np.float64: 1e140}  # of values whose sums of squares cannot overflow


def visit_nanoseconds(d: int, k: int) -> float:
    """Roughly what one pass of a try takes for each row."""
    return 5 + 0.12 * d + k * (d + 4) / 32


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class ShardBreeder:
    """The kernels see rows relative to an origin and a scale, and weights with a mean of one."""

    def __init__(self, shard: Shard, k: int) -> None:
        self._shard, self._k = shard, k
        self._is_spherical = shard.metric.is_spherical
        self._origin, self._scale = np.zeros(shard.shape[1]), 1.0
        if not self._is_spherical:
            self._origin, self._scale = shard.screens.origin.astype(np.float64), shard.screens.scale
        ids = shard.spaced_ids(shard.count)
        rows, weights = self._in_frame(shard.take(ids)), shard.weights_of(ids)
        self._unit = weights.mean() / self._scale / self._scale
        weights = weights / weights.mean()
        self._spread = float((np.einsum("ij,ij->i", rows, rows) * weights).sum())
        if not self._spread < _LARGEST[np.float64] ** 2:
            shard.rows.require_finite()
        self._given = rows, weights
        fits = self._spread < _LARGEST[np.float32] ** 2 and not shard.has_uneven_weights
        self._pack(np.float32 if fits else np.float64)

    def _in_frame(self, points: Floats) -> Floats:
        shifted: Floats = (points - self._origin) * self._scale
        return shifted

    def _padded(self, points: Floats) -> Floats:
        *shape, d = points.shape
        padded = zeroed((*shape, _rounded_up(d, STRIDE)), self._precision)
        largest = _LARGEST[self._precision]
        np.minimum(np.maximum(points, -largest), largest, out=padded[..., :d])
        return padded

    def _pack(self, precision: Any) -> None:
        self._precision, self._scratch = precision, threading.local()
        rows, weights = self._padded(self._given[0]), self._given[1]
        n, d = self._given[0].shape
        count = _rounded_up(n, PANEL)
        lanes, panels = np.zeros((count, d), precision), aligned((count // PANEL, d, PANEL), precision)
        lanes[:n] = rows[:, :d]
        panels[:] = lanes.reshape(-1, PANEL, d).transpose(0, 2, 1)
        self._table = Table(rows, panels, zeroed((count,), precision), self._is_spherical)
        self._table.weights[:n] = weights

    def _new_scratch(self) -> tuple[Clusters, Pairs, Cover]:
        (count, d, _), width = self._table.panels.shape, self._table.rows.shape[1]
        room, precision = _rounded_up(3 * self._k + 8, PANEL), self._precision
        clusters = Clusters(
            aligned((3 * self._k + 8, width), precision),
            aligned((3 * self._k + 8, width), np.float64),
            np.empty(room),
            np.ones(room, precision),
            np.empty(room),
            np.empty(room, np.int64),
            np.empty(count * PANEL, np.int32),
            aligned((room, PANEL), precision),
            aligned((2, PANEL), precision),
            np.empty(PANEL, np.int32),
        )
        pairs = Pairs(
            zeroed((room // PANEL, d, PANEL), precision),
            np.empty(room, np.int32),
            np.empty(room, precision),
            np.empty(room, np.int32),
        )
        cover = Cover(np.empty(count * PANEL, precision), np.empty(count), np.empty(1, np.uint64))
        return clusters, pairs, cover

    def adopt(self, centers: Floats) -> Floats:
        return self._padded(self._in_frame(centers))

    def centers(self, members: Floats) -> Floats:
        centers: Floats = members[..., : len(self._origin)] / np.float64(self._scale) + self._origin
        return centers

    def brood(self, parents: Floats, recipes: Integers, to_beat: float) -> Brood:
        table, (n, d) = self._table, self._given[0].shape
        starts, goal = parents.astype(self._precision, copy=False), to_beat / self._unit
        children = np.empty((len(recipes), *parents.shape[1:]), self._precision)
        costs, each = np.empty(len(recipes)), (n + PANEL) * visit_nanoseconds(d, self._k)

        def task(start: int, stop: int) -> int:
            if not hasattr(self._scratch, "arrays"):
                self._scratch.arrays = self._new_scratch()
            arrays = *self._scratch.arrays, children[start:stop], costs[start:stop]
            return breed(table, starts, recipes[start:stop], goal, *arrays)

        passes = sum(self._shard.threads.map(task, spans(len(recipes), 4 * each)))
        if self._precision == np.float32 and costs.min() < _BLURRED * self._spread:
            self._pack(np.float64)
            return self.brood(parents, recipes, to_beat)
        return Brood(children, costs * self._unit, passes * each)
