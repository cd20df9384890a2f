"""Parquet, a batch at a time. Polars would hold a whole row group, however large."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables.table import Table, numbered_runs, require_few_columns

_BYTES_PER_VALUE = 32  # while it is decoded, besides its text


@contextlib.contextmanager
def opened(file: InputFile) -> Iterator[Any]:
    with pa.memory_map(file.path) if file.path else file.open() as source:
        try:
            yield pq.ParquetFile(source, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(
                f"{file.name} is damaged, cut short or not Parquet ({reason})."
            ) from None


def batches(
    file: InputFile,
    most_bytes: int | None,
    most_rows: int = 1 << 18,
    columns: Sequence[str] | None = None,
    groups: range | None = None,
) -> Iterator[Any]:
    """With no limit on their bytes they are as long as they can be, and read on all threads."""
    with opened(file) as parquet:
        require_few_columns(len(parquet.schema_arrow), file.name)
        groups, group = groups or range(parquet.num_row_groups), parquet.metadata.row_group
        size = parquet.metadata.num_rows
        if most_bytes:
            row_bytes = max((_row_bytes(group(g), columns) for g in groups), default=1)
            size = min(most_rows, int(most_bytes / row_bytes))
        row = sum(group(g).num_rows for g in range(groups.start))
        try:
            for batch in parquet.iter_batches(max(1, size), groups, columns, not most_bytes):
                yield batch
                row += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise OSError(f"after {row:,} good rows: {error}") from None
    pa.default_memory_pool().release_unused()


def runs(file: InputFile, most_bytes: int | None) -> Iterator[Table]:
    try:
        yield from numbered_runs(map(pl.DataFrame, batches(file, most_bytes)), file.name, 1)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{file.name} has a column that cannot be read ({reason}).") from None


def decoded_size(file: InputFile) -> int:
    """Roughly. The file itself can be a thousand times smaller."""
    with opened(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        chunks = (group.column(j) for group in groups for j in range(group.num_columns))
        return sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)


def _row_bytes(group: Any, columns: Sequence[str] | None) -> float:
    chunks = [group.column(j) for j in range(group.num_columns)]
    if columns is not None:
        wanted = {name.partition(".")[0] for name in columns}
        chunks = [chunk for chunk in chunks if chunk.path_in_schema.partition(".")[0] in wanted]
    total = sum(_BYTES_PER_VALUE * c.num_values + 2 * c.total_uncompressed_size for c in chunks)
    return float(1 + total / max(1, group.num_rows))
