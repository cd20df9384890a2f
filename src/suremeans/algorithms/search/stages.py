"""The search of rows in the host's memory: it runs the stages of a plan."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search import stand_ins
from suremeans.algorithms.search.evolution import Allowance, evolve, try_nanoseconds
from suremeans.algorithms.search.levels import LEVELS, Report
from suremeans.algorithms.search.plan import Plan, Problem, Spread, plan, spreads_of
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
_CHEAP_STEP, _MOST_DEARNESS = 1e6, 40  # nanoseconds, and a factor on the level's last gain
_AGREEMENT = 2  # the factor within which a rough cost must match the exact one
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
            # Extra clusters need steps to settle in, once they are closed.
            surplus = max(level.surplus for level in LEVELS.values() if level.steps <= steps)
            time = self._level.time * share
            self._level = self._level._replace(time=time, steps=steps, surplus=surplus)
        self._hidden_cost = 0.0  # within the stand-ins that are being searched
        self._done = 0.0  # the share of the progress that earlier stages have reported

    def run(self) -> Found:
        if self._rows.count <= self._k:
            return Found(starting_centers(self._points, self._settings, self._rng), 1.0)
        stages, sketch = self._planned()
        gain, hidden_cost = self._level.last_gain, self._hidden_cost
        if stages.stand_ins:
            few, self._hidden_cost = self._stand_ins(stages, sketch)
            if not stages.on_stand_ins:
                self._rows = few
                return _found(self._polished(self.run().centers), gain)
            chosen, self._hidden_cost = self._on_stand_ins(few, stages), hidden_cost
            if stages.kind == "cells":
                means = self._polished(best := self._as_centers(chosen[0]))
                # If the rows have the same means as the cells, no border between them cuts a cell.
                if means is not best or not (stages.on_rows or stages.has_rough_steps):
                    return _found(means, gain)
        starts = chosen if stages.stand_ins else self._given_start(self._rows)
        if stages.on_rows:
            return _found(self._polished(self._on_rows(starts, stages)), gain)
        # Lloyd's steps add little to the rough ones, so they must gain more if they are dear.
        gain *= min(max(self._rows.timings(self._k).whole_step / _CHEAP_STEP, 1), _MOST_DEARNESS)
        return _found(self._roughly(starts, is_chosen=stages.stand_ins > 0), gain)

    def _planned(self) -> tuple[Plan, Sketch | None]:
        """The rows are sketched only if some plan would cut them into cells."""
        rows, k, d = self._rows, self._k, self._rows.shape[1]
        stored, timings = min(rows.values_per_row, d - rows.is_sparse), rows.timings(k)
        plans = {
            spread: plan(Problem(rows.count, d, k, stored, spread, timings), self._level)
            for spread in spreads_of(d, k)
        }
        if not any(stages.stand_ins and stages.kind == "cells" for stages in plans.values()):
            return next(iter(plans.values())), None
        cells = plans[Spread.COMPRESSIBLE].stand_ins
        sketch = stand_ins.sketch(rows, k, cells, self._settings.dtype, self._rng)
        return plans[sketch.spread], sketch

    def _stand_ins(self, stages: Plan, sketch: Sketch | None) -> tuple[Resident, float]:
        """The stand-ins, and the part of the rows' cost that lies within them."""
        rows, count, rng = self._rows, stages.stand_ins, self._rng
        if stages.kind == "sample":
            return rows.subsets.favouring_far(count, rng), self._hidden_cost
        if stages.kind == "means":
            few, cost = oversampled(rows, count, self._level, rng)
        else:
            assert sketch is not None
            few, cost = rows.cells(sketch.coarse, count, rng)
        return few, self._hidden_cost + cost

    def _on_stand_ins(self, few: Resident, stages: Plan) -> Floats:
        if few.count <= self._k:
            return starting_centers(self._rows, self._settings, self._rng)[None]
        starts, limits = self._given_start(few), self._limits(stages.on_stand_ins)
        return evolve(few, self._k, starts, *limits, self._report(0.5))

    def _on_rows(self, starts: Floats, stages: Plan) -> Floats:
        rows, k, limits = self._rows, self._k, self._limits(stages.on_rows)
        starts = starts[: 2 * max(round(stages.on_rows / try_nanoseconds(rows, k) / 2), 1)]
        found = evolve(rows, k, starts, *limits, self._report(1), draws_afresh=not stages.stand_ins)
        return self._as_centers(found[0])

    def _roughly(self, starts: Floats, *, is_chosen: bool) -> Floats:
        rows, k, settings, rng = self._rows, self._k, self._settings, self._rng
        pruner = Pruner(rows, k, self._level, rng, self._monitor.is_late, self._report(1))
        start = self._as_centers(starts[0]) if len(starts) else None
        means = pruner.run(start, settings.dtype, is_chosen=is_chosen)
        least_cost, rough_cost = pruner.clusters.least_clear_cost(), pruner.cost
        del pruner
        if len(means) < k:
            means = means[np.arange(k) % len(means)]
        rows.tally(centers := rows.metric.project(means))  # where Lloyd's algorithm will start
        cost = rows.cost(centers)
        # The two costs disagree if float32 has overflowed or underflowed.
        is_clear = cost >= least_cost and cost / _AGREEMENT <= rough_cost <= cost * _AGREEMENT
        if (is_clear and not rows.has_uneven_weights) or self._monitor.is_late():
            return self._polished(centers) if rows.is_sparse else centers
        plain = starting_centers(rows, settings, rng)
        plain = rows.metric.project(rows.tally(plain).means(plain))
        return centers if cost < rows.cost(plain) else plain

    def _polished(self, centers: Floats) -> Floats:
        """The exact means if `centers` equals them up to rounding, and otherwise `centers` itself.

        Lloyd's algorithm starts from this pass, so it is not wasted.
        """
        tally = self._points.tally(centers)
        means = self._points.metric.project(tally.means(centers))
        gain = squared_lengths(np.subtract(means, centers, dtype=np.float64)) @ tally.weights
        return means if gain <= _NO_GAIN * self._points.cost(centers) else centers

    def _as_centers(self, values: Floats) -> Floats:
        return self._rows.metric.project(values.astype(self._settings.dtype))

    def _given_start(self, rows: Resident) -> Floats:
        """One set of centres, or none where the search's own D² draws stand for `init`."""
        if self._settings.init == "k-means++":
            return np.empty((0, self._k, rows.shape[1]))
        return rows.metric.project(starting_centers(rows, self._settings, self._rng))[None]

    def _limits(self, nanoseconds: float) -> tuple[Allowance, RandomState, Callable[[], bool]]:
        allowance = Allowance(nanoseconds, self._level.patience, self._level.population)
        return allowance, self._rng, self._monitor.is_late

    def _report(self, until: float) -> Report:
        """For the next stage, which ends at this share of the search."""
        first, self._done, hidden_cost = self._done, until, self._hidden_cost

        def report(cost: float, done: float) -> None:
            fraction = _SEARCH_SHARE * (first + (until - first) * done)
            self._monitor.report("search", cost + hidden_cost, fraction)

        return report


def _found(centers: Floats, gain: float) -> Found:
    """With the factor on `tol` at which Lloyd's steps end once they gain this share of the cost.

    `tol` bounds the sum of k squared moves by a row's typical cost over d, hence the factor k·d.
    """
    return Found(centers, centers.size * gain / _DEFAULT_TOL if gain < 1 else NO_DESCENT)
