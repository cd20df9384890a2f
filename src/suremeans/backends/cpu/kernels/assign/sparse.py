"""The screen for sparse rows. It scores |x|² + |c|² - 2 x·c, which reads only stored values."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.packets import Span, packs
from ..compiler.scratch import aligned, zeroed
from ..compiler.target import TARGET
from ..compiler.vector import Array, Cell, Value, emitted
from .exact import EPSILON, NormedCenters
from .panel import (
    FLOAT32_EPSILON,
    LEAST_SLACK,
    LONGEST_SQUARED,
    PANEL,
    Incoming,
    Panel,
    Scores,
    fill_columns,
    in_lane,
    slack_for,
    thread_panel,
    transposed,
)

_LANES = TARGET.lanes


class SparseScreen(NamedTuple):
    table: Any  # the centres transposed, with each line padded to whole registers
    centers: Any  # squared lengths
    scale: Any
    widen: Any
    least_slack: Any

    def panel(self) -> Panel:
        padded = self.table.shape[1]
        return thread_panel(PANEL * padded, padded + 2, padded, self.table.dtype)

    def load(self, incoming: Incoming, panel: Panel) -> Value:
        rows, at, _, first = incoming
        kind, padded = self.table.kind, self.table.shape[1]
        stage = panel.stage.view(kind, PANEL, padded)
        for lane in v.loop(0, PANEL):
            start, stop = rows.extent(in_lane(at, first, lane))
            for j, lanes in v.sweep(padded, [registers * _LANES for registers in (8, 4, 3, 2, 1)]):
                offsets = range(0, lanes, _LANES)
                products = [Cell(v.constant(0, kind, _LANES)) for _ in offsets]
                for entry in v.loop(start, stop):
                    line, value = self.table.row(rows.indices[entry]), rows.data[entry].to(kind)
                    for offset, total in zip(offsets, products, strict=True):
                        coordinates = line.load(j + offset, _LANES)
                        total.value = v.multiply_add(coordinates, value, total.value)
                for offset, total in zip(offsets, products, strict=True):
                    stage[lane, j + offset] = total.value
            squared = rows.squared_length(in_lane(at, first, lane))
            terms = (stop - start + 8).to(v.F64)
            panel.columns[padded, lane] = squared.to(kind)
            error = terms * self._epsilon
            error = v.where(error < 0.25, error * v.sqrt(squared), math.inf)
            panel.columns[padded + 1, lane] = error.to(kind)
        fill_columns(panel, stage.row, padded)
        squared, error = self.row_stats(panel)
        return slack_for(v.where(error < math.inf, squared, math.inf).to(v.F32), self)

    @property
    def _epsilon(self) -> float:
        """The error per term of a sum: two roundings, and a third more because errors compound."""
        return (FLOAT32_EPSILON if self.table.kind == v.F32 else EPSILON) * 1.34

    def row_stats(self, panel: Panel) -> list[Value]:
        """Each row's squared length, and the error of twice its product with a unit vector."""
        return [panel.columns.load((self.table.shape[1] + at, 0), PANEL) for at in range(2)]

    def _error(self, panel: Panel, center_squared: Value) -> Value:
        squared, error = self.row_stats(panel)
        return v.multiply_add(
            error, v.sqrt(center_squared), (squared + center_squared) * (3 * self._epsilon)
        )

    def scores(self, incoming: Incoming, panel: Panel, listed: Array) -> Scores:
        squared, _ = self.row_stats(panel)
        for position in v.loop(0, listed.shape[0]):
            j = listed[position]
            lengths = squared + self.centers[j] - self._error(panel, self.centers[j])
            score = v.multiply_add(panel.columns.load((j, 0), PANEL), -2, lengths)
            panel.scores[position, 0] = score = v.maximum(score, 0)
            yield position, score

    def underestimate(self, labels: Value, panel: Panel) -> Value:
        if labels.lanes == 1:
            return self._error(panel, self.centers[labels]) * 2.5
        squared = v.vector_of([self.centers[labels[lane]] for lane in range(PANEL)])
        return self._error(panel, squared) * 2.5


@emitted()
def _transpose_centers(centers: Array, start: Value, stop: Value, table: Array) -> None:
    k, d = centers.shape
    flat = centers.view(centers.kind, k * d, 1)
    for j in v.loop(0, table.shape[1], _LANES):
        rows = [flat.row(v.minimum(j + lane, k - 1) * d + start) for lane in range(_LANES)]
        for column, values in transposed(
            rows, stop - start, lambda values, *_: values.to(table.kind)
        ):
            table[start + column, j] = values


@kernel
def fill_table(span: Span, centers: Any, table: Any) -> None:
    if packs(span):
        return
    for column in range(span.start, span.stop, 256):
        _transpose_centers(centers, column, min(column + 256, span.stop), table)


def sparse_screen(centers: NormedCenters, dtype: Any) -> SparseScreen:
    """A screen whose table is still to be filled."""
    k, d = centers.values.shape
    squared = centers.norms[:, 0]
    in_range = squared.max() < LONGEST_SQUARED
    return SparseScreen(
        aligned((d, -(-k // _LANES) * _LANES), dtype),
        squared.astype(dtype) if in_range else np.full(k, np.nan, dtype),
        1.0,
        np.float32(1 + 16 * FLOAT32_EPSILON),
        np.float32(LEAST_SLACK if in_range else math.inf),
    )


def empty_screen(k: int, d: int) -> SparseScreen:
    """For centres at zero. It bounds nothing."""
    table = zeroed((d, -(-k // _LANES) * _LANES), np.float32)
    return SparseScreen(table, np.zeros(k, np.float32), 1.0, np.float32(1), np.float32(np.inf))


REPEATS, MALFORMED = 1, 2


@kernel
def is_canonical(indices: Any, indptr: Any, start: int, stop: int, d: int) -> bool:
    """Whether each row's columns rise and are in range. Far quicker than `inspect_indices`."""
    falls = 0  # from one entry to the next, less those from one row to the next
    for row in range(start, stop):
        first, end = indptr[row], indptr[row + 1]
        if not 0 <= first <= end <= len(indices):
            return False
        if first < end:
            if indices[first] < 0 or indices[end - 1] >= d:
                return False
            falls -= first > indptr[start] and indices[first] <= indices[first - 1]
    for entry in range(np.uint64(indptr[start] + 1), np.uint64(indptr[stop])):
        falls += indices[entry] <= indices[entry - np.uint64(1)]
    return falls == 0


@kernel
def inspect_indices(indices: Any, indptr: Any, start: int, stop: int, last_seen: Any) -> int:
    """REPEATS if a row stores a column twice, MALFORMED if an index is out of range, else 0."""
    finding = 0
    for row in range(start, stop):
        if not 0 <= indptr[row] <= indptr[row + 1] <= len(indices):
            return MALFORMED
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint64(indices[entry])
            if column >= np.uint64(len(last_seen)):
                return MALFORMED
            if last_seen[column] == row + 1:
                finding = REPEATS
            last_seen[column] = row + 1
    return finding
