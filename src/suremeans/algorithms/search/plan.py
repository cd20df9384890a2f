"""The one rule that turns the data's shape and the effort into a search.

It picks a stand-in for the rows, seeds on that, and improves the centres in stages: on samples
that grow, and then on the whole stand-in or on batches of all rows.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from suremeans.algorithms.search import batches, far_groups, stand_ins
from suremeans.algorithms.search.budget import Budget, allowances
from suremeans.algorithms.search.improve import Improver
from suremeans.algorithms.search.two_level import two_level
from suremeans.algorithms.settings import DEFAULT_LEVEL, share_of_search
from suremeans.backends.protocol import Resident
from suremeans.progress import Monitor
from suremeans.util.arrays import squared_lengths
from suremeans.util.types import Floats

_FEWEST_FOR_TWO_LEVELS = 2048  # centres
NO_DESCENT = 1e15  # a factor on tol that makes Lloyd's algorithm stop at once
_CHEAP_PASS = 4e6  # nanoseconds, below which a sample saves nothing worth having

# Gives k starting centres for some rows. The flag asks for a quick start rather than a good one.
Starter = Callable[[Resident, int, np.random.RandomState, bool], Floats]


class Task(NamedTuple):
    k: int
    dtype: np.dtype[np.floating]  # of the centres
    start: Starter
    level: int
    max_iter: int
    can_split: bool  # whether `start` serves for any rows and any number of centres


class _Stage(NamedTuple):
    rows: Resident
    until: float  # where its part of the budget ends
    is_final: bool  # if so, it may overrun the budget to mend a glaring fault


class Found(NamedTuple):
    centers: Floats
    tol_factor: float  # the factor on `tol` for the final descent


@np.errstate(all="ignore")  # an estimate that overflows only makes a poor proposal
def search(points: Resident, task: Task, rng: np.random.RandomState, monitor: Monitor) -> Found:
    if not (narrowed := task.can_split and stand_ins.narrowed(points, task.k)):
        return _Search(points, task, rng, monitor).run()
    columns, narrow = narrowed
    found = _Search(narrow, task, rng, monitor).run()
    centers = np.zeros((task.k, points.shape[1]), task.dtype)
    centers[:, columns] = found.centers
    return Found(centers, found.tol_factor * centers.size / found.centers.size)


def descent_tol_factor(k: int, d: int, centers_per_row: float, levels_above: int) -> float:
    """At the default level and tol, the descent ends once a step gains 0.0025%.

    After Hartigan's moves on small clusters of the rows themselves, later steps add little, and up
    to 0.03% is as safe.
    """
    by_level = (25.0 if levels_above < 0 else 4.0) ** -levels_above
    return d * k * min(max(0.25, 300 * centers_per_row), 3) * by_level


class _Search:
    def __init__(
        self, points: Resident, task: Task, rng: np.random.RandomState, monitor: Monitor
    ) -> None:
        k, dtype, start, level, max_iter, self._can_split = task
        self._points, self._k, self._dtype, self._start, self._rng = points, k, dtype, start, rng
        self._level, self._steps = level, level - DEFAULT_LEVEL
        self._passes, unnoticed = allowances(points, k, level, max_iter)
        patience = min(6 * (k + 4), k * (k + 1) / 2 + 6) * 3.0**self._steps
        allowed = max(self._passes, unnoticed)
        self._budget = Budget(allowed, patience, max_iter, monitor, 0.0, 2.0**self._steps)
        self._centers: Floats | None = None
        self._sizes: Floats = np.ones(k)
        self._kept = 0.0  # the part of the budget that is saved for a last stage on all rows
        self._owes_step = False  # whether one Lloyd step on all rows must follow the samples

    def run(self) -> Found:
        points, k, budget = self._points, self._k, self._budget
        is_long = batches.suits(points, k)
        defies_samples = is_long and stand_ins.has_heavy_tail(points, self._rng)
        # Cells are too dear for the low levels, and in many columns too coarse for the high ones.
        is_deep = self._steps > 0 and is_long and points.shape[1] > 8
        rows = self._stand_in(in_cells=defies_samples or (self._steps >= 0 and not is_deep))
        is_batched = rows is points and is_long and not defies_samples
        if budget.hidden_cost or is_batched:
            self._keep_for_all_rows()

        stages = self._samples_before_batches() if is_batched else self._growing_samples(rows)
        if k >= _FEWEST_FOR_TWO_LEVELS and rows.count >= 4 * k and self._can_split:
            self._start_in_two_levels(rows)
            stages = iter([] if is_batched or self._steps < -1 else [self._whole(rows)])
        last = None
        for last in stages:
            if self._centers is None:
                self._seed(last.rows)
                if _is_lost_in_rounding(last.rows, self.centers):
                    return Found(self._start(points, k, self._rng, False), 1.0)
            self._improve(last)
        if is_batched:
            self._centers = batches.polish(points, self.centers, self._steps, self._rng, budget)
        self._finish(rows, last.rows if last else rows)
        # Lloyd's steps read all rows. A level too low to search them all gets no such steps.
        has_searched_all = not is_batched and last is not None and last.rows is rows
        has_descent = self._steps >= 0 or has_searched_all
        return Found(self.centers, self._tol_factor(rows) if has_descent else NO_DESCENT)

    @property
    def centers(self) -> Floats:
        assert self._centers is not None
        return self._centers

    def _improve(self, stage: _Stage) -> None:
        rows, until, is_final = stage
        if not self._budget.monitor.is_late():
            improver = Improver(rows, self.centers, self._sizes, self._budget, self._rng, is_final)
            self._centers, self._sizes = improver.improve(until)

    def _keep_for_all_rows(self) -> None:
        """Searching a stand-in for long fits its quirks, so half of a large budget is saved."""
        half = self._budget.allowed / 2
        if self._steps > 0 and half > 5 * self._points.timings(self._k).partition:
            self._kept = self._budget.allowed = half

    def _finish(self, rows: Resident, searched: Resident) -> None:
        """Mend what a sample of the rows has missed, and spend what was kept."""
        budget = self._budget
        if searched is not rows:
            centers = far_groups.mended(rows, searched, self.centers, budget, self._rng)
            self._centers = rows.tally(centers).means(centers) if self._owes_step else centers
        if self._kept:
            budget.allowed, budget.hidden_cost = budget.spent + self._kept, 0
            self._sizes *= self._points.count / self._sizes.sum()
            self._improve(_Stage(self._points, budget.allowed, True))

    def _tol_factor(self, rows: Resident) -> float:
        centers_per_row = 0 if self._budget.hidden_cost else self._k / rows.count
        return descent_tol_factor(self._k, rows.shape[1], centers_per_row, self._steps)

    def _stand_in(self, *, in_cells: bool) -> Resident:
        """The rows to search: cells, distinct rows, or the rows themselves."""
        points, k, budget = self._points, self._k, self._budget
        rows, hidden_cost = points, 0.0
        size = stand_ins.cell_count(k, points.shape[1], self._level)
        if in_cells and stand_ins.is_compressible(points, size, self._rng):
            rows, hidden_cost = stand_ins.cells(points, size, self._dtype, self._rng)
        elif stand_ins.is_mergeable(points):
            rows = points.subsets.merged()
        if rows.count < k:
            return points
        if hidden_cost:
            budget.hidden_cost = hidden_cost
            budget.spend(min(budget.allowed / 2, 1.5 * points.timings(k).partition + 4e6))
        return rows

    def _growing_samples(self, rows: Resident) -> Iterator[_Stage]:
        """Samples that grow fourfold while passes are dear, and then all rows if they are not."""
        k, budget, whole = self._k, self._budget, rows.timings(self._k).partition
        affordable = budget.allowed / (1.3 * whole)
        # Centres fit the noise of a sample with few rows for each column. One Lloyd step on all
        # rows then does more than a larger sample would.
        is_noisy = min(affordable, 0.7) * rows.count < k * rows.values_per_row / 8
        self._owes_step = is_noisy and self._steps < 0 and affordable > 0.3
        if self._owes_step:
            affordable = min(affordable - 0.3, 0.7)
        affordable = max(affordable, 14 * k / rows.count)
        shares = [1.0 if affordable > 0.7 or whole < _CHEAP_PASS else affordable]
        dear = max(budget.allowed / 40, _CHEAP_PASS)
        while shares[0] * whole > dear and shares[0] * rows.count >= 12 * k:
            shares.insert(0, shares[0] / 4)
        for share in shares:
            sample = rows.subsets.sample(int(share * rows.count), self._rng) if share < 1 else rows
            until = budget.allowed if share == shares[-1] else 0
            if sample is not rows and sample.count >= k:
                # A sample with many rows for each centre can settle most of the structure.
                passes = min(max(1.7, sample.count / k / 35), 1.2 / share, 20)
                yield _Stage(sample, max(until, budget.spent + passes * share * whole), False)
            elif share == shares[-1]:
                yield self._whole(rows)

    def _whole(self, rows: Resident) -> _Stage:
        """The whole stand-in gets its few passes even if the samples have used up the budget."""
        needed = self._budget.spent + 0.82 * self._passes - self._kept
        return _Stage(rows, max(self._budget.allowed, needed), True)

    def _samples_before_batches(self) -> Iterator[_Stage]:
        """A sample settles the coarse structure, with what the batches leave of the budget."""
        points, k, budget = self._points, self._k, self._budget
        budget.allowed *= 0.7
        size = max(k * min(max(points.count / k / 8, 48), 400), 3000) * 1.6**self._steps
        size = min(size, points.count / 2)
        is_dear = size / points.count * points.timings(k).partition > budget.allowed / 12
        if is_dear and size > 40 * k:
            smaller = points.subsets.sample(int(size / 4), self._rng)
            if smaller.count >= k:
                yield _Stage(smaller, budget.allowed / 2, False)
        sample = points.subsets.sample(int(size), self._rng)
        yield _Stage(sample if sample.count >= k else points, budget.allowed, True)

    def _seed(self, rows: Resident) -> None:
        plain = 1.5 * rows.count * rows.timings(self._k).search + 25_000 * self._k
        greedy = (2 + math.log(self._k)) * plain
        # With few iterations to mend a poor start, or few rows that matter, a good one pays.
        can_mend = share_of_search(self._budget.most_sweeps) == 1 and not rows.has_uneven_weights
        quick = can_mend and greedy > self._budget.allowed / 4
        self._budget.spend(plain if quick else greedy / 2)
        self._centers = self._start(rows, self._k, self._rng, quick)

    def _start_in_two_levels(self, rows: Resident) -> None:
        budget, rng = self._budget, self._rng

        @np.errstate(all="ignore")
        def solver(part: Resident, count: int, rng: np.random.RandomState) -> tuple[Floats, Floats]:
            allowed = 5 * part.timings(count).partition
            own = Budget(allowed, 30, budget.most_sweeps, budget.monitor.silent(), 0)
            centers = self._start(part, count, rng, True)
            if own.monitor.is_late():
                return centers, np.ones(count)
            return Improver(part, centers, np.ones(count), own, rng, False).improve(allowed)

        count = math.isqrt(self._k)
        sample = rows.subsets.sample(min(rows.count, 256 * count), rng)
        coarse, _ = solver(sample, min(count, sample.count), rng)
        self._centers, self._sizes = two_level(rows, self._k, coarse, solver, rng)


def _is_lost_in_rounding(rows: Resident, centers: Floats) -> bool:
    """Sparse rows are weighed by dot products, which cancel if the rows are far from zero."""
    if not rows.is_sparse:
        return False
    lengths = (squared_lengths(centers.astype(np.float64)) * rows.tally(centers).weights).sum()
    return bool(0 < rows.cost(centers) < 1e-11 * lengths)
