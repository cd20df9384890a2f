"""Arrays that read their rows from elsewhere when they are sliced, as HDF5 and Zarr arrays do."""

from typing import Any

import numpy as np
from scipy import sparse

from suremeans.backends.memory import DEFAULT_LIMIT
from suremeans.inputs.matrices import as_matrix, is_arrow, is_dask
from suremeans.inputs.sources import Copied
from suremeans.util.arrays import RUN_VALUES, stacked


def is_stored(X: Any) -> bool:
    """A tensor or a labelled array may only wrap memory. Two of its slices then share that."""
    if isinstance(X, np.ndarray) or sparse.issparse(X) or is_dask(X):
        return False
    if hasattr(X, "columns"):  # other frames are read where they lie
        return is_arrow(X) and 0 not in X.shape
    shape = getattr(X, "shape", None) or ()
    if len(shape) != 2 or 0 in shape or not hasattr(X, "__getitem__"):
        return False
    if getattr(X, "chunks", None):  # to read one row, a whole chunk would be decoded
        return True
    first, again = as_matrix(X[0:1]), as_matrix(X[0:1])
    return sparse.issparse(first) or not np.may_share_memory(first, again)


def stored_source(X: Any, name: str, limit: int) -> Copied:
    first = as_matrix(X[0:1])  # the stated type may be that of packed values
    chunk_rows = int(np.max((getattr(X, "chunks", None) or [1])[0]))  # xarray lists every chunk's
    has_room = chunk_rows * X.shape[1] * first.dtype.itemsize <= min(limit, DEFAULT_LIMIT) / 8
    source = Copied(_Reader(X, chunk_rows if has_room else 1), tuple(X.shape), first.dtype, name)
    source.is_sparse = sparse.issparse(first)
    return source


class _Reader:
    """Reads on to the end of a chunk and holds the rest, so that short runs do not each decode it.

    It asks only for slices, since they are all that every such library has.
    """

    def __init__(self, X: Any, chunk_rows: int) -> None:
        self._X, self._chunk_rows = X, chunk_rows
        self._held: Any = None  # the rows from `_start` to `_stop`
        self._start = self._stop = 0

    def __call__(self, rows: Any) -> Any:
        """A slice of the rows, or those with these numbers, which are in order."""
        if isinstance(rows, slice):
            return self._run(rows.start, rows.stop)
        windows = rows // max(1, RUN_VALUES // self._X.shape[1])
        groups = np.split(rows, np.flatnonzero(np.diff(windows)) + 1)
        picked = stacked([self._run(int(g[0]), int(g[-1]) + 1)[g - g[0]] for g in groups])
        self._forget()
        return picked

    def _run(self, start: int, stop: int) -> Any:
        if not self._start <= start < stop <= self._stop:
            self._forget()  # to make room
            end = min(stop + -stop % self._chunk_rows, self._X.shape[0])
            self._held, self._start, self._stop = as_matrix(self._X[start:end]), start, end
        run = self._held[start - self._start : stop - self._start]
        if stop == self._stop:
            self._forget()
        return run

    def _forget(self) -> None:
        self._held, self._start, self._stop = None, 0, 0
