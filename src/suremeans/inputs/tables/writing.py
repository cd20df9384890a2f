"""Writes the input's rows back with their clusters, in the format that the name asks for."""

import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables import cells, formulas, workbook
from suremeans.inputs.tables.runs import TableRuns, run_bytes
from suremeans.inputs.tables.table import Style, Table
from suremeans.util.arrays import slices
from suremeans.util.files import STANDARD_STREAM

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".npy")
_CSV_ROWS = 1 << 16  # that are held as text at once


def check_suffix(path: str) -> None:
    suffix = Path(path).suffix.lower()
    if suffix and suffix not in SUFFIXES:
        raise ValueError(f"Cannot write {path}: the name must end in {', '.join(SUFFIXES)}.")


def check_size(path: str, data: Any) -> None:
    rows, columns = data.shape if isinstance(data, TableRuns) else (data.shape[0], 0)
    is_too_large = rows >= workbook.MOST_ROWS or columns + 2 > workbook.MOST_COLUMNS
    if Path(path).suffix.lower() == ".xlsx" and is_too_large:
        raise ValueError(
            f"An Excel sheet holds {workbook.MOST_ROWS - 1:,} rows of "
            f"{workbook.MOST_COLUMNS:,} columns. Write CSV or Parquet."
        )


def added_names(table: Table | None) -> tuple[str, str]:
    """The names of the cluster and distance columns: with _2, _3 and so on if either is taken."""
    taken = {name.casefold() for name in table.cells.columns} if table else set()
    suffix, copy = "", 1
    while taken & {f"cluster{suffix}", f"distance{suffix}"}:
        copy += 1
        suffix = f"_{copy}"
    return f"cluster{suffix}", f"distance{suffix}"


@dataclass(frozen=True)
class Rows:
    """The input with its clusters. An array's rows are not repeated."""

    files: Sequence[InputFile]
    data: Any
    labels: Any
    distances: Any
    numeric: Collection[str]  # the columns that were read as numbers

    @property
    def sample(self) -> Table | None:
        return self.data.sample if isinstance(self.data, TableRuns) else None

    @property
    def headers(self) -> list[str]:
        return [*(self.sample.headers if self.sample else ()), *added_names(self.sample)]

    @property
    def distinct_names(self) -> list[str]:
        return [*(self.sample.cells.columns if self.sample else ()), *added_names(self.sample)]

    def runs(self, numeric: Collection[str] = ()) -> Iterator[tuple[pl.DataFrame, Table | None]]:
        """Each run with the added columns, and as it was read."""
        without_cells = ((rows, None) for rows in slices(len(self.labels)))
        for rows, table in self.data.runs(numeric) if self.sample else without_cells:
            own = (
                [cells.as_text(c) if c.dtype == pl.Object else c for c in table.cells]
                if table
                else []
            )
            yield _numbered([*own, self.labels[rows], self.distances[rows]]), table


def _numbered(columns: Sequence[Any]) -> pl.DataFrame:
    """Named by position, since polars takes `*` and `^a.*$` for patterns, and fails on NUL."""
    return pl.DataFrame({str(j): column for j, column in enumerate(columns)})


def write_rows(stream: BinaryIO, path: str, rows: Rows, verbatim: bool) -> int:
    """Returns the number of cells that were escaped, so that no spreadsheet runs them."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        _write_labels(stream, rows.labels)
    elif suffix == ".parquet":
        _write_parquet(stream, rows)
    elif suffix == ".xlsx":
        workbook.write_sheet(stream, _sheet_rows(rows))
    else:
        return _write_delimited(stream, path, rows, verbatim)
    return 0


def _write_labels(stream: BinaryIO, labels: Any) -> None:
    header = {"descr": labels.dtype.str, "fortran_order": False, "shape": (len(labels),)}
    np.lib.format.write_array_header_1_0(stream, header)
    stream.writelines(labels[rows].tobytes() for rows in slices(len(labels)))


def _write_parquet(stream: BinaryIO, rows: Rows) -> None:
    import pyarrow.parquet as pq

    tables = _arrow_tables(rows)
    table = next(tables)
    with pq.ParquetWriter(stream, table.schema, compression="zstd") as writer:
        writer.write_table(table)
        for table in tables:
            writer.write_table(table)


def _arrow_tables(rows: Rows) -> Iterator[Any]:
    """Parquet is copied from the files themselves, since polars lacks some of Arrow's types."""
    from suremeans.inputs.tables.parquet import Dataset

    headers = rows.headers
    is_distinct = len(set(headers)) == len(headers)
    if is_distinct and all(file.kind == "parquet" for file in rows.files):
        dataset = Dataset(rows.files)
        if schema := dataset.common_schema():
            most_bytes = run_bytes(rows.data.memory_limit)
            yield from _with_clusters(dataset.tables(schema, most_bytes), rows)
            return
    for frame, _ in rows.runs():
        yield frame.to_arrow().rename_columns(headers if is_distinct else rows.distinct_names)


def _with_clusters(tables: Iterator[Any], rows: Rows) -> Iterator[Any]:
    (cluster, distance), start, n = added_names(rows.sample), 0, len(rows.labels)
    for table in tables:
        own = slice(start, start := start + len(table))
        if start > n:
            break
        labelled = table.append_column(cluster, [rows.labels[own]])
        yield labelled.append_column(distance, [rows.distances[own]])
    if start != n:
        raise ValueError("The input changed while it was being read.")


def _write_delimited(stream: BinaryIO, path: str, rows: Rows, verbatim: bool) -> int:
    style = rows.sample.style if rows.sample else Style()
    suffix, separator = Path(path).suffix.lower(), style.separator or ","
    if suffix == ".tsv":
        separator = "\t"
    elif suffix == ".csv" and separator in "\t ":
        separator = ","
    commas = style.decimal == "," and style.separator is not None
    if style.byte_order_mark and path != STANDARD_STREAM:
        stream.write(b"\xef\xbb\xbf")  # without it, Excel takes UTF-8 for the local code page

    def write(frame: pl.DataFrame) -> int:
        awkward = [c for c in frame if c.dtype.is_nested() or c.dtype in (pl.Binary, pl.Duration)]
        frame = frame.with_columns(map(cells.as_text, awkward))
        frame, count = (frame, 0) if verbatim else formulas.escaped(frame)
        for part in frame.iter_slices(_CSV_ROWS):
            text = io.BytesIO()  # polars would drop the code of an error, such as a full disk
            part.write_csv(text, include_header=False, separator=separator, decimal_comma=commas)
            stream.write(text.getbuffer())
        return count

    header = _numbered([pl.Series([name or None], dtype=pl.String) for name in rows.headers])
    return write(header) + sum(write(frame) for frame, _ in rows.runs())


def _sheet_rows(rows: Rows) -> Iterator[Sequence[Any]]:
    names = rows.distinct_names
    numeric = rows.sample.find(list(rows.numeric)) if rows.sample else []
    yield [workbook.sheet_cells(pl.Series([header]), header)[0] for header in rows.headers]
    for frame, table in rows.runs(numeric):
        numbers = {name: cells.read_numbers(table, name).values for name in numeric if table}
        for part in slices(len(frame), frame.width):
            columns = (
                workbook.sheet_cells(column, name, numbers[name][part] if name in numbers else None)
                for name, column in zip(names, frame[part], strict=True)
            )
            yield from zip(*columns, strict=True)
