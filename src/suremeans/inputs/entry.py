"""What users pass to the estimator that is read a block at a time."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from suremeans.backends.cpu.rows import Rows
from suremeans.backends.memory import FitOptions, limit_in_bytes
from suremeans.backends.streamed.sources import (
    ArraySource,
    RowsSource,
    Source,
    Weighted,
    require_one_each,
)
from suremeans.backends.streamed.stream import Stream, measure
from suremeans.inputs import checks, numeric_files
from suremeans.inputs.matrices import as_matrix, is_dask, require_valid_weights
from suremeans.util.threads import Threads

Limit = float | str | None


def _is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def is_streamed(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return len(X) > 0 and (_is_path(X[0]) or len(getattr(X[0], "shape", ())) == 2)
    return _is_path(X) or is_dask(X)


def _parts(X: Any) -> Sequence[Any]:
    return X if isinstance(X, list | tuple) else [X]


def as_stream(
    X: Any, sample_weight: Any, k: int, limit: Limit, metric: str, n_threads: int | None
) -> tuple[Stream, float]:
    """The stream, and the unit of its weights."""
    allowed, parts = limit_in_bytes(limit), _parts(X)
    if is_dask(X):
        from suremeans.backends.streamed.dask import CollectionStream

        return CollectionStream(X, sample_weight, k, allowed, metric, n_threads), 1.0
    if all(map(_is_path, parts)):
        sources = numeric_files.open_sources(list(map(os.fspath, parts)), allowed)
    else:
        order, threads = numeric_files.ColumnOrder(), Threads(n_threads)
        sources = [_as_source(part, f"X[{at}]", order, threads) for at, part in enumerate(parts)]
    sources, unit = _weighted(sources, sample_weight)
    return Stream(sources, k, allowed, metric, n_threads), unit


def _as_source(part: Any, name: str, order: numeric_files.ColumnOrder, threads: Threads) -> Source:
    if is_dask(part) or _is_path(part):
        raise ValueError("A list must hold only arrays in memory, or only file names.")
    if getattr(part, "shape", (1,))[0] == 0:
        return ArraySource(np.empty(part.shape, bool), name)  # so that it has no say in the type
    if not _is_frame(part):
        return ArraySource(as_matrix(part), name)
    columns = order.arrange(name, list(part.columns))
    part = part if columns == list(part.columns) else part[columns]
    return RowsSource(*checks.as_rows(part, threads, None), name)


def stream_if_large(
    X: Any, rows: Rows, dtype: Any, sample_weight: Any, plan: FitOptions, model: Any
) -> tuple[Stream, float] | None:
    """As `as_stream`, if fitting these rows of X whole might pass the estimator's limit."""
    if model.memory_limit is None and not isinstance(X, np.memmap):
        return None
    can_slice = sparse.issparse(X) or isinstance(X, np.memmap) or checks.is_plain_array(X)
    source: Source = ArraySource(X) if can_slice else RowsSource(rows, dtype)
    k, allowed = int(model.n_clusters), limit_in_bytes(model.memory_limit)
    if measure([source], k)[1].following(plan).can_hold(rows.shape[0], allowed):
        return None
    sources, unit = _weighted([source], sample_weight)
    return Stream(sources, k, allowed, model.metric, model.n_threads), unit


def _weighted(sources: list[Source], sample_weight: Any) -> tuple[list[Source], float]:
    """Weights are converted a block at a time, since a copy of all could pass the limit."""
    if sample_weight is None:
        return sources, 1.0
    *ends, n = itertools.accumulate(source.shape[0] for source in sources)
    weights = np.asarray(sample_weight)
    if weights.dtype.kind not in "biuf":
        weights = weights.astype(np.float64)
    if weights.ndim == 0:
        weights = np.broadcast_to(weights, n)
    require_one_each(weights.shape, n)
    require_valid_weights(weights)
    _, unit = checks.as_weights([weights.max()], 1)
    parts = zip(sources, np.split(weights, ends), strict=True)
    return [Weighted(source, own, unit) for source, own in parts], unit


def stand_in(X: Any, width: int) -> Any:
    """Something small with the columns of X, and their names if it has any."""
    if is_dask(X):
        return X._meta if _is_frame(X) else np.empty((1, width))
    parts = _parts(X)
    if _is_path(parts[0]):
        named = numeric_files.header(list(map(os.fspath, parts)))
    else:
        named = next((part for part in parts if _is_frame(part) and len(part)), None)
    return np.empty((1, width)) if named is None else named
