"""A weighted sample of a stream, taken in one pass.

Each block gives its share of the rows, so their order does not matter. Within a block, a row's
chance grows with its distance from a few landmarks, so a small, distant group is not missed. Each
row is weighted by one over its chance, which keeps the cost of any centres unbiased.
"""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from suremeans.backends.cpu.build import METRICS
from suremeans.backends.cpu.draws import spread_over, systematic
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.streamed.stream import Piece, Stream
from suremeans.util.arrays import stacked
from suremeans.util.errors import TOO_LARGE
from suremeans.util.types import Floats

_LANDMARKS = 16
_BY_DISTANCE = 0.3  # of the draws
_BY_CELL = 0.1  # of the others: the same for each landmark, in case it lies in a small group


def summarise(stream: Stream, size: int, seed: int) -> tuple[Any, Floats | None]:
    """About this many rows at most, in their stored type, and their weights."""
    ask = partial(_sample, size / stream.shape[0], min(_LANDMARKS, stream.footprint.k), seed)
    parts = stream.fold(ask, operator.iadd)
    rows, weights = [part[0] for part in parts], np.concatenate([part[1] for part in parts])
    if len(weights) == 0:
        raise ValueError(METRICS[stream.metric].weightless)
    return stacked(rows), None if (weights == 1).all() else weights


def _sample(share: float, landmarks: int, seed: int, piece: Piece) -> list[tuple[Any, Floats]]:
    shard, n, weights = piece.shard, piece.shard.shape[0], piece.shard.weights_of()
    rng = np.random.RandomState([seed, *piece.place])
    if share * n >= np.count_nonzero(weights):
        shard.rows.require_finite()
        return [(piece.block.X[weights > 0], weights[weights > 0])]
    chances = _chances(shard, weights, max(share * n, 1), landmarks, rng)
    ids = systematic(chances, rng)
    return [(piece.block.X[ids], weights[ids] / chances[ids])]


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
    return np.minimum(far + _spread(shares, draws - far.sum()), 1)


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
