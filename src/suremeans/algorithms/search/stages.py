"""The search of rows in the host's memory: it runs the stages of a plan."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search import stand_ins
from suremeans.algorithms.search.evolution import Allowance, evolve, try_nanoseconds
from suremeans.algorithms.search.levels import LEVELS, Report
from suremeans.algorithms.search.plan import MOST_SKETCHED, Plan, Problem, Spread, plan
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
        (stages, sketch), gain = self._planned(), self._level.last_gain
        if sketch and stages.stand_ins and not stages.on_stand_ins:
            self._rows, self._hidden_cost = self._rows.cells(
                sketch.coarse, stages.stand_ins, self._rng
            )
            return _found(self._polished(self.run().centers), gain)
        if not stages.stand_ins:
            starts = self._given_start(self._rows)
        else:
            starts = self._on_stand_ins(stages, sketch)
            if stages.kind == "cells":
                best = self._as_centers(starts[0])
                # If the rows have the same means as the cells, no border between them cuts a cell.
                if (means := self._polished(best)) is not best or not (
                    stages.on_rows or stages.has_rough_steps
                ):
                    return _found(means, gain)
        if stages.on_rows:
            return _found(self._polished(self._as_centers(self._on_rows(stages, starts))), gain)
        return _found(
            self._roughly(starts, is_chosen=stages.stand_ins > 0), gain * _AFTER_ROUGH_STEPS
        )

    def _planned(self) -> tuple[Plan, Sketch | None]:
        """The rows are sketched only if that could change the plan."""
        rows, k, (_, d) = self._rows, self._k, self._rows.shape
        problem = Problem(
            rows.count,
            d,
            k,
            min(rows.values_per_row, d - rows.is_sparse),
            Spread.COMPRESSIBLE,
            rows.timings(k),
        )
        plans = [plan(problem._replace(spread=spread), self._level) for spread in Spread]
        if d > MOST_SKETCHED:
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

    def _polished(self, centers: Floats) -> Floats:
        """The exact means if these are they but for rounding, and otherwise the same object.

        Lloyd's algorithm starts from this pass, so it is not wasted.
        """
        tally = self._points.tally(centers)
        means = self._points.metric.project(tally.means(centers))
        gain = squared_lengths(np.subtract(means, centers, dtype=np.float64)) @ tally.weights
        return means if gain <= _NO_GAIN * self._points.cost(centers) else centers

    def _on_rows(self, stages: Plan, starts: Floats) -> Floats:
        rows, k, is_first = self._rows, self._k, not stages.stand_ins
        affordable = stages.on_rows / try_nanoseconds(rows, k)
        starts = starts[: max(2, 2 * round(affordable / 2))]
        limits = self._allowance(stages.on_rows), self._rng, self._monitor.is_late
        return evolve(rows, k, starts, *limits, self._report(1), draws_afresh=is_first)[0]

    def _roughly(self, starts: Floats, *, is_chosen: bool) -> Floats:
        rows, k, settings, rng = self._rows, self._k, self._settings, self._rng
        pruner = Pruner(rows, k, self._level, rng, self._monitor.is_late, self._report(1))
        pruner.run(self._as_centers(starts[0]) if len(starts) else None, is_chosen=is_chosen)
        means = pruner.clusters.means(settings.dtype)
        least_cost = math.inf if rows.has_uneven_weights else pruner.clusters.least_clear_cost()
        del pruner
        centers = rows.metric.project(
            means if len(means) == k else means[np.arange(k) % len(means)]
        )
        rows.tally(centers)  # Lloyd's algorithm starts from this pass, so it is not wasted
        if (cost := rows.cost(centers)) >= least_cost:
            return self._polished(centers) if rows.is_sparse else centers
        plain = starting_centers(rows, settings, rng)
        return centers if cost < rows.cost(rows.tally(plain).means(plain)) else plain


def _found(centers: Floats, gain: float) -> Found:
    """A step gains the sum of the centres' squared moves, over k times a row's typical cost."""
    return Found(centers, centers.size * gain / _DEFAULT_TOL if gain < 1 else NO_DESCENT)
