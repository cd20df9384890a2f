"""Tables that hold only numbers, with their values as they are."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from suremeans.backends.streamed.sources import Block, Source
from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables import cells, formats, parquet
from suremeans.inputs.tables.identifiers import names_an_id
from suremeans.inputs.tables.lists import FEWEST_BYTES, SHORT
from suremeans.inputs.tables.table import NoRowsError, unnamed
from suremeans.util.scratch import Scratch
from suremeans.util.text import listed, quoted

Arrange = Callable[[str, list[str], list[str] | None], list[str]]  # see `ColumnOrder.arrange`

_LEAST_LIMIT, _MOST_LIMIT = 3 << 20, 192 << 20  # for parsing, which more memory does not speed up
_USE_THE_COMMAND = "`suremeans fit` and `fit_table` take tables that hold more than numbers."
_CHOOSE = "Choose with `suremeans fit --columns`, or with the `columns` of `fit_table`."


def parsed(file: InputFile, arrange: Arrange, limit: int) -> Any:
    """The columns that have a header. Cells are dear to parse, so they go to a temporary file."""
    try:
        table = formats.from_files([file], None, (), max(_LEAST_LIMIT, min(limit, _MOST_LIMIT)))
    except NoRowsError:
        return np.empty((0, 0))
    for note in table.sample.skips:
        warnings.warn(note, stacklevel=1)
    pairs = zip(table.sample.cells.columns, table.sample.headers, strict=True)
    own = [
        column for column, header in pairs if header.strip() and column not in table.sample.index
    ]
    columns = arrange(file.name, own, None if own == list(map(unnamed, range(len(own)))) else own)
    X = Scratch(shared=True).reserve(np.float64, table.shape[0], len(columns))
    for rows, run in table.runs(columns):
        values = np.column_stack([cells.read_numbers(run, column).values for column in columns])
        for index, j in np.argwhere(~np.isfinite(values))[:1].tolist():
            cell = quoted(run.cells[index, columns[j]] or "")
            raise run.fault(index, columns[j], f"{cell} is no finite number. {_USE_THE_COMMAND}")
        X[rows] = values
    return X


class ParquetSource:
    """Some row groups of a file. `widths` has the number of values in each column."""

    def __init__(
        self, file: InputFile, widths: dict[str, int], dtype: Any, groups: range, rows: range
    ) -> None:
        self._file, self._widths, self._groups, self._rows = file, widths, groups, rows
        self.name, self.dtype, self.shape = file.name, dtype, (len(rows), sum(widths.values()))
        self.row_bytes = self.shape[1] * dtype.itemsize

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        start, columns = self._rows.start, list(self._widths)
        for batch in parquet.batches(self._file, most_bytes, most_rows, columns, self._groups):
            parts = [self._values(batch[column], column, start) for column in columns]
            X = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1, dtype=self.dtype)
            yield Block(X, None, start)
            start += len(batch)

    def _values(self, array: Any, column: str, start: int) -> Any:
        width = self._widths[column]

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


def parquet_sources(
    file: InputFile, arrange: Arrange, most_rows: int, most_bytes: int
) -> list[Source]:
    with parquet.opened(file) as opened:
        counts = [opened.metadata.row_group(g).num_rows for g in range(opened.num_row_groups)]
        if not any(counts):
            return []
        types = _numeric_types(schema := opened.schema_arrow, file.name)
    widths = {c: _first_length(file, c) if _is_list(kind) else 1 for c, kind in types.items()}
    names: list[str] | None = list(types)
    for column in (column for column, kind in types.items() if _is_list(kind)):
        _require_embedding(schema, column, widths[column], file.name)
        names = None  # it is an array, whose columns have no names
    widths = {column: widths[column] for column in arrange(file.name, list(types), names)}
    elements = (kind.value_type if _is_list(kind) else kind for kind in types.values())
    dtype = np.result_type(*{kind.to_pandas_dtype() for kind in elements})
    most = min(most_rows, most_bytes / (sum(widths.values()) * dtype.itemsize))
    sources: list[Source] = []
    first = start = stop = 0
    for end, count in enumerate(counts, 1):
        stop += count
        if stop - start >= most or end == len(counts):
            sources.append(
                ParquetSource(file, widths, dtype, range(first, end), range(start, stop))
            )
            first, start = end, stop
    return sources


def _numeric_types(schema: Any, name: str) -> dict[str, Any]:
    """Those of the one column of lists, or else of all columns but an index."""
    if len(set(schema.names)) < len(schema.names):
        raise ValueError(f"{name} has two columns of one name.")
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    types = {field.name: field.type for field in schema if field.name not in index}
    if lists := {c: t for c, t in types.items() if _is_list(t) and _is_number(t.value_type)}:
        if len(lists) > 1:
            raise ValueError(
                f"{name} has several columns of lists: {listed(list(lists))}. {_CHOOSE}"
            )
        return lists
    for column, kind in types.items():
        if not _is_number(kind):
            raise ValueError(f"{name}: column {quoted(column)} holds {kind}. {_USE_THE_COMMAND}")
    if not types:
        raise ValueError(f"{name} has no columns.")
    return types


def _require_embedding(schema: Any, column: str, width: int, name: str) -> None:
    """Only an embedding is surely meant to be clustered without the numbers beside it."""
    value_type = schema.field(column).type.value_type
    is_bytes = value_type.bit_width == 8 and width >= FEWEST_BYTES
    if is_bytes or (pa.types.is_floating(value_type) and width > SHORT):
        return
    if others := [f.name for f in schema if _is_number(f.type) and not names_an_id(f.name)]:
        raise ValueError(f"{name} has lists, and also numbers in {listed(others)}. {_CHOOSE}")


def _first_length(file: InputFile, column: str) -> int:
    for batch in parquet.batches(file, _MOST_LIMIT, 1, [column]):
        if length := len(batch[column].flatten()):
            return length
        break
    raise ValueError(
        f"{file.name}, row 0 (counting from 0), column {quoted(column)}: the list is empty."
    )


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())
