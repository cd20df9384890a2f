"""Descents within size limits, from centres that compete to be the start."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from suremeans.algorithms.lloyd import assign, completed, descending
from suremeans.backends.limits import Limits
from suremeans.backends.protocol import Grouping, Limited, Resident
from suremeans.progress import Monitor
from suremeans.util.types import Floats

_STEP_GAIN = 2e-4  # of the cost, at which a trial's descent ends
_HEAT = 0.25  # of the way to one of its rows, that a centre is shaken at first
_CELL_ROWS = 6  # of a sample, in each region that gets its exact share
_CELL_VALUES, _CELL_NANOSECONDS = 1e6, 1e8  # the most for those regions' centres and labels


@dataclass(frozen=True)
class Trial:
    cost: float
    centers: Floats
    prices: Floats
    grouping: Grouping


@dataclass(frozen=True)
class Trials:
    rows: Resident
    limits: Limits
    max_iter: int
    rng: np.random.RandomState
    monitor: Monitor

    def points(self, prices: Floats) -> Limited:
        return self.rows.limited(self.limits, prices, self.monitor.is_late)

    def descend(self, points: Limited, centers: Floats) -> Trial:
        tol, is_late = _STEP_GAIN * centers.size, self.monitor.is_late
        steps = descending(points, centers, self.max_iter, tol, lambda _: is_late(), searched=True)
        descent = completed(steps)
        found = points.nearest(descent.centers)
        grouping = self.rows.grouping(found, self.limits.k)
        return Trial(found.cost, descent.centers, points.prices, grouping)

    def better(self, best: Trial, centers: Floats, prices: Floats, cooling: int = 0) -> Trial:
        """Descend from these centres, after so many rounds of annealing, and keep the cheaper."""
        if best.cost == 0 or self.monitor.is_late():
            return best
        points = self.points(prices)
        found = self.descend(points, self._annealed(points, centers, cooling))
        return found if found.cost < best.cost else best

    def _annealed(self, points: Limited, centers: Floats, rounds: int) -> Floats:
        """Shake each mean towards one of its rows, which suits the cluster's size and shape."""
        project = self.rows.metric.project
        for heat in np.linspace(_HEAT, 0, rounds, endpoint=False):
            if self.monitor.is_late():
                break
            centers, tally = completed(assign(points, project(centers)))
            centers = project(tally.means(centers))
            shaken, members = points.random_members(self.rng)
            half_way = project(members) / 2 - centers[shaken] / 2  # the whole may overflow
            centers[shaken] += 2 * heat * half_way
        return centers

    def random_centers(self, count: int, like: Floats) -> Floats:
        drawn = self.rows.take(self.rows.subsets.distinct(count, self.rng))
        return self.rows.metric.project(drawn.astype(like.dtype))

    def swapped(self, trial: Trial) -> Floats:
        """Restart a centre of low price on a row whose cluster has a high one."""
        k, rng = len(trial.centers), self.rng
        ranked = np.lexsort((rng.random_sample(k), trial.prices))
        low, high = (k * rng.random_sample(2) ** 3).astype(int)
        centers = trial.centers.copy()
        if (member := trial.grouping.random_member(ranked[-1 - high], rng)) is not None:
            centers[ranked[low]] = member
        return centers

    def on_sample(self, free: Trial, per_cluster: int) -> Self:
        """Limits count rows, so every row has the same chance, and keeps its weight.

        Each region gets its exact share, since a few rows can change where centres belong.
        """
        rows, n, k = self.rows, self.limits.n, self.limits.k
        fewer = self.limits.for_sample(per_cluster)
        if 3 * fewer.n > n:
            return self
        passes = _CELL_NANOSECONDS / (n * rows.timings(k).search)
        count = min(fewer.n / _CELL_ROWS, passes * k, _CELL_VALUES / rows.shape[1])
        landmarks = self.random_centers(math.ceil(count), free.centers)
        sample = free.grouping.even_sample(fewer.n, landmarks, self.rng)
        return replace(self, rows=sample, limits=fewer) if sample else self
