"""CSV and its relatives, with every cell kept as text."""

import codecs
import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TextIO

import chardet
import polars as pl

from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables import cells
from suremeans.inputs.tables.layout import HEAD_ROWS, Reading, Top, assemble_runs, find_top
from suremeans.inputs.tables.table import Style, Table, require_few_columns
from suremeans.util.text import quoted

_LEAST_CONFIDENCE = 0.05  # of chardet's, which is low for a table because digits tell nothing
_SEPARATORS = "\t;,|"  # in order of preference
_HEAD_CHARACTERS = 1 << 22
_BATCH_CELLS = 1 << 17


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


class DelimitedFile:
    """Is read in runs of rows that take about `most_bytes` once parsed, or with None, in one."""

    def __init__(self, file: InputFile, reading: Reading, most_bytes: int | None) -> None:
        self._file, self._name, self._reading = file, file.name, reading
        self._most_bytes = most_bytes
        self._encoding = _encoding(file, reading.encoding, most_bytes or file.size)
        with self._opened() as text:
            self._dialect = _dialect(text.read(_HEAD_CHARACTERS), file.name, reading)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with io.TextIOWrapper(self._file.open(), self._encoding, newline="") as text:
                yield text
        except UnicodeDecodeError as error:
            raw = error.object[max(0, error.start - 20) : error.end + 20]
            around = raw.decode(errors="replace")
            raise ValueError(
                f"{self._name} is not {self._encoding} at {quoted(around)}. "
                "Name its encoding with --encoding."
            ) from None

    def runs(self) -> Iterator[Table]:
        # Output gets a byte order mark, which Excel needs, unless the input was plain UTF-8.
        style = Style(self._dialect.separator, byte_order_mark=self._encoding != "utf-8")
        is_guess = not (self._reading.encoding or self._encoding.startswith("utf"))
        notes = (f"{self._name} was read as {self._encoding} (--encoding overrides).",) * is_guess
        for run in assemble_runs(
            self._name, self._dialect.top, self._bodies(), style, self._reading
        ):
            yield replace(run, notes=(*notes, *run.notes))

    def _bodies(self) -> Iterator[pl.DataFrame]:
        dialect, rows_above = self._dialect, self._dialect.top.first
        per_character = 4 + (16 + 64 / dialect.width) * dialect.cells_per_character
        size = 1 + int(self._most_bytes / per_character) if self._most_bytes else -1
        with self._opened() as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            lines = iter(file.readline, "")
            collections.deque(itertools.islice(lines, dialect.lines_above), 0)
            while text := file.read(size) + file.readline():
                ends_in_quotes = size > 0 and '"' in text and text.count('"') % 2
                body = None if ends_in_quotes else _read_regular(text, dialect)
                if body is None:
                    body = _read_irregular(text, lines, self._name, dialect, rows_above)
                rows_above += len(body)
                del text
                yield body


def _encoding(file: InputFile, given: str | None, most_bytes: int) -> str:
    if not given:
        with file.open() as stream:  # a byte more tells chardet that the last letter may be cut
            guess = chardet.detect(stream.read(most_bytes + 1), max_bytes=most_bytes or 1)
        if not guess["encoding"]:
            raise ValueError(f"{file.name} is not CSV, Excel, Parquet, .npy or .npz.")
        # A few accents fit many code pages, of which that of Western Windows is the commonest.
        given = guess["encoding"] if guess["confidence"] > _LEAST_CONFIDENCE else "cp1252"
        given = given.replace("ascii", "utf-8")
    try:
        "".encode(given)  # refuses codecs that are not for text
    except LookupError:
        raise ValueError(f"There is no text encoding called {given}.") from None
    return codecs.lookup(given).name


def _dialect(text: str, name: str, reading: Reading) -> _Dialect:
    head = list(itertools.islice(_lines(text.removeprefix("\ufeff")), 20 * HEAD_ROWS))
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


def _read_regular(text: str, dialect: _Dialect) -> pl.DataFrame | None:
    """Polars is many times quicker than the csv module, but refuses much that Excel accepts."""
    if dialect.is_padded(text) or ("\r" in text and re.search("\r(?!\n)", text)):
        return None
    names = list(map(str, range(dialect.width)))
    # Polars takes the width from the first line, and would pass over empty lines before it.
    header = dialect.separator.join(names) + "\n"
    try:
        return pl.read_csv(
            (header + text).encode(),
            has_header=False,
            separator=dialect.separator,
            schema=dict.fromkeys(names, pl.String),
        )[1:]
    except pl.exceptions.PolarsError:
        return None


def _read_irregular(
    text: str, later: Iterable[str], name: str, dialect: _Dialect, rows_above: int
) -> pl.DataFrame:
    """`later` lines are taken only to finish a row whose quotes are still open."""
    separator, width, lines = dialect.separator, dialect.width, list(_lines(text))
    padded = dialect.is_padded(text)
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
