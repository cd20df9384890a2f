"""Opens what the table job and a saved model are given: a table, or else the parts of an array."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from suremeans.backends.memory import DEFAULT_LIMIT, NO_LIMIT
from suremeans.inputs.array_files import read_array
from suremeans.inputs.by_position import array_gaps, encoded_array, observed
from suremeans.inputs.matrices import is_dask
from suremeans.inputs.opening import as_sources, files_of, is_path, of_arrays, parts_of
from suremeans.inputs.paths import InputFile, require_small
from suremeans.inputs.sources import Sources
from suremeans.inputs.stored import is_stored
from suremeans.inputs.tables.baseline import sampled_rows
from suremeans.inputs.tables.features import Feature
from suremeans.util.extras import needing_extras
from suremeans.util.types import Floats

if TYPE_CHECKING:
    from suremeans.inputs.tables.layout import Reading
    from suremeans.inputs.tables.runs import TableRuns

MOST_READ_WHOLE = 512 << 20  # bytes of files, unless an option needs all rows at once


class Seen(NamedTuple):
    """Rows as a model sees them. The two functions answer once the rows have been read."""

    rows: Sources
    gaps: Callable[[], tuple[dict[str, int], tuple[str, ...]]]  # filled cells, and warnings
    sample: Callable[[], Floats]  # for a `Baseline`


def open_data(data: Any, missing: Sequence[str], *, needs_all: bool = False) -> TableRuns | Sources:
    """`missing` are further spellings of a missing cell."""
    if isinstance(data, Sources):
        return data
    parts = parts_of(data)
    if parts and is_path(parts[0]):
        with needing_extras():
            return read_files(files_of(parts), missing, needs_all=needs_all)
    if all(hasattr(part, "columns") for part in parts or [data]):
        limit = DEFAULT_LIMIT if is_dask(data) and not needs_all else NO_LIMIT
        if is_dask(data):
            from suremeans.backends.streamed.dask import in_fixed_order

            data = in_fixed_order(data)
        with needing_extras():
            from suremeans.inputs.tables.formats import from_frames

            return from_frames(parts or [data], missing, limit)
    may_stream = not needs_all and any(map(is_stored, parts or [data]))
    found = as_sources(data, DEFAULT_LIMIT if may_stream else NO_LIMIT)
    return replace(found, may_join=True) if parts else found


def read_files(
    files: Sequence[InputFile],
    missing: Sequence[str],
    reading: Reading | None = None,
    limit: int | None = None,
    *,
    needs_all: bool = False,
) -> TableRuns | Sources:
    """Without a memory limit, large files get the default one, and others are read whole."""
    if limit is None:
        can_stream = not needs_all and all(map(_can_stream, files))
        is_large = can_stream and sum(map(_decoded_size, files)) > MOST_READ_WHOLE
        limit = DEFAULT_LIMIT if is_large else NO_LIMIT
    for file in files:
        if limit < NO_LIMIT and not _can_stream(file):
            raise ValueError(
                f"{file.name} can only be read whole, so not with --memory, --checkpoint or "
                "--scheduler. Save it as CSV, Parquet or a plain .npy array."
            )
        if limit == NO_LIMIT and file.kind != "npy":
            require_small(file.size, file.name)
    arrays = {file.name: read_array(file) for file in files if file.kind in ("npy", "npz")}
    arrays = {name: array for name, array in arrays.items() if not array.dtype.names}
    if not arrays:
        from suremeans.inputs.tables.formats import from_files

        return from_files(files, reading, missing, limit)
    for file in files:
        if file.name not in arrays:
            raise ValueError(f"{file.name} is a table, and cannot be joined to an array.")
    return of_arrays(arrays, limit)


def seen_through(
    data: TableRuns | Sources, features: Sequence[Feature], missing: Sequence[str]
) -> Seen:
    if not isinstance(data, Sources):
        from suremeans.inputs.tables.columns import EncodedTable

        table = EncodedTable(data, features, missing)
        return Seen(Sources([table], data.memory_limit), table.gaps, table.sample)
    rows = encoded_array(data, features)
    gaps = array_gaps(data, features)  # before flags are spread, so that a NaN is rightly placed
    return Seen(rows, lambda: gaps, lambda: observed(features, array_sample(data)))


def array_sample(rows: Sources) -> Floats:
    """For a `Baseline`. Most columns of sparse rows are zero in a sample, so they have none."""
    ids = sampled_rows(*rows.shape, rows.memory_limit)
    return rows[ids] if len(ids) and not rows.is_sparse else np.empty((0, 0))


def _can_stream(file: InputFile) -> bool:
    is_plain_array = file.path and file.kind == "npy" and not read_array(file).dtype.names
    return bool(is_plain_array or (file.path and file.kind in ("text", "parquet")))


def _decoded_size(file: InputFile) -> int:
    if file.kind != "parquet":
        return file.size
    from suremeans.inputs.tables.parquet import decoded_size

    return decoded_size(file)
