"""Arrays as the table job and a saved model see them: rows that can be picked out, and scaled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from suremeans.backends.memory import NO_LIMIT
from suremeans.backends.streamed.sources import Block, Source
from suremeans.backends.streamed.stream import measure
from suremeans.inputs.sources import Sources, split
from suremeans.inputs.tables.features import Feature, Vector, as_whole, scaled
from suremeans.util.arrays import slices, stacked
from suremeans.util.text import counted


@dataclass(frozen=True, eq=False)
class Parts:
    """Named matrices, one after another, in memory or `Mapped`."""

    matrices: dict[str, Any]
    memory_limit: int = NO_LIMIT
    scaling: Vector | None = None

    @cached_property
    def _sources(self) -> list[Source]:
        return [source for name, X in self.matrices.items() for source in split(X, name)]

    @cached_property
    def shape(self) -> tuple[int, int]:
        first, *others = self._sources
        return measure(self._sources, 1)[0] if others or 0 in first.shape else first.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        """A slice of the rows, or those with these numbers, which are in order."""
        first, *others = self.matrices.values()
        if others:
            ids = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
            starts = np.cumsum([0, *(X.shape[0] for X in self.matrices.values())])
            own = np.split(ids, ids.searchsorted(starts[1:-1]))
            parts = zip(self.matrices.values(), own, starts, strict=False)
            X = stacked([X[ids - start] for X, ids, start in parts if len(ids)])
        else:  # a slice of a sparse matrix would be a copy
            is_all = sparse.issparse(first) and isinstance(rows, slice) and rows == slice(None)
            X = first if is_all else first[rows]
        return scaled(self.scaling, X) if self.scaling else X

    def runs(self) -> Iterator[Any]:
        return (self[rows] for rows in slices(len(self), min(self.shape[1] // 16 + 1, 64)))

    def as_sources(self) -> Sources:
        if self.scaling:
            return Sources([_Scaled(part, self.scaling) for part in self._sources], may_join=True)
        return Sources(self._sources, None, self[:] if len(self.matrices) == 1 else None, True)

    def seen_through(self, features: Sequence[Feature]) -> Self:
        """The rows as a model with these features sees them."""
        whole = as_whole(features)
        if self.shape[1] != whole.width:
            have, want = counted(self.shape[1], "column"), f"{whole.width:,}"
            raise ValueError(f"The array has {have}, but the model was fitted to {want}.")
        if whole.scale and self.is_sparse:
            raise ValueError("The model scales its columns, so it cannot take a sparse matrix.")
        return replace(self, scaling=whole) if whole.scale else self

    @property
    def is_sparse(self) -> bool:
        return any(map(sparse.issparse, self.matrices.values()))

    def gaps(self) -> tuple[dict[str, int], tuple[str, ...]]:
        """As for a table. An array has no missing cells to fill or to warn of."""
        return {}, ()


class _Scaled:
    def __init__(self, source: Source, scaling: Vector) -> None:
        self._source, self._scaling = source, scaling
        self.name, self.shape, self.dtype = source.name, source.shape, np.dtype(np.float64)
        self.row_bytes = 8.0 * source.shape[1]

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        most_rows = max(1, min(most_rows, int(most_bytes / self.row_bytes / 2)))
        for block in self._source.blocks(most_rows, most_bytes):
            yield block._replace(X=scaled(self._scaling, block.X))
