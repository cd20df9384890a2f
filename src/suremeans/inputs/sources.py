"""Rows that come in parts, such as files or a list of arrays, as sources for a stream."""

import itertools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from suremeans.backends.streamed.sources import ArraySource, RowsSource, Source
from suremeans.inputs.array_files import read_array
from suremeans.inputs.matrices import as_matrix, column_names, frame_rows, is_dask
from suremeans.inputs.paths import InputFile, expand
from suremeans.util.errors import INPUT_NAME
from suremeans.util.extras import needing_extras
from suremeans.util.scratch import Mapped
from suremeans.util.text import listed

# A larger file is several sources, which workers can share.
SOURCE_BYTES, SOURCE_ROWS = 128 << 20, 1 << 18


class Sources(NamedTuple):
    parts: list[Source]
    names: list[Any] | None = None  # of the columns
    whole: Any = None  # the same rows in one piece, if that takes no copy
    may_join: bool = False  # whether a fit should copy the parts together, if there is room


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
    if isinstance(X, Sources):
        return X
    order = ColumnOrder()
    if (parts := parts_of(X)) is None:
        source = _in_memory(X, INPUT_NAME, order)
        return Sources([source], order.names, getattr(source, "X", X), may_join=True)
    if is_path(parts[0]):
        sources = [source for file in files_of(parts) for source in _in_file(file, order, limit)]
    else:
        sources = [_in_memory(part, f"X[{at}]", order) for at, part in enumerate(parts)]
    return Sources(sources, order.names)


class ColumnOrder:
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


def matrices_of(parts: Sequence[Any]) -> dict[str, Any]:
    """Parts in memory as arrays or CSR matrices, by name, with their columns in one order."""
    order = ColumnOrder()
    named = {f"X[{at}]": part for at, part in enumerate(parts)}
    return {name: _in_memory(X, name, order, as_array=True).X for name, X in named.items()}


def _in_memory(part: Any, name: str, order: ColumnOrder, as_array: bool = False) -> Any:
    if name != INPUT_NAME and getattr(part, "shape", (1,))[0] == 0:
        return ArraySource(np.empty(part.shape, bool), name)  # so that it has no say in the type
    if (own := column_names(part)) and (columns := order.arrange(name, own, own)) != own:
        part = part[columns]
    found = None if as_array else frame_rows(part)
    return RowsSource(*found, name) if found else ArraySource(as_matrix(part), name)


def _in_file(file: InputFile, order: ColumnOrder, limit: int) -> list[Source]:
    if file.kind in ("npy", "npz") and not (array := read_array(file)).dtype.names:
        return split(array, file.name)
    with needing_extras():
        from suremeans.inputs import numeric_tables
    if file.kind == "parquet":
        return numeric_tables.parquet_sources(file, order.arrange, SOURCE_ROWS, SOURCE_BYTES)
    return split(numeric_tables.parsed(file, order.arrange, limit), file.name)


def split(X: Any, name: str) -> list[Source]:
    if not isinstance(X, Mapped):
        return [ArraySource(X, name)]
    n = len(X)
    count = max(1, min(n, -(-X.nbytes // SOURCE_BYTES)), -(-n // SOURCE_ROWS))
    cuts = [n * number // count for number in range(count + 1)]
    return [ArraySource(X.part(*ends), name, ends[0]) for ends in itertools.pairwise(cuts)]
