"""Weighted sums per cluster, kept current as rows change cluster.

Each sum is a high and a low float64, about 32 digits in all. A mean is then right to its last
digit whatever the offset, the number of rows or the order in which they came and went, and the
mean of identical rows is that row.
"""

from typing import Any

from ..compiler import lists
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.vector import Array, Cell, Value, emitted
from .exact import WIDTHS, entries, prefetch_row, two_sum, weight_of

# Columns of `totals`. MAGNITUDE is the weighted sum of the rows' absolute values. A fall far below
# its peak shows that the sums have cancelled.
WEIGHT, WEIGHT_LOW, MAGNITUDE, PEAK_WEIGHT, PEAK_MAGNITUDE = range(5)
_AHEAD = 8  # rows between a prefetch and its use


def _add(
    high: Array, low: Array, column: Any, value: Value, value_low: Value | None = None
) -> None:
    high[column], lost = two_sum(high.load(column, value.lanes), value)
    low[column] = low.load(column, value.lanes) + (lost if value_low is None else lost + value_low)


@emitted()
def _add_row(rows: Any, i: Value, weight: Value, sums: Array, totals: Array, j: Value) -> None:
    high, low = sums.row(j).row(0), sums.row(j).row(1)
    magnitudes = {lanes: Cell(v.constant(0, v.F64, lanes)) for lanes in WIDTHS[1:]}
    is_unit = abs(weight).equals(1)
    for exact_product in (True, False):
        with v.when(is_unit if exact_product else ~is_unit):
            for column, values in entries(rows, i):
                product = values * weight
                lost = None if exact_product else v.call("llvm.fma", values, weight, -product)
                _add(high, low, column, product, lost)
                magnitudes[values.lanes].value += abs(values)
    magnitude = sum(magnitude.value.fold() for magnitude in magnitudes.values())
    _add_totals(totals.row(j), weight, weight * magnitude)


def _add_totals(
    totals: Array, weight: Value, magnitude: Value, weight_low: Value | None = None
) -> None:
    totals[WEIGHT], lost = two_sum(totals[WEIGHT], weight)
    totals[WEIGHT_LOW] += lost if weight_low is None else lost + weight_low
    totals[MAGNITUDE] += magnitude


@emitted()
def _prefetch_labels(before: Array, after: Array, row: Value) -> None:
    before.prefetch_entry(row)
    after.prefetch_entry(row)


@kernel
def move_rows(
    rows: Any,
    at: Any,
    ids: Any,
    weights: Any,
    counted: Any,
    labels: Any,
    sums: Any,
    totals: Any,
    first: int,
    last: int,
) -> None:
    """Take each row out of the cluster it was counted in, if any, and add it to its label's.

    Only clusters first..last are touched. If that is all of them, `counted` is brought up to date.
    """
    for p in range(len(ids)):
        ahead = min(p + _AHEAD, len(ids) - 1)
        prefetch_row(rows, at[ahead])
        _prefetch_labels(counted, labels, ids[ahead])
        row = ids[p]
        weight = weight_of(weights, row)
        for side in range(0 if counted[row] >= 0 else 1, 2 if weight > 0 else 0):
            j = labels[row] if side else counted[row]
            if first <= j < last:
                _add_row(rows, at[p], weight if side else -weight, sums, totals, j)
        if last - first == len(totals):
            counted[row] = labels[row]


@emitted()
def _merge(sums: Array, totals: Array, more_sums: Array, more_totals: Array, j: Value) -> None:
    for column, lanes in v.sweep(sums.shape[2], WIDTHS[1:]):
        more = (more_sums.load((j, part, column), lanes) for part in range(2))
        _add(sums.row(j).row(0), sums.row(j).row(1), column, *more)
    _add_totals(totals.row(j), *(more_totals[j, at] for at in (WEIGHT, MAGNITUDE, WEIGHT_LOW)))


@kernel
def merge(sums: Any, totals: Any, more_sums: Any, more_totals: Any) -> None:
    for j in range(len(sums)):
        _merge(sums, totals, more_sums, more_totals, j)


@emitted(int)
def _list_changes(before: Array, after: Array, ids: Array) -> Value:
    count = Cell(v.constant(0))
    for row, lanes in v.sweep(ids.shape[0], lists.WIDTHS):
        lists.append(~before.load(row, lanes).equals(after.load(row, lanes)), row, ids, count)
    return count.value


@kernel
def list_changes(before: Any, after: Any, ids: Any) -> int:
    """List the rows whose label has changed."""
    return int(_list_changes(before, after, ids))


@kernel
def are_accurate(totals: Any) -> bool:
    """False if a cluster has lost so much that rounding may show in what is left."""
    hold = True
    for j in range(len(totals)):
        totals[j, PEAK_WEIGHT] = max(totals[j, PEAK_WEIGHT], totals[j, WEIGHT])
        totals[j, PEAK_MAGNITUDE] = max(totals[j, PEAK_MAGNITUDE], totals[j, MAGNITUDE])
        hold &= totals[j, WEIGHT] >= 1e-10 * totals[j, PEAK_WEIGHT]
        hold &= totals[j, MAGNITUDE] >= 1e-10 * totals[j, PEAK_MAGNITUDE]
    return hold


@emitted()
def _divide(sums: Array, totals: Array, j: Value, out: Array) -> None:
    weight, weight_low = two_sum(totals[j, WEIGHT], totals[j, WEIGHT_LOW])
    share = v.constant(1, v.F64) / weight
    for column, lanes in v.sweep(out.shape[1], WIDTHS[1:]):
        high, low = (sums.load((j, part, column), lanes) for part in range(2))
        mean = (high + low) * share
        remainder = v.call("llvm.fma", -mean, weight, high) + low - mean * weight_low
        out[j, column] = (mean + remainder * share).to(out.kind)


@kernel
def take_means(sums: Any, totals: Any, centers: Any, first: int, last: int, out: Any) -> None:
    """Write the means of clusters first..last. An empty cluster keeps its centre."""
    for j in range(first, last):
        if totals[j, WEIGHT] > 0:
            _divide(sums, totals, j, out)
        else:
            for column in range(out.shape[1]):
                out[j, column] = centers[j, column]
