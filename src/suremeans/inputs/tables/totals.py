"""Finds the rows that add up other rows, which would be huge outliers."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.column_types import ColumnTypes
from suremeans.inputs.tables.table import Table
from suremeans.util.types import Floats, Integers

# It means the same to Python and to polars.
TOTAL = (
    r"(?i)^\W*(?:(?:grand |sub[ -]?)?total[es]?\b"
    r"|(?:sum|summe|(?:ins)?gesamt|totaal|итого|всего|合計|合计)\W*$)| total$"
)
_LABEL_COLUMNS = 3
_GLANCED_ROWS = 1000
_MOST_SUMMED = 1e280  # so that no sum overflows
_FEW = 3  # rows called totals; more may be a level, as in "sex: Total" or "Population, total"
# A tally has these lines: the sum, the count, the count of those not zero, and the sum of sizes.
_SUM, _COUNT, _NONZERO, _SIZE = range(4)

Marks = Callable[[Table], NDArray[np.bool_]]


def labelled(run: Table, types: ColumnTypes) -> NDArray[np.bool_]:
    """Which rows are called a total in one of their first cells."""
    found = np.zeros(len(run.cells), bool)
    for j in range(types.lead, min(types.lead + _LABEL_COLUMNS, run.cells.width)):
        column = run.cells.to_series(j)
        if column.dtype == pl.String and (j == types.lead or j not in types.numeric):
            worded = column.str.contains(r"[^ -@e]").arg_true()  # numbers are ruled out sooner
            if len(worded):
                found[worded.to_numpy()] |= column.gather(worded).str.contains(TOTAL).to_numpy()
    return found


def labelled_totals(runs: Iterable[Table], types: ColumnTypes) -> Integers:
    """The numbers of the rows that are called totals, and add up."""
    rows, own, above, whole = _sums(runs, types, lambda run: labelled(run, types))
    below, groups = whole - above, np.diff(above, axis=0, prepend=0, append=whole[None])
    others = (above, below, groups[:-1], groups[1:])
    # Small numbers of either sign often add up by chance, so the sum must be unusually large.
    is_large = abs(own) * whole[_COUNT] > 2 * whole[_SIZE]
    is_sum = np.any([(_agree(own, tallies) & is_large).any(axis=1) for tallies in others], axis=0)
    if is_sum.sum() > max(1, len(rows) / 2):  # the subtotal of a small group proves nothing itself
        return rows
    half = np.isfinite(own).sum(axis=1) / 2
    is_average = _agree(own, above, mean=True).sum(axis=1) > half
    # A total may count rows that are hidden or withheld.
    is_huge = ((own > whole[_SIZE] / 2) & (whole[_NONZERO] > 2)).sum(axis=1) > half
    # Amid the rows, one match could be chance.
    is_outer = np.minimum(above[:, _COUNT], below[:, _COUNT]).max(axis=1, initial=0) <= 2
    return np.asarray(rows[is_outer & (is_sum | ((is_average | is_huge) & (len(rows) <= _FEW)))])


def stands_out(run: Table, types: ColumnTypes, index: int, least: int) -> bool:
    """Whether a glance leaves it open that the first (0) or the last (-1) row is a total."""
    near = replace(run, cells=(run.cells.tail if index else run.cells.head)(_GLANCED_ROWS))
    columns = (np.abs(_values(near, j)) for j in types.numeric)
    return sum(values[index] > np.nansum(values / 3) for values in columns) >= least


def adds_up(runs: Iterable[Table], types: ColumnTypes, row: int, least: int) -> bool:
    """Whether this row, whatever it is called, has the others' sums in most of its columns."""
    own, above, whole = _around(runs, types, row)
    agreeing = max(_agree(own, others).sum() for others in (above, whole - above))
    return bool(agreeing >= max(least, np.isfinite(own).sum() / 2))


def is_mean(runs: Iterable[Table], types: ColumnTypes, row: int) -> bool:
    """Whether most of this row's numbers are the means of those above, roughly rounded."""
    own, above, _ = _around(runs, types, row)
    is_near = abs(own * above[:, _COUNT] - above[:, _SUM]) <= 0.05 * above[:, _SIZE]
    return bool(2 * is_near.sum() >= np.isfinite(own).sum())


def _around(runs: Iterable[Table], types: ColumnTypes, row: int) -> tuple[Floats, Floats, Floats]:
    """As `_sums`, for one row."""
    rows, own, above, whole = _sums(
        runs, types, lambda run: labelled(run, types) | (run.parts[0].rows == row)
    )
    return own[rows == row], above[rows == row], whole


def _values(run: Table, column: int) -> Floats:
    with contextlib.suppress(ValueError):  # faults are reported if the column is used
        for name in run.cells.columns[column : column + 1]:  # the header may be too short for it
            values = cells.read_numbers(run, name).values
            return np.where(abs(values) < _MOST_SUMMED, values, np.nan)
    return np.full(len(run.cells), np.nan)


def _sums(
    runs: Iterable[Table], types: ColumnTypes, marks: Marks
) -> tuple[Integers, Floats, Floats, Floats]:
    """The marked rows' numbers and values, and tallies of the others: above each, and in all."""
    whole, found = np.zeros((4, len(types.numeric))), []
    for run in runs:
        marked = marks(run)
        own = np.empty((marked.sum(), len(types.numeric)))
        above = np.empty((len(own), *whole.shape))
        for j, column in enumerate(types.numeric):
            values = _values(run, column)
            is_used = np.isfinite(values) & ~marked
            used = np.where(is_used, values, 0)
            terms = np.column_stack([used, is_used, used != 0, abs(used)])
            running = whole[:, j] + terms.cumsum(axis=0)
            own[:, j], above[:, :, j], whole[:, j] = values[marked], running[marked], running[-1]
        found.append((run.parts[0].rows[marked], own, above))
    rows, own, above = map(np.concatenate, zip(*found, strict=True))
    return rows, own, above, whole


def _agree(values: Floats, tallies: Floats, *, mean: bool = False) -> NDArray[np.bool_]:
    expected = tallies[:, _SUM] / (np.maximum(tallies[:, _COUNT], 1) if mean else 1)
    return np.asarray(np.isclose(values, expected, rtol=1e-3, atol=0) & (tallies[:, _NONZERO] > 2))
