"""Passes over sources. Each block becomes a shard, is asked one question, and is dropped."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from suremeans.backends.cpu.build import shard_of
from suremeans.backends.cpu.rows import rows_of
from suremeans.backends.memory import Footprint
from suremeans.backends.streamed.sources import Block, Source
from suremeans.util.errors import INPUT_NAME
from suremeans.util.extras import needing_extras
from suremeans.util.scratch import gathered
from suremeans.util.threads import Threads

if TYPE_CHECKING:
    from suremeans.backends.cpu.resident import ResidentShard
    from suremeans.backends.gpu.build import GpuPoints


def block_shard(
    block: Block, metric: str, threads: Threads, gpu: str | None, name: str = INPUT_NAME
) -> ResidentShard | GpuPoints:
    """A shard, or else points on this GPU that answer with NumPy arrays as a shard does."""
    X, weights, first_row = block
    if gpu is None:
        return shard_of(rows_of(X, threads, name, first_row), weights, metric, threads)
    with needing_extras():
        from suremeans.backends.gpu.transfer import host_points
    return host_points(
        X, weights, metric, threads, gpu, name=name, first_row=first_row, on_host=True
    )


class Piece(NamedTuple):
    shard: ResidentShard | GpuPoints
    block: Block
    place: tuple[int, int]  # the numbers of its source and of its block there


@dataclass(frozen=True)
class Reader:
    """How sources are cut into shards."""

    metric: str
    most_rows: int
    most_bytes: int
    threads: Threads
    gpu: str | None = None

    def each[Answer](
        self, ask: Callable[[Piece], Answer], source: Source, number: int
    ) -> Iterator[Answer]:
        for place, block in enumerate(source.blocks(self.most_rows, self.most_bytes)):
            shard = block_shard(block, self.metric, self.threads, self.gpu, source.name)
            answer = ask(Piece(shard, block, (number, place)))
            del shard, block  # so that they are gone when the next block is read
            yield answer
            del answer


@dataclass
class Stream:
    """Sources that are read in this process, one after another, within a limit in bytes."""

    sources: Sequence[Any]
    shape: tuple[int, int]
    footprint: Footprint
    limit: int
    metric: str
    threads: Threads
    gpu: str | None = field(default=None, kw_only=True)  # as each process that reads calls it

    @property
    def reader(self) -> Reader:
        return Reader(self.metric, *self.footprint.block_limits(self.limit), self.threads, self.gpu)

    def gpu_for_summary(self) -> str | None:
        return self.gpu

    def over_sources[Answer](self, ask: Callable[[Source, int], Answer]) -> list[Answer]:
        """ask(source, its number) for each."""
        return [ask(source, number) for number, source in enumerate(self.sources)]

    def each[Answer](
        self, ask: Callable[[Piece], Answer], reader: Reader | None = None
    ) -> Iterator[Answer]:
        """The answer for each block, in order."""
        for number, source in enumerate(self.sources):
            yield from (reader or self.reader).each(ask, source, number)

    def fold[Answer](
        self, ask: Callable[[Piece], Answer], merge: Callable[[Answer, Answer], Answer]
    ) -> Answer:
        """The answers, merged in an order that the sources fix. `merge` may change its first."""
        return functools.reduce(merge, self.each(ask))

    def per_row(self, ask: Callable[[Piece], Any], dtype: Any, *columns: int) -> Any:
        """Answers that have a line for each row, as one array. A large one maps a nameless file."""
        line, reader, n = math.prod(columns) * np.dtype(dtype).itemsize, self.reader, self.shape[0]
        most = max(1, min(reader.most_rows, reader.most_bytes // (2 * line)))
        is_large = n * line > (self.limit - self.footprint.of_centers()) / 2
        answers = self.each(ask, replace(reader, most_rows=most))
        return np.asanyarray(gathered(answers, n, dtype, on_disk=is_large))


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
    is_dense = {s.row_bytes == s.shape[1] * s.dtype.itemsize for s in sources if s.shape[0]}
    if len(is_dense) > 1:  # to join sparse rows, dense ones are copied with an index to each value
        row_bytes = max(row_bytes, 1.5 * first.shape[1] * (max(dtype.itemsize, 4) + 4))
    return (n, first.shape[1]), Footprint(first.shape[1], dtype, row_bytes, k)
