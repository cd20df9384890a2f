"""Takes the table out of a grid of cells, and says which rows were not part of it."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells, footer, totals
from suremeans.inputs.tables.column_types import Row, has_cells
from suremeans.inputs.tables.header import Top
from suremeans.inputs.tables.table import (
    FileRows,
    NoRowsError,
    Style,
    Table,
    distinct_names,
    unnamed,
)
from suremeans.util.text import counted, quoted
from suremeans.util.types import Integers

_SPARE_ROWS = 5  # of data, held back with what may be the footer so that it can be judged
_SMALL_ROWS = 10_000  # few enough to add up without a suspicion
_MOST_LISTED = 8


@dataclass(frozen=True)
class Reading:
    """What the user says about a file. Whatever is None is worked out."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # counted from 1; 0 for none
    skip_footer: int | None = None


@dataclass(frozen=True)
class Block:
    """Some consecutive rows below the header."""

    cells: pl.DataFrame
    faults: Mapping[int, str] = field(default_factory=dict)  # by row number; a footer may have them


def with_decimal(table: Table, reading: Reading) -> Table:
    if not table.style.is_typed:
        return table
    decimal = reading.decimal or cells.shown_decimal(table.cells) or table.style.decimal
    return replace(table, style=replace(table.style, decimal=decimal))


class Grid:
    """Rows that are not data are known by their numbers, which are kept for later readings."""

    def __init__(self, name: str, top: Top, style: Style, reading: Reading) -> None:
        self._name, self._top, self._reading = name, top, reading
        self._style = replace(style, decimal_is_given=bool(reading.decimal), is_typed=True)
        self._faults: dict[int, str] = {}
        self._repeats: set[int] = set()  # of the header
        self._labelled: set[int] = set()  # as totals
        self._totals: set[int] = set()  # those of them that add up, and a first row that does
        self._was_read = False

    def runs(self, blocks: Callable[[], Iterable[Block]]) -> Iterator[Table]:
        """The rows of data, with the notes in the last run.

        `blocks` reads from the first row below the header, and again if rows must be added up.
        """
        runs = self._all_rows(blocks)
        ahead = list(itertools.islice(runs, 2))
        if not ahead:
            raise self._no_rows()
        if not self._was_read:
            self._style = with_decimal(ahead[0], self._reading).style
        held = replace(ahead.pop(0), style=self._style)
        again = (lambda: self._all_rows(blocks)) if ahead else [held].copy
        if self._is_unlabelled_total(held, 0, again):
            self._totals.add(int(held.parts[0].rows[0]))
        self._find_totals(held, again)
        while run := ahead.pop() if ahead else next(runs, None):
            self._find_totals(run, again)
            spare = (self._reading.skip_footer or 0) + _SPARE_ROWS
            end = max(0, footer.end_of_data(held, self._top.types) - spare)
            if len((ready := self._data_in(held, end)).cells):
                yield ready
            held = _stacked(held.take(np.arange(end, len(held.cells))), run)
        yield self._last_run(held, again)

    def _all_rows(self, blocks: Callable[[], Iterable[Block]]) -> Iterator[Table]:
        """Those that have a cell, and do not repeat the header."""
        top, first_row = self._top, self._top.first + 1
        header, repeatable = top.header, _repeatable(top)
        for block in blocks():
            body, rows = block.cells, first_row + np.arange(len(block.cells))
            first_row += len(body)
            self._faults |= block.faults
            is_kept = _have_cells(body) | np.isin(rows, list(block.faults))
            for copies in (_copies(body, row) for row in repeatable):
                self._repeats.update(rows[copies].tolist())
                is_kept[copies] = False
            if is_kept.any():
                headers = header or list(map(unnamed, range(body.width)))
                body = body if is_kept.all() else body.filter(is_kept)
                body.columns = distinct_names(headers)
                parts, index = (FileRows(self._name, rows[is_kept]),), tuple(body.columns[:1])
                yield Table(body, tuple(headers), parts, self._style, (), index * top.has_row_names)

    def _find_totals(self, run: Table, again: Callable[[], Iterable[Table]]) -> None:
        if self._was_read:
            return
        rows = run.parts[0].rows[totals.labelled(run, self._top.types)]
        if len(rows) and not self._labelled and self._reading.skip_footer is None:
            self._totals.update(totals.labelled_totals(again(), self._top.types).tolist())
        self._labelled.update(rows.tolist())

    def _is_unlabelled_total(
        self, run: Table, index: int, again: Callable[[], Iterable[Table]]
    ) -> bool:
        """Of the first (0) or the last (-1) row."""
        types, row = self._top.types, int(run.parts[0].rows[index])
        is_nameless = None in run.cells.row(index)[types.lead : types.lead + 1]
        least = 1 if is_nameless else 2  # columns that must add up
        if self._was_read or self._reading.skip_footer is not None or len(types.numeric) < least:
            return False
        is_open = (index == -1 and row <= _SMALL_ROWS) or totals.stands_out(
            run, types, index, least
        )
        return is_open and totals.adds_up(again(), types, row, least)

    def _data_in(self, run: Table, end: int) -> Table:
        """Its rows before the index `end`, but for totals."""
        rows = run.parts[0].rows[:end]
        for row in rows[np.isin(rows, list(self._faults))][:1]:
            raise ValueError(f"{self._name}, row {row} {self._faults[row]}")
        head = replace(run, cells=run.cells.head(end), parts=(FileRows(self._name, rows),))
        return head.take(np.flatnonzero(~np.isin(rows, list(self._totals))))

    def _last_run(self, held: Table, again: Callable[[], Iterable[Table]]) -> Table:
        rows = held.parts[0].rows
        if self._reading.skip_footer is None:
            types, known = self._top.types, {*self._totals, *self._faults}
            end = footer.footer_start(
                held, types, known, lambda row: totals.is_mean(again(), types, row)
            )
        else:
            end = max(0, len(rows) - self._reading.skip_footer)
        data = self._data_in(held, end)
        if not len(data.cells):
            raise self._no_rows()
        if self._is_unlabelled_total(data, -1, again):
            row = data.parts[0].rows[-1]
            count = np.count_nonzero(rows >= row)
            raise ValueError(
                f"{self._name}, row {row}: the last row holds the totals of the rows above, not "
                f"data.\nGive --skip-footer {count} to leave it out, or --skip-footer {count - 1} "
                "if it is data."
            )
        self._was_read = True
        return replace(data, notes=(*self._top_notes(), *self._row_notes(held, end)))

    def _no_rows(self) -> NoRowsError:
        return NoRowsError(f"{self._name} has a header but no rows of data.")

    def _top_notes(self) -> Iterator[str]:
        name, top, header = self._name, self._top, self._top.header
        is_plain = header and top.first == 1 and not any(map(cells.is_number, header))
        if self._reading.header_row is None and not is_plain:
            found = f"{name} seems to have no header, so row {top.first + 1} is data"
            if header:
                found = f"{name}: the header is {_listed([i + 1 for i in top.named])}"
            rest = [
                i + 1 for i, row in enumerate(top.above) if has_cells(row) and i not in top.named
            ]
            yield f"{found}{f'; skipped {_listed(rest)}' if rest else ''} (--header-row overrides)."
        if top.has_row_names:
            yield f"{name}: the header is one cell short, so the first cell names each row."

    def _row_notes(self, held: Table, end: int) -> Iterator[str]:
        name, below = self._name, held.parts[0].rows[end:].tolist()
        if self._repeats:
            yield f"{name}: skipped the header again in {_listed(self._repeats)}."
        if inside := self._totals.difference(below):
            yield f"{name}: skipped the totals in {_listed(inside)} (--skip-footer 0 keeps them)."
        if kept := self._labelled.difference(self._totals, below):
            yield f"{name}: used {_listed(kept)} as data, though labelled like a total."
        if below:
            first = next((cell for cell in held.cells.row(end) if str(cell or "").strip()), "")
            override = " (--skip-footer overrides)" * (self._reading.skip_footer is None)
            yield (
                f"{name}: skipped {counted(len(below), 'row')} at the end: {_listed(below)}, "
                f"from {quoted(first)}{override}."
            )


def _stacked(upper: Table, lower: Table) -> Table:
    rows = np.concatenate([upper.parts[0].rows, lower.parts[0].rows])
    parts = (FileRows(upper.parts[0].name, rows),)
    return replace(upper, cells=pl.concat([upper.cells, lower.cells]), parts=parts)


def _listed(numbers: Collection[int]) -> str:
    """As "row 4" or "rows 1-3, 7"."""
    rows = np.array(sorted(numbers))
    spans = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    shown = [f"{s[0]}-{s[-1]}" if len(s) > 1 else f"{s[0]}" for s in spans[:_MOST_LISTED]]
    more = sum(map(len, spans[_MOST_LISTED:]))
    return f"row{'s' * (len(rows) > 1)} {', '.join(shown)}" + f" and {more:,} more" * (more > 0)


def _repeatable(top: Top) -> Sequence[Row]:
    """The header's rows, which recur where files were joined, unless they could also be data."""
    rows = [top.above[i] for i in top.named]
    for row, fit in zip(rows, map(top.types.fit, rows), strict=True):
        if fit.words or fit.unusual or (fit.numbers and any(map(cells.is_word, row))):
            return rows
    return []


def _rows_where(body: pl.DataFrame, holds: Callable[[int, pl.Series], pl.Series]) -> Integers:
    """The indices of the rows of which this holds in every column. The first rules out most."""
    found = np.arange(len(body))
    for j, column in enumerate(body):
        text = cells.as_text(column if len(found) == len(body) else column.gather(found))
        if not len(found := found[holds(j, text.fill_null("")).to_numpy()]):
            break
    return found


def _have_cells(body: pl.DataFrame) -> np.ndarray:
    found = np.ones(len(body), bool)
    found[_rows_where(body, lambda _, text: text.str.strip_chars() == "")] = False
    return found


def _copies(body: pl.DataFrame, row: Row) -> Integers:
    """A copy may start with the byte order mark of its own file, which keeps quotes in place."""
    padded = [*row, *[""] * (body.width - len(row))]
    marked = [f"\ufeff{padded[0]}", f'\ufeff"{padded[0]}"']
    return _rows_where(body, lambda j, text: text.is_in([padded[j], *marked * (j == 0)]))
