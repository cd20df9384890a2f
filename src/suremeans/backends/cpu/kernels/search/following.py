"""Cluster sums that follow the moves of `choosing.py`, and keep a screen's centres up to date."""

from typing import Any, NamedTuple

from ..assign.exact import WIDTHS, Csr, entries, prefetch_row, sum_of_squares, weight_of
from ..assign.panel import PANEL, Incoming, Panel, Scores
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.packets import Span, packs
from ..compiler.scratch import own
from ..compiler.vector import Array, Cell, Value, emitted
from .choosing import Clusters

LEAST_WEIGHT = 1e-9  # of a cluster, below which its sum may be all rounding


class DenseSums(NamedTuple):
    sums: Any
    trails: Any  # a moving average of each cluster's mean

    def add(self, rows: Array, i: Value, weight: Value, j: Value) -> None:
        for column, lanes in v.sweep(rows.shape[1], WIDTHS):
            values = rows.load((i, column), lanes).to(v.F64)
            self.sums[j, column] = v.multiply_add(
                values, weight, self.sums.load((j, column), lanes)
            )

    def refresh(
        self, j: Value, clusters: Clusters, screen: Any, panel: Panel, pace: Any, center: Array
    ) -> Value:
        """Move a centre to its mean and beyond, away from its trail. Returns the cluster's size."""
        sums, trail, kind = self.sums.row(j), self.trails.row(j), center.kind
        size, d = Cell(clusters.weights[j]), sums.shape[0]
        share, (momentum, decay) = v.constant(1, v.F64) / size.value, (p.to(kind) for p in pace)
        for column, lanes in v.sweep(d, WIDTHS):
            mean = (sums.load(column, lanes) * share).to(kind)
            lead = mean - trail.load(column, lanes)
            trail[column] = v.multiply_add(lead, decay - 1, mean)
            center[column] = v.multiply_add(lead, momentum, mean)
        with v.when(clusters.is_spherical):
            length = v.sqrt(sum_of_squares(center.load, d, kind=kind)) + 1e-30
            size.value *= length.to(v.F64)
            for column, lanes in v.sweep(d, WIDTHS):
                center[column] = center.load(column, lanes) * (v.constant(1, kind) / length)
        screen.set_center(j, center, panel)
        return size.value


class SparseSums(NamedTuple):
    """It is its own screen, whose table has the sums, so a move touches only the row's columns."""

    screen: Any
    factors: Any  # that turn each sum into a centre
    squared: Any  # the length of each sum, squared
    scale: Any = 1.0

    def panel(self) -> Any:
        return self.screen.panel()

    def load(self, incoming: Incoming, panel: Panel) -> Any:
        return self.screen.load(incoming, panel)

    def scores(self, incoming: Incoming, panel: Panel, listed: Array) -> Scores:
        squared, _ = self.screen.row_stats(panel)
        for position in v.loop(0, listed.shape[0]):
            j = listed[position]
            products, lengths = panel.columns.load((j, 0), PANEL), squared + self.screen.centers[j]
            yield position, v.maximum(v.multiply_add(products, self.factors[j] * -2, lengths), 0)

    def add(self, rows: Csr, i: Value, weight: Value, j: Value) -> None:
        table, growth = self.screen.table, Cell(v.constant(0, v.F64))
        for column, value in entries(rows, i):
            before = table[column, j].to(v.F64)
            table[column, j] = rounded = v.multiply_add(value, weight, before).to(v.F32)
            growth.value += (rounded.to(v.F64) - before) * (rounded.to(v.F64) + before)
        self.squared[j] += growth.value

    def refresh(self, j: Value, clusters: Clusters, *_: Any) -> Value:
        squared = v.maximum(self.squared[j], 1e-30)
        size = v.where(clusters.is_spherical, v.sqrt(squared), clusters.weights[j])
        self.factors[j] = (v.constant(1, v.F64) / size).to(v.F32)
        self.screen.centers[j] = (squared / size / size).to(v.F32)
        return size


@emitted()
def _add(sums: Any, rows: Any, i: Value, weight: Value, j: Value) -> None:
    sums.add(rows, i, weight, j)


@emitted(float)
def _refresh(
    sums: Any, j: Value, clusters: Clusters, screen: Any, panel: Panel, pace: Any, center: Array
) -> Any:
    return sums.refresh(j, clusters, screen, panel, pace, center)


@kernel
def _next_move(moves: Any, p: int, stop: int, first: int, last: int) -> int:
    while p < stop and not (first <= moves[1, p] < last or first <= moves[2, p] < last):
        p += 1
    return p


@kernel
def follow(
    span: Span,
    rows: Any,
    at: Any,
    moves: Any,
    extent: Any,
    weights: Any,
    sums: Any,
    screen: Any,
    scratch: Any,
    clusters: Any,
    pace: tuple[float, float],
) -> None:
    """Make some of the moves in a span of the clusters, and after the last, move their centres.

    `extent` says where these moves start and stop, and where all do. `pace` is the momentum, and
    the share of the way that each trail moves to its mean. An empty cluster keeps its centre.
    """
    if packs(span):
        return
    (panel, _, center), first, last = own(scratch, span.seat), span.start, span.stop
    stop, is_last = extent[1], extent[1] == extent[2]
    p = _next_move(moves, extent[0], stop, first, last)
    while p < stop:
        ahead = _next_move(moves, p + 1, stop, first, last)
        prefetch_row(rows, at[min(ahead, stop - 1)])
        for side in range(2):
            j = moves[1 + side, p]
            if first <= j < last:
                weight = weight_of(weights, moves[0, p]) * clusters.unit * (2 * side - 1)
                _add(sums, rows, at[p], weight, j)
                clusters.weights[j] += weight
        p = ahead
    for cluster in range(first, last if is_last else first):
        if clusters.discounts[cluster] <= 1:
            size = 1.0
            if clusters.weights[cluster] > LEAST_WEIGHT:
                size = max(size, _refresh(sums, cluster, clusters, screen, panel, pace, center))
            clusters.sizes[cluster], clusters.discounts[cluster] = size, size / (size + 1)
