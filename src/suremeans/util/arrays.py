"""Small operations on NumPy arrays and SciPy's sparse ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from suremeans.util.types import Floats, Integers

BLOCK_BYTES = 1 << 20  # the most of the caller's rows that is converted at once
RUN_VALUES = 1 << 17


def slices(n: int, width: int = 1) -> Iterator[slice]:
    """Cut n rows of this width into runs that are small enough to copy."""
    step = max(1, RUN_VALUES // width)
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def narrowest_float(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """float32 if it holds every value of these types exactly, and otherwise float64."""
    return np.dtype("f4" if all(np.can_cast(dtype, np.float32) for dtype in dtypes) else "f8")


def dense(X: Any) -> Floats:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


def stacked(matrices: list[Any]) -> Any:
    """The rows of all, in a sparse matrix if any of them is one."""
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack([part for X in matrices for part in _as_csr(X)], format="csr")
    return np.concatenate(matrices)


def _as_csr(X: Any) -> list[Any]:
    """X in runs, since converting a dense one takes several times its size."""
    if sparse.issparse(X):
        return [sparse.csr_array(X)]
    dtype = X.dtype.newbyteorder("=")  # SciPy takes neither the other order nor float16
    dtype = np.float32 if dtype == np.float16 else dtype
    return [sparse.csr_array(X[run].astype(dtype)) for run in slices(len(X), X.shape[1] or 1)]


def squared_lengths(vectors: Floats) -> Floats:
    lengths: Floats = np.einsum("ij,ij->i", vectors, vectors)
    return lengths


def membership(labels: Integers, k: int, weights: Floats | None) -> Any:
    """A sparse matrix that sums the weighted rows of each cluster."""
    n = len(labels)
    entries = np.ones(n) if weights is None else weights
    return sparse.csc_array((entries, labels, np.arange(n + 1)), shape=(k, n))
