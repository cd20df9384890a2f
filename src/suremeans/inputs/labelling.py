"""Passes that the commands make over encoded rows. Dask's workers import this module too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from suremeans.backends.cpu.metric import Metric
from suremeans.backends.cpu.rows import numbered
from suremeans.backends.cpu.shard import Assignment, require_representable
from suremeans.backends.streamed.sources import Block, Source
from suremeans.backends.streamed.stream import Piece
from suremeans.inputs.tables.features import Vector, scaled
from suremeans.util.scratch import Mapped, Scratch
from suremeans.util.types import Floats, Integers


def nearest(centers: Floats, piece: Piece) -> Assignment:
    return piece.shard.nearest(centers)


def require_finite(piece: Piece) -> None:
    piece.shard.rows.require_finite(numbered(0, piece.shard.rows.shape[0]))


class Labelled(NamedTuple):
    labels: Mapped
    distances: Mapped
    cost: float


def recorded(found: Iterable[Assignment], n: int, numbers: Integers, metric: Metric) -> Labelled:
    """The answers for each block, as users see them, in a temporary file."""
    scratch, start, cost = Scratch(), 0, 0.0
    labels, distances = scratch.reserve(np.int32, n), scratch.reserve(np.float64, n)
    for block in found:
        rows = slice(start, start := start + len(block.labels))
        labels[rows] = numbers[block.labels]
        distances[rows] = metric.distances(block.squared_distances)
        cost += block.cost
    require_representable(cost)
    return Labelled(labels, distances, cost * metric.loss_unit)


@dataclass(frozen=True)
class ScaledSource:
    source: Source
    feature: Vector

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    @property
    def row_bytes(self) -> float:
        return 8 * self.shape[1]

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        most_rows = max(1, min(most_rows, int(most_bytes / self.row_bytes / 2)))
        for block in self.source.blocks(most_rows, most_bytes):
            yield block._replace(X=scaled(self.feature, block.X))
