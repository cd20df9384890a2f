"""The search of rows in the host's memory: it runs the stages of a plan."""

from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search import stand_ins
from suremeans.algorithms.search.evolution import Allowance, evolve, try_nanoseconds
from suremeans.algorithms.search.levels import LEVELS, Report
from suremeans.algorithms.search.plan import Plan, Problem, Spread, plan
from suremeans.algorithms.search.pruning import Pruner, oversampled
from suremeans.algorithms.search.stand_ins import Sketch
from suremeans.algorithms.seeding import starting_centers
from suremeans.algorithms.settings import DEFAULT_LEVEL, Settings, share_of_search
from suremeans.backends.protocol import Resident
from suremeans.progress import Monitor
from suremeans.util.arrays import squared_lengths
from suremeans.util.types import Floats

NO_DESCENT = 1e15  # a factor on tol that makes Lloyd's algorithm stop at once
_DEFAULT_TOL = 1e-4
_SEARCH_SHARE = 0.9  # of the progress that is reported
_AFTER_ROUGH_STEPS = 20  # times the level's last gain, since Lloyd's steps then add little
_NO_GAIN = 1e-7  # of the cost


class Found(NamedTuple):
    centers: Floats
    tol_factor: float  # the factor on `tol` for the final descent


@np.errstate(all="ignore")  # an estimate that overflows only makes a poor proposal
def search(points: Resident, settings: Settings, rng: RandomState, monitor: Monitor) -> Found:
    if (k := settings.k) == 1:
        return Found(starting_centers(points, settings, rng), 1.0)
    if not (narrowed := isinstance(settings.init, str) and stand_ins.narrowed(points, k)):
        return _Search(points, settings, rng, monitor).run()
    columns, narrow = narrowed
    found = _Search(narrow, settings, rng, monitor).run()
    centers = np.zeros((k, points.shape[1]), settings.dtype)
    centers[:, columns] = found.centers
    return Found(centers, found.tol_factor * centers.size / found.centers.size)


class _Search:
    def __init__(
        self, points: Resident, settings: Settings, rng: RandomState, monitor: Monitor
    ) -> None:
        self._rows = points.subsets.merged() if stand_ins.is_mergeable(points) else points
        self._points, self._settings, self._rng, self._monitor = points, settings, rng, monitor
        self._k, self._level = settings.k, LEVELS[settings.level or DEFAULT_LEVEL]
        if (share := share_of_search(settings.max_iter)) < 1:
            steps = min(self._level.steps, max(settings.max_iter, LEVELS[1].steps))
            self._level = self._level._replace(time=self._level.time * share, steps=steps)
        self._hidden_cost = 0.0  # within the cells, if those have replaced the rows
        self._done = 0.0  # the share of the progress that earlier stages have reported

    def run(self) -> Found:
        if self._rows.count <= self._k:
            return Found(starting_centers(self._points, self._settings, self._rng), 1.0)
        stages, sketch = self._planned()
        gain = self._level.last_gain
        if sketch and stages.stand_ins and not stages.on_stand_ins:
            self._rows, self._hidden_cost = self._rows.cells(
                sketch.coarse, stages.stand_ins, self._rng
            )
            return _found(self.run().centers, gain)
        if stages.stand_ins:
            starts = self._on_stand_ins(stages, sketch)
            has_more = stages.on_rows or stages.has_rough_steps
            best = self._as_centers(starts[0])
            if has_more and stages.kind == "cells" and self._is_settled(best):
                return _found(best, gain)
        else:
            starts = self._given_start(self._rows)
        if stages.on_rows:
            starts = self._on_rows(stages, starts)
        if stages.has_rough_steps:
            return _found(self._roughly(starts), gain * _AFTER_ROUGH_STEPS)
        return _found(self._as_centers(starts[0]), gain)

    def _planned(self) -> tuple[Plan, Sketch | None]:
        """The rows are sketched only if that could change the plan."""
        rows, k, (_, d) = self._rows, self._k, self._rows.shape
        problem = Problem(rows.count, d, k, rows.is_sparse, Spread.COMPRESSIBLE, rows.timings(k))
        plans = [plan(problem._replace(spread=spread), self._level) for spread in Spread]
        if d > stand_ins.MOST_SKETCHED:
            return plans[Spread.DIFFUSE], None
        if not any(stages.stand_ins for stages in plans[k > stand_ins.MOST_GROUPED :]):
            return plans[Spread.COMPRESSIBLE], None
        cells = plans[Spread.COMPRESSIBLE].stand_ins
        sketch = stand_ins.sketch(rows, k, cells, self._settings.dtype, self._rng)
        return plans[sketch.spread], sketch

    def _as_centers(self, values: Floats) -> Floats:
        return self._rows.metric.project(values.astype(self._settings.dtype))

    def _given_start(self, rows: Resident) -> Floats:
        """One set of centres, or none where the search's own D² draws stand for `init`."""
        if self._settings.init == "k-means++":
            return np.empty((0, self._k, rows.shape[1]))
        return rows.metric.project(starting_centers(rows, self._settings, self._rng))[None]

    def _report(self, until: float, hidden_cost: float = 0) -> Report:
        first, self._done = self._done, until

        def report(cost: float, done: float) -> None:
            fraction = _SEARCH_SHARE * (first + (until - first) * done)
            self._monitor.report("search", cost + hidden_cost + self._hidden_cost, fraction)

        return report

    def _allowance(self, nanoseconds: float) -> Allowance:
        return Allowance(nanoseconds, self._level.patience, self._level.population)

    def _on_stand_ins(self, stages: Plan, sketch: Sketch | None) -> Floats:
        rows, k, rng = self._rows, self._k, self._rng
        if sketch and stages.kind == "cells":
            few, hidden_cost = rows.cells(sketch.coarse, stages.stand_ins, rng)
        elif stages.kind == "sample":
            few, hidden_cost = rows.subsets.favouring_far(stages.stand_ins, rng), 0.0
        else:
            few, hidden_cost = oversampled(rows, stages.stand_ins, self._level, rng), 0.0
        if few.count <= k:
            return starting_centers(rows, self._settings, rng)[None]
        allowance, report = self._allowance(stages.on_stand_ins), self._report(0.5, hidden_cost)
        return evolve(few, k, self._given_start(few), allowance, rng, self._monitor.is_late, report)

    def _is_settled(self, centers: Floats) -> bool:
        """Whether they are the means of the rows too. Then no border between them cuts a cell."""
        tally = self._rows.tally(centers)
        moves = self._rows.metric.project(tally.means(centers)) - centers
        gain = squared_lengths(moves.astype(np.float64)) @ tally.weights
        return bool(gain <= _NO_GAIN * self._rows.cost(centers))

    def _on_rows(self, stages: Plan, starts: Floats) -> Floats:
        rows, k, is_first = self._rows, self._k, not stages.stand_ins
        affordable = stages.on_rows / try_nanoseconds(rows, k)
        starts = starts[: max(2, 2 * round(affordable / 2))]
        limits = self._allowance(stages.on_rows), self._rng, self._monitor.is_late
        return evolve(rows, k, starts, *limits, self._report(1), draws_afresh=is_first)

    def _roughly(self, starts: Floats) -> Floats:
        rows, k, settings, rng = self._rows, self._k, self._settings, self._rng
        start = self._as_centers(starts[0]) if len(starts) else None
        pruner = Pruner(rows, k, self._level, rng, self._monitor.is_late, self._report(1))
        pruner.run(start)
        means, least_cost = (
            pruner.clusters.means(settings.dtype),
            pruner.clusters.least_clear_cost(),
        )
        del pruner
        centers = rows.metric.project(
            means if len(means) == k else means[np.arange(k) % len(means)]
        )
        rows.tally(centers)  # Lloyd's algorithm starts from this, so the pass is not wasted
        cost = rows.cost(centers)
        if cost >= least_cost and not rows.has_uneven_weights:
            return centers
        plain = starting_centers(rows, settings, rng)
        return centers if cost < rows.cost(rows.tally(plain).means(plain)) else plain


def _found(centers: Floats, gain: float) -> Found:
    """A step gains the sum of the centres' squared moves, over k times a row's typical cost."""
    return Found(centers, centers.size * gain / _DEFAULT_TOL if gain < 1 else NO_DESCENT)
