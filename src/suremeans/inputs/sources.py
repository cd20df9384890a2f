"""Opened rows that come in parts. Estimators, the table job and saved models all hold them so."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from suremeans.backends.cpu.rows import rows_of
from suremeans.backends.streamed.sources import Block
from suremeans.backends.streamed.stream import measure
from suremeans.util.arrays import BLOCK_BYTES, stacked
from suremeans.util.scratch import gathered
from suremeans.util.threads import Threads

_RUN_ROWS, _RUN_BYTES = 1 << 16, 4 * BLOCK_BYTES


@dataclass(frozen=True, eq=False)
class Sources:
    """Each part is a `Source`. Rows can be picked out if each also has a matrix `X`."""

    parts: list[Any]
    memory_limit: int
    names: list[Any] | None = None  # of the columns
    whole: Any = None  # the same rows in one piece, if that takes no copy
    may_join: bool = False  # whether a fit should copy the parts together, if there is room
    tensors: Sequence[Any] = ()  # the same parts, if the caller gave tensors for a GPU to work on

    @property
    def shape(self) -> tuple[int, int]:
        shape: tuple[int, int] = getattr(self.whole, "shape", (0, 0))
        return measure(self.parts, 1)[0] if 0 in shape else shape

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def is_sparse(self) -> bool:
        matrices = (getattr(part, "X", None) for part in self.parts)
        return any(X.is_sparse if isinstance(X, Copied) else sparse.issparse(X) for X in matrices)

    def runs(self) -> Iterator[Any]:
        """They are checked for NaN, while it is known which part a row is from."""
        for part in self.parts:
            most_rows = min(_RUN_ROWS, int(_RUN_BYTES / part.row_bytes) + 1)
            for X, _, first_row in part.blocks(most_rows, min(_RUN_BYTES, self.memory_limit // 4)):
                rows_of(X, Threads(1), part.name, first_row).require_finite()
                yield X

    def joined(self) -> Any:
        """All the rows, as an array or a CSR matrix."""
        if self.whole is not None:
            return self.whole
        (n, _), footprint = measure(self.parts, 1)
        if self.is_sparse:
            return stacked(list(self.runs()))
        return gathered(self.runs(), n, footprint.dtype, on_disk=False)

    def __getitem__(self, rows: Any) -> Any:
        """A slice of the rows, or those with these numbers, which are in order."""
        pieces, stop = [], 0
        span = range(len(self))[rows] if isinstance(rows, slice) else None
        for part in self.parts:
            start, stop = stop, stop + part.shape[0]
            if span is not None:
                first, last = max(span.start, start), min(span.stop, stop)
                own: Any = slice(first - start, last - start)
            else:
                first, last = rows.searchsorted([start, stop])
                own = rows[first:last] - start
            if first < last:
                pieces.append(part.X[own])
        return stacked(pieces) if pieces[1:] else pieces[0]

    def converted(self, convert: Callable[[Any], Any], width: int) -> Self:
        """The rows as a function makes them when they are read: in float64, and `width` wide."""

        def of(part: Any) -> Copied:
            read, shape = partial(_converted, convert, part.X), (part.shape[0], width)
            return Copied(read, shape, np.dtype(np.float64), part.name, part.first_row)

        return replace(self, parts=list(map(of, self.parts)), whole=None, tensors=())


def _converted(convert: Callable[[Any], Any], X: Any, rows: Any) -> Any:
    return convert(X[rows])


class Copied:
    """A source whose rows are copied to be read. `read` takes a slice, or row numbers in order."""

    is_sparse = False

    def __init__(
        self, read: Callable[[Any], Any], shape: Any, dtype: Any, name: str, first_row: int = 0
    ) -> None:
        self._read, self.shape, self.dtype = read, shape, dtype
        self.name, self.first_row, self.row_bytes = name, first_row, shape[1] * dtype.itemsize

    @property
    def X(self) -> Self:
        return self

    def __getitem__(self, rows: Any) -> Any:
        return self._read(rows)

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        n, size = self.shape[0], max(1, min(most_rows, int(most_bytes / self.row_bytes / 2)))
        for start in range(0, n, size):
            yield Block(
                self._read(slice(start, min(start + size, n))), None, self.first_row + start
            )
