"""A copy of a few rows, on which many tries run side by side: see `protocol.Breeder`."""

from typing import Any

import numpy as np

from suremeans.backends.protocol import Brood
from suremeans.util.threads import spans
from suremeans.util.types import Floats, Integers

from .kernels.assign.panel import PANEL
from .kernels.compiler.scratch import Copies, aligned, copies_of, zeroed
from .kernels.search.breeding import Cover, breed
from .kernels.search.merging import Pairs
from .kernels.search.packed_clusters import LARGEST, STRIDE, Clusters, Table, pack
from .shard import Shard
from .sharing import cut, each_from_python, seats_for, share

_LONG_PASS = 5e5  # nanoseconds; a turn of tries with longer passes would keep Ctrl-C waiting
_BLURRED = 1e-8  # a cost, over that around the origin, below which float32 hides the clusters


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
        if not self._is_spherical and shard.is_sparse:
            typical = np.sort(shard.take(shard.spaced_ids(15)), axis=0)
            self._origin[:] = typical[len(typical) // 2]
        elif not self._is_spherical:
            self._origin[:], self._scale = shard.screens.origin, shard.screens.scale
        self._ids = shard.spaced_ids(shard.count)
        self._pack(np.float64 if shard.has_uneven_weights else np.float32)
        if not self._spread < LARGEST[4] ** 2:
            shard.rows.require_finite()
            self._pack(np.float64)

    def _pack(self, precision: Any) -> None:
        shard, n, d = self._shard, len(self._ids), len(self._origin)
        self._precision, count = precision, -(-n // PANEL)
        self._scratch: Copies | None = None
        self._table = table = Table(
            aligned((n, _rounded_up(d, STRIDE)), precision),
            aligned((count, d, PANEL), precision),
            zeroed((count * PANEL,), precision),
            self._is_spherical,
        )
        weights = shard.weights_of(self._ids)
        self._unit = (mean := weights.mean()) / self._scale / self._scale
        table.weights[:n], table.panels[-1] = weights / mean, 0

        def task(start: int, stop: int) -> float:
            return pack(shard.take(self._ids[start:stop]), self._origin, self._scale, table, start)

        self._spread = sum(shard.threads.map(task, spans(n, 10 + 3 * d, unit=PANEL)))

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
        members = np.zeros((len(centers), self._k, self._table.rows.shape[1]), self._precision)
        largest, shifted = LARGEST[members.itemsize], (centers - self._origin) * self._scale
        members[..., : len(self._origin)] = shifted.clip(-largest, largest)
        return members

    def centers(self, members: Floats) -> Floats:
        centers: Floats = members[..., : len(self._origin)] / np.float64(self._scale) + self._origin
        return centers

    def brood(self, parents: Floats, recipes: Integers, to_beat: float) -> Brood:
        table, (n, d) = self._table, (len(self._ids), len(self._origin))
        starts, goal = parents.astype(self._precision, copy=False), float(to_beat / self._unit)
        children = np.empty((len(recipes), *parents.shape[1:]), self._precision)
        costs, each = np.empty(len(recipes)), (n + PANEL) * visit_nanoseconds(d, self._k)
        threads, tries = self._shard.threads, cut(len(recipes), 4 * each)
        seats = seats_for(threads, tries)
        if self._scratch is None or max(len(self._scratch.room), 1) < seats:
            self._scratch = copies_of(self._new_scratch(), seats)
        arrays = table, starts, recipes, goal, self._scratch, children, costs
        if each < _LONG_PASS:
            passes = sum(share(threads, breed, tries, *arrays))
        else:
            passes = sum(each_from_python(threads, lambda span: breed(span, *arrays), tries))
        if self._precision == np.float32 and costs.min() < _BLURRED * self._spread:
            self._pack(np.float64)
            return self.brood(parents, recipes, to_beat)
        return Brood(children, costs * self._unit, passes * each)
