"""Parquet, a batch at a time. Polars would hold a whole row group, however large."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_BYTES_PER_VALUE = 32  # while it is decoded, besides its text


@contextlib.contextmanager
def opened(path: str, name: str) -> Iterator[Any]:
    with pa.memory_map(path) as mapped:
        try:
            yield pq.ParquetFile(mapped, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"{name} is damaged, cut short or not Parquet ({reason}).") from None


def batches(
    path: str,
    name: str,
    most_bytes: int,
    most_rows: int = 1 << 18,
    columns: Sequence[str] | None = None,
    groups: range | None = None,
) -> Iterator[Any]:
    with opened(path, name) as file:
        groups = range(file.num_row_groups) if groups is None else groups
        row_bytes = max(
            (_row_bytes(file.metadata.row_group(g), columns) for g in groups), default=1
        )
        size = max(1, min(most_rows, int(most_bytes / row_bytes)))
        row = sum(file.metadata.row_group(g).num_rows for g in range(groups.start))
        try:
            for batch in file.iter_batches(size, groups, columns, use_threads=False):
                yield batch
                row += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise OSError(f"after {row:,} good rows: {error}") from None
    pa.default_memory_pool().release_unused()


def decoded_size(path: str) -> int:
    """Roughly. The file itself can be a thousand times smaller."""
    with opened(path, path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = (group.column(j) for group in groups for j in range(group.num_columns))
        return sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)


def _row_bytes(group: Any, columns: Sequence[str] | None) -> float:
    chunks = [group.column(j) for j in range(group.num_columns)]
    if columns is not None:
        wanted = {name.partition(".")[0] for name in columns}
        chunks = [chunk for chunk in chunks if chunk.path_in_schema.partition(".")[0] in wanted]
    total = sum(_BYTES_PER_VALUE * c.num_values + 2 * c.total_uncompressed_size for c in chunks)
    return float(1 + total / max(1, group.num_rows))
