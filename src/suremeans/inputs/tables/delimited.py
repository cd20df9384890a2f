"""CSV and its relatives, with every cell kept as text."""

from __future__ import annotations

import codecs
import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TextIO

import chardet
import polars as pl

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.layout import (
    HEAD_ROWS,
    Reading,
    Top,
    assemble,
    assemble_runs,
    find_top,
)
from suremeans.inputs.tables.table import Style, Table, require_few_columns
from suremeans.util.text import quoted

# A table has too few accents to tell single-byte code pages apart, so only the commonest is here.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp932", "cp949", "gb18030"),
)
_SEPARATORS = "\t;,|"  # in order of preference
_HEAD_CHARACTERS = 1 << 22
_BATCH_CELLS = 1 << 17
_SCAN_BYTES = 1 << 22


@dataclass(frozen=True)
class _Dialect:
    separator: str
    spaced: bool  # a space follows the separators
    top: Top
    lines_above: int  # the first row of data
    width: int
    cells_per_character: float

    def is_padded(self, text: str) -> bool:
        return self.separator == " " or (self.spaced and '"' in text)


def read_delimited(raw: bytes, name: str, reading: Reading) -> Table:
    encoding = _encoding(raw, name, reading.encoding)
    try:
        text = raw.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise _undecodable(name, raw.count(b"\n", 0, error.start), encoding) from None
    dialect = _dialect(text, name, reading)
    body = _read_regular(text, dialect, dialect.lines_above)
    if body is None:
        lines = itertools.islice(_lines(text), dialect.lines_above, None)
        body = _read_irregular(lines, (), name, dialect, dialect.is_padded(text), dialect.top.first)
    table = assemble(name, dialect.top, body, _style(dialect, encoding), reading)
    return replace(table, notes=(*_guess(text, name, encoding, reading), *table.notes))


class DelimitedFile:
    """A file that is read a run of rows at a time, each of about `most_bytes` once parsed."""

    def __init__(self, path: str, name: str, reading: Reading, most_bytes: int) -> None:
        self._path, self._name, self._reading, self._most_bytes = path, name, reading, most_bytes
        telling = _telling_bytes(path)
        self._encoding = _encoding(telling, name, reading.encoding)
        self._notes = _guess(
            telling.decode(self._encoding, "replace"), name, self._encoding, reading
        )
        with self._opened() as file:
            self._dialect = _dialect(file.read(_HEAD_CHARACTERS), name, reading)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[TextIO]:
        with (
            open(self._path, "rb") as raw,
            io.TextIOWrapper(raw, self._encoding, newline="") as file,
        ):
            try:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
            except UnicodeDecodeError as error:
                place = raw.tell() - len(error.object) + error.start
                raw.seek(0)
                sizes = (min(_SCAN_BYTES, place - at) for at in range(0, place, _SCAN_BYTES))
                lines = sum(raw.read(size).count(b"\n") for size in sizes)
                raise _undecodable(self._name, lines, self._encoding) from None

    def runs(self) -> Iterator[Table]:
        top, style = self._dialect.top, _style(self._dialect, self._encoding)
        for run in assemble_runs(self._name, top, self._bodies(), style, self._reading):
            yield replace(run, notes=(*self._notes, *run.notes))

    def _bodies(self) -> Iterator[pl.DataFrame]:
        dialect, rows_above = self._dialect, self._dialect.top.first
        per_cell = 16 + 64 / dialect.width
        size = 1 + int(self._most_bytes / (4 + per_cell * dialect.cells_per_character))
        with self._opened() as file:
            lines = iter(file.readline, "")
            collections.deque(itertools.islice(lines, dialect.lines_above), 0)
            while text := file.read(size) + file.readline():
                ends_in_quotes = '"' in text and text.count('"') % 2
                body = None if ends_in_quotes else _read_regular(text, dialect, 0)
                if body is None:
                    padded = dialect.is_padded(text)
                    body = _read_irregular(
                        _lines(text), lines, self._name, dialect, padded, rows_above
                    )
                rows_above += len(body)
                del text
                yield body


def _telling_bytes(path: str) -> bytes:
    """The start of a file, and its first lines that are not ASCII, wherever they are."""
    with open(path, "rb") as file:
        head = file.read(_SCAN_BYTES) + file.readline(_SCAN_BYTES)
        if head.isascii():
            for block in iter(partial(file.read, _SCAN_BYTES), b""):
                if not block.isascii():
                    return head + block + file.readline(_SCAN_BYTES)
        return head + file.read(len(head) % 2 if b"\0" in head else 0)  # a whole unit of UTF-16


def _dialect(text: str, name: str, reading: Reading) -> _Dialect:
    head = list(itertools.islice(_lines(text[:_HEAD_CHARACTERS]), 20 * HEAD_ROWS))
    csv.field_size_limit(max(csv.field_size_limit(), _HEAD_CHARACTERS))
    separator = reading.separator or _separator(head[:HEAD_ROWS])
    start = "".join(head[:HEAD_ROWS])
    spaced = start.count(separator + " ") > 0.9 * start.count(separator)
    padded = separator == " " or (spaced and '"' in text)

    reader = csv.reader(head, delimiter=separator, skipinitialspace=padded)
    wanted = max(HEAD_ROWS, reading.header_row or 0)
    rows, lines_before = [], [0]
    for row in itertools.islice(reader, wanted):
        require_few_columns(len(row), name)
        rows.append(row)
        lines_before.append(reader.line_num)
    top = find_top(rows, name, reading.header_row)
    width = len(top.header or max(rows[top.first :], key=len))
    density = width * len(head) / sum(map(len, head))
    return _Dialect(separator, spaced, top, lines_before[top.first], width, density)


def _style(dialect: _Dialect, encoding: str) -> Style:
    return Style(dialect.separator, byte_order_mark=encoding not in ("ascii", "utf-8"))


def _encoding(raw: bytes, name: str, given: str | None) -> str:
    encoding = (
        given
        or chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    if not encoding:
        raise ValueError(f"{name} is not CSV, Excel, Parquet, .npy or .npz.")
    try:
        "".encode(encoding)  # refuses codecs that are not for text
        return codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding}.") from None


def _undecodable(name: str, lines_above: int, encoding: str) -> ValueError:
    return ValueError(
        f"{name}, line {lines_above + 1}: the text is not {encoding}. "
        "Name its encoding with --encoding."
    )


def _guess(text: str, name: str, encoding: str, reading: Reading) -> tuple[str, ...]:
    """A note, if the encoding is a guess."""
    if reading.encoding or encoding.startswith(("ascii", "utf")):
        return ()
    first = re.search(r"[^\x00-\xa0]", text)
    around = text[max(0, first.start() - 8) : first.end() + 8] if first else ""
    return (f"{name} was read as {encoding}, as in {quoted(around)} (--encoding overrides).",)


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")


def _separator(lines: list[str]) -> str:
    """The separator that splits the most rows alike, the header among them."""

    def agreement(separator: str) -> int:
        rows = [row for row in csv.reader(lines, delimiter=separator) if "".join(row).strip()]
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        if widths.total() <= len(rows) / 3 or (separator == "," and _is_one_column(rows)):
            return 0
        return max(widths.values())

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best]:
        return best
    rows = [line.split() for line in lines if line.strip()]
    if rows and all(len(row) > 1 and all(map(cells.is_number, row)) for row in rows[1:] or rows):
        return " "
    return ";" if any("," in line and '"' not in line for line in lines) else ","


def _is_one_column(rows: list[list[str]]) -> bool:
    """A lone name above numbers with decimal commas."""
    return len(rows[0]) == 1 and not any(cells.is_word(",".join(row)) for row in rows[1:])


def _read_regular(text: str, dialect: _Dialect, skip: int) -> pl.DataFrame | None:
    """Polars is many times quicker than the csv module, but refuses much that Excel accepts."""
    if dialect.is_padded(text) or ("\r" in text and re.search("\r(?!\n)", text)):
        return None
    names = list(map(str, range(dialect.width)))
    # Polars takes the width from the first line, and would pass over empty lines before it.
    header = (dialect.separator.join(names) + "\n") * (not skip)
    try:
        return pl.read_csv(
            (header + text).encode(),
            has_header=False,
            separator=dialect.separator,
            skip_lines=skip,
            schema=dict.fromkeys(names, pl.String),
        )[bool(header) :]
    except pl.exceptions.PolarsError:
        return None


def _read_irregular(
    lines: Iterable[str],
    later: Iterable[str],
    name: str,
    dialect: _Dialect,
    padded: bool,
    rows_above: int,
) -> pl.DataFrame:
    """`later` lines are taken only to finish a row whose quotes are still open."""
    separator, width, lines = dialect.separator, dialect.width, list(lines)
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    reader = csv.reader(
        itertools.chain(lines, later), delimiter=separator, skipinitialspace=padded, strict=True
    )
    frames: list[pl.DataFrame] = []
    batch: list[list[str | None]] = []
    number = rows_above
    try:
        for number, row in enumerate(reader, rows_above + 1):
            if "".join(row[width:]).strip():
                raise ValueError(
                    f"{name}, row {number} has {len(row)} cells, but the header has {width}. "
                    f"A cell that contains {separator!r} must be in quotes."
                )
            batch.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
            if len(batch) * width > _BATCH_CELLS:
                frames.append(pl.DataFrame(batch, schema, orient="row"))
                batch = []
            if reader.line_num >= len(lines):
                break
    except csv.Error as error:
        raise ValueError(
            f"{name}, row {number + 1}: a quote is misplaced or never closed ({error})."
        ) from None
    return pl.concat([*frames, pl.DataFrame(batch, schema, orient="row")])
