"""Where streamed rows come from."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from suremeans.util.errors import INPUT_NAME
from suremeans.util.types import Floats

_RUN = 1 << 16


class Block(NamedTuple):
    X: Any  # an array in the stored type, or a CSR matrix
    weights: Floats | None
    first_row: int  # within the file or array that the source names


class Source(Protocol):
    """A run of rows that can be read in order, any number of times."""

    name: str  # for messages
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    row_bytes: float  # what a copy of one row takes

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        """The rows, with at most `most_bytes` allocated at a time to read them."""


class ArraySource:
    """An array, a memory map or a CSR matrix."""

    def __init__(self, X: Any, name: str = INPUT_NAME, first_row: int = 0) -> None:
        self.X, self.name, self.first_row = X, name, first_row
        self.shape, self.dtype = X.shape, X.dtype
        self.row_bytes = (
            _sparse_row_bytes(X) if sparse.issparse(X) else X.shape[1] * X.dtype.itemsize
        )

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        start, n = 0, self.shape[0]
        while start < n:
            stop = min(n, start + most_rows)
            if sparse.issparse(self.X):  # a slice is a copy, and some rows may be far longer
                ends, entry = self.X.indptr[start : stop + 1], self.X.data.itemsize + 8
                most = min(int(ends[-1]), int(ends[0]) + most_bytes // (2 * entry))
                stop = start + max(1, int(ends.searchsorted(most, side="right")) - 1)
            yield Block(self.X[start:stop], None, self.first_row + start)
            start = stop


def _sparse_row_bytes(X: Any) -> float:
    """Summaries favour far rows, which tend to be long: so half are taken as drawn by length."""
    ends, n, nnz = X.indptr, X.shape[0], X.nnz
    runs = (np.diff(ends[at : at + _RUN + 1]).astype(float) for at in range(0, n, _RUN))
    length = (nnz / max(n, 1) + sum(run @ run for run in runs) / max(nnz, 1)) / 2
    return float(8 + length * (X.dtype.itemsize + X.indices.itemsize))


def require_one_each(shape: tuple[int, ...], n: int) -> None:
    if shape != (n,):
        raise ValueError(f"sample_weight.shape == {shape}, expected {(n,)}: one per row.")


def require_valid_weights(weights: Floats, first_row: int = 0) -> None:
    if not (weights.min() >= 0 and weights.max() < math.inf):
        row = np.flatnonzero(~((weights >= 0) & (weights < math.inf)))[0]
        value = weights[row]
        fault = "NaN" if np.isnan(value) else "infinity" if value > 0 else "a negative value"
        raise ValueError(
            f"sample_weight contains {fault} at row {first_row + row} (counting from 0)."
        )


class Weighted:
    """A source with a weight for each of its rows, which is handed out in this unit."""

    def __init__(self, source: Source, weights: Any, unit: float = 1.0) -> None:
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype
        self.row_bytes, self._source = source.row_bytes, source
        self._weights, self._unit = weights, unit

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        start = 0
        for X, _, first_row in self._source.blocks(most_rows, most_bytes):
            weights = np.asarray(self._weights[start : start + X.shape[0]], np.float64) / self._unit
            require_valid_weights(weights, first_row)
            yield Block(X, weights, first_row)
            start += X.shape[0]
