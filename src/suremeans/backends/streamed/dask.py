"""Streams whose sources are read by Dask's workers.

A task has one thread and no state, so Dask may run it again anywhere. Answers are merged on the
workers in a fixed tree, so the result does not depend on who ran what.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from suremeans.backends.memory import Footprint
from suremeans.backends.streamed.sources import ArraySource, Source, Weighted, require_one_each
from suremeans.backends.streamed.stream import Answer, Piece, Reader, Stream
from suremeans.util.threads import Threads

_FAN_IN = 8
_AT_ONCE = 16  # sources whose answers for each row may wait on the driver


class DaskStream(Stream):
    """Its sources are lazy, or else are pickled and so should name their rows, not hold them."""

    @property
    def reader(self) -> Reader:
        return replace(super().reader, threads=Threads(1))

    def _tasks(self, ask: Callable[[Source, int], Any]) -> list[Any]:
        question = dask.delayed([ask], traverse=False)  # one copy of the centres in the graph
        return [
            dask.delayed(_answer)(question, number, dask.delayed(source, traverse=False))
            for number, source in enumerate(self.sources)
        ]

    def over_sources(self, ask: Callable[[Source, int], Answer]) -> list[Answer]:
        return _compute(self._tasks(ask))

    def each(
        self, ask: Callable[[Piece], Answer], reader: Reader | None = None
    ) -> Iterator[Answer]:
        tasks = self._tasks(partial(_listed, reader or self.reader, ask))
        for start in range(0, len(tasks), _AT_ONCE):
            yield from itertools.chain.from_iterable(_compute(tasks[start : start + _AT_ONCE]))

    def fold(
        self, ask: Callable[[Piece], Answer], merge: Callable[[Answer, Answer], Answer]
    ) -> Answer:
        tasks = self._tasks(partial(_folded, self.reader, ask, merge))
        while len(tasks) > 1:
            groups = (tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN))
            tasks = [dask.delayed(_merged)(merge, *group) for group in groups]
        answer: Answer = _compute(tasks)[0]
        return answer


@dataclass
class CollectionStream(DaskStream):
    """The chunks of a Dask array or data frame."""

    held: Any  # the rows as an array, which a cluster keeps on its workers while this lives
    as_given: list[Any]  # sources that do not rely on that, for results that outlive a fit

    def per_row(self, ask: Callable[[Piece], Any], dtype: Any, *columns: int) -> Any:
        """A lazy array, with the chunks of the rows."""
        empty = np.empty((0, *columns), dtype)
        tasks = replace(self, sources=self.as_given)._tasks(
            partial(_joined, self.reader, ask, empty)
        )
        chunks = [
            da.from_delayed(task, (count, *columns), meta=empty)
            for task, count in zip(tasks, self.held.chunks[0], strict=True)
        ]
        return da.concatenate(chunks, allow_unknown_chunksizes=True)


def stream_of(
    X: Any, weights: Any, k: int, limit: int, metric: str, threads: Threads, *, reused: bool
) -> CollectionStream:
    """If the rows are `reused`, they are counted, and a cluster keeps them on its workers."""
    held = X = _as_array(X) if weights is None else _with_lengths(_as_array(X))
    if reused:
        client = getattr(dask.base.get_scheduler(collections=[X]), "__self__", None)
        held = _with_lengths(X.persist() if hasattr(client, "persist") else X)
    counts = held.chunks[0]
    lines = [None] * len(counts) if weights is None else _aligned(weights, counts).to_delayed()

    def sources(rows: Any) -> list[Any]:
        starts = itertools.accumulate(counts, initial=0)
        parts = enumerate(zip(rows.to_delayed().ravel(), lines, starts, strict=False))
        return [dask.delayed(_chunk_source)(number, *part) for number, part in parts]

    footprint = Footprint(X.shape[1], X.dtype, X.shape[1] * X.dtype.itemsize, k)
    common = sources(held), held.shape, footprint, limit, metric, threads
    return CollectionStream(*common, held, sources(X))


def snapshot(X: Any, counts: tuple[Any, ...]) -> Any:
    """X as an array with these chunks of rows, which later changes to X leave alone."""
    X = _as_array(X)
    return da.Array(X.dask, X.name, (counts, X.chunks[1]), dtype=X.dtype)


def _as_array(X: Any) -> Any:
    """X as an array of numbers that is cut only between rows."""
    if not isinstance(X, da.Array):
        for name, dtype in X.dtypes.items() if X.ndim == 2 else ():
            if dtype.kind not in "biuf":
                raise ValueError(f"Column {name!r} holds {dtype}, not numbers.")
        plain = X.ndim == 2 and all(isinstance(dtype, np.dtype) for dtype in X.dtypes)
        X = X.astype(np.result_type(*X.dtypes) if plain else np.float64).to_dask_array()
    if X.ndim != 2 or X.dtype.kind not in "biuf" or not X.shape[1] > 0:
        raise ValueError(f"Expected rows and columns of real numbers, not {X}.")
    return X.rechunk({1: -1})


def _with_lengths(X: Any) -> Any:
    return X.copy().compute_chunk_sizes() if math.isnan(X.shape[0]) else X


def _aligned(weights: Any, counts: tuple[Any, ...]) -> Any:
    if np.isscalar(weights):
        return da.full(sum(counts), weights, chunks=(counts,))
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array()
    weights = _with_lengths(da.asarray(weights))
    require_one_each(weights.shape, sum(counts))
    return weights.rechunk((counts,))


def _compute(tasks: list[Any]) -> list[Any]:
    # The centres travel in the graph, because scattered data would not survive a lost worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        return list(dask.compute(*tasks))


def _chunk_source(number: int, X: Any, weights: Any, start: float) -> Source:
    if math.isnan(start):
        source = ArraySource(X, f"Partition {number} of X")
    else:
        source = ArraySource(X, first_row=int(start))
    return source if weights is None else Weighted(source, weights)


def _answer(question: list[Any], number: int, source: Source) -> Any:
    return question[0](source, number)


def _listed(reader: Reader, ask: Any, source: Source, number: int) -> list[Any]:
    return list(reader.each(ask, source, number))


def _joined(reader: Reader, ask: Any, empty: Any, source: Source, number: int) -> Any:
    return np.concatenate([empty, *reader.each(ask, source, number)])


def _folded(reader: Reader, ask: Any, merge: Any, source: Source, number: int) -> Any:
    return functools.reduce(merge, reader.each(ask, source, number)) if source.shape[0] else None


def _merged(merge: Any, *answers: Any) -> Any:
    first, *others = [answer for answer in answers if answer is not None] or [None]
    return functools.reduce(merge, others, copy.deepcopy(first))  # Dask may need the first again
