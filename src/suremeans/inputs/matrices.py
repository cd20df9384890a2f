"""Arrays and sparse matrices for the commands and saved models, which avoid scikit-learn."""

from __future__ import annotations

import math
import os
import sys
from typing import Any

import numpy as np
from scipy import sparse

from suremeans.backends.cpu import METRICS
from suremeans.backends.cpu.rows import rows_of
from suremeans.backends.cpu.shard import Shard
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers


def is_dask(data: Any) -> bool:
    return "dask" in sys.modules and hasattr(data, "__dask_graph__")


def is_table(data: Any) -> bool:
    return hasattr(data, "columns") or hasattr(data, "cells")


def require_loaded(data: Any) -> None:
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, str | os.PathLike) or (is_dask(first) and is_table(first)):
        raise ValueError(
            "Expected rows in memory, not file names or a Dask frame. Load them, or use "
            "KMeans or the suremeans command."
        )


def as_matrix(data: Any) -> Any:
    X = sparse.csr_array(data) if sparse.issparse(data) else np.asarray(data)
    if np.ma.is_masked(data):
        raise ValueError("The array has masked values. Fill or drop them before clustering.")
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"Expected rows and columns of numbers, not an array of shape {X.shape}.")
    if X.dtype.kind not in "biuf":
        raise ValueError(f"Expected an array of real numbers, not of {X.dtype}.")
    return X


def as_shard(
    X: Any, weights: Floats | None = None, *, metric: str = "euclidean", reused: bool = False
) -> Shard:
    threads = Threads()
    return METRICS[metric](rows_of(X, threads), weights, threads, reused=reused)


def require_valid_weights(weights: Floats, first_row: int = 0) -> None:
    if not (weights.min() >= 0 and weights.max() < math.inf):
        row = np.flatnonzero(~((weights >= 0) & (weights < math.inf)))[0]
        value = weights[row]
        fault = "NaN" if np.isnan(value) else "infinity" if value > 0 else "a negative value"
        raise ValueError(
            f"sample_weight contains {fault} at row {first_row + row} (counting from 0)."
        )


def center_type(stored: np.dtype[Any]) -> np.dtype[np.floating]:
    return np.dtype(np.float32 if stored == np.float32 else np.float64)


def dense(X: Any) -> Floats:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


def membership(labels: Integers, k: int, weights: Floats | None) -> Any:
    """A sparse matrix that sums the weighted rows of each cluster."""
    n = len(labels)
    entries = np.ones(n) if weights is None else weights
    return sparse.csc_array((entries, labels, np.arange(n + 1)), shape=(k, n))
