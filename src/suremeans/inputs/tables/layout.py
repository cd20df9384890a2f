"""Finds the table in a grid of cells: its header, its rows, and what is above and below it."""

import collections
import contextlib
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.table import FileRows, Style, Table, distinct_names, unnamed
from suremeans.util.text import counted, quoted
from suremeans.util.types import Floats, Integers

HEAD_ROWS = 100  # the header is sought among these
_HEAD_COLUMNS = 200
_FEW_ROWS = 3  # too few to tell a footer from
_TOTAL = re.compile(r"(grand |sub ?)?totals?\b|(sum|summe|gesamt|totale|average|mean)\W*$", re.I)

Row = Sequence[str]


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
class Top:
    header: Row | None
    first: int  # the index of the first row of data


def find_top(head: Sequence[Row], name: str, header_row: int | None) -> Top:
    rows = {i: row[:_HEAD_COLUMNS] for i, row in enumerate(head) if _filled(row)}
    if not rows:
        raise ValueError(f"{name} is empty.")
    if header_row is not None:
        if header_row > len(head):
            raise ValueError(f"{name} has no row {header_row} to be the header.")
        return Top(head[header_row - 1] if header_row else None, header_row)

    body = list(rows.values())[len(rows) // 2 :]
    usual = statistics.median_low(len(_filled(row)) for row in body)
    numeric = [j for j in range(max(map(len, body))) if _holds_numbers(body, j)]

    def over_numbers(row: Row) -> list[str]:
        return [row[j] for j in numeric if j < len(row)]

    def words(row: Row) -> int:
        return len(set(filter(cells.is_word, over_numbers(row))))

    def numbers(row: Row) -> list[str]:
        return list(filter(cells.is_number, over_numbers(row)))

    # Titles are narrow, and the header comes no later than the first full row of data.
    candidates: list[int] = []
    for i, row in rows.items():
        if 2 * len(_filled(row)) > usual:
            candidates.append(i)
        if len(_filled(row)) >= usual and 2 * len(numbers(row)) >= len(numeric) and not words(row):
            break

    def merit(i: int) -> tuple[int, int, bool]:
        follows_gap = i > 0 and i - 1 not in rows
        return words(rows[i]), len(set(_filled(rows[i]))), follows_gap

    best = max(candidates, key=merit)
    figures = numbers(rows[best])
    # A tie, as in "code, 2024", is a header if its numbers are whole.
    is_worded = words(rows[best]) + all(map(str.isdigit, figures)) / 2 > len(figures)
    later = (numbers(row) for i, row in rows.items() if i > best)
    if is_worded or (_counts_up(figures) and not any(map(_counts_up, later))):
        if all(set(cell) <= set("-= ") for cell in rows.get(best + 1, ["x"])):
            raise ValueError(
                f"{name}, row {best + 2} has only dashes, like a row of units or a rule.\n"
                f"Delete it, or give --header-row {best + 1} if it is data."
            )
        return Top(head[best], best + 1)
    return Top(None, next(i for i, row in rows.items() if numbers(row) or i == best))


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _holds_numbers(rows: Sequence[Row], column: int) -> bool:
    texts = [row[column] for row in rows if column < len(row)]
    return sum(map(cells.is_number, texts)) > sum(map(cells.is_word, texts))


def _counts_up(texts: Sequence[str]) -> bool:
    """Whether numbers can be names: years, 0, 1, 2, or a long run in even steps."""
    try:
        values = np.array(texts, float)
    except ValueError:
        return False
    steps = np.diff(values)
    if len(values) < 2 or (steps <= 0).any():
        return False
    if all(re.fullmatch(r"(19|20)\d\d", text.strip()) for text in texts):
        return True
    if values[0] in (0, 1) and (steps == 1).all():
        return len(values) > 2 or values[0] == 0
    return len(values) > 3 and np.allclose(steps, steps[0])


def assemble_runs(
    name: str, top: Top, bodies: Iterable[pl.DataFrame], style: Style, reading: Reading
) -> Iterator[Table]:
    """The rows under the header, a run at a time. Rows with no cell at all are not rows."""
    notes, skipped = tuple(_notes(name, top, reading)), reading.skip_footer or 0
    style = replace(
        style, decimal=reading.decimal, decimal_is_given=bool(reading.decimal), is_typed=True
    )
    held: collections.deque[tuple[pl.DataFrame, Integers]] = collections.deque()
    first_row = top.first + 1

    def table(body: pl.DataFrame, rows: Integers) -> Table:
        return Table(body, tuple(headers), (FileRows(name, rows),), style, notes)

    for body in bodies:
        headers = list(top.header or map(unnamed, range(body.width)))
        headers += [""] * (body.width - len(headers))
        body.columns = distinct_names(headers)
        if len(kept := _rows_with_cells(body)):
            held.append((body[kept] if len(kept) < len(body) else body, kept + first_row))
        first_row += len(body)
        while sum(len(rows) for _, rows in list(held)[1:]) > skipped + _FEW_ROWS:
            yield table(*held.popleft())
    count = sum(len(rows) for _, rows in held) - skipped
    if count <= 0:
        raise ValueError(f"{name} has a header but no rows of data.")
    frames, numbers = zip(*held, strict=True)
    yield table(pl.concat(frames).head(count), np.concatenate(numbers)[:count])


def _notes(name: str, top: Top, reading: Reading) -> Iterator[str]:
    if top.header is None and reading.header_row is None:
        yield (
            f"{name} seems to have no header, so row {top.first + 1} is data "
            "(--header-row overrides)."
        )
    elif top.first > 1 and reading.header_row is None:
        yield f"{name}: the header is row {top.first} (--header-row overrides)."
    if reading.skip_footer:
        yield f"{name}: skipped {counted(reading.skip_footer, 'row')} at the end."


def with_decimal(table: Table, reading: Reading) -> Table:
    if not table.style.is_typed:
        return table
    decimal = reading.decimal or cells.shown_decimal(table.cells) or table.style.decimal
    return replace(table, style=replace(table.style, decimal=decimal))


def _rows_with_cells(body: pl.DataFrame) -> np.ndarray:
    empty = np.arange(len(body))
    for column in body:
        text = cells.as_text(column if len(empty) == len(body) else column.gather(empty))
        empty = empty[(text.str.strip_chars() == "").fill_null(True).to_numpy()]
        if not len(empty):
            break
    return np.delete(np.arange(len(body)), empty)


def refuse_footer(table: Table, reading: Reading, earlier: Iterable[Table] | None = None) -> None:
    """A row of totals would be a huge outlier, and a remark would be a row of filled cells.

    If the table is the last run of a file, the `earlier` ones are read only if there is a doubt.
    """
    if not table.style.is_typed or reading.skip_footer is not None or len(table.cells) <= _FEW_ROWS:
        return
    last = ["" if cell is None else str(cell).strip() for cell in table.cells.row(-1)]
    filled, rows = _filled(last), table.parts[0].rows
    if len(filled) == 1 < len(last) - 1 and cells.is_word(filled[0]):
        set_apart = rows[-1] > rows[-2] + 1
        if set_apart or _TOTAL.match(filled[0]) or re.search(r"^\W|: ", filled[0]):
            raise _footer(table, f"is a remark ({quoted(filled[0])})")
    columns = zip(table.cells.columns[:_HEAD_COLUMNS], last, strict=False)
    numeric = [name for name, cell in columns if cells.is_number(cell)]
    labelled = any(map(_TOTAL.match, filled))
    needed = 1 if labelled else max(2, len(numeric) / 2)
    if not labelled and (earlier or len(table.cells) > 10_000):
        tail = replace(table, cells=table.cells.tail(1000))  # most columns are cleared by a glance
        numeric = [name for name in numeric if _ends_high(_values(tail, name))]
    if len(numeric) >= needed and _summed_up(table, numeric, labelled, earlier or ()) >= needed:
        raise _footer(table, "holds the totals of the rows above")


def _values(table: Table, name: str) -> Floats:
    with contextlib.suppress(ValueError):  # a column that is used has its faults reported then
        return cells.read_numbers(table, name).values
    return np.full(len(table.cells), np.nan)


def _ends_high(values: Floats) -> bool:
    return bool(abs(values[-1]) > np.nansum(abs(values[:-1])) / 2)


def _summed_up(table: Table, names: list[str], labelled: bool, earlier: Iterable[Table]) -> int:
    """How many last cells are the sum of the others or, in a row labelled so, their mean."""
    sums, counts, nonzero, last = np.zeros((4, len(names)))
    for run in itertools.chain((replace(run, style=table.style) for run in earlier), [table]):
        for j, name in enumerate(names):
            values = _values(run, name)
            if run is table:
                values, last[j] = values[:-1], values[-1]
            values = values[np.isfinite(values)]
            sums[j] += values.sum()
            counts[j] += len(values)
            nonzero[j] += np.count_nonzero(values)
    summaries = [sums, sums / np.maximum(counts, 1)] if labelled else [sums]
    return int((np.isclose(last, summaries, rtol=1e-3, atol=0).any(axis=0) & (nonzero > 2)).sum())


def _footer(table: Table, what: str) -> ValueError:
    name, row = table.place(len(table.cells) - 1)
    return ValueError(
        f"{name}, row {row}: the last row {what}, not data.\n"
        "Give --skip-footer 1 to leave it out, or --skip-footer 0 if it is data."
    )
