"""Reads whatever the user names: files of any supported kind, patterns, or standard input."""

from __future__ import annotations

import io
import itertools
import os
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from suremeans.inputs.matrices import as_matrix
from suremeans.inputs.tables import cells
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.table import FileRows, Table, from_frame, require_few_columns
from suremeans.util.files import STANDARD_STREAM, kind_of, kind_of_file
from suremeans.util.scratch import open_npy
from suremeans.util.text import listed

MOST_BYTES = 4 << 30  # of a file that is read whole


def joined(names: Sequence[str], parts: Sequence[Any]) -> Any:
    """One `Table`, array or sparse matrix with the rows of all the files."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, Table) for part in parts):
        return stack_tables(parts)
    require_alike(names, [None if isinstance(part, Table) else part for part in parts])
    if any(map(sparse.issparse, parts)):
        return sparse.vstack(list(map(sparse.csr_array, parts)), format="csr")
    return np.concatenate(parts)


def require_alike(names: Sequence[str], arrays: Sequence[Any]) -> None:
    """None stands for a table."""
    for name, array in zip(names, arrays, strict=True):
        if array is None:
            raise ValueError(f"{name} is a table, and cannot be joined to an array.")
        if array.shape[1] != arrays[0].shape[1]:
            raise ValueError(
                f"{name} has {array.shape[1]} columns from its first row, "
                f"but {names[0]} has {arrays[0].shape[1]}."
            )


def shown_name(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else path


def read_file(path: str, name: str, reading: Reading) -> Any:
    if os.path.isfile(path) and kind_of_file(path, name) == "npy":
        array = open_npy(path, name)
        return _from_numpy(array[:], name)
    raw = _read_bytes(path, name)
    kind = kind_of(raw[:100], name)
    if kind == "parquet":
        return _read_parquet(raw, name)
    if kind in ("npy", "npz"):
        return _read_numpy(io.BytesIO(raw), name)
    if kind == "excel":
        from suremeans.inputs.tables.excel import read_excel

        return read_excel(raw, name, reading)
    from suremeans.inputs.tables.delimited import read_delimited

    return read_delimited(raw, name, reading)


def runs_of(
    path: str, name: str, reading: Reading, most_bytes: int
) -> Callable[[], Iterable[Table]]:
    """What reads a file of text or Parquet from its start, a run of rows at a time."""
    if kind_of_file(path, name) == "parquet":
        return lambda: _parquet_runs(path, name, most_bytes)
    from suremeans.inputs.tables.delimited import DelimitedFile

    return DelimitedFile(path, name, reading, most_bytes).runs


def _parquet_runs(path: str, name: str, most_bytes: int) -> Iterator[Table]:
    from suremeans.inputs.tables import parquet

    row = 1
    for batch in filter(len, parquet.batches(path, name, most_bytes)):
        yield from_frame(pl.DataFrame(batch), name, row)
        row += len(batch)
    if row == 1:
        raise ValueError(f"{name} has no rows.")


def _read_bytes(path: str, name: str) -> bytes:
    if path == STANDARD_STREAM:
        raw = bytearray()
        while len(raw) <= MOST_BYTES and (block := sys.stdin.buffer.read(1 << 24)):
            raw += block
        _require_small(len(raw), name)
        return bytes(raw)
    _require_small(os.path.getsize(path), name)
    return Path(path).read_bytes()


def _require_small(size: int, name: str) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{name} is over the limit of {MOST_BYTES >> 30} GiB for a file that is read whole. "
            "CSV, Parquet and .npy of any size can be read with --memory."
        )


def _read_parquet(raw: bytes, name: str) -> Table:
    try:
        require_few_columns(len(pl.read_parquet_schema(raw)), name)
        frame = pl.read_parquet(raw)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{name} is damaged or not Parquet ({reason}).") from None
    return from_frame(frame, name, first_row=1)


def _read_numpy(source: io.BytesIO, name: str) -> Any:
    try:
        loaded = np.load(source)
        if not isinstance(loaded, np.ndarray):
            loaded = _from_archive(loaded, source)
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        # NumPy's own message would suggest unpickling the file.
        reason = "It holds Python objects, or is damaged." if "pickle" in str(error) else error
        raise ValueError(f"{name} cannot be read as an array. {reason}") from None
    return _from_numpy(loaded, name)


def _from_numpy(array: Any, name: str) -> Any:
    if array.dtype.names:
        return from_frame(pl.DataFrame(array.ravel()), name)
    try:
        return as_matrix(array[:, None] if array.ndim == 1 else array)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array. {error}") from None


def _from_archive(archive: Any, source: Any) -> Any:
    _require_small(sum(member.file_size for member in archive.zip.infolist()), "It")
    if "format" in archive and "shape" in archive:
        source.seek(0)
        matrix = sparse.load_npz(source)
        if hasattr(matrix, "check_format"):  # a conversion would trust the indices
            matrix.check_format()
        return matrix
    arrays = [archive[key] for key in archive]
    matrices = [array for array in arrays if array.ndim == 2] or arrays
    if len(matrices) != 1:
        raise ValueError(f"It should hold one matrix, but holds {listed(list(archive))}.")
    return matrices[0]


def stack_tables(tables: Sequence[Table]) -> Table:
    first = tables[0]
    frames = []
    for table in tables:
        names = table.find(first.cells.columns)
        first.find(table.cells.columns)
        frames.append([table.cells[name] for name in names])
    marks = {table.style.decimal: table.parts[0].name for table in tables}
    if "." in marks and "," in marks:
        raise ValueError(f"{marks['.']} has decimal points, but {marks[',']} has decimal commas.")
    columns = dict(
        zip(first.cells.columns, map(_stack_columns, zip(*frames, strict=True)), strict=True)
    )
    by_file = itertools.groupby((p for table in tables for p in table.parts), lambda p: p.name)
    return Table(
        pl.DataFrame(columns),
        first.headers,
        tuple(FileRows(name, np.concatenate([p.rows for p in parts])) for name, parts in by_file),
        replace(first.style, decimal=next(filter(None, marks), None)),
        tuple(dict.fromkeys(note for table in tables for note in table.notes)),
    )


def _stack_columns(columns: Sequence[pl.Series]) -> pl.Series:
    dtypes = {column.dtype for column in columns}
    if len(dtypes) == 1:
        return pl.concat(columns)
    if not all(d.is_numeric() or d == pl.List for d in dtypes):
        columns = [cells.as_text(column) for column in columns]
    return pl.concat([column.to_frame("") for column in columns], how="vertical_relaxed")[""]
