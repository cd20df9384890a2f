"""Descents within size limits, from centres that compete to be the start."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from suremeans.algorithms.lloyd import assign, lloyd
from suremeans.algorithms.seeding.uniform import random_rows
from suremeans.backends.cpu.limited import LimitedPoints
from suremeans.backends.cpu.screens import search_nanoseconds
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.limits import Limits
from suremeans.progress import Monitor
from suremeans.util.types import Floats, Labels

_STEP_GAIN = 2e-4  # of the cost, at which a trial's descent ends
_HEAT = 0.25  # of the way to one of its rows, that a centre is shaken at first
_CELL_ROWS = 6  # of a sample, in each region that gets its exact share
_CELL_VALUES, _CELL_NANOSECONDS = 1e6, 1e8  # the most for those regions' centres and labels


@dataclass(frozen=True)
class Trial:
    cost: float
    centers: Floats
    prices: Floats
    labels: Labels


@dataclass(frozen=True)
class Trials:
    shard: Shard
    limits: Limits
    max_iter: int
    rng: np.random.RandomState
    monitor: Monitor

    def points(self, prices: Floats) -> LimitedPoints:
        return LimitedPoints(self.shard, self.limits, self.monitor.is_late, prices)

    def descend(self, points: LimitedPoints, centers: Floats) -> Trial:
        tol, is_late = _STEP_GAIN * centers.size, self.monitor.is_late
        descent = lloyd(points, centers, self.max_iter, tol, lambda _: is_late(), searched=True)
        found = points.assignment(descent.centers)
        return Trial(found.cost, descent.centers, points.capacities.prices, found.labels)

    def better(self, best: Trial, centers: Floats, prices: Floats, cooling: int = 0) -> Trial:
        """Descend from these centres, after so many rounds of annealing, and keep the cheaper."""
        if best.cost == 0 or self.monitor.is_late():
            return best
        points = self.points(prices)
        found = self.descend(points, self._annealed(points, centers, cooling))
        return found if found.cost < best.cost else best

    def _annealed(self, points: LimitedPoints, centers: Floats, rounds: int) -> Floats:
        """Shake each mean towards one of its rows, which suits the cluster's size and shape."""
        shard, project = self.shard, self.shard.metric.project
        counted = shard.spaced_ids(shard.count)
        for heat in np.linspace(_HEAT, 0, rounds, endpoint=False):
            if self.monitor.is_late():
                break
            centers, tally = assign(points, project(centers))
            centers = project(tally.means(centers))
            drawn = self.rng.choice(counted, 4 * len(centers))
            shaken, firsts = np.unique(points.capacities.labels[drawn], return_index=True)
            centers[shaken] += heat * (project(shard.rows.take(drawn[firsts])) - centers[shaken])
        return centers

    def random_centers(self, count: int, like: Floats) -> Floats:
        rows = self.shard.rows.take(random_rows(self.shard, count, self.rng))
        return self.shard.metric.project(rows.astype(like.dtype))

    def swapped(self, trial: Trial) -> Floats:
        """Restart a centre of low price on a row whose cluster has a high one."""
        k, rng = len(trial.centers), self.rng
        ranked = np.lexsort((rng.random_sample(k), trial.prices))
        low, high = (k * rng.random_sample(2) ** 3).astype(int)
        members = np.flatnonzero(trial.labels == ranked[-1 - high])
        centers = trial.centers.copy()
        if len(members):
            centers[ranked[low]] = self.shard.rows.take(rng.choice(members, 1).astype(np.uint32))[0]
        return centers

    def on_sample(self, free: Trial, per_cluster: int) -> Trials:
        """Limits count rows, so every row has the same chance, and keeps its weight.

        Each region gets its exact share, since a few rows can change where centres belong.
        """
        shard, n, k = self.shard, self.limits.n, self.limits.k
        fewer = self.limits.for_sample(per_cluster)
        if 3 * fewer.n > n:
            return self
        passes = _CELL_NANOSECONDS / (n * search_nanoseconds(shard.screens, k))
        count = min(fewer.n / _CELL_ROWS, passes * k, _CELL_VALUES / shard.rows.shape[1])
        cells = shard.labels(self.random_centers(math.ceil(count), free.centers))
        order = np.lexsort((self.rng.random_sample(n), cells, free.labels))
        ids = np.sort(order[np.arange(fewer.n) * n // fewer.n]).astype(np.uint32)
        weights = shard.weights[ids] if len(shard.weights) else None
        if weights is not None and np.count_nonzero(weights) < 8 * k:
            return self
        rows = shard.rows.subset(ids, shard.threads)
        return replace(
            self, shard=type(shard)(rows, weights, shard.threads, reused=True), limits=fewer
        )
