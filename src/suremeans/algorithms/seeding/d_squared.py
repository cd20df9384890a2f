"""D² seeding, or k-means++ (Arthur and Vassilvitskii, 2007), plain and greedy.

Each centre is a row drawn in proportion to weight times squared distance from the centres so far.
The greedy form draws several and keeps the one that lowers the cost most.

The law here is exactly that one, but the rows are not read once per centre. Many proposals are
drawn at once, and one tiled pass marks the rows that each could win. Distances only fall, so
accepting a proposal with chance (distance now) / (distance when drawn) makes it a true D² draw.
A step then reads only the rows that its candidates marked.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from suremeans.backends.cpu.coverage import Candidates, Coverage, PackedRows, draw_rows
from suremeans.backends.cpu.rows import read_only
from suremeans.backends.cpu.shard import Shard
from suremeans.util.types import Floats, Integers

_MOST_PROPOSALS = 128  # each takes a bit for every row
_FEW_ROWS = 512


def d_squared(
    shard: Shard, k: int, rng: np.random.RandomState, trials: int | None = None
) -> Integers:
    """k rows by D² seeding: the best of `trials` draws each, by default 2 + ⌊ln k⌋."""
    chosen = cover(shard, k, rng, 2 + int(math.log(k)) if trials is None else trials).chosen
    return np.array(chosen, np.uint32) if len(chosen) == k else _padded(shard, chosen, k)


def cover(shard: Shard, k: int, rng: np.random.RandomState, trials: int) -> Coverage:
    """Choose k rows, or fewer if every row then lies on one."""
    shard.require_weight()
    draw = _sampler(shard)
    first = draw(np.ones(shard.rows.shape[0]), rng.random_sample(1))
    assert first is not None
    coverage = Coverage(shard, int(first[0]))
    packed = PackedRows(coverage, trials) if PackedRows.suits(shard.rows, trials) else None
    chosen, steps = coverage.chosen, 1
    while len(chosen) < k:
        planned = min(2 * steps, len(chosen) + 1, k - len(chosen))
        count = trials + int(1.25 * trials * (planned - 1))
        count = max(trials, min(count, _MOST_PROPOSALS, 2 * k))
        proposed = draw(coverage.distances, rng.random_sample(count))
        if proposed is None:
            break
        hurdles = coverage.distances[proposed] * rng.random_sample(count)
        before = len(chosen)
        if packed:
            packed.take_steps(proposed, hurdles, k - before)
        else:
            Candidates(coverage, proposed).take_steps(hurdles, trials, k - before)
        steps = len(chosen) - before
    return coverage


def _sampler(shard: Shard) -> Callable[[Floats, Floats], Integers | None]:
    """A few rows are drawn in an order set by their values.

    A seed then gives the same centres however the rows are shuffled, or repeated for weight.
    """
    n, d = shard.rows.shape
    if n > _FEW_ROWS:
        return lambda scores, uniforms: draw_rows(scores, shard.weights, uniforms, shard.threads)
    landmark = np.sin(np.arange(1.0, d + 1)).astype(shard.rows.dtype)[None]
    order = shard.measure(landmark, np.zeros(n, np.int32))[0].argsort().astype(np.uint32)
    weights = read_only(shard.weights[order]) if len(shard.weights) else shard.weights

    def draw(scores: Floats, uniforms: Floats) -> Integers | None:
        drawn = draw_rows(scores[order], weights, uniforms, shard.threads)
        return None if drawn is None else order[drawn]

    return draw


def _padded(shard: Shard, chosen: list[int], k: int) -> Integers:
    """Once every row lies on a centre, the other centres repeat rows of positive weight."""
    spare = shard.weights > 0 if len(shard.weights) else np.ones(shard.rows.shape[0], bool)
    spare[chosen] = False
    return np.resize(np.append(chosen, np.flatnonzero(spare)[:k]), k).astype(np.uint32)
