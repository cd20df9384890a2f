"""Streams whose sources are read by Dask's workers.

A task has one thread and no state, so Dask may run it again anywhere. Answers are merged on the
workers in a fixed tree, so the result does not depend on who ran what.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from suremeans.backends.memory import Footprint
from suremeans.backends.streamed.sources import ArraySource, Source, Weighted, require_one_each
from suremeans.backends.streamed.stream import Answer, Piece, Reader, Stream, measure

_FAN_IN = 8
_AT_ONCE = 16  # sources whose answers for each row may wait on the driver


class DaskStream(Stream):
    """Each recipe is a function that makes a source, and its arguments, which may be lazy."""

    def __init__(
        self,
        recipes: Sequence[tuple[Any, ...]],
        counts: Sequence[Any],
        footprint: Footprint,
        limit: int,
        metric: str,
        n_threads: int | None,
    ) -> None:
        self._recipes, self._counts, self.shape = recipes, counts, (sum(counts), footprint.width)
        self._prepare(footprint, limit, metric, n_threads)
        self.reader = replace(self.reader, n_threads=1)

    @classmethod
    def of_sources(
        cls, sources: Sequence[Source], k: int, limit: int, metric: str = "euclidean"
    ) -> DaskStream:
        """The sources are pickled, so they should name their rows rather than hold them."""
        recipes = [(partial(_itself, source),) for source in sources]
        counts = [source.shape[0] for source in sources]
        return cls(recipes, counts, measure(sources, k)[1], limit, metric, None)

    def _tasks(self, ask: Callable[[Source, int], Any]) -> list[Any]:
        question = dask.delayed([ask], traverse=False)  # one copy of the centres in the graph
        return [
            dask.delayed(_answer)(question, number, *recipe)
            for number, recipe in enumerate(self._recipes)
        ]

    def over_sources(self, ask: Callable[[Source, int], Answer]) -> list[Answer]:
        return _compute(self._tasks(ask))

    def each(self, ask: Callable[[Piece], Answer]) -> Iterator[Answer]:
        tasks = self._tasks(partial(_listed, self.reader, ask))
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

    def per_row(self, ask: Callable[[Piece], Any], dtype: Any, *columns: int) -> Any:
        """A lazy array, with the chunks of the rows."""
        empty = np.empty((0, *columns), dtype)
        tasks = self._tasks(partial(_joined, self.reader, ask, empty))
        chunks = [
            da.from_delayed(task, (count, *columns), meta=empty)
            for task, count in zip(tasks, self._counts, strict=True)
        ]
        return da.concatenate(chunks, allow_unknown_chunksizes=True)


class CollectionStream(DaskStream):
    """A Dask array or data frame. Its chunks may be of unknown length."""

    def __init__(
        self, X: Any, weights: Any, k: int, limit: int, metric: str, n_threads: int | None
    ) -> None:
        X = _as_array(X) if weights is None else _with_lengths(_as_array(X))
        self._X, self._weights, counts = X, weights, X.chunks[0]
        chunks, starts = X.to_delayed().ravel(), itertools.accumulate(counts, initial=0)
        lines = [None] * len(chunks) if weights is None else _aligned(weights, counts).to_delayed()
        recipes = [
            (partial(_chunk_source, number, start), chunk, line)
            for number, (start, chunk, line) in enumerate(zip(starts, chunks, lines, strict=False))
        ]
        footprint = Footprint(X.shape[1], X.dtype, X.shape[1] * X.dtype.itemsize, k)
        super().__init__(recipes, counts, footprint, limit, metric, n_threads)

    def for_passes(self) -> Stream:
        """A cluster keeps the rows on its workers for as long as the result lives."""
        client = getattr(dask.base.get_scheduler(collections=[self._X]), "__self__", None)
        X = _with_lengths(self._X.persist() if hasattr(client, "persist") else self._X)
        self._counts, self.shape = X.chunks[0], X.shape
        options = self.footprint.k, self.limit, self.reader.metric, self.n_threads
        return CollectionStream(X, self._weights, *options)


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


def _itself(source: Source) -> Source:
    return source


def _chunk_source(number: int, start: float, X: Any, weights: Any) -> Source:
    if math.isnan(start):
        source = ArraySource(X, f"Partition {number} of X")
    else:
        source = ArraySource(X, first_row=int(start))
    return source if weights is None else Weighted(source, weights)


def _answer(question: list[Any], number: int, make: Callable[..., Source], *parts: Any) -> Any:
    return question[0](make(*parts), number)


def _listed(reader: Reader, ask: Any, source: Source, number: int) -> list[Any]:
    return list(reader.each(ask, source, number))


def _joined(reader: Reader, ask: Any, empty: Any, source: Source, number: int) -> Any:
    return np.concatenate([empty, *reader.each(ask, source, number)])


def _folded(reader: Reader, ask: Any, merge: Any, source: Source, number: int) -> Any:
    return functools.reduce(merge, reader.each(ask, source, number)) if source.shape[0] else None


def _merged(merge: Any, *answers: Any) -> Any:
    first, *others = [answer for answer in answers if answer is not None] or [None]
    return functools.reduce(merge, others, copy.deepcopy(first))  # Dask may need the first again
