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
        is_compressible = stand_ins.is_compressible(rows, self._rng)
        problem = Problem(rows.count, rows.shape[1], k, rows.is_sparse, is_compressible, rows.timings(k))
        stages = plan(problem, level, self._share)
        starts = self._bred(rows, stages)
        gain = level.last_gain
        if stages.has_rough_steps:
            centers = self._roughly(rows, starts)
            gain *= ROUGH_GAIN
        else:
            centers = starts[0].astype(self._settings.dtype)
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

    def _bred(self, rows: Resident, stages: Plan) -> Floats:
        k, rng, monitor, patience = self._k, self._rng, self._monitor, self._level.patience
        middle, starts = 0.0, None
        if stages.cells:
            cells, hidden_cost = stand_ins.cells(rows, stages.cells, self._settings.dtype, rng)
            if cells.count > k:
                middle = 0.5 if stages.on_rows or stages.has_rough_steps else 1
                allowance, report = Allowance(stages.on_cells, patience), self._reporter(0, middle, hidden_cost)
                starts = evolve(cells, k, self._given_start(cells), allowance, rng, monitor, report)
            else:
                starts = starting_centers(rows, self._settings, rng)[None]
        if starts is None:
            starts = self._given_start(rows)
        if stages.on_rows:
            if stages.cells:
                affordable = stages.on_rows / (SWEEPS_PER_TRY * rows.count * rows.timings(k).visit)
                starts = starts[: max(2, int(affordable / 2))]
            allowance, report = Allowance(stages.on_rows, patience), self._reporter(middle, 1)
            starts = evolve(rows, k, starts, allowance, rng, monitor, report, draws_afresh=not stages.cells)
        return starts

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
