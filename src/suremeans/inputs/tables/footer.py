"""The footer is in the rows below the last that fits the columns' types."""

import re
from collections.abc import Collection

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.column_types import ColumnTypes, Row, filled
from suremeans.inputs.tables.table import Table
from suremeans.inputs.tables.totals import TOTAL

_MOST_ROWS = 10_000
_HEADING = re.compile(r"^(data |foot)?(sources?|notes?)\W*$|\w ?:$|^# ", re.I)
_AVERAGE = re.compile(r"^(average|avg|mean|median)\W*$", re.I)
_SUMMARY = re.compile(rf"{TOTAL}|^(min|max|minimum|maximum|sd|std.*|count|n|rows|records)\W*$")
_REMARK = re.compile(r"^[\W_]|: ")


def _row(table: Table, index: int, types: ColumnTypes) -> Row:
    return types.judged(["" if cell is None else str(cell) for cell in table.cells.row(index)])


def _label(row: Row, types: ColumnTypes) -> str:
    """The first cell, unless it is one of its column's usual values."""
    return next(("" if types.values(j)[c] > 1 else c for j, c in enumerate(row) if c), "")


def end_of_data(table: Table, types: ColumnTypes) -> int:
    """The index after the last row that is data beyond doubt."""
    n = len(table.cells)
    for index in range(n - 1, max(-1, n - 1 - _MOST_ROWS), -1):
        row = _row(table, index, types)
        fit, label = types.fit(row), _label(row, types)
        is_labelled = any(kind.search(label) for kind in (_HEADING, _AVERAGE, _SUMMARY))
        if types.is_wide(row) and len(fit.numbers) >= fit.words and not is_labelled:
            return index + 1
    return max(0, n - _MOST_ROWS)


def footer_start(table: Table, types: ColumnTypes, known: Collection[int]) -> int:
    """The index of the first row below the data that cannot be data with gaps or a slip.

    The rows whose numbers are `known` are totals, or have the wrong number of cells.
    """
    numbers = table.parts[0].rows
    for index in range(max(1, end_of_data(table, types)), len(numbers)):
        steps = numbers[max(0, index - 2) : index + 1]
        is_apart = steps[-1] > steps[-2] + 1 and (len(steps) < 3 or steps[1] == steps[0] + 1)
        if _opens_footer(_row(table, index, types), types, is_apart, numbers[index] in known):
            return index
    return len(numbers)


def _opens_footer(row: Row, types: ColumnTypes, is_apart: bool, is_known: bool) -> bool:
    fit, label, texts = types.fit(row), _label(row, types), filled(row)
    if _AVERAGE.search(label) and fit.numbers:
        return is_apart or row.index(label) not in types.categories
    if _SUMMARY.search(label):
        is_bare_total = bool(re.search(TOTAL, label)) and not fit.numbers
        return is_known or is_apart or is_bare_total or fit.words > 0
    if _HEADING.search(label):
        return is_apart or fit.words > 0 or not types.is_full(row)
    if fit.numbers or not any(map(cells.is_word, texts)):
        return is_apart and fit.words > 0
    return is_apart or is_known or (len(texts) == 1 and _is_remark(row, types))


def _is_remark(row: Row, types: ColumnTypes) -> bool:
    """Whether a lone cell is something other than the name of a row that has no values."""
    [(j, cell)] = [(j, cell) for j, cell in enumerate(row) if cell]
    if _REMARK.search(cell) or j in types.numeric:
        return types.width > 1 or " " in cell
    others = [len(value.split()) for value in types.values(j) if value != cell]
    return len(cell.split()) > max([2, *others])
