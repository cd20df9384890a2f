"""The footer is in the rows below the last that fits the columns' types."""

import re
from collections.abc import Callable, Collection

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
    row = table.cells.row(index) if index >= 0 else ()
    return types.judged(["" if cell is None else str(cell) for cell in row])


def _label(row: Row, types: ColumnTypes, above: Row) -> str:
    """The first cell, unless it is a level. In a sorted table, only a row `above` shows that."""
    j, cell = next(((j, cell) for j, cell in enumerate(row) if cell), (0, ""))
    is_level = types.values(j)[cell] > 1 or (above[j] == cell and types.fit(above).numbers)
    return "" if is_level else cell


def end_of_data(table: Table, types: ColumnTypes) -> int:
    """The index after the last row that is data beyond doubt."""
    n = len(table.cells)
    for index in range(n - 1, max(-1, n - 1 - _MOST_ROWS), -1):
        row = _row(table, index, types)
        fit, label = types.fit(row), _label(row, types, _row(table, index - 1, types))
        is_labelled = any(kind.search(label) for kind in (_HEADING, _AVERAGE, _SUMMARY))
        if types.is_wide(row) and len(fit.numbers) >= fit.words and not is_labelled:
            return index + 1
    return max(0, n - _MOST_ROWS)


def footer_start(
    table: Table, types: ColumnTypes, known: Collection[int], is_mean: Callable[[int], bool]
) -> int:
    """The index of the first row below the data that cannot be data with gaps or a slip.

    The rows whose numbers are `known` are totals, or have the wrong number of cells.
    """
    numbers, end = table.parts[0].rows, end_of_data(table, types)
    last = _row(table, end - 1, types)
    for index in range(max(1, end), len(numbers)):
        steps = numbers[max(0, index - 2) : index + 1]
        is_apart = steps[-1] > steps[-2] + 1 and (len(steps) < 3 or steps[1] == steps[0] + 1)
        label = _label(row := _row(table, index, types), types, last)
        if label.lower() == "average" and not (is_apart or is_mean(numbers[index])):
            continue  # it is a rating
        if _opens_footer(row, label, types, is_apart, numbers[index] in known):
            return index
    return len(numbers)


def _opens_footer(row: Row, label: str, types: ColumnTypes, is_apart: bool, is_known: bool) -> bool:
    fit, texts = types.fit(row), filled(row)
    if _AVERAGE.search(label) and fit.numbers:
        return True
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
