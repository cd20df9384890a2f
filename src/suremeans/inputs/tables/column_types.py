"""What the columns of a grid hold, and how well a row fits them."""

import collections
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from suremeans.inputs.tables import cells

MOST_JUDGED = 200  # columns

Row = Sequence[str]


class Fit(NamedTuple):
    """How a row's cells stand to their columns. Free text and missing cells tell nothing."""

    numbers: list[str]  # those in columns of numbers
    words: int  # the different words in those columns
    usual: int  # the other cells that are like their columns'
    unusual: int  # and those that are not, such as a level that no other row has


def filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def has_cells(row: Row) -> bool:
    return any(map(str.strip, row))


def _starts_with_digit(cell: str) -> bool:
    """As dates do, and amounts with a unit."""
    return bool(re.match(r"\W{0,2}\d", cell))


class ColumnTypes:
    """Is learnt from the first rows, which may still have titles and a header among them."""

    def __init__(self, head: Sequence[Row]) -> None:
        self.width = min(MOST_JUDGED, max(map(len, head)))
        rows = list(map(self.judged, head))
        # Remarks may outnumber the rows of a small table, but are narrower than its fullest.
        fullest = sorted((len(filled(row)) for row in rows), reverse=True)[: 5 + len(rows) // 6]
        wide = [row for row in rows if 2 * len(filled(row)) > fullest[-1]] or rows
        body = wide[len(wide) // 2 :]
        self.usually_filled = statistics.median_low(len(filled(row)) for row in body)
        columns = [filled(column) for column in zip(*body, strict=True)]
        self.numeric = [
            j
            for j, column in enumerate(columns)
            if sum(map(cells.is_number, column)) > sum(map(cells.is_word, column))
        ]
        self._dated = {
            j
            for j, column in enumerate(columns)
            if sum(map(_starts_with_digit, column)) > 0.9 * len(column)
        }
        self.lead = next((j for j, column in enumerate(columns) if column), 0)
        self._has_full_lead = len(columns[self.lead]) == len(body)

        data = [row for row in rows if any(cells.is_number(row[j]) for j in self.numeric)] or rows
        self._copies = collections.Counter(data)
        self._counts = [collections.Counter(filled(column)) for column in zip(*data, strict=True)]
        self._levelled = {
            j for j, counts in enumerate(self._counts) if _are_levels(counts, len(data))
        }

    def judged(self, row: Row) -> tuple[str, ...]:
        """The row's first cells, trimmed, and as many as the others have."""
        return (*(cell.strip() for cell in row[: self.width]), *[""] * (self.width - len(row)))

    def is_wide(self, row: Row) -> bool:
        """Titles and remarks are narrow."""
        return 2 * len(filled(self.judged(row))) > self.usually_filled

    def is_full(self, row: Row) -> bool:
        return len(filled(self.judged(row))) >= self.usually_filled

    def values(self, column: int) -> collections.Counter[str]:
        return self._counts[column]

    def fit(self, row: Row) -> Fit:
        row = self.judged(row)
        # A few copies of a row do not vouch for it, since a header may be repeated.
        own = self._copies[row] if self._copies[row] <= 3 else 1
        numbers, words, likeness = [], set(), []
        for j, cell in enumerate(row):
            is_seen = self._counts[j][cell] > own
            if j in self.numeric:
                if cells.is_number(cell):
                    numbers.append(cell)
                elif cells.is_word(cell) and not is_seen:
                    words.add(cell)
            elif cells.is_word(cell) and j in self._dated:
                likeness.append(_starts_with_digit(cell))
            elif cells.is_word(cell) and j in self._levelled:
                likeness.append(is_seen)
        if self._has_full_lead and not row[self.lead]:
            likeness.append(False)
        return Fit(numbers, len(words), likeness.count(True), likeness.count(False))


def _are_levels(counts: collections.Counter[str], n_rows: int) -> bool:
    """One level among gaps may be a tick box, which repeats the name of its column."""
    repeated = [count for count in counts.values() if count > 1]
    is_ticked = len(repeated) == 1 and counts.total() < n_rows
    return not is_ticked and sum(repeated) > 0.75 * counts.total()
