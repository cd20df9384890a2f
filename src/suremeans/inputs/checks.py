"""What users pass to the estimator, checked once and turned into rows, weights and centres."""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
import struct
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from suremeans.backends.cpu.metric import Metric
from suremeans.backends.cpu.rows import BLOCK_BYTES, ColumnRows, Rows, read_only, rows_of
from suremeans.inputs.matrices import center_type, require_valid_weights
from suremeans.util.threads import Threads
from suremeans.util.types import Floats


def is_plain_array(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def is_plain_csr(X: Any) -> bool:
    is_csr = isinstance(X, sparse.csr_array | sparse.csr_matrix)
    return is_csr and X.ndim == 2 and min(X.shape) > 0 and X.dtype.kind in "biuf"


def column_labels(X: Any) -> list[Any] | None:
    """Those of a pandas or polars frame."""
    return list(X.columns) if _is_frame(X, "pandas") or _is_frame(X, "polars") else None


def as_rows(X: Any, threads: Threads, caller: Any) -> tuple[Rows, np.dtype[np.floating]]:
    """The rows of X, and the type of results. NaN and infinity are found by the first pass."""
    if not (is_plain_array(X) or is_plain_csr(X)):
        if runs := _column_runs(X):
            dtypes = {column.dtype for run in runs for column in run}
            return ColumnRows(runs), center_type(np.result_type(*dtypes))
        if np.ma.is_masked(X):
            X = np.ma.filled(X.astype(np.float64), np.nan)
        X = plain if is_plain_array(plain := _quickly_converted(X)) else _checked(X, caller)
    return rows_of(X, threads), center_type(X.dtype)


def _quickly_converted(X: Any) -> Any:
    """Small frames and lists of floats, for which scikit-learn's checks take most of a call."""
    if _is_frame(X, "pandas") or _is_frame(X, "polars"):
        return None if _is_large(X) else X.to_numpy()
    if type(X) is list and set(map(type, X)) == {list} and X[0] and type(X[0][0]) is float:
        with contextlib.suppress(struct.error):  # ragged, or not numbers
            packed = b"".join(itertools.starmap(struct.Struct(f"{len(X[0])}d").pack, X))
            return np.frombuffer(packed).reshape(len(X), -1)
    return None


def _checked(X: Any, caller: Any) -> Any:
    options = {"accept_sparse": "csr", "ensure_all_finite": False, "input_name": "X"}
    X = check_array(X, dtype=None, estimator=caller, **options)
    if X.dtype.kind not in "biuf":
        X = check_array(X, dtype=np.float64, estimator=caller, **options)
    return X


def _is_frame(X: Any, library: str) -> bool:
    return isinstance(X, getattr(sys.modules.get(library), "DataFrame", ()))


def _is_large(frame: Any) -> bool:
    return bool(8 * math.prod(frame.shape) > BLOCK_BYTES)


def _column_runs(X: Any) -> list[list[NDArray[Any]]] | None:
    """The columns of a large numeric data frame, as views where its library allows."""
    if _is_frame(X, "pandas") and _is_large(X):
        if any(dtype.kind not in "biuf" or hasattr(dtype, "fill_value") for dtype in X.dtypes):
            return None
        runs = [[column.to_numpy() for _, column in X.items()]]
    elif _is_frame(X, "polars") and _is_large(X):
        ends = {end for column in X for end in itertools.accumulate(column.chunk_lengths())}
        pieces = itertools.pairwise(sorted({0, *ends}))
        runs = [[column[start:stop].to_numpy() for column in X] for start, stop in pieces]
    else:
        return None
    gatherable = all(ColumnRows.can_gather(c) and c.ndim == 1 for run in runs for c in run)
    return runs if gatherable else None


def as_checked(X: Any, caller: Any) -> Any:
    """X as a read-only array, or a CSR matrix."""
    X = _checked(X, caller)
    return X if sparse.issparse(X) else read_only(X)


def as_weights(sample_weight: Any, n: int) -> tuple[Floats | None, float]:
    """Weights near one, and the power of two that turns them back into the caller's."""
    if sample_weight is None:
        return None, 1.0
    if isinstance(sample_weight, numbers.Number):
        sample_weight = np.full(n, sample_weight)
    weights = check_array(
        sample_weight,
        dtype=np.float64,
        order="C",
        ensure_2d=False,
        ensure_all_finite=False,
        input_name="sample_weight",
    )
    if weights.shape != (n,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n,)}: one per row.")
    require_valid_weights(weights)
    heaviest = weights.max()
    if heaviest == 0:
        raise ValueError(Metric.weightless)
    if 1e-9 < heaviest < 1e18:
        return weights, 1.0
    exponent = math.frexp(heaviest)[1] - 1
    return np.ldexp(weights, -exponent), 2.0**exponent


def as_centers(centers: Any, k: int, d: int, dtype: np.dtype[np.floating]) -> Floats:
    """A private copy of starting centres."""
    return checked_centers(centers, k, d, dtype).copy()


def checked_centers(centers: Any, k: int, d: int, dtype: np.dtype[np.floating]) -> Floats:
    """Centres as the kernels take them, which may be the caller's own array."""
    if sparse.issparse(centers):
        centers = centers.toarray()
    if not (is_plain_array(centers) and centers.dtype == dtype and np.isfinite(centers).all()):
        centers = check_array(centers, dtype=dtype, input_name="init")
    for expected, found, what in zip(
        (k, d), centers.shape, ("clusters", "features of the data"), strict=True
    ):
        if found != expected:
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match "
                f"the number of {what} {expected}."
            )
    return centers if centers.flags.carray else np.array(centers, order="C")


def require_enough_rows(n: int, k: int) -> None:
    if n < k:
        raise ValueError(f"n_samples={n} should be >= n_clusters={k}.")
