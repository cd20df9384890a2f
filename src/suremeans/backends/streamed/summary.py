"""A weighted sample of a stream, taken in one pass.

Each block gives its share of the rows, so their order does not matter. Within a block, a row's
chance grows with its distance from a few landmarks, so a small, distant group is not missed. Each
row is weighted by one over its chance, which keeps the cost of any centres unbiased.

A block whose share is under a few rows gives that many to a pool, which is then sampled in turn.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suremeans.backends.cpu.build import METRICS, shard_of
from suremeans.backends.cpu.draws import spread_over, systematic
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.streamed.stream import Piece, Stream
from suremeans.util.arrays import stacked
from suremeans.util.errors import TOO_LARGE
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

_LANDMARKS = 16
_BY_DISTANCE = 0.3  # of the draws
_BY_CELL = 0.1  # of the others: the same for each landmark, in case it lies in a small group
_FEW_DRAWS, _MOST_POOLED = 4, 512

type _Part = tuple[Any, Floats]  # rows and their weights


@dataclass
class _Sample:
    kept: list[_Part]
    pool: list[_Part]
    pooled: int  # rows
    owed: float  # the share of the blocks that gave them
    place: tuple[int, int]  # of the last block


@dataclass(frozen=True)
class _Sampler:
    share: float  # of the rows
    most_pooled: int
    landmarks: int
    metric: str
    seed: int

    def of_block(self, piece: Piece) -> _Sample:
        assert not piece.shard.is_on_device
        owed = self.share * piece.shard.shape[0]
        part = self._draw(piece.block.X, piece.shard, max(owed, _FEW_DRAWS), piece.place)
        if owed >= _FEW_DRAWS:
            return _Sample([part], [], 0, 0.0, piece.place)
        return _Sample([], [part] if len(part[1]) else [], len(part[1]), owed, piece.place)

    def merged(self, first: _Sample, second: _Sample) -> _Sample:
        first.kept += second.kept
        first.pool += second.pool
        pooled, owed = first.pooled + second.pooled, first.owed + second.owed
        both = _Sample(first.kept, first.pool, pooled, owed, second.place)
        return self.drained(both) if pooled >= self.most_pooled else both

    def drained(self, sample: _Sample) -> _Sample:
        """The same, once its pool has given the rows that are owed."""
        if sample.pooled:
            X, weights = _joined(sample.pool)
            shard = shard_of(X, weights, self.metric, Threads(1))
            sample.kept.append(self._draw(X, shard, sample.owed, (*sample.place, sample.pooled)))
        return _Sample(sample.kept, [], 0, 0.0, sample.place)

    def _draw(self, X: Any, shard: Shard, draws: float, place: tuple[int, ...]) -> _Part:
        weights = shard.weights_of()
        if draws >= np.count_nonzero(weights):
            shard.rows.require_finite()
            return X[weights > 0], weights[weights > 0]
        rng = np.random.RandomState([self.seed, *place])
        chances = _chances(shard, weights, draws, self.landmarks, rng)
        ids = systematic(chances, rng)
        return X[ids], weights[ids] / chances[ids]


def summarise(stream: Stream, size: int, seed: int) -> tuple[Any, Floats | None]:
    """About this many rows at most, in their stored type, and their weights.

    They are drawn on the CPU, since a few distances for each row are not worth an upload.
    """
    stream = replace(stream, gpu=None)
    most_pooled, landmarks = min(size // 4 + 1, _MOST_POOLED), min(_LANDMARKS, stream.footprint.k)
    sampler = _Sampler(size / stream.shape[0], most_pooled, landmarks, stream.metric, seed)
    parts = sampler.drained(stream.fold(sampler.of_block, sampler.merged)).kept
    if not any(len(weights) for _, weights in parts):
        raise ValueError(METRICS[stream.metric].weightless)
    rows, weights = _joined(parts)
    return rows, None if (weights == 1).all() else weights


def _joined(parts: list[_Part]) -> _Part:
    return stacked([rows for rows, _ in parts]), np.concatenate([weights for _, weights in parts])


def _chances(
    shard: Shard, weights: Floats, draws: float, landmarks: int, rng: np.random.RandomState
) -> Floats:
    """Each row's chance of being drawn."""
    ids = np.unique(spread_over(weights, landmarks, rng))
    shard.rows.require_finite(ids)
    nearest = shard.nearest(shard.rows.take(ids))
    if not math.isfinite(nearest.cost):
        raise ValueError(TOO_LARGE)
    cells = np.bincount(nearest.labels, weights)
    in_cell = weights / np.where(cells > 0, cells, 1)[nearest.labels]
    far = _spread(shard.weighted(nearest.squared_distances), _BY_DISTANCE * draws)
    shares = (weights / cells.sum() + _BY_CELL * in_cell / len(ids)) * (far < 1)
    return np.minimum(far + _spread(shares, draws - float(far.sum())), 1)


def _spread(masses: Floats, draws: float) -> Floats:
    """Chances in proportion to the masses, but at most one, that add up to `draws`.

    Without the cap, the few furthest rows of a heavy tail would take the draws of all others.
    """
    total = masses.sum()
    if masses.max() < total / draws:
        return masses / float(total) * draws
    if np.count_nonzero(masses) <= draws:
        return (masses > 0).astype(np.float64)
    others = len(masses) - math.ceil(draws)
    ordered = np.partition(masses, others)
    heaviest = np.sort(ordered[others:])
    # If each of these were the heaviest that is not certain, the mass that one draw stands for.
    draws_left = draws - np.arange(len(heaviest))[::-1]
    per_draw = (ordered[:others].sum() + heaviest.cumsum()) / draws_left
    certain = per_draw.min()
    chances: Floats = np.minimum(masses, certain) / certain
    return chances
