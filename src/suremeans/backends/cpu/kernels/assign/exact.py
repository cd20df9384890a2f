"""Distances from direct differences in float64, which decide every label that is in doubt."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.packets import Span, packs
from ..compiler.target import TARGET
from ..compiler.vector import Array, Cell, Value, emitted

# The squared distance between two different points never counts as less than this.
SMALLEST = 1e-300
EPSILON = 2.0**-52
WIDTHS = (2 * TARGET.lanes, 4, 1)


class Csr(NamedTuple):
    """Sparse rows. A row's columns may be in any order, but none is repeated."""

    data: Any
    indices: Any
    indptr: Any

    def extent(self, i: Value) -> tuple[Value, Value]:
        return self.indptr[i].to(v.I64), self.indptr[i + 1].to(v.I64)

    def dot(self, i: Value, others: Callable[[Value, int], Value]) -> Value:
        """The sum of a row's values times others(first entry, count), in float64."""
        start, stop = self.extent(i)
        sums = {lanes: Cell(v.constant(0, v.F64, lanes)) for lanes in (4, 1)}
        for offset, lanes in v.sweep(stop - start, list(sums)):
            values, total = self.data.load(start + offset, lanes).to(v.F64), sums[lanes]
            total.value = v.multiply_add(values, others(start + offset, lanes), total.value)
        return sums[4].value.fold() + sums[1].value

    def squared_length(self, i: Value) -> Value:
        return self.dot(i, lambda first, count: self.data.load(first, count).to(v.F64))


class NormedCenters(NamedTuple):
    """Centres as sparse rows need them."""

    values: Any
    norms: Any  # for each centre: squared length as a high and a low part; count of non-zeros


def entries(rows: Array | Csr, i: Value) -> Iterator[tuple[Value, Value]]:
    """A row's stored values in float64, each piece with its first column."""
    if isinstance(rows, Csr):
        for at in v.loop(*rows.extent(i)):
            yield rows.indices[at], rows.data[at].to(v.F64)
    else:
        for column, lanes in v.sweep(rows.shape[1], WIDTHS[1:]):
            yield column, rows.load((i, column), lanes).to(v.F64)


@emitted()
def prefetch_row(rows: Any, i: Value) -> None:
    if not isinstance(rows, Csr):
        rows.row(i).prefetch()
        rows.prefetch_entry((i, rows.shape[1] - 1))


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """a + b rounded, and exactly what the rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def sum_of_squares(
    load: Callable[[Value, int], Value], d: Value, widths: Sequence[int] = WIDTHS, kind: Any = v.F64
) -> Value:
    """Square and add up the vectors load(first column, lanes) over d columns."""
    total = Cell(v.constant(0, kind))
    for start, stop, lanes in v.stretches(d, widths):
        squares = Cell(v.constant(0, kind, lanes))
        for column in v.loop(start, stop, lanes):
            gap = load(column, lanes)
            squares.value = v.multiply_add(gap, gap, squares.value)
        total.value += squares.value.fold()
    return total.value


def dense_distance(row: Array, center: Array) -> Value:
    def difference(column: Value, lanes: int) -> Value:
        return row.load(column, lanes).to(v.F64) - center.load(column, lanes).to(v.F64)

    total = Cell(sum_of_squares(difference, row.shape[0]))
    if v.F64 in (row.kind, center.kind):  # squares of float32 differences cannot underflow
        with v.when(total.value < SMALLEST):
            for column, lanes in v.sweep(row.shape[0], WIDTHS):
                a, b = (point.load(column, lanes).to(v.F64) for point in (row, center))
                total.value = v.where((~a.equals(b)).mask().equals(0), total.value, SMALLEST)
    return total.value


def _sparse_distance(rows: Csr, i: Value, center: Array, norm: Array) -> Value:
    """Differences on the row's columns, plus the centre's squared length on the others.

    The second term is the centre's whole squared length less that on the row's columns. It is
    kept as a high and a low part, because the subtraction can cancel most digits.
    """
    inside, high, low = Cell(v.constant(0, v.F64)), Cell(norm[0]), Cell(norm[1])
    covered, differs = Cell(v.constant(0)), Cell(v.constant(0, v.BIT))
    for column, value in entries(rows, i):
        coordinate = center[column].to(v.F64)
        inside.value = v.multiply_add(value - coordinate, value - coordinate, inside.value)
        high.value, lost = two_sum(high.value, -(coordinate * coordinate))
        low.value += lost
        covered.value += (~coordinate.equals(0)).to(v.I64)
        differs.value |= ~value.equals(coordinate)
    outside = Cell(v.constant(0, v.F64))
    with v.when(covered.value.to(v.F64) < norm[2]):
        differs.value = v.constant(1, v.BIT)
        outside.value = high.value + low.value
        with v.when(~(inside.value + outside.value > norm[0] * 1e-15)):
            outside.value = _length_outside(rows, i, center)
    total = inside.value + outside.value
    return v.where(differs.value & (total < SMALLEST), SMALLEST, total)


def _length_outside(rows: Csr, i: Value, center: Array) -> Value:
    """The centre's squared length off the row's columns, summed slowly with nothing to cancel."""
    total = Cell(v.constant(0, v.F64))
    for column in v.loop(0, center.shape[0]):
        coordinate = Cell(center[column].to(v.F64))
        with v.when(~coordinate.value.equals(0)):
            for stored, _ in entries(rows, i):
                coordinate.value = v.where(stored.to(v.I64).equals(column), 0, coordinate.value)
            total.value += coordinate.value * coordinate.value
    return total.value


@emitted(float)
def squared_distance(rows: Any, i: Value, centers: Any, j: Value) -> Value:
    """Zero only if row i equals centre j."""
    if isinstance(rows, Csr):
        return _sparse_distance(rows, i, centers.values.row(j), centers.norms.row(j))
    return dense_distance(rows.row(i), centers.row(j))


@emitted(bool)
def is_nearer(
    rows: Any, i: Value, centers: Any, j: Value, distance: Value, holder: Value, held: Value
) -> Value:
    """Whether centre j, at `distance`, is nearer to row i than `holder`, the best yet, at `held`.

    A difference that rounding could explain is a tie, which the holder keeps.
    """
    if isinstance(rows, Csr):
        start, stop = rows.extent(i)
        return distance < held * ((stop - start + 8).to(v.F64) * -EPSILON + 1)
    rounding = (rows.shape[1] + 8).to(v.F64) * EPSILON
    nearer = Cell(distance < held)
    clear = abs(distance - held) > held * rounding + SMALLEST
    with v.when(~(clear & (distance < 1e308))):
        # Huge values must shrink before they are subtracted, but the tiniest would vanish.
        shrink = v.where(distance < 1e308, v.constant(1, v.F64), 0.25)
        shrink = v.where(held < 1e308, shrink, 0.25)
        points = rows.row(i), centers.row(j), centers.row(holder)
        nearer.value = _breaks_tie(*points, rounding, shrink)
    return nearer.value


def _breaks_tie(row: Array, center: Array, holder: Array, rounding: Value, shrink: Value) -> Value:
    """Whether centre a is nearer to row x than holder b, when the distances are too close to tell.

    It takes the sign of |x-b|² - |x-a|² = (a-b)·((x-a) + (x-b)), where shared terms cancel first.
    Both factors are scaled to about one, so that their products neither overflow nor underflow.
    """

    def factors() -> Iterator[tuple[Value, Value, Value]]:
        for column, lanes in v.sweep(row.shape[0], WIDTHS[1:]):
            x, a, b = (p.load(column, lanes).to(v.F64) * shrink for p in (row, center, holder))
            yield a - b, (x - a) + (x - b), abs(x - a) + abs(x - b)

    widest, furthest = Cell(v.constant(SMALLEST, v.F64)), Cell(v.constant(SMALLEST, v.F64))
    for apart, _, size in factors():
        widest.value = v.maximum(abs(apart).fold(v.maximum), widest.value)
        furthest.value = v.maximum(size.fold(v.maximum), furthest.value)
    apart_scale, size_scale = (v.constant(1, v.F64) / top.value for top in (widest, furthest))
    lead, magnitude = Cell(v.constant(0, v.F64)), Cell(v.constant(0, v.F64))
    for apart, toward, size in factors():
        lead.value += (apart * apart_scale * (toward * size_scale)).fold()
        magnitude.value += (abs(apart) * apart_scale * (size * size_scale)).fold()
    return lead.value > magnitude.value * rounding


@emitted()
def _measure_norm(centers: Array, j: Value, norms: Array) -> None:
    high, low, count = (Cell(v.constant(0, v.F64)) for _ in range(3))
    for start, stop, lanes in v.stretches(centers.shape[1], (TARGET.lanes, 1)):
        highs, lows, counts = (Cell(v.constant(0, v.F64, lanes)) for _ in range(3))
        for column in v.loop(start, stop, lanes):
            value = centers.load((j, column), lanes).to(v.F64)
            highs.value, lost = two_sum(highs.value, value * value)
            lows.value += lost
            counts.value += v.where(value.equals(0), v.constant(0, v.F64), 1)
        for part in [highs.value] if lanes == 1 else [highs.value[at] for at in range(lanes)]:
            high.value, lost = two_sum(high.value, part)
            low.value += lost
        low.value += lows.value.fold()
        count.value += counts.value.fold()
    norms[j, 0], norms[j, 1], norms[j, 2] = high.value, low.value, count.value


@kernel
def measure_norms(span: Span, centers: Any, norms: Any) -> None:
    if packs(span):
        return
    for j in range(span.start, span.stop):
        _measure_norm(centers, j, norms)


@inlined
def weight_of(weights: Any, row: int) -> Any:
    """An empty array stands for unit weights."""
    return weights[row] if len(weights) else 1.0


@kernel
def measure_labelled(
    span: Span, rows: Any, at: Any, ids: Any, centers: Any, labels: Any, weights: Any, out: Any
) -> float:
    """Write each row's squared distance to its labelled centre, and return the weighted sum."""
    if packs(span):
        return 0.0
    cost = 0.0
    for p in range(np.uint64(span.start), np.uint64(span.stop)):
        row = ids[p]
        out[row] = squared_distance(rows, at[p], centers, labels[row])
        weight = weight_of(weights, row)
        if weight > 0:
            cost += weight * out[row]
    return cost


@kernel
def measure_moves(span: Span, before: Any, after: Any, out: Any) -> float:
    """Write each centre's squared move, and return the sum."""
    if packs(span):
        return 0.0
    total = 0.0
    for j in range(span.start, span.stop):
        out[j] = squared_distance(before, j, after, j)
        total += out[j]
    return total


@kernel
def count_octaves(span: Span, distances: Any, weights: Any, octaves: Any) -> None:
    """Add the weights of positive distances to the span's histogram, by float64 exponent."""
    if packs(span):
        return
    own = octaves[span.number]
    for row in range(np.uint64(span.start), np.uint64(span.stop)):
        if distances[row] > 0:
            own[np.float64(distances[row]).view(np.uint64) >> 52] += weight_of(weights, row)
