"""The screen for dense rows that sums squared differences in a register tile.

Differences cost one more instruction than dot products, but their error is relative to the
distance and not to the length of the rows, so few rows need a recheck even on awkward data.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.target import TARGET
from ..compiler.vector import Array, Cell, Value, emitted
from .panel import (
    FLOAT32_EPSILON,
    LEAST_SLACK,
    PANEL,
    Incoming,
    Lookahead,
    Panel,
    Scores,
    centered,
    fill_columns,
    in_lane,
    slack_for,
    stored_scores,
    thread_panel,
)

_MOST_NARROW = 4
SORTED_LANES = 16


def _tile_size(values: Array) -> int:
    return max(1, TARGET.float_tile * 4 // values.itemsize)


def score_tiles(
    columns: Array, center_at: Callable[[Value], Array], count: Value, scores: Array
) -> Iterator[None]:
    """Write the squared distances from a panel to `count` centres. It yields before each tile."""
    tile = _tile_size(columns)
    # A part-filled tile takes as long as a full one, so some tiles take one extra centre.
    in_wider = (count & (tile - 1)) * (tile + 1)
    in_wider = v.where(in_wider <= count, in_wider, 0)
    for first, last, width in (0, in_wider, tile + 1), (in_wider, count, tile):
        for start in v.loop(first, last, width):
            yield
            positions = [v.minimum(start + offset, count - 1) for offset in range(width)]
            sums = tile_of(columns, [center_at(at) for at in positions])
            for position, total in zip(positions, sums, strict=True):
                scores[position, 0] = total


def tile_of(columns: Array, centers: list[Array]) -> list[Value]:
    """The squared distances from a panel's rows to each of a few centres."""
    sums = [Cell(v.constant(0, columns.kind, PANEL)) for _ in centers]
    for column in v.loop(0, columns.shape[0]):
        values = columns.load((column, 0), PANEL)
        for total, center in zip(sums, centers, strict=True):
            gap = values - center[column]
            total.value = v.in_order(v.multiply_add(gap, gap, total.value))
    return [total.value for total in sums]


class DirectScreen(NamedTuple):
    centers: Any  # (centre - origin) * scale, in the tile's precision
    origin: Any
    scale: Any
    widen: Any
    least_slack: Any
    narrow: tuple[int, ...]  # d zeros if d is small, which makes d a constant for the compiler

    def specialised(self) -> DirectScreen:
        k, d = self.centers.shape
        return self._replace(centers=self.centers.view(self.centers.kind, k, len(self.narrow) or d))

    def panel(self) -> Panel:
        k, d = self.centers.shape
        return thread_panel(0, d, k, self.centers.dtype)

    def load(self, incoming: Incoming, panel: Panel) -> Value:
        rows, at, _, first = incoming
        kind, d = self.centers.kind, self.centers.shape[1]
        rows = rows.view(rows.kind, rows.shape[0], d)

        def convert(values: Value, column: Value, width: int) -> Value:
            origin = self.origin.load(column, width)
            if width > 1:
                origin = v.join([origin] * (values.lanes // width))
            return centered(values, origin, self.scale).to(kind)

        fill_columns(panel, lambda lane: rows.row(in_lane(at, first, lane)), d, convert)
        squares = Cell(v.constant(0, kind, PANEL))
        for column in v.loop(0, d):
            values = panel.columns.load((column, 0), PANEL)
            squares.value += values * values  # not fused, so each step waits only for an addition
        return slack_for(squares.value.to(v.F32), self)

    def scores(self, incoming: Incoming, panel: Panel, listed: Array) -> Scores:
        if self.narrow:
            return self._narrow_scores(panel, listed)
        count = listed.shape[0]
        tiles = count // _tile_size(self.centers) + 1
        lookahead = Lookahead(incoming.rows, incoming.at, incoming.first, tiles)
        columns = panel.columns.view(self.centers.kind, self.centers.shape[1], PANEL)
        for _ in score_tiles(columns, lambda at: self.centers.row(listed[at]), count, panel.scores):
            lookahead.step()
        return stored_scores(panel, count)

    def _narrow_scores(self, panel: Panel, listed: Array) -> Scores:
        """With few columns the rows stay in registers, and each score is yielded as it is made."""
        columns = [panel.columns.load((column, 0), PANEL) for column in range(len(self.narrow))]
        for position in v.loop(0, listed.shape[0]):
            center = self.centers.row(listed[position])
            first, *others = (values - center[column] for column, values in enumerate(columns))
            score = first * first
            for gap in others:
                score = v.multiply_add(gap, gap, score)
            panel.scores[position, 0] = score
            yield position, score

    def set_center(self, j: Value, center: Array, panel: Panel) -> None:
        for column, lanes in v.sweep(center.shape[0], (TARGET.lanes, 1)):
            values = centered(
                center.load(column, lanes), self.origin.load(column, lanes), self.scale
            )
            self.centers[j, column] = values.to(self.centers.kind)

    def underestimate(self, labels: Value, panel: Panel) -> Value:
        return v.constant(0, self.centers.kind)


@kernel
def _shift(centers: Any, origin: Any, scale: float, out: Any) -> None:
    for j in range(centers.shape[0]):
        for column in range(centers.shape[1]):
            out[j, column] = (np.float64(centers[j, column]) - origin[column]) * scale


def direct_screen(centers: Any, origin: Any, scale: float, dtype: Any = np.float32) -> DirectScreen:
    shifted = np.empty(centers.shape, dtype)
    _shift(centers, origin, scale, shifted)
    widen = math.exp((centers.shape[1] + 16) * FLOAT32_EPSILON)
    narrow = (0,) * centers.shape[1] if centers.shape[1] <= _MOST_NARROW else ()
    return DirectScreen(shifted, origin, scale, np.float32(widen), np.float32(LEAST_SLACK), narrow)


def _sort_columns(sample: Array, column: Value, lanes: int, ordered: Array) -> None:
    """An insertion sort of several columns at once, one in each lane. NaN counts as infinity."""
    for row in v.loop(0, sample.shape[0]):
        rising = Cell(v.minimum(sample.load((row, column), lanes), math.inf))
        for above in v.loop(0, row):
            entry = ordered.load((above, 0), lanes)
            ordered[above, 0] = v.stored_whole(v.minimum(rising.value, entry))
            rising.value = v.maximum(rising.value, entry)
        ordered[row, 0] = rising.value


@emitted(float)
def _summarise_middle(sample: Array, ordered: Array, mean: Array) -> Value:
    low, spread = sample.shape[0] // 4, Cell(v.constant(0, v.F64))
    high = sample.shape[0] - low
    for column, lanes in v.sweep(sample.shape[1], (SORTED_LANES, 1)):
        _sort_columns(sample, column, lanes, ordered)
        least, excess = ordered.load((low, 0), lanes).to(v.F64), Cell(v.constant(0, v.F64, lanes))
        for row in v.loop(low, high):
            excess.value += ordered.load((row, 0), lanes).to(v.F64) - least
        mean[column] = (least + excess.value / (high - low).to(v.F64)).to(mean.kind)
        ranges = v.maximum(ordered.load((high - 1, 0), lanes).to(v.F64) - least, 0)
        spread.value = v.maximum(ranges.fold(v.maximum), spread.value)
    return spread.value


@kernel
def summarise_middle(sample: Any, ordered: Any, mean: Any) -> float:
    """Write the mean of the middle half of each column, and return the widest such range.

    These give the screens an origin and a scale that outliers cannot sway. `ordered` is scratch
    space, with SORTED_LANES entries for each row.
    """
    return float(_summarise_middle(sample, ordered, mean))
