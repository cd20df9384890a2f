"""Dask's arrays and frames as lazy matrices of whole rows, each beside the weights of its rows.

What a collection declares of its chunks is only a guess, so each chunk is taken as it is found.
"""

import bisect
import itertools
import math
import uuid
from dataclasses import dataclass, replace
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias
from scipy import sparse

from suremeans.backends.streamed.sources import require_one_each
from suremeans.util.arrays import stacked
from suremeans.util.tensors import on_host

UNORDERED = (
    "Dask orders the rows of a merged or shuffled frame anew each time that it computes them"
)


@dataclass(frozen=True)
class Chunks:
    """Lazy arrays or CSR matrices, one after another. Their counts of rows are NaN if unknown."""

    parts: list[Any]
    counts: tuple[Any, ...]
    dtype: np.dtype[Any]

    def measured(self, found: list[tuple[int, np.dtype[Any]]]) -> Self:
        if not found:
            return self
        dtype = np.result_type(self.dtype, *{dtype for count, dtype in found if count})
        return replace(self, counts=tuple(count for count, _ in found), dtype=dtype)

    def shuffles(self) -> set[Any]:
        """The shuffles on disk behind the parts. Only these leave the order of rows to chance."""
        graph = dask.delayed(self.parts).dask.cull({part.key for part in self.parts})
        return {key for key in graph if type(key) is tuple and str(key[0]).startswith("zpartd-")}


def with_width(X: Any) -> Any:
    """X with a known number of columns."""
    if X.ndim == 2 and isinstance(X, da.Array) and math.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"Expected rows and columns of real numbers, not {X}.")
    return X


def require_numbers(X: Any) -> None:
    """Going by what X declares, so that a lazy call is refused at once."""
    for name, dtype in [(None, X.dtype)] if isinstance(X, da.Array) else X.dtypes.items():
        if dtype.kind not in "biuf":
            holder = "X" if name is None else f"Column {name!r}"
            raise ValueError(f"{holder} holds {dtype}, not numbers.")


def chunks_of(X: Any, weights: Any = None) -> tuple[Chunks, Chunks | None]:
    """Those of X, and of the weights if they are lazy too."""
    if dask.is_dask_collection(weights) and weights.ndim == 1:
        weights = weights if hasattr(weights, "to_delayed") else da.asarray(weights)  # xarray's
        raw, own = raw_chunks(X, weights)
        parts = list(map(dask.delayed(_as_numbers), own))
        lazy = Chunks(parts, _declared_counts(weights, parts), np.dtype(np.float64))
    else:
        [raw], lazy = raw_chunks(X), None
    columns = shared_columns(X)
    if isinstance(X, da.Array):
        parts, dtype = [dask.delayed(_side_by_side)(columns, *line) for line in raw], X.dtype
    else:
        parts = [dask.delayed(_from_frame)(columns, part) for part in raw]
        dtype = _common_type(X.dtypes)
    rows = Chunks(parts, _declared_counts(X, parts), dtype)
    if np.ndim(weights) and rows.shuffles() != (lazy.shuffles() if lazy else set()):
        raise ValueError(
            f"sample_weight cannot be matched to the rows of X: {UNORDERED}. Pass both as columns "
            "of that frame, or call its persist() before taking them from it."
        )
    return rows, lazy


def shared_columns(X: Any) -> Any:
    """A frame's columns or an array's width, as one node of the graph.

    A task that needs it is not fused with the user's. Dask would shorten the long names of such
    chains, and two could then be the same.
    """
    return dask.delayed(X.shape[1] if isinstance(X, da.Array) else X.columns, traverse=False)


def _declared_counts(collection: Any, parts: list[Any]) -> tuple[Any, ...]:
    is_array = isinstance(collection, da.Array)
    return tuple(collection.chunks[0]) if is_array else (math.nan,) * len(parts)


def raw_chunks(*collections: Any) -> list[Any]:
    """The chunks of each. Optimised apart, each would get its own run of any step they share."""
    if any(isinstance(each, da.Array) for each in collections):
        return [
            each.to_delayed(optimize_graph=len(collections) == 1 or not isinstance(each, da.Array))
            for each in collections
        ]
    joint = dask.base.collections_to_expr(collections).optimize()
    # An unverified `from_delayed` gives its aliases wrong keys, on which lazy labels would fail.
    layer = {
        key: Alias(key, node.target) if isinstance(node, Alias) else node
        for key, node in joint.__dask_graph__().items()
    }
    name = f"partitions-{uuid.uuid4().hex}"
    graph = HighLevelGraph.from_collections(name, layer)
    return [[Delayed(key, graph, layer=name) for key in keys] for keys in joint.__dask_keys__()]


def as_array(parts: list[Any], counts: tuple[Any, ...], empty: Any) -> Any:
    """Lazy parts that are shaped like `empty` as one array, with a chunk even for an empty part."""
    name, columns = f"rows-{uuid.uuid4().hex}", empty.shape[1:]
    layer = {(name, at, *[0] * len(columns)): part.key for at, part in enumerate(parts)}
    graph = HighLevelGraph.from_collections(name, layer, parts)
    return da.Array(graph, name, (counts, *zip(columns)), meta=empty)


def persisted(rows: Chunks, weights: Chunks | None) -> tuple[Chunks, Chunks | None]:
    """The same, which a cluster keeps on its workers while they live."""
    if not hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "persist"):
        return rows, weights
    parts, own = dask.persist(rows.parts, weights.parts if weights else [])
    return replace(rows, parts=parts), weights and replace(weights, parts=own)


def counted(rows: Chunks, weights: Chunks | None) -> tuple[Chunks, Chunks | None]:
    """The same, with unknown counts filled in, and the types that were met on the way."""
    found, own = dask.compute(_measures(rows), _measures(weights))
    return rows.measured(found), weights and weights.measured(own)


def _measures(chunks: Chunks | None) -> list[Any]:
    if chunks is None or not math.isnan(sum(chunks.counts)):
        return []
    return list(map(dask.delayed(_measure), chunks.parts))


def _measure(part: Any) -> tuple[int, np.dtype[Any]]:
    return part.shape[0], part.dtype


def weights_by_chunk(weights: Any, counts: tuple[int, ...]) -> list[Any]:
    """One number, an array or counted `Chunks`, as lazy parts with these lengths."""
    if not isinstance(weights, Chunks):
        weights = _as_numbers(*dask.compute(weights, traverse=False))
        if weights.ndim == 0:
            return [dask.delayed(np.full)(count, weights) for count in counts]
        require_one_each(weights.shape, sum(counts))
        parts = np.split(weights, np.cumsum(counts[:-1], dtype=int))
        return [dask.delayed(part, traverse=False) for part in parts]
    require_one_each((sum(weights.counts),), sum(counts))
    starts, parts = [0, *itertools.accumulate(weights.counts)], []
    for start, stop in itertools.pairwise([0, *itertools.accumulate(counts)]):
        first, end = bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)
        ends = start - starts[first], stop - starts[first]
        parts.append(dask.delayed(_stretch)(*ends, *weights.parts[first:end]))
    return parts


def _stretch(start: int, stop: int, *parts: Any) -> Any:
    return np.concatenate([np.empty(0), *parts])[start:stop]


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _common_type(dtypes: Any) -> np.dtype[Any]:
    return np.result_type(*set(dtypes)) if all(map(_is_plain, dtypes)) else np.dtype(np.float64)


def _from_frame(columns: Any, frame: Any) -> Any:
    """A partition's values, in the order of the frame's columns."""
    if len(frame) == 0:
        return np.empty((0, len(columns)), bool)
    if not frame.columns.equals(columns):
        if len(odd := frame.columns.symmetric_difference(columns)):
            raise ValueError(f"Only some partitions of X have the column {odd[0]!r}.")
        frame = frame[columns]
    if all(map(_is_plain, frame.dtypes)):
        return frame.to_numpy(_common_type(frame.dtypes))
    return np.column_stack([_as_numbers(column) for _, column in frame.items()])


def _side_by_side(width: int, *chunks: Any) -> Any:
    """The chunks that hold the same rows, as one matrix."""
    parts = list(map(_as_matrix, chunks))
    found = sum(part.shape[1] if part.ndim == 2 else math.nan for part in parts)
    if found != width:
        shapes = " beside ".join(str(part.shape) for part in parts)
        raise ValueError(f"X declares {width:,} columns, but has a chunk of shape {shapes}.")
    if len(parts) == 1:
        return parts[0]
    joined = stacked([part.T for part in parts]).T
    return joined.tocsr() if sparse.issparse(joined) else joined


def _as_matrix(chunk: Any) -> Any:
    chunk = on_host(chunk)
    if hasattr(chunk, "asformat") and not sparse.issparse(chunk):  # from pydata's `sparse`
        chunk = chunk.todense() if chunk.fill_value else chunk.asformat("coo").to_scipy_sparse()
    if sparse.issparse(chunk) and chunk.dtype.kind in "biuf":
        return chunk.tocsr()
    return _as_numbers(chunk)


def _as_numbers(values: Any) -> Any:
    """An array of real numbers. A missing value becomes NaN, which the first pass finds."""
    values = on_host(values)
    dtype = getattr(values, "dtype", "objects")
    kind = getattr(dtype, "kind", "O")
    name = f"Column {values.name!r}" if hasattr(values, "name") else "An array"
    refusal = ValueError(f"{name} holds {dtype}, not numbers.")
    if kind in "cmM" and values.shape[0]:
        raise refusal
    try:
        if hasattr(values, "isna"):
            return values.to_numpy(np.float64, na_value=np.nan)
        if np.ma.is_masked(values):
            return values.astype(np.float64).filled(np.nan)
        return np.asarray(values, None if kind in "biuf" else np.float64)
    except (TypeError, ValueError) as error:
        raise refusal from error
