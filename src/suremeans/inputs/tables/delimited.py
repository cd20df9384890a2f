"""CSV and its relatives, with every cell kept as text."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables.dialect import SPACES, Dialect, find_dialect, reader
from suremeans.inputs.tables.encoding import encoding_notes, find_encoding, opened
from suremeans.inputs.tables.layout import Block, Grid, Reading
from suremeans.inputs.tables.table import Style, Table
from suremeans.util.arrays import slices

_HEAD_CHARACTERS = 1 << 22
_HEAD_LINES = 2000
_BATCH_CELLS = 1 << 17


class DelimitedFile:
    """Is read in runs of rows that take about `most_bytes` once parsed, or with None, in one."""

    def __init__(self, file: InputFile, reading: Reading, most_bytes: int | None) -> None:
        self._file, self._most_bytes = file, most_bytes
        self._encoding = find_encoding(file, reading.encoding)
        self._notes = encoding_notes(file, self._encoding, reading.encoding)
        with opened(file, self._encoding) as text:
            head = list(itertools.islice(_lines(text.read(_HEAD_CHARACTERS)), _HEAD_LINES))
        csv.field_size_limit(max(csv.field_size_limit(), _HEAD_CHARACTERS))
        self._dialect = find_dialect(head, file.name, reading)
        # Output gets a byte order mark, which Excel needs, unless the input was plain UTF-8.
        style = Style(self._dialect.separator, byte_order_mark=self._encoding != "utf-8")
        self._grid = Grid(file.name, self._dialect.top, style, reading)

    def runs(self) -> Iterator[Table]:
        for run in self._grid.runs(self._blocks):
            yield replace(run, notes=(*self._notes, *run.notes))

    def _blocks(self) -> Iterator[Block]:
        dialect, rows_above = self._dialect, self._dialect.top.first
        per_character = 4 + (16 + 64 / dialect.width) * dialect.cells_per_character
        size = 1 + int(self._most_bytes / per_character) if self._most_bytes else -1
        with opened(self._file, self._encoding) as file:
            lines = iter(file.readline, "")
            collections.deque(itertools.islice(lines, dialect.lines_above), 0)
            while text := file.read(size) + file.readline():
                ends_in_quotes = size > 0 and '"' in text and text.count('"') % 2
                block = None if ends_in_quotes else _read_regular(text, dialect)
                block = block or _read_irregular(text, lines, self._file.name, dialect, rows_above)
                rows_above += len(block.cells)
                del text
                yield block


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")


def _read_regular(text: str, dialect: Dialect) -> Block | None:
    """Polars is many times quicker than the csv module, but refuses much that Excel accepts."""
    if dialect.is_padded(text) or ("\r" in text and re.search("\r(?!\n)", text)):
        return None
    names = list(map(str, range(dialect.width)))
    # Polars takes the width from the first line, and would pass over empty lines before it.
    data = io.BytesIO()
    data.write(f"{dialect.separator.join(names)}\n".encode())
    data.writelines(text[run].encode() for run in slices(len(text)))  # one copy, and not two
    try:
        frame = pl.read_csv(
            data.getvalue(),
            has_header=False,
            separator=dialect.separator,
            schema=dict.fromkeys(names, pl.String),
        )
    except pl.exceptions.PolarsError:
        return None
    return Block(frame[1:])


def _read_irregular(
    text: str, later: Iterable[str], name: str, dialect: Dialect, rows_above: int
) -> Block:
    """`later` lines are taken only to finish a row whose quotes are still open."""
    separator, width, lines = dialect.separator, dialect.width, list(_lines(text))
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    padded = dialect.is_padded(text)
    rows = reader(itertools.chain(lines, later), separator, padded=padded, strict=True)
    frames: list[pl.DataFrame] = []
    batch: list[list[str | None]] = []
    faults: dict[int, str] = {}
    number = rows_above
    try:
        for number, row in enumerate(rows, rows_above + 1):
            if "".join(row[width:]).strip() or (separator == SPACES and 0 < len(row) < width):
                faults[number] = _miscount(row, dialect)
            batch.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
            if len(batch) * width > _BATCH_CELLS:
                frames.append(pl.DataFrame(batch, schema, orient="row"))
                batch = []
            if rows.line_num >= len(lines):
                break
    except csv.Error as error:
        raise ValueError(
            f"{name}, row {number + 1}: a quote is misplaced or never closed ({error})."
        ) from None
    return Block(pl.concat([*frames, pl.DataFrame(batch, schema, orient="row")]), faults)


def _miscount(row: list[str], dialect: Dialect) -> str:
    advice = f"A cell that contains {dialect.separator!r} must be in quotes."
    if len(row) < dialect.width:
        advice = "Between spaces, a missing cell must be written, as NA or ?."
    elif dialect.separator == "\t" and len(" ".join(row).split()) == dialect.width:
        advice = "If several tabs stand for one, give --separator space."
    others = "the header has" if dialect.top.named else "the others have"
    return f"has {len(row)} cells, but {others} {dialect.width}. {advice}"
