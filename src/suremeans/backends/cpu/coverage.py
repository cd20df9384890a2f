"""Each row's exact squared distance to a growing set of chosen rows: see `protocol.Coverage`."""

import math

import numpy as np

from suremeans.util.errors import TOO_LARGE
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers

from .draws import by_chance
from .kernels.seeding import marking
from .rows import read_only
from .seeding_steps import Candidates, Covered, PackedRows
from .shard import Shard
from .sharing import cut, share

_FEW_ROWS = 512
_MOST_VALUES = 1 << 22  # of chosen rows that are made dense at once


def draw_rows(
    scores: Floats, weights: Floats, uniforms: Floats, threads: Threads
) -> Integers | None:
    """Rows drawn in proportion to weight times score, or None if all of those are zero."""
    masses = np.zeros(-(-len(scores) // marking.BLOCK) + 1)
    spans = cut(len(masses) - 1, 0.2 * marking.BLOCK)
    share(threads, marking.sum_masses, spans, scores, weights, masses[1:])
    with np.errstate(over="ignore"):
        running = masses.cumsum()
    if not math.isfinite(running[-1]):
        raise ValueError(TOO_LARGE)
    if running[-1] == 0:
        return None
    depths = np.minimum(uniforms * running[-1], math.nextafter(running[-1], 0))
    blocks = running.searchsorted(depths, side="right") - 1
    drawn = np.empty(len(uniforms), np.uint32)
    marking.locate(scores, weights, blocks, depths - running[blocks], drawn)
    return drawn


class ShardCoverage:
    def __init__(self, shard: Shard, uniform: float) -> None:
        (n, d), self._shard = shard.shape, shard
        self._owners = np.full(n, 0, np.int32)  # fresh zeros fault twice: when read, and written
        self._distances: Floats = np.ones(n)  # so that the first draw goes by weight alone
        self._packed: PackedRows | None = None
        # A few rows are drawn in an order set by their values. A seed then gives the same centres
        # however the rows are shuffled, or repeated for weight.
        self._order: Integers | None = None
        if n <= _FEW_ROWS:
            landmark = np.sin(np.arange(1.0, d + 1)).astype(shard.precision)[None]
            self._order = shard.measure(landmark, self._owners)[0].argsort().astype(np.uint32)
        if (first := self.draw(np.array([uniform]))) is None:
            raise ValueError(shard.metric.weightless)
        self.chosen: list[int] = first.tolist()
        del self._distances  # so that the next array takes its place
        self._distances, _ = shard.measure(shard.rows.take(first), self._owners)
        if not math.isfinite(self._distances.max()):
            shard.rows.require_finite()

    @property
    def cost(self) -> float:
        with np.errstate(over="ignore"):
            return float(self._shard.weighted(self._distances).sum())

    def draw(self, uniforms: Floats) -> Integers | None:
        shard, order = self._shard, self._order
        if order is None:
            return draw_rows(self._distances, shard.weights, uniforms, shard.threads)
        weights = read_only(shard.weights[order]) if shard.is_weighted else shard.weights
        drawn = draw_rows(self._distances[order], weights, uniforms, shard.threads)
        return None if drawn is None else order[drawn]

    def take_steps(self, proposed: Integers, uniforms: Floats, trials: int, most: int) -> None:
        covered = Covered(self._shard, self.chosen, self._owners, self._distances)
        hurdles = self._distances[proposed] * uniforms
        if PackedRows.suits(self._shard.rows, trials):
            self._packed = self._packed or PackedRows(covered, trials)
            self._packed.take_steps(proposed, hurdles, most)
        else:
            Candidates(covered, proposed).take_steps(hurdles, trials, most)

    def take_by_chance(self, expected: int, rng: np.random.RandomState) -> None:
        shard, size = self._shard, max(1, _MOST_VALUES // self._shard.shape[1])
        ids = by_chance(shard.weighted(self._distances) / (self.cost / expected), rng)
        for some in (ids[start : start + size] for start in range(0, len(ids), size)):
            labels, squared, _ = shard.nearest(shard.rows.take(some))
            won = squared < self._distances
            self._distances[won], self._owners[won] = squared[won], labels[won] + len(self.chosen)
            self.chosen += some.tolist()

    def spares(self, most: int) -> Integers:
        is_spare = self._shard.weights_of() > 0
        is_spare[self.chosen] = False
        return np.flatnonzero(is_spare)[:most]

    def pool(self) -> tuple[Integers, Floats]:
        weights = np.bincount(self._owners, self._shard.weights_of()).astype(np.float64)
        in_use = np.flatnonzero(weights)
        return np.array(self.chosen, np.uint32)[in_use], weights[in_use]
