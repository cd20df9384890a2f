"""Takes the table out of a grid of cells, and says which rows were not part of it."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells, footer, totals
from suremeans.inputs.tables.column_types import filled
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

_FEW_ROWS = 3  # too few to tell a total from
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
    """`blocks` reads from the first row of data. It is called again if rows must be added up."""

    def __init__(
        self,
        name: str,
        top: Top,
        blocks: Callable[[], Iterable[Block]],
        style: Style,
        reading: Reading,
    ) -> None:
        self._name, self._top, self._blocks, self._reading = name, top, blocks, reading
        self._style = replace(
            style, decimal=reading.decimal, decimal_is_given=bool(reading.decimal), is_typed=True
        )
        self._faults: dict[int, str] = {}
        self._repeats: set[int] = set()  # of the header
        self._labelled: set[int] = set()  # as totals
        self._totals: set[int] = set()  # those of them that add up, and a first row that does
        self._only_run: Table | None = None

    def runs(self) -> Iterator[Table]:
        """The rows of data. The last run has the notes."""
        runs, spare = self._all_rows(), (self._reading.skip_footer or 0) + _FEW_ROWS
        if (held := next(runs, None)) is None:
            raise NoRowsError(f"{self._name} has a header but no rows of data.")
        second = list(itertools.islice(runs, 1))
        self._only_run = None if second else held
        if self._is_unlabelled_total(held, 0):
            self._totals.add(int(held.parts[0].rows[0]))
        while run := second.pop() if second else next(runs, None):
            end = max(0, footer.end_of_data(held, self._top.types) - spare)
            if len((ready := self._data_in(_head(held, end))).cells):
                yield ready
            rest = held.take(np.arange(end, len(held.cells)))
            rows = np.concatenate([rest.parts[0].rows, run.parts[0].rows])
            held = self._table(pl.concat([rest.cells, run.cells]), rows)
        yield self._last_run(held)
        self._only_run = None

    def _table(self, body: pl.DataFrame, rows: Integers) -> Table:
        headers = self._top.header or list(map(unnamed, range(body.width)))
        headers += [""] * (body.width - len(headers))
        body.columns = distinct_names(headers)
        index = tuple(body.columns[: self._top.has_row_names])
        return Table(body, tuple(headers), (FileRows(self._name, rows),), self._style, (), index)

    def _all_rows(self) -> Iterator[Table]:
        """Those that have a cell, and do not repeat the header."""
        first_row = self._top.first + 1
        for block in self._blocks():
            body, rows = block.cells, first_row + np.arange(len(block.cells))
            self._faults |= block.faults
            repeats = _repeats(body, self._top)
            self._repeats.update(rows[repeats].tolist())
            unfilled = np.setdiff1d(_rows_like(body, []), np.array(list(block.faults)) - first_row)
            kept = np.delete(np.arange(len(body)), np.append(unfilled, repeats))
            first_row += len(body)
            if len(kept):
                yield self._table(body[kept] if len(kept) < len(body) else body, rows[kept])

    def _again(self) -> Iterator[Table]:
        for run in [self._only_run] if self._only_run else self._all_rows():
            yield with_decimal(run, self._reading)

    def _totals_in(self, run: Table) -> Integers:
        rows = run.parts[0].rows[totals.labelled(run, self._top.types)]
        if len(rows) and not self._labelled and self._reading.skip_footer is None:
            self._totals.update(totals.labelled_totals(self._again(), self._top.types).tolist())
        self._labelled.update(rows.tolist())
        return np.intersect1d(run.parts[0].rows, list(self._totals)) if self._totals else rows[:0]

    def _data_in(self, run: Table, added: Integers | None = None) -> Table:
        rows, added = run.parts[0].rows, self._totals_in(run) if added is None else added
        for row in np.intersect1d(rows, list(self._faults))[:1] if self._faults else ():
            raise ValueError(f"{self._name}, row {row} {self._faults[row]}")
        return run.take(np.flatnonzero(~np.isin(rows, added))) if len(added) else run

    def _last_run(self, held: Table) -> Table:
        rows, added = held.parts[0].rows, self._totals_in(held)
        if self._reading.skip_footer is None:
            end = footer.footer_start(held, self._top.types, {*added.tolist(), *self._faults})
        else:
            end = max(0, len(rows) - self._reading.skip_footer)
        data = self._data_in(_head(held, end), added)
        if not len(data.cells):
            raise NoRowsError(f"{self._name} has a header but no rows of data.")
        self._refuse_unlabelled_total(data, held)
        notes = itertools.chain(self._top_notes(), self._row_notes(held, end))
        return replace(data, notes=tuple(notes))

    def _is_unlabelled_total(self, run: Table, index: int) -> bool:
        """Of the first (0) or the last (-1) row."""
        types, row = self._top.types, int(run.parts[0].rows[index])
        least = 1 if run.cells[index, types.lead] is None else 2  # columns that must add up
        if self._reading.skip_footer is not None or len(types.numeric) < least:
            return False
        is_cheap = index == -1 and row <= _SMALL_ROWS
        if is_cheap or totals.stands_out(with_decimal(run, self._reading), types, index, least):
            return totals.adds_up(self._again(), types, row, least)
        return False

    def _refuse_unlabelled_total(self, data: Table, held: Table) -> None:
        if self._is_unlabelled_total(data, -1):
            row = data.parts[0].rows[-1]
            count = np.count_nonzero(held.parts[0].rows >= row)
            raise ValueError(
                f"{self._name}, row {row}: the last row holds the totals of the rows above, not "
                f"data.\nGive --skip-footer {count} to leave it out, or --skip-footer {count - 1} "
                "if it is data."
            )

    def _top_notes(self) -> Iterator[str]:
        name, top = self._name, self._top
        if self._reading.header_row is None:
            above = top.above[: top.named.start] if top.named else top.above
            titles = [i + 1 for i, row in enumerate(above) if filled(row)]
            skipped = f"; skipped {_listed(titles)} above" if titles else ""
            if not top.named:
                found = f"{name} seems to have no header, so row {top.first + 1} is data"
            else:
                found = f"{name}: the header is {_listed([i + 1 for i in top.named])}"
            if top.header is None or top.first > 1 or any(map(cells.is_number, top.header)):
                yield f"{found}{skipped} (--header-row overrides)."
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


def _head(table: Table, count: int) -> Table:
    [part] = table.parts
    rows = FileRows(part.name, part.rows[:count])
    return replace(table, cells=table.cells.head(count), parts=(rows,))


def _listed(numbers: Collection[int]) -> str:
    """As "row 4" or "rows 1-3, 7"."""
    rows = np.array(sorted(numbers))
    spans = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    shown = [f"{s[0]}-{s[-1]}" if len(s) > 1 else f"{s[0]}" for s in spans[:_MOST_LISTED]]
    more = sum(map(len, spans[_MOST_LISTED:]))
    return f"row{'s' * (len(rows) > 1)} {', '.join(shown)}" + f" and {more:,} more" * (more > 0)


def _repeats(body: pl.DataFrame, top: Top) -> Integers:
    """Where files were joined end to end. A header that could be data is not sought."""
    rows = [top.above[i] for i in top.named]
    fits = list(map(top.types.fit, rows))
    is_odd = any(
        fit.words or fit.unusual or (fit.numbers and any(map(cells.is_word, row)))
        for fit, row in zip(fits, rows, strict=True)
    )
    found = [_rows_like(body, row) for row in rows if is_odd]
    return np.concatenate([np.empty(0, int), *found])


def _rows_like(body: pl.DataFrame, row: Iterable[str]) -> Integers:
    """The indices of the rows that have these cells, and empty ones after them."""
    found, margin = np.arange(len(body)), ' \t\r\n\xa0\ufeff"'
    for column, cell in zip(body, itertools.chain(row, itertools.repeat("")), strict=False):
        text = cells.as_text(column if len(found) == len(body) else column.gather(found))
        found = found[(text.fill_null("").str.strip_chars(margin) == cell.strip(margin)).to_numpy()]
        if not len(found):
            break
    return found
