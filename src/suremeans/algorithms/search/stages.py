"""The search of rows in the host's memory: it runs the stages of a plan."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search import stand_ins
from suremeans.algorithms.search.evolution import SWEEPS_PER_TRY, Allowance, evolve
from suremeans.algorithms.search.levels import LEVELS, Level
from suremeans.algorithms.search.plan import Plan, Problem, plan
from suremeans.algorithms.search.pruning import pruned
from suremeans.algorithms.seeding import starting_centers
from suremeans.algorithms.settings import DEFAULT_LEVEL, Settings, share_of_search
from suremeans.backends.protocol import Resident
from suremeans.progress import Monitor
from suremeans.util.arrays import squared_lengths
from suremeans.util.types import Floats

NO_DESCENT = 1e15  # a factor on tol that makes Lloyd's algorithm stop at once
_DEFAULT_TOL = 1e-4
_SEARCH_SHARE = 0.9  # of the progress that is reported
ROUGH_GAIN = 20


class Found(NamedTuple):
    centers: Floats
    tol_factor: float  # the factor on `tol` for the final descent


@np.errstate(all="ignore")  # an estimate that overflows only makes a poor proposal
def search(points: Resident, settings: Settings, rng: RandomState, monitor: Monitor) -> Found:
    k, level = settings.k, LEVELS[settings.level or DEFAULT_LEVEL]
    if k == 1:
        return Found(starting_centers(points, settings, rng), 1.0)
    if not (narrowed := isinstance(settings.init, str) and stand_ins.narrowed(points, k)):
        return _Search(points, settings, level, rng, monitor).run()
    columns, narrow = narrowed
    found = _Search(narrow, settings, level, rng, monitor).run()
    centers = np.zeros((k, points.shape[1]), settings.dtype)
    centers[:, columns] = found.centers
    return Found(centers, found.tol_factor * centers.size / found.centers.size)


class _Search:
    def __init__(
        self, points: Resident, settings: Settings, level: Level, rng: RandomState, monitor: Monitor
    ) -> None:
        self._points, self._settings, self._rng, self._monitor = points, settings, rng, monitor
        self._k, self._share = settings.k, share_of_search(settings.max_iter)
        self._level = level._replace(steps=min(level.steps, max(settings.max_iter, 2) * 4 if settings.max_iter >= 20 else max(settings.max_iter, 2)))

    def run(self) -> Found:
        points, k, level = self._points, self._k, self._level
        rows = points.subsets.merged() if stand_ins.is_mergeable(points) else points
        if rows.count <= k:
            return Found(starting_centers(points, self._settings, self._rng), 1.0)
        problem = Problem(rows.count, rows.shape[1], k, rows.is_sparse, True, rows.timings(k))
        stages, sketch = plan(problem, level, self._share), None
        if stages.stand_ins:
            sketch = stand_ins.sketch(rows, stages.stand_ins, self._settings.dtype, self._rng)
            stages = plan(problem._replace(is_compressible=sketch.is_compressible), level, self._share)
        starts, is_settled = self._on_stand_ins(rows, stages, sketch) if stages.stand_ins else (self._given_start(rows), False)
        if is_settled:
            stages = Plan()
        if stages.on_rows:
            starts = self._on_rows(rows, stages, starts)
        gain = level.last_gain
        if stages.has_rough_steps:
            centers = self._roughly(rows, starts)
            gain *= ROUGH_GAIN
        else:
            centers = self._best if is_settled else starts[0].astype(self._settings.dtype)
        # A step gains about the sum of the centres' squared moves, over k times a row's cost.
        return Found(centers, centers.size * gain / _DEFAULT_TOL if gain < 1 else NO_DESCENT)

    def _given_start(self, rows: Resident) -> Floats:
        """One set of centres, or none where the search's own D² draws stand for `init`."""
        if self._settings.init == "k-means++":
            return np.empty((0, self._k, rows.shape[1]))
        return rows.metric.project(starting_centers(rows, self._settings, self._rng))[None]

    def _reporter(self, first: float, last: float, hidden_cost: float = 0) -> Callable[[float, float], None]:
        def report(cost: float, done: float) -> None:
            fraction = _SEARCH_SHARE * (first + (last - first) * done)
            self._monitor.report("search", cost + hidden_cost, fraction)

        return report

    def _on_stand_ins(self, rows, stages, sketch):
        k, rng = self._k, self._rng
        if sketch.is_compressible:
            few, hidden_cost = rows.cells(sketch.coarse, stages.stand_ins, rng)
        else:
            few, hidden_cost = rows.subsets.favouring_far(stages.stand_ins, rng), 0.0
        if few.count <= k:
            return starting_centers(rows, self._settings, rng)[None], False
        allowance, report = Allowance(stages.on_stand_ins, self._level.patience), self._reporter(0, 0.5, hidden_cost)
        starts = evolve(few, k, self._given_start(few), allowance, rng, self._monitor, report)
        if not sketch.is_compressible or not (stages.on_rows or stages.has_rough_steps):
            return starts, False
        self._best = best = rows.metric.project(starts[0].astype(self._settings.dtype))
        tally = rows.tally(best)
        gain = squared_lengths((tally.means(best) - best).astype(float)) @ tally.weights
        return starts, gain < 1e-7 * rows.cost(best)

    def _on_rows(self, rows, stages, starts):
        k = self._k
        if stages.stand_ins:
            affordable = stages.on_rows / (SWEEPS_PER_TRY * rows.count * rows.timings(k).visit)
            starts = starts[: max(2, int(affordable / 2))]
        allowance, report = Allowance(stages.on_rows, self._level.patience), self._reporter(0.5 * bool(stages.stand_ins), 1)
        return evolve(rows, k, starts, allowance, self._rng, self._monitor, report, draws_afresh=not stages.stand_ins)

    def _roughly(self, rows: Resident, starts: Floats) -> Floats:
        settings, rng = self._settings, self._rng
        start = starts[0].astype(settings.dtype) if len(starts) else None
        report = self._reporter(0.5 * len(starts[:1]), 1)
        clusters = pruned(rows, self._k, start, self._level, rng, self._monitor, report)
        means, _ = clusters.means(settings.dtype)
        centers = rows.metric.project(np.resize(means, (self._k, rows.shape[1])) if len(means) < self._k else means)
        rows.tally(centers)  # Lloyd's algorithm starts from this, so the pass is not wasted
        cost = rows.cost(centers)
        if rows.has_uneven_weights or clusters.is_blurred(cost):
            plain = starting_centers(rows, settings, rng)
            return centers if cost < rows.cost(rows.tally(plain).means(plain)) else plain
        return centers
