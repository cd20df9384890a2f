"""The header is in the rows above the first that fits the columns' types."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.column_types import ColumnTypes, Row, filled, has_cells
from suremeans.inputs.tables.table import NoRowsError, folded

HEAD_ROWS = 100  # the header is sought among these
_RULE = r"[-=:+| ]*"
_SLIP = r"\W{0,2}[\d.,]+[^\d\s]?[\d.,]*"  # a number, give or take a letter


@dataclass(frozen=True)
class Top:
    """The start of a grid. Rows are counted from 0."""

    above: Sequence[Row]  # all the rows above the data
    named: range  # those of them that name the columns
    types: ColumnTypes
    has_row_names: bool = False

    @property
    def first(self) -> int:
        """The first row of data."""
        return len(self.above)

    @property
    def header(self) -> list[str] | None:
        rows = [self.above[i] for i in self.named]
        return None if not rows else list(rows[0]) if len(rows) == 1 else _joined(rows)


def find_top(head: Sequence[Row], name: str, header_row: int | None) -> Top:
    rows = {i: row for i, row in enumerate(head) if has_cells(row)}
    if not rows:
        raise NoRowsError(f"{name} is empty.")
    types = ColumnTypes(list(rows.values())[-HEAD_ROWS:])
    if header_row is not None:
        if header_row > len(head):
            raise ValueError(f"{name} has no row {header_row} to be the header.")
        return Top(head[:header_row], range(max(0, header_row - 1), header_row), types)

    search = _Search(rows, types)
    start = last = max(search.candidates(), key=search.merit, default=min(rows))
    if not search.names_columns(start):
        first = next(i for i in rows if search.fits[i].numbers or i == start)
        return Top(head[:first], range(0), types)
    while last + 1 in rows and last + 1 < max(rows) and search.continues(range(start, last + 1)):
        last += 1
    while search.completes(range(start, last + 1)):
        start -= 1
    comments = itertools.takewhile(lambda i: _is_comment(rows[i]), (i for i in rows if i > last))
    return Top(head[: max(comments, default=last) + 1], range(start, last + 1), types)


class _Search:
    """Judges the rows that have cells, by their number."""

    def __init__(self, rows: Mapping[int, Row], types: ColumnTypes) -> None:
        self._rows, self._types = {i: types.judged(row) for i, row in rows.items()}, types
        self._lengths = {i: len(row) for i, row in rows.items()}
        self.fits = {i: types.fit(row) for i, row in rows.items()}

    def candidates(self) -> Iterator[int]:
        """The wide rows, down to the first full row of data."""
        types, numbers = self._types, list(self._rows)
        for i, after in zip(numbers, [*numbers[1:], numbers[-1]], strict=True):
            row, fit, below = self._rows[i], self.fits[i], self.fits[after]
            if types.is_wide(row) or (not row[0] and all(row[1:])):
                yield i
            is_data = 2 * len(fit.numbers) >= len(types.numeric) and not fit.words
            is_data &= bool(fit.numbers) or fit.usual >= fit.unusual
            # A line of details, such as a station's position, may come above a gap and the header.
            is_detail = i + 1 < after < numbers[-1] / 2 and below.words > len(below.numbers)
            if is_data and types.is_full(row) and not is_detail:
                break

    def merit(self, i: int) -> tuple[bool, int, int, bool]:
        """Of rows that could be the header, the one with most names for columns of numbers wins."""
        row, fit = self._rows[i], self.fits[i]
        names = fit.words + (len(fit.numbers) if self._has_years(i) else 0)
        is_odd = bool(names or fit.unusual) and self.names_columns(i)
        return (
            is_odd and not row[0].startswith("# "),
            names,
            len(set(filled(row))),
            i > 0 and i - 1 not in self._rows,
        )

    def names_columns(self, i: int) -> bool:
        fit = self.fits[i]
        if not fit.numbers:
            return fit.words + fit.unusual >= fit.usual or fit.words > 1
        # A tie, as in "code, 2024", is a header if its numbers are whole.
        is_worded = fit.words + all(map(str.isdigit, fit.numbers)) / 2 > len(fit.numbers)
        is_series = self._rows[i] == ("", "0")  # as pandas writes one without a name
        return is_worded or is_series or self._has_years(i) or self._counts_up(i)

    def continues(self, header: range) -> bool:
        """Whether the next row belongs to the header. One odd cell may be a slip in the data."""
        i, types = header.stop, self._types
        row, fit, names = self._rows[i], self.fits[i], self._names(header)
        if all(re.fullmatch(_RULE, cell) for cell in row) and "-" in "".join(row):
            return True
        is_named = _are_distinct([names[j] for j in types.numeric if j != types.lead])
        slips = sum(bool(re.fullmatch(_SLIP, row[j])) for j in types.numeric) if is_named else 0
        words = fit.words - max(0, slips - len(fit.numbers))
        if fit.numbers:
            is_numbered = not is_named and (self._has_years(i) or self._counts_up(i))
            return is_numbered or (words > len(fit.numbers) and words + fit.unusual > 2)
        # Two rare levels in one row of data are no great wonder.
        least = 2 if words > 0 or not row[types.lead] else 3
        return words + fit.unusual >= max(least, 2 * fit.usual + 1) or self._is_stub(header)

    def _is_stub(self, header: range) -> bool:
        """Whether the next row names the rows, as in pandas' and Eurostat's cross tables."""
        i, types = header.stop, self._types
        measures = [j for j in types.numeric if j != types.lead]
        if not measures or has_cells(self._rows[i][measures[0] :]) or self.fits[i].usual:
            return False
        corner = self._names(header)[types.lead].lower()
        return len(header) > 1 or not corner or (corner == "time" and self._has_years(i - 1))

    def completes(self, header: range) -> bool:
        """Whether the row above has names that the header lacks, as merged cells do."""
        i, types = header.start - 1, self._types
        if i not in self._rows or self._lengths[i] < min(self._lengths[header.start], types.width):
            return False
        names = [name for j, name in enumerate(self._names(header)) if types.values(j)]
        is_level = len(header) > 1 and not self._rows[i][types.lead]
        is_lacking = is_level or not _are_distinct(names)
        return is_lacking and has_cells(self._rows[i][types.lead + 1 :])

    def _names(self, header: range) -> list[str]:
        return _joined([self._rows[i] for i in header])

    def _has_years(self, i: int) -> bool:
        numbers = self.fits[i].numbers
        if len(numbers) == 1 and _are_years(numbers):  # by chance, if others are near
            return not any(re.fullmatch(r"\d{3,4}", n) for row in self._later(i) for n in row)
        return _are_years(numbers) and not any(map(_are_years, self._later(i)))

    def _counts_up(self, i: int) -> bool:
        return _count_up(self.fits[i].numbers) and not any(map(_count_up, self._later(i)))

    def _later(self, i: int) -> Iterator[list[str]]:
        """The numbers in each row below, but for copies of this one."""
        rows = self._rows
        return (fit.numbers for j, fit in self.fits.items() if j > i and rows[j] != rows[i])


def _is_comment(row: Row) -> bool:
    return row[0].rstrip()[:2] in ("#", "# ", "##") and not has_cells(row[1:])


def _are_distinct(names: Sequence[str]) -> bool:
    return len(set(filled(names))) == len(names)


def _are_years(texts: Sequence[str]) -> bool:
    return bool(texts) and all(re.fullmatch(r"(18|19|20)\d\d", text) for text in texts)


def _count_up(texts: Sequence[str]) -> bool:
    """Whether numbers can be names: 0, 1, 2, or a long run in even steps."""
    try:
        values = np.array(texts, float)
    except ValueError:
        return False
    if len(values) < 2 or not np.isfinite(values).all() or ((steps := np.diff(values)) <= 0).any():
        return False
    if values[0] in (0, 1) and (steps == 1).all():
        return len(values) > 2 or values[0] == 0
    return len(values) > 3 and np.allclose(steps, steps[0])


def _joined(rows: Sequence[Row]) -> list[str]:
    """Each column's cells from the top down. A merged cell has its text only at its left end."""
    width = max(map(len, rows))
    grid = [[*map(_name_in, row), *[""] * (width - len(row))] for row in rows]
    for i, row in enumerate(grid):
        has_more = [any(lower[j] for lower in grid[i + 1 :]) for j in range(width)]
        for j in range(1, width):
            is_under_name = any(upper[j] != upper[j - 1] for upper in grid[:i])
            if not row[j] and has_more[j - 1] and has_more[j] and not is_under_name:
                row[j] = row[j - 1]
    # Of parts that say the same, as "ResponseId" and "Response ID" do, the first is kept.
    parts = ({folded(part): part for part in filled(c)[::-1]} for c in zip(*grid, strict=True))
    return [" ".join(reversed(column.values())) for column in parts]


def _name_in(cell: str) -> str:
    """Rules, and the placeholders of Qualtrics and pandas, name nothing."""
    cell = cell.strip()
    is_filler = re.fullmatch(_RULE + r'|\{".*\}|Unnamed: \d+_level_\d+', cell)
    return "" if is_filler or not (cells.is_word(cell) or cells.is_number(cell)) else cell
