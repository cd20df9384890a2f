"""Weighted sums per cluster, kept current as rows change cluster.

Each sum is a high and a low float64, about 32 digits in all. A mean is then right to its last
digit whatever the offset, the number of rows or the order in which they came and went, and the
mean of identical rows is that row.
"""

from typing import Any

import numpy as np

from ..compiler import lists
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.packets import Span, packs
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


@kernel
def _next_move(ids: Any, p: int, stop: int, counted: Any, labels: Any, some: Span) -> int:
    """From `p` on, the first row that leaves or joins one of some clusters."""
    while p < stop and not (
        some.start <= counted[ids[p]] < some.stop or some.start <= labels[ids[p]] < some.stop
    ):
        p += 1
    return p


@emitted()
def _prefetch_labels(before: Array, after: Array, row: Value) -> None:
    before.prefetch_entry(row)
    after.prefetch_entry(row)


@kernel
def move_rows(
    span: Span,
    rows: Any,
    at: Any,
    ids: Any,
    weights: Any,
    counted: Any,
    labels: Any,
    sums: Any,
    totals: Any,
    by_cluster: bool,
) -> None:
    """Take each row out of the cluster it was counted in, if any, and add it to its label's.

    A span of rows has its own part of the sums, and brings `counted` up to date. A span of
    clusters, if the job is cut `by_cluster`, uses the first part and leaves `counted` alone.
    """
    if packs(span):
        return
    some, part, p, stop = Span(0, sums.shape[1], 0, 0, 0), span.number, span.start, span.stop
    if by_cluster:
        some, part, stop = span, 0, len(ids)
        p = _next_move(ids, 0, stop, counted, labels, some)
    own_sums, own_totals = sums[part], totals[part]
    while p < stop:
        following, ahead = p + 1, min(p + _AHEAD, stop - 1)
        if by_cluster:
            following = _next_move(ids, following, stop, counted, labels, some)
            ahead = min(following, stop - 1)
        prefetch_row(rows, at[ahead])
        _prefetch_labels(counted, labels, ids[ahead])
        row = ids[p]
        weight = weight_of(weights, row)
        for side in range(2 if weight > 0 else 0):
            j = labels[row] if side else counted[row]
            if some.start <= j < some.stop:
                _add_row(rows, at[p], weight if side else -weight, own_sums, own_totals, j)
        if not by_cluster:
            counted[row] = labels[row]
        p = following


@emitted()
def _merge(sums: Array, totals: Array, more_sums: Array, more_totals: Array, j: Value) -> None:
    for column, lanes in v.sweep(sums.shape[2], WIDTHS[1:]):
        more = (more_sums.load((j, part, column), lanes) for part in range(2))
        _add(sums.row(j).row(0), sums.row(j).row(1), column, *more)
    _add_totals(totals.row(j), *(more_totals[j, at] for at in (WEIGHT, MAGNITUDE, WEIGHT_LOW)))


@kernel
def merge(span: Span, sums: Any, totals: Any, more_sums: Any, more_totals: Any) -> None:
    """Add several parts to a span of the clusters, in order."""
    if packs(span):
        return
    for part in range(len(more_sums)):
        for j in range(span.start, span.stop):
            _merge(sums, totals, more_sums[part], more_totals[part], j)


@kernel
def clear(span: Span, sums: Any, totals: Any) -> None:
    """A span of the parts."""
    if packs(span):
        return
    for at in range(span.start * sums[0].size, span.stop * sums[0].size):
        sums.flat[np.uint64(at)] = 0.0
    for at in range(span.start * totals[0].size, span.stop * totals[0].size):
        totals.flat[np.uint64(at)] = 0.0


@emitted(int)
def _list_changes(before: Array, after: Array, first: Value, ids: Array) -> Value:
    count = Cell(v.constant(0))
    for offset, lanes in v.sweep(ids.shape[0], lists.WIDTHS):
        row = first + offset
        lists.append(~before.load(row, lanes).equals(after.load(row, lanes)), row, ids, count)
    return count.value


@kernel
def list_changes(span: Span, before: Any, after: Any, ids: Any) -> int:
    """List the rows whose label has changed."""
    if packs(span):
        return 0
    return int(_list_changes(before, after, span.start, ids[span.start : span.stop]))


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
def take_means(span: Span, sums: Any, totals: Any, centers: Any, out: Any) -> None:
    """An empty cluster keeps its centre."""
    if packs(span):
        return
    for j in range(span.start, span.stop):
        if totals[j, WEIGHT] > 0:
            _divide(sums, totals, j, out)
        else:
            for column in range(out.shape[1]):
                out[j, column] = centers[j, column]
