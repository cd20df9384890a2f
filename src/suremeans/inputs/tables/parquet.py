"""Parquet, a batch at a time. Polars would hold a whole row group, however large."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables.arrow_types import is_beyond_calendar, plain
from suremeans.inputs.tables.implied_columns import ImpliedColumns, part_of
from suremeans.inputs.tables.table import Table, distinct_names, from_frame, require_few_columns
from suremeans.util.text import quoted

_BYTES_PER_VALUE = 32  # while it is decoded, besides its text
_SCANNED_BYTES = 4 << 20
_DAMAGE = pa.ArrowException, OSError, UnicodeError
_ODD_METADATA = ValueError, TypeError, LookupError, AttributeError, OverflowError
_probed: WeakKeyDictionary[InputFile, set[Any]] = WeakKeyDictionary()  # see `_chunk_sizes`


@contextlib.contextmanager
def opened(file: InputFile, int96_unit: str = "us") -> Iterator[Any]:
    with pa.memory_map(file.path) if file.path else file.open() as source:
        try:
            yield pq.ParquetFile(
                source,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
            )
        except _DAMAGE as error:
            raise _damaged(file, error) from None


def _damaged(file: InputFile, error: Exception) -> ValueError:
    reason = str(error).partition("\n")[0]
    return ValueError(f"{file.name} is damaged, cut short or not Parquet ({reason}).")


def batches(
    file: InputFile,
    most_bytes: int | None,
    most_rows: int = 1 << 18,
    columns: Sequence[str] | None = None,
    groups: range | None = None,
    int96_unit: str = "us",
) -> Iterator[Any]:
    """With no limit on their bytes they are as long as they can be, and read on all threads."""
    with opened(file, int96_unit) as parquet:
        require_few_columns(len(parquet.schema_arrow), file.name)
        groups = groups or range(parquet.num_row_groups)
        row, end = _n_rows(parquet, groups.start), _n_rows(parquet, groups.stop)
        size = end - row
        if most_bytes:
            row_bytes = max((_row_bytes(file, parquet, g, columns) for g in groups), default=1)
            size = min(most_rows, int(most_bytes / row_bytes))
        # Arrow cannot join row groups that have categories inside lists or records.
        is_split = any(_nests_categories(field.type) for field in parquet.schema_arrow)
        try:
            for span in [[g] for g in groups] if is_split else [groups]:
                for batch in parquet.iter_batches(max(1, size), span, columns, not most_bytes):
                    yield batch
                    row += len(batch)
            if row != end:
                raise OSError(f"it should have {end:,}")
        except _DAMAGE as error:
            raise OSError(f"after {row:,} good rows: {error}") from None
    pa.default_memory_pool().release_unused()


def _n_rows(parquet: Any, n_groups: int) -> int:
    return sum(parquet.metadata.row_group(g).num_rows for g in range(n_groups))


def _nests_categories(kind: Any) -> bool:
    members = (kind.field(j).type for j in range(kind.num_fields))
    return any(pa.types.is_dictionary(member) or _nests_categories(member) for member in members)


class Dataset:
    """Files that make one table, with the columns that their paths and metadata imply."""

    def __init__(self, files: Sequence[InputFile]) -> None:
        self._parts = {}
        for file in files:
            with opened(file) as parquet:
                schema, n_rows = parquet.schema_arrow, _n_rows(parquet, parquet.num_row_groups)
            try:
                self._parts[file] = part_of(file.name, schema, n_rows)
            except _ODD_METADATA as error:
                raise _damaged(file, error) from None
        self._implied = ImpliedColumns(list(self._parts.values()))
        self._int96_unit = "ns" if all(map(_fits_nanoseconds, files)) else "us"

    def _batches(self, file: InputFile, most_bytes: int | None) -> Iterator[Any]:
        start = 0
        for batch in filter(len, batches(file, most_bytes, int96_unit=self._int96_unit)):
            yield self._implied.added_to(batch, self._parts[file], start)
            start += len(batch)

    def runs(self, file: InputFile, most_bytes: int | None) -> Iterator[Table]:
        row, has_rows = 1, self._parts[file].n_rows > 0  # `from_frame` refuses a file with none
        for batch in self._batches(file, most_bytes) if has_rows else [pa.record_batch([])]:
            run, headers = from_frame(_frame(batch, file), file.name, row), batch.schema.names
            names = zip(run.cells.columns, headers, strict=True)
            index = tuple(name for name, header in names if header in self._implied.set_aside)
            yield replace(run, headers=tuple(headers), index=index, notes=_notes(batch))
            row += len(batch)

    def common_schema(self) -> Any:
        """One that holds every file's values as they are stored, if there is one."""
        common = None
        for file, part in self._parts.items():
            if not part.n_rows:
                continue
            with opened(file, self._int96_unit) as parquet:
                no_rows = pa.Table.from_batches([], parquet.schema_arrow)
            schema = self._implied.added_to(no_rows, part, 0).schema
            try:
                common = pa.unify_schemas([common or schema, schema], promote_options="permissive")
            except pa.ArrowException:
                return None
            if len(common) != len(schema):
                return None
        return common and common.with_metadata(self._implied.pandas_metadata(common))

    def tables(self, schema: Any, most_bytes: int | None) -> Iterator[Any]:
        """All the rows, in the common schema."""
        for file in self._parts:
            for batch in self._batches(file, most_bytes):
                try:
                    yield pa.Table.from_arrays([batch[n] for n in schema.names], schema=schema)
                except pa.ArrowException as error:
                    raise ValueError(
                        f"{file.name} has values that the other files' types cannot hold "
                        f"({error}). Write CSV, or predict one file at a time."
                    ) from None


def _fits_nanoseconds(file: InputFile) -> bool:
    """INT96 timestamps have nanoseconds and any year. Arrow keeps one or the other."""
    with opened(file, "us") as coarse, opened(file, "ns") as fine:
        pairs = zip(coarse.schema_arrow, fine.schema_arrow, strict=True)
        types = {field.name: field.type for other, field in pairs if other.type != field.type}
    for batch in batches(file, _SCANNED_BYTES, columns=list(types)) if types else ():
        try:
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                column.cast(types.get(name, column.type))
        except pa.ArrowException:
            return False
    return True


def _frame(batch: Any, file: InputFile) -> pl.DataFrame:
    columns = {}
    for name, field, array in zip(
        distinct_names(batch.schema.names), batch.schema, batch.columns, strict=True
    ):
        try:
            columns[name] = pl.Series(plain(array, field))
        except (*_DAMAGE, *_ODD_METADATA, pl.exceptions.PolarsError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(
                f"{file.name}: column {quoted(name)} cannot be read ({reason})."
            ) from None
    return pl.DataFrame(columns)


def _notes(batch: Any) -> tuple[str, ...]:
    return tuple(
        f"Column {quoted(name)} has infinite or far-off times. Except in Parquet output, they are "
        "shown as 0001-01-01 or 9999-12-31, or as the days from 1970 to then."
        for name, array in zip(batch.schema.names, batch.columns, strict=True)
        if is_beyond_calendar(array)
    )


def decoded_size(file: InputFile) -> int:
    """Roughly. The file itself can be a thousand times smaller."""
    with opened(file) as parquet:
        groups = (_chunk_sizes(file, parquet, g, None) for g in range(parquet.num_row_groups))
        return sum(max(8 * n_values, n_bytes) for group in groups for n_values, n_bytes in group)


def _row_bytes(file: InputFile, parquet: Any, g: int, columns: Sequence[str] | None) -> float:
    sizes = _chunk_sizes(file, parquet, g, columns)
    total = sum(_BYTES_PER_VALUE * n_values + 2 * n_bytes for n_values, n_bytes in sizes)
    return float(1 + max(0, total) / max(1, parquet.metadata.row_group(g).num_rows))


def _chunk_sizes(
    file: InputFile, parquet: Any, g: int, columns: Sequence[str] | None
) -> Iterator[tuple[int, int]]:
    """The values and the bytes of these columns in row group g."""
    # Asked for a chunk's damaged metadata, pyarrow aborts the process. Reading a row raises.
    probed, key = _probed.setdefault(file, set()), (g, columns and tuple(columns))
    if key not in probed:
        next(parquet.iter_batches(1, [g], columns, use_threads=False), None)
        probed.add(key)
    group, schema = parquet.metadata.row_group(g), parquet.schema
    wanted = {name.partition(".")[0] for name in columns or ()}
    for j in range(len(schema)):
        if columns is None or schema.column(j).path.partition(".")[0] in wanted:
            chunk = group.column(j)
            yield chunk.num_values, chunk.total_uncompressed_size
