"""Passes over sources. Each block becomes a shard, is asked one question, and is dropped."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from suremeans.backends.cpu import METRICS
from suremeans.backends.cpu.rows import NotFiniteError, rows_of
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.memory import Footprint
from suremeans.backends.streamed.sources import Block, Source
from suremeans.util.scratch import Mapped, Scratch
from suremeans.util.threads import Threads

Answer = TypeVar("Answer")


class Piece(NamedTuple):
    shard: Shard
    block: Block
    place: tuple[int, int]  # the numbers of its source and of its block there


@dataclass(frozen=True)
class Reader:
    """How sources are cut into shards."""

    metric: str
    most_rows: int
    most_bytes: int
    n_threads: int | None

    def each(self, ask: Callable[[Piece], Answer], source: Source, number: int) -> Iterator[Answer]:
        threads, kind = Threads(self.n_threads), METRICS[self.metric]
        for place, block in enumerate(source.blocks(self.most_rows, self.most_bytes)):
            try:
                shard = kind(rows_of(block.X, threads), block.weights, threads)
                answer = ask(Piece(shard, block, (number, place)))
            except NotFiniteError as error:
                row, column, value, _ = error.args
                raise NotFiniteError(block.first_row + row, column, value, source.name) from None
            del shard, block
            yield answer
            del answer


class Stream:
    """Sources that are read in this process, one after another.

    `limit` is the memory that may be allocated, in bytes, for work with k centres.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        k: int,
        limit: int,
        metric: str = "euclidean",
        n_threads: int | None = None,
    ) -> None:
        self.sources = sources
        self.shape, footprint = measure(sources, k)
        self._prepare(footprint, limit, metric, n_threads)

    def _prepare(self, footprint: Footprint, limit: int, metric: str, threads: int | None) -> None:
        self.footprint, self.limit, self.n_threads = footprint, limit, threads
        self.metric = METRICS[metric].metric
        self.reader = Reader(metric, *footprint.block_limits(limit), threads)

    def for_passes(self) -> Stream:
        """The same rows, counted and ready to be read many times."""
        return self

    def over_sources(self, ask: Callable[[Source, int], Answer]) -> list[Answer]:
        """ask(source, its number) for each."""
        return [ask(source, number) for number, source in enumerate(self.sources)]

    def each(self, ask: Callable[[Piece], Answer]) -> Iterator[Answer]:
        """The answer for each block, in order."""
        for number, source in enumerate(self.sources):
            yield from self.reader.each(ask, source, number)

    def fold(
        self, ask: Callable[[Piece], Answer], merge: Callable[[Answer, Answer], Answer]
    ) -> Answer:
        """The answers, merged in an order that the sources fix. `merge` may change its first."""
        return functools.reduce(merge, self.each(ask))

    def per_row(self, ask: Callable[[Piece], Any], dtype: Any, *columns: int) -> Any:
        """Answers that have a line for each row, as one array. A large one maps a nameless file."""
        line, start = math.prod(columns) * np.dtype(dtype).itemsize, 0
        is_small = self.shape[0] * line <= (self.limit - self.footprint.of_centers()) / 2
        shape = self.shape[0], *columns
        out = np.empty(shape, dtype) if is_small else Scratch().reserve(dtype, *shape)
        most = max(1, min(self.reader.most_rows, self.reader.most_bytes // (2 * line)))
        for number, source in enumerate(self.sources):
            for answer in replace(self.reader, most_rows=most).each(ask, source, number):
                out[start : start + len(answer)] = answer
                start += len(answer)
        return out.opened("r+") if isinstance(out, Mapped) else out


def measure(sources: Sequence[Source], k: int) -> tuple[tuple[int, int], Footprint]:
    """The shape of all the rows together, and what they take."""
    first, n = sources[0], sum(source.shape[0] for source in sources)
    for source in sources:
        if source.shape[1] != first.shape[1]:
            raise ValueError(
                f"{source.name} has {source.shape[1]:,} columns from its first row, "
                f"but {first.name} has {first.shape[1]:,}."
            )
    if n == 0 or first.shape[1] == 0:
        raise ValueError(f"{first.name} has no {'columns' if n else 'rows'}.")
    dtype = np.result_type(*{source.dtype for source in sources})
    row_bytes = max(s.row_bytes * dtype.itemsize / s.dtype.itemsize for s in sources)
    return (n, first.shape[1]), Footprint(first.shape[1], dtype, row_bytes, k)
