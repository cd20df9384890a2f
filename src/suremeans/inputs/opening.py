"""Opens files and lists of arrays as sources of rows, with their values as they are."""

import itertools
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from suremeans.backends.cpu.row_lists import numbered
from suremeans.backends.cpu.rows import Rows
from suremeans.backends.streamed.sources import ArraySource, Source
from suremeans.inputs.array_files import read_array
from suremeans.inputs.matrices import as_matrix, column_names, frame_rows, is_arrow, is_dask
from suremeans.inputs.paths import InputFile, expand
from suremeans.inputs.sources import Copied, Sources
from suremeans.inputs.stored import is_stored, stored_source
from suremeans.util.errors import INPUT_NAME
from suremeans.util.extras import needing_extras
from suremeans.util.scratch import Mapped
from suremeans.util.text import listed

# A larger file is several sources, which workers can share.
SOURCE_BYTES, SOURCE_ROWS = 128 << 20, 1 << 18


def is_path(X: Any) -> bool:
    return isinstance(X, str) or hasattr(X, "__fspath__")


def parts_of(X: Any) -> Sequence[Any] | None:
    """The file names or the matrices that X lists, or None if it is one matrix itself."""
    if (
        isinstance(X, (list, tuple))
        and X
        and (is_path(X[0]) or len(getattr(X[0], "shape", ())) == 2)
    ):
        if len(set(map(is_path, X))) > 1 or any(map(is_dask, X)):
            raise ValueError("A list must hold only arrays in memory, or only file names.")
        return X
    return [X] if is_path(X) else None


def files_of(patterns: Sequence[Any]) -> list[InputFile]:
    return list(map(InputFile, expand(list(map(os.fspath, patterns)))))


def as_sources(X: Any, limit: int) -> Sources:
    """The values as they are. Columns with names go in the order of the first part that has any."""
    order = ColumnOrder()
    if (parts := parts_of(X)) is None:
        source = _in_memory(X, INPUT_NAME, order, limit)
        frame = X if order.names and not is_stored(X) else None
        whole = source.X if isinstance(source, ArraySource) else frame
        return Sources([source], limit, order.names, whole, may_join=True)
    if is_path(parts[0]):
        files = files_of(parts)
        sources = [source for file in files for source in _in_file(file, order, limit)]
        return Sources(_with_rows(sources, files[0].name), limit, order.names)
    filled = ((at, part) for at, part in enumerate(parts) if np.shape(part)[:1] != (0,))
    sources = [_in_memory(part, f"X[{at}]", order, limit) for at, part in filled]
    return Sources(_with_rows(sources, INPUT_NAME), limit, order.names)


def _with_rows(sources: list[Source], name: str) -> list[Source]:
    """An empty part has no say, not even in the width or the type."""
    if filled := [source for source in sources if source.shape[0]]:
        return filled
    raise ValueError(f"{name} has no rows.")


class ColumnOrder:
    """Remembers the columns of the first part, which all the others must have too."""

    def __init__(self) -> None:
        self._first: tuple[str, list[Any]] | None = None
        self.names: list[Any] | None = None  # of the columns of the matrix, if they have any

    def arrange(self, part: str, columns: list[Any], names: list[Any] | None) -> list[Any]:
        """This part's columns, in the order of the first part's."""
        if self._first is None:
            self._first, self.names = (part, columns), names
        first, order = self._first
        if odd := sorted(map(str, set(columns) ^ set(order))):
            raise ValueError(f"Only one of {part} and {first} has the column {listed(odd)}.")
        return order


def _in_memory(part: Any, name: str, order: ColumnOrder, limit: int) -> Any:
    if (own := column_names(part)) and (columns := order.arrange(name, own, own)) != own:
        part = part.select(columns) if is_arrow(part) else part[columns]
    if found := frame_rows(part):
        return Copied(partial(_taken, found[0]), found[0].shape, found[1], name)
    if is_stored(part):
        return stored_source(part, name, limit)
    return ArraySource(as_matrix(part), name)


def _taken(frame: Rows, rows: Any) -> Any:
    ids = numbered(rows.start, rows.stop) if isinstance(rows, slice) else rows.astype(np.uint32)
    return frame.read(ids)[0]


def _in_file(file: InputFile, order: ColumnOrder, limit: int) -> list[Source]:
    if file.kind in ("npy", "npz") and not (array := read_array(file)).dtype.names:
        return _split(array, file.name)
    with needing_extras():
        from suremeans.inputs import numeric_tables
    if file.kind == "parquet":
        return numeric_tables.parquet_sources(file, order.arrange, SOURCE_ROWS, SOURCE_BYTES)
    return _split(numeric_tables.parsed(file, order.arrange, limit), file.name)


def of_arrays(arrays: dict[str, Any], limit: int) -> Sources:
    """Named matrices, in memory or `Mapped`, that a fit may join."""
    first, *others = arrays.values()
    whole = None if others else first[:] if isinstance(first, Mapped) else first
    parts = [source for name, X in arrays.items() for source in _split(X, name)]
    return Sources(_with_rows(parts, next(iter(arrays))), limit, None, whole, may_join=True)


def _split(X: Any, name: str) -> list[Source]:
    if not isinstance(X, Mapped):
        return [ArraySource(X, name)]
    n = len(X)
    count = max(1, min(n, -(-X.nbytes // SOURCE_BYTES)), -(-n // SOURCE_ROWS))
    cuts = [n * number // count for number in range(count + 1)]
    return [ArraySource(X.part(*ends), name, ends[0]) for ends in itertools.pairwise(cuts)]
