"""The sources of Parquet and CSV files that hold only numbers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from suremeans.backends.streamed.sources import Block, Source
from suremeans.inputs import numeric_files
from suremeans.inputs.tables import cells, parquet, roles
from suremeans.inputs.tables.formats import runs_of
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.runs import LargeTable
from suremeans.inputs.tables.table import Table, unnamed
from suremeans.util.files import kind_of_file
from suremeans.util.scratch import Scratch
from suremeans.util.text import listed, quoted

_LEAST_PARSED, _MOST_PARSED = 1 << 18, 16 << 20  # bytes at once
_USE_THE_COMMAND = "`suremeans fit` takes tables that hold more than numbers."


def header(name: str) -> pl.DataFrame | None:
    """An empty frame of the columns used, unless they have no names. One list is an array."""
    if kind_of_file(name, name) == "text":
        names = _headed(next(iter(runs_of(name, name, Reading(), _LEAST_PARSED)())))
        has_names = names != list(map(unnamed, range(len(names))))
        return pl.DataFrame(schema=names) if has_names else None
    with parquet.opened(name, name) as file:
        types = _numeric_types(file.schema_arrow, name)
    if not any(map(_is_list, types.values())):
        return pl.DataFrame(schema=list(types))
    names = [f"{column}[{j}]" for column in types for j in range(_first_length(name, column))]
    return pl.DataFrame(schema=names) if len(types) > 1 else None


def _headed(table: Table) -> list[str]:
    pairs = zip(table.cells.columns, table.headers, strict=True)
    return [column for column, header in pairs if header.strip()]


def open_text(name: str, order: numeric_files.ColumnOrder, limit: int) -> list[Source]:
    """Text is dear to parse, so its values are put in a temporary file."""
    size = max(_LEAST_PARSED, min(limit // 12, _MOST_PARSED))
    table = LargeTable([runs_of(name, name, Reading(), size)], Reading(), (), size)
    columns = order.arrange(name, _headed(table.sample))
    X = Scratch(shared=True).reserve(np.float64, table.n_rows, len(columns))
    for rows, run in table.runs(columns):
        values = np.column_stack([cells.read_numbers(run, column).values for column in columns])
        for index, j in np.argwhere(~np.isfinite(values))[:1].tolist():
            cell = quoted(run.cells[index, columns[j]] or "")
            raise run.fault(index, columns[j], f"{cell} is no finite number. {_USE_THE_COMMAND}")
        X[rows] = values
    return numeric_files.split(X, name)


@dataclass(frozen=True)
class ParquetSource:
    """Some row groups of a file."""

    path: str
    name: str
    widths: dict[str, int]  # of each column
    dtype: np.dtype[Any]
    groups: range = range(0)
    rows: range = range(0)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), sum(self.widths.values())

    @property
    def row_bytes(self) -> float:
        return self.shape[1] * self.dtype.itemsize

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        start, columns = self.rows.start, list(self.widths)
        for batch in parquet.batches(
            self.path, self.name, most_bytes, most_rows, columns, self.groups
        ):
            parts = [self._values(batch[column], column, start) for column in columns]
            X = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1, dtype=self.dtype)
            yield Block(X, None, start)
            start += len(batch)

    def _values(self, array: Any, column: str, start: int) -> Any:
        width = self.widths[column]

        def refuse(faulty: Any, what: str, per_row: int = 1) -> None:
            for index in np.flatnonzero(faulty)[:1]:
                place = f"{self.name}, row {start + index // per_row} (counting from 0)"
                raise ValueError(f"{place}, column {quoted(column)}: {what}")

        if array.null_count:
            refuse(array.is_null(), "the value is missing.")
        if _is_list(array.type):
            refuse(array.value_lengths().to_numpy() != width, f"the list's length is not {width}.")
            array = array.flatten()
            if array.null_count:
                refuse(array.is_null(), "the list has a missing number.", width)
        return array.to_numpy(zero_copy_only=False).reshape(-1, width)


def open_parquet(name: str, order: numeric_files.ColumnOrder) -> list[Source]:
    with parquet.opened(name, name) as file:
        types = _numeric_types(file.schema_arrow, name)
        counts = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
    columns = order.arrange(name, list(types))
    if not any(counts):
        raise ValueError(f"{name} has no rows.")
    widths = {c: _first_length(name, c) if _is_list(types[c]) else 1 for c in columns}
    elements = (kind.value_type if _is_list(kind) else kind for kind in types.values())
    dtype = np.result_type(*{kind.to_pandas_dtype() for kind in elements})
    source = ParquetSource(os.path.abspath(name), name, widths, dtype)
    most = min(numeric_files.SOURCE_ROWS, numeric_files.SOURCE_BYTES / source.row_bytes)
    sources: list[Source] = []
    first = start = stop = 0
    for end, count in enumerate(counts, 1):
        stop += count
        if stop - start >= most or end == len(counts):
            sources.append(replace(source, groups=range(first, end), rows=range(start, stop)))
            first, start = end, stop
    return sources


def _numeric_types(schema: Any, name: str) -> dict[str, Any]:
    """Beside embeddings, text and identifiers are left out. Other numbers may or may not count."""
    if len(set(schema.names)) < len(schema.names):
        raise ValueError(f"{name} has two columns of one name.")
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    types = {field.name: field.type for field in schema if field.name not in index}
    if lists := {c: t for c, t in types.items() if _is_list(t) and _is_number(t.value_type)}:
        if unclear := [c for c, t in types.items() if _is_number(t) and not roles.names_an_id(c)]:
            raise ValueError(
                f"{name} has lists, and also numbers in {listed(unclear)}. Save only the columns "
                "to use, or choose them with `suremeans fit --columns`."
            )
        return lists
    for column, kind in types.items():
        if not _is_number(kind):
            raise ValueError(f"{name}: column {quoted(column)} holds {kind}. {_USE_THE_COMMAND}")
    if not types:
        raise ValueError(f"{name} has no columns.")
    return types


def _first_length(name: str, column: str) -> int:
    for batch in parquet.batches(name, name, _MOST_PARSED, 1, [column]):
        if length := len(batch[column].flatten()):
            return length
        break
    raise ValueError(
        f"{name}, row 0 (counting from 0), column {quoted(column)}: the list is empty."
    )


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())
