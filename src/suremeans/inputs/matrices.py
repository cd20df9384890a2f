"""Rows in memory, in whatever form the user has them: arrays, sparse matrices, frames and lists."""

import itertools
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from suremeans.backends.cpu.rows import ColumnRows, Rows, rows_of
from suremeans.util.arrays import BLOCK_BYTES
from suremeans.util.errors import INPUT_NAME
from suremeans.util.threads import Threads


def is_dask(X: Any) -> bool:
    """Wrappers such as xarray's have a `__dask_graph__` too, even around a plain array."""
    return hasattr(X, "__dask_graph__") and hasattr(type(X), "npartitions")


def is_arrow(X: Any) -> bool:
    """The type is asked, because a pandas frame has an attribute for each of its columns."""
    return hasattr(type(X), "column_names")


def column_names(X: Any) -> list[Any] | None:
    """Those of a data frame, or None for anything else."""
    if is_arrow(X):  # its `columns` are the values
        return list(X.column_names)
    return list(X.columns) if hasattr(X, "columns") else None


def center_type(stored: np.dtype[Any]) -> np.dtype[np.floating]:
    return np.dtype(np.float32 if stored == np.float32 else np.float64)


def as_matrix(X: Any) -> Any:
    """X as an array of numbers or a CSR matrix, with no copy if it is one.

    A missing value becomes NaN, which the first pass over the rows finds. Callers of scikit-learn
    know the wording of these errors.
    """
    if _is_plain(X):
        return X
    if _is_frame(X, "pandas"):
        X = _from_pandas(X)
    elif np.ma.is_masked(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    X = X if sparse.issparse(X) else np.asarray(X.to_numpy() if _is_frame(X, "polars") else X)
    if X.dtype == object and X.ndim == 1 and len(X) and np.ndim(X[0]) == 1:  # a column of lists
        X = np.stack(X)
    if X.ndim != 2:
        advice = " Reshape your data with reshape(-1, 1) for one column, or (1, -1) for one row."
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead.{advice * (X.ndim < 2)}")
    if 0 in X.shape:
        raise ValueError(
            f"Found array with 0 {'feature' if X.shape[0] else 'sample'}(s) (shape={X.shape}) "
            "while a minimum of 1 is required."
        )
    if X.dtype.kind == "c":
        raise ValueError(
            "Complex data not supported. Pass the real and imaginary parts as columns."
        )
    X = X if X.dtype.kind in "biuf" else X.astype(np.float64)
    return X.tocsr() if sparse.issparse(X) else X


def _is_plain(X: Any) -> bool:
    """The usual case, for which the other checks would take a third of a small call."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _from_pandas(frame: Any) -> Any:
    if not _is_large(frame) and _is_plain(X := frame.to_numpy()):  # quicker than asking for types
        return X
    dtypes = set(frame.dtypes)
    if any(dtype.kind in "mM" for dtype in dtypes):  # pandas would turn these into nanoseconds
        name = next(name for name, dtype in frame.dtypes.items() if dtype.kind in "mM")
        raise TypeError(f"Column {name!r} holds dates or durations, not numbers.")
    if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    stored = [getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes]
    is_plain = stored and all(isinstance(dtype, np.dtype) for dtype in stored)
    common = np.result_type(*stored) if is_plain else np.dtype(np.float64)
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return frame.to_numpy(common)
    return frame.to_numpy(center_type(common), na_value=np.nan)


def as_rows(X: Any, threads: Threads, name: str = INPUT_NAME) -> tuple[Rows, np.dtype[np.floating]]:
    """A reader of X, and the type of centres that suits it."""
    if found := frame_rows(X):
        return found
    X = as_matrix(X)
    return rows_of(X, threads, name), center_type(X.dtype)


def frame_rows(X: Any) -> tuple[Rows, np.dtype[np.floating]] | None:
    """The same for a large data frame of numbers, whose columns are read where they lie."""
    runs: list[list[NDArray[Any]]] = []
    if hasattr(X, "columns") and _is_large(X):
        if _is_frame(X, "polars"):
            ends = {end for column in X for end in itertools.accumulate(column.chunk_lengths())}
            pieces = itertools.pairwise(sorted({0, *ends}))
            runs = [[column[start:stop].to_numpy() for column in X] for start, stop in pieces]
        elif _is_frame(X, "pandas") and all(map(_is_dense_number, X.dtypes)):
            runs = [[column.to_numpy() for _, column in X.items()]]
    columns = [column for run in runs for column in run]
    if not (columns and all(ColumnRows.can_gather(c) and c.ndim == 1 for c in columns)):
        return None
    return ColumnRows(runs), center_type(np.result_type(*{column.dtype for column in columns}))


def _is_frame(X: Any, library: str) -> bool:
    return isinstance(X, getattr(sys.modules.get(library), "DataFrame", ()))


def _is_large(frame: Any) -> bool:
    return bool(8 * math.prod(getattr(frame, "shape", ())) > BLOCK_BYTES)


def _is_dense_number(dtype: Any) -> bool:
    return dtype.kind in "biuf" and not hasattr(dtype, "fill_value")
