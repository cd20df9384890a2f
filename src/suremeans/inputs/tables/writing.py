"""Writes the input's rows back with their clusters, in the format that the name asks for."""

import datetime
import io
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.runs import TableRuns
from suremeans.inputs.tables.table import Style, Table
from suremeans.util.arrays import slices
from suremeans.util.files import STANDARD_STREAM
from suremeans.util.text import quoted
from suremeans.util.types import Floats

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".npy")
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767


def check_suffix(path: str) -> None:
    suffix = Path(path).suffix.lower()
    if suffix and suffix not in SUFFIXES:
        raise ValueError(f"Cannot write {path}: the name must end in {', '.join(SUFFIXES)}.")


def check_size(path: str, data: Any) -> None:
    rows, columns = data.shape if isinstance(data, TableRuns) else (data.shape[0], 0)
    is_too_large = rows >= _EXCEL_ROWS or columns + 2 > _EXCEL_COLUMNS
    if Path(path).suffix.lower() == ".xlsx" and is_too_large:
        raise ValueError(
            f"An Excel sheet holds {_EXCEL_ROWS - 1:,} rows of {_EXCEL_COLUMNS:,} columns. "
            "Write CSV or Parquet."
        )


def added_names(table: Table | None) -> tuple[str, str]:
    """The names of the cluster and distance columns: with _2, _3 and so on if either is taken."""
    taken = {name.casefold() for name in table.cells.columns} if table else set()
    suffix, copy = "", 1
    while taken & {f"cluster{suffix}", f"distance{suffix}"}:
        copy += 1
        suffix = f"_{copy}"
    return f"cluster{suffix}", f"distance{suffix}"


class _Run(NamedTuple):
    frame: pl.DataFrame  # with the added columns
    table: Table | None


def write_rows(
    stream: BinaryIO, path: str, data: Any, labels: Any, distances: Any, numeric: Collection[str]
) -> None:
    """`numeric` names the columns that were read as numbers. An array's rows are not repeated."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        header = {"descr": labels.dtype.str, "fortran_order": False, "shape": (len(labels),)}
        np.lib.format.write_array_header_1_0(stream, header)
        stream.writelines(labels[rows].tobytes() for rows in slices(len(labels)))
        return
    table = data.sample if isinstance(data, TableRuns) else None
    names, numeric = added_names(table), table.find(list(numeric)) if table else []
    headers = [*(table.headers if table else ()), *names]
    runs = _runs(data, names, labels, distances, numeric if suffix == ".xlsx" else ())
    if suffix == ".parquet":
        _write_parquet(stream, headers, runs)
    elif suffix == ".xlsx":
        _write_excel(stream, headers, runs, numeric)
    else:
        style = table.style if table else Style()
        for number, run in enumerate(runs):
            _write_delimited(stream, [] if number else headers, run.frame, path, style)


def _runs(
    data: Any, names: tuple[str, str], labels: Any, distances: Any, numeric: Collection[str]
) -> Iterator[_Run]:
    without_cells: Iterable[tuple[slice, Table | None]] = ((s, None) for s in slices(len(labels)))
    for rows, table in data.runs(numeric) if isinstance(data, TableRuns) else without_cells:
        added = pl.DataFrame(dict(zip(names, (labels[rows], distances[rows]), strict=True)))
        yield _Run(table.cells.hstack(added) if table else added, table)


def _write_parquet(stream: BinaryIO, headers: list[str], runs: Iterator[_Run]) -> None:
    import pyarrow.parquet as pq

    def converted(run: _Run) -> Any:
        rows = run.frame.to_arrow()
        return rows.rename_columns(headers) if len(set(headers)) == len(headers) else rows

    rows = converted(next(runs))
    with pq.ParquetWriter(stream, rows.schema, compression="zstd") as writer:
        writer.write_table(rows)
        for rows in map(converted, runs):
            writer.write_table(rows)


def _write_delimited(
    stream: BinaryIO, headers: list[str], frame: pl.DataFrame, path: str, style: Style
) -> None:
    suffix, separator = Path(path).suffix.lower(), style.separator or ","
    if suffix == ".tsv":
        separator = "\t"
    elif suffix == ".csv" and separator in "\t ":
        separator = ","
    awkward = [c for c in frame if c.dtype.is_nested() or c.dtype in (pl.Binary, pl.Duration)]
    frame = frame.with_columns(map(cells.as_text, awkward))
    if headers:
        header = pl.DataFrame(
            [[h or None for h in headers]], dict.fromkeys(frame.columns, pl.String), orient="row"
        )
        # Excel takes UTF-8 without the mark for the local code page.
        marked = style.byte_order_mark and path != STANDARD_STREAM
        header.write_csv(stream, include_header=False, separator=separator, include_bom=marked)
    commas = style.decimal == "," and style.separator is not None
    frame.write_csv(stream, include_header=False, separator=separator, decimal_comma=commas)


def _write_excel(
    stream: BinaryIO, headers: list[str], runs: Iterator[_Run], numeric: Collection[str]
) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "remove_timezone": True, "use_zip64": True}
    packed = io.BytesIO()  # the library would disguise a full disk
    with xlsxwriter.Workbook(packed, options) as book:
        sheet = book.add_worksheet()
        patterns = {
            datetime.date: "yyyy-mm-dd",
            datetime.datetime: "yyyy-mm-dd hh:mm:ss",
            datetime.time: "hh:mm:ss",
        }
        formats = {kind: book.add_format({"num_format": p}) for kind, p in patterns.items()}
        sheet.freeze_panes(1, 0)
        for i, row in enumerate(itertools.chain([headers], _excel_rows(runs, numeric))):
            for j, cell in enumerate(row):
                if isinstance(cell, str):  # `write` would make formulas and links of some
                    sheet.write_string(i, j, cell)
                elif cell is not None:
                    sheet.write(i, j, cell, formats.get(type(cell)))
    stream.write(packed.getbuffer())


def _excel_rows(runs: Iterator[_Run], numeric: Collection[str]) -> Iterator[Any]:
    for frame, table in runs:
        values = {name: cells.read_numbers(table, name).values for name in numeric if table}
        for rows in slices(len(frame), frame.width):
            part = {name: column[rows] for name, column in values.items()}
            yield from zip(*(_excel_cells(c, part.get(c.name)) for c in frame[rows]), strict=True)


def _excel_cells(column: pl.Series, values: Floats | None) -> list[Any]:
    """Text that was read as a number becomes one, if Excel will show the same digits."""
    dtype = column.dtype
    if dtype.is_integer() or dtype.is_float():
        return [cell if _fits_excel(cell) else str(cell) for cell in column]
    if dtype in (pl.Boolean, pl.Date, pl.Time) or dtype == pl.Datetime(time_zone=None):
        return column.to_list()
    text = cells.as_text(column)
    if (text.str.len_chars() > _EXCEL_CHARACTERS).any():
        raise ValueError(
            f"Column {quoted(column.name)} has a cell too long for Excel "
            f"({_EXCEL_CHARACTERS:,} characters). Write CSV or Parquet."
        )
    if values is None:
        return text.to_list()
    plain = text.str.contains(r"^\s*-?(0|[1-9]\d{0,14})([.,]\d+)?([eE][-+]?\d+)?\s*$")
    triples = zip(text, values.tolist(), plain, strict=True)
    return [value if is_plain and _fits_excel(value) else cell for cell, value, is_plain in triples]


def _fits_excel(number: float | None) -> bool:
    return number is None or (
        abs(number) < 10**15 if isinstance(number, int) else math.isfinite(number)
    )
