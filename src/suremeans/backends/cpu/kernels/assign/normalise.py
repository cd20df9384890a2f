"""Scaling rows to length one. What happens to a row depends on that row alone."""

import math
from typing import Any, NamedTuple

from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.vector import Array, Cell, Value, emitted
from .exact import EPSILON, WIDTHS, Csr, prefetch_row, sum_of_squares
from .panel import FLOAT32_EPSILON


class Scaled(NamedTuple):
    """Dense rows that every kernel sees times their factors, with no copy."""

    rows: Any
    factors: Any

    def specialised(self) -> Array:
        return _ScaledRows(self.rows, self.factors)


class _ScaledRows(Array):
    def __init__(self, plain: Array, factors: Array) -> None:
        super().__init__(plain.pointer, plain.kind, plain.shape)
        self._factors = factors

    def row(self, at: Any) -> Array:
        return _ScaledRow(super().row(at), self._factors[at])

    def load(self, index: Any, lanes: int) -> Value:
        return super().load(index, lanes) * self._factors[index[0]]

    def view(self, kind: Any, *shape: Any) -> Array:
        return _ScaledRows(super().view(kind, *shape), self._factors)


class _ScaledRow(Array):
    def __init__(self, plain: Array, factor: Value) -> None:
        super().__init__(plain.pointer, plain.kind, plain.shape)
        self._factor = factor

    def load(self, index: Any, lanes: int) -> Value:
        return super().load(index, lanes) * self._factor


def _stored(rows: Array | Csr, i: Value) -> Array:
    if not isinstance(rows, Csr):
        return rows.row(i)
    (start, stop), kind = rows.extent(i), rows.data.kind
    entries: Array = rows.data.view(kind, stop, 1)
    return entries.row(start).view(kind, stop - start)


def unit_tolerance(precision: float, count: Any) -> Any:
    """How far from one a squared length may be and count as one, so no row is scaled twice."""
    return count * EPSILON + 16 * precision


def _peak(row: Array) -> Value:
    peak = Cell(v.constant(0, row.kind))
    for at, lanes in v.sweep(row.shape[0], WIDTHS):
        peak.value = v.maximum(abs(row.load(at, lanes)).fold(v.maximum), peak.value)
    return peak.value


def _factor(row: Array) -> Value:
    count = row.shape[0]
    squared = sum_of_squares(lambda column, lanes: row.load(column, lanes).to(v.F64), count)
    allowed = unit_tolerance(FLOAT32_EPSILON if row.kind == v.F32 else EPSILON, count.to(v.F64))
    factor = Cell(v.where(abs(squared - 1) <= allowed, 1, v.constant(1, v.F64) / v.sqrt(squared)))
    must_divide = count.equals(1) & ~squared.equals(1)  # x / |x| is exact, but x * (1 / |x|) is not
    with v.when(~((squared > 1e-60) & (squared < 1e60)) | must_divide):
        peak = _peak(row)
        is_finite = squared.equals(squared) & (peak < math.inf)
        factor.value = v.where(
            is_finite, v.where(peak > 0, v.constant(math.inf, v.F64), 0), math.nan
        )
    return factor.value.to(row.kind)


@emitted()
def _write_factor(rows: Any, i: Value, factors: Array, p: Value) -> None:
    factors[p] = _factor(_stored(rows, i))


@kernel
def find_factors(rows: Any, at: Any, factors: Any) -> None:
    """Write the factor that scales each row to length one: exactly 1 if it already has that length.

    It is 0 for a zero row, NaN for one that is not finite, and infinity for one that needs `scale`.
    """
    for p in range(len(at)):
        _write_factor(rows, at[p], factors, p)


def _multiply(row: Array, factor: Value, out: Array) -> None:
    for at, lanes in v.sweep(row.shape[0], WIDTHS):
        out[at] = row.load(at, lanes) * factor


@emitted()
def _scale(rows: Any, i: Value, out: Any, p: Value) -> None:
    row, target = _stored(rows, i), _stored(out, p)
    factor = _factor(row)
    is_plain = (factor > 0) & (factor < math.inf)
    with v.when(is_plain):
        _multiply(row, factor, target)
    with v.when(~is_plain):
        peak, for_zero = _peak(row), 0 if isinstance(rows, Csr) else 1
        for at, lanes in v.sweep(row.shape[0], WIDTHS):
            target[at] = v.where(factor.equals(0), for_zero, row.load(at, lanes) / peak)
        _multiply(target, _factor(target), target)


@kernel
def scale(rows: Any, at: Any, out: Any) -> None:
    """Write the rows at length one. `out` may be the rows themselves, if they are in order.

    A dense zero row becomes the diagonal direction, since it would tie with every centre.
    """
    for p in range(len(at)):
        prefetch_row(rows, at[min(p + 2, len(at) - 1)])
        _scale(rows, at[p], out, p)
