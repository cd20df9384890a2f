"""Streams whose sources are read by Dask's workers.

A task has one thread and no state, so Dask may run it again anywhere. Answers are merged on the
workers in a fixed tree, so the result does not depend on who ran what.
"""

import copy
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from suremeans.backends.memory import Footprint
from suremeans.backends.streamed.dask_chunks import (
    UNORDERED,
    Chunks,
    as_array,
    chunks_of,
    counted,
    persisted,
    raw_chunks,
    require_numbers,
    shared_columns,
    weights_by_chunk,
    with_width,
)
from suremeans.backends.streamed.sources import ArraySource, Source, Weighted, require_one_each
from suremeans.backends.streamed.stream import Piece, Reader, Stream
from suremeans.util.arrays import stacked
from suremeans.util.threads import Threads

_FAN_IN = 8
_AT_ONCE = 16  # sources whose answers for each row may wait on the driver


class DaskStream(Stream):
    """Its sources are lazy, or else are pickled and so should name their rows, not hold them."""

    @property
    def reader(self) -> Reader:
        return replace(super().reader, threads=Threads(1))

    def gpu_for_summary(self) -> str | None:
        """The summary is fitted on the driver, which need not have a GPU."""
        if self.gpu is None or _has_gpu(self.gpu):
            return self.gpu
        warnings.warn(
            f"This process has no GPU ({self.gpu}), so it fits the summary of the rows on its CPU. "
            "The passes over all rows run on the workers' GPUs.",
            stacklevel=1,
        )
        return None

    def _tasks(self, ask: Callable[[Source, int], Any]) -> list[Any]:
        question = dask.delayed([ask], traverse=False)  # one copy of the centres in the graph
        return [
            dask.delayed(_answer)(question, number, dask.delayed(source, traverse=False))
            for number, source in enumerate(self.sources)
        ]

    def over_sources[Answer](self, ask: Callable[[Source, int], Answer]) -> list[Answer]:
        return _compute(self._tasks(ask))

    def each[Answer](
        self, ask: Callable[[Piece], Answer], reader: Reader | None = None
    ) -> Iterator[Answer]:
        tasks = self._tasks(partial(_listed, reader or self.reader, ask))
        for start in range(0, len(tasks), _AT_ONCE):
            yield from itertools.chain.from_iterable(_compute(tasks[start : start + _AT_ONCE]))

    def fold[Answer](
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
    """The chunks of a Dask array or data frame. A cluster may keep the sources on its workers."""

    as_given: Chunks  # which do not rely on that, for results that outlive a fit

    def per_row(self, ask: Callable[[Piece], Any], dtype: Any, *columns: int) -> Any:
        """A lazy array, with the chunks of the rows."""
        empty, rows = np.empty((0, *columns), dtype), self.as_given
        tasks = replace(self, sources=_sources(rows))._tasks(
            partial(_joined, self.reader, ask, empty)
        )
        if rows.shuffles():
            tasks[0] = dask.delayed(_warn_of_order)(tasks[0])
        return as_array(tasks, rows.counts, empty)


def stream_of(
    X: Any, weights: Any, k: int, limit: int, metric: str, threads: Threads, *, reused: bool
) -> CollectionStream:
    """If the rows are `reused`, they are counted, and a cluster keeps them on its workers."""
    require_numbers(X := with_width(X))
    rows, lazy = chunks_of(X, weights)
    as_given = rows if lazy is None else chunks_of(X)[0]
    if reused:
        rows, lazy = persisted(rows, lazy)
    if reused or weights is not None:
        rows, lazy = counted(rows, lazy)
    if len(as_given.parts) == len(rows.parts):  # beside weights, Dask may cut a frame otherwise
        as_given = replace(as_given, counts=rows.counts)
    lines = None if weights is None else weights_by_chunk(lazy or weights, rows.counts)
    shape = sum(rows.counts), X.shape[1]
    footprint = Footprint(shape[1], rows.dtype, shape[1] * rows.dtype.itemsize, k)
    sources = _sources(rows, lines)
    return CollectionStream(sources, shape, footprint, limit, metric, threads, as_given)


def computed(X: Any, weights: Any = None) -> tuple[Any, Any]:
    """X in memory, as an array or a CSR matrix, and weights that still belong to its rows."""
    rows, lazy = chunks_of(with_width(X), weights)
    parts, own = dask.compute(rows.parts, lazy.parts if lazy else [])
    filled = [part for part in parts if part.shape[0]]  # an empty part has no say in the type
    return stacked(filled or parts), np.concatenate(own) if lazy else weights


def in_fixed_order(frame: Any) -> Any:
    """The frame, kept in memory if that is the only way to read its rows twice in one order."""
    return _warn_of_order(frame.persist()) if chunks_of(frame)[0].shuffles() else frame


def snapshot(X: Any, counts: tuple[Any, ...]) -> Any:
    """X as an array with these chunks of rows, which later changes to X leave alone.

    It is for pickles, so its graph names none of our private functions.
    """
    X = with_width(X)
    if isinstance(X, da.Array):
        return da.Array(X.dask, X.name, (counts, X.chunks[1]), dtype=X.dtype)
    [raw], columns = raw_chunks(X), shared_columns(X)
    parts = [part.reindex(columns=columns) for part in raw]
    return as_array(parts, counts, np.empty((0, X.shape[1])))


def _has_gpu(gpu: str) -> bool:
    try:
        from suremeans.backends.gpu.device import open_device

        open_device(gpu)
    except ModuleNotFoundError, RuntimeError:
        return False
    return True


def _sources(rows: Chunks, weights: list[Any] | None = None) -> list[Any]:
    starts = itertools.accumulate(rows.counts, initial=0)
    parts = zip(rows.parts, weights or itertools.repeat(None), starts, strict=False)
    return [dask.delayed(_chunk_source)(number, *part) for number, part in enumerate(parts)]


def _warn_of_order(answer: Any) -> Any:
    warnings.warn(
        f"These results may not line up with the rows of X: {UNORDERED}. Call its persist() first.",
        stacklevel=1,
    )
    return answer


def _compute(tasks: list[Any]) -> list[Any]:
    # The centres travel in the graph, because scattered data would not survive a lost worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        return list(dask.compute(*tasks))


def _chunk_source(number: int, X: Any, weights: Any, start: float) -> Source:
    if math.isnan(start):
        source = ArraySource(X, f"Partition {number} of X")
    else:
        source = ArraySource(X, first_row=int(start))
    if weights is None:
        return source
    require_one_each(weights.shape, X.shape[0])  # a chunk may not have the rows that it declares
    return Weighted(source, weights)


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
