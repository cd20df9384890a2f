"""A whole fit: search or seed, descend, number the clusters, and keep the best of several runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from suremeans.algorithms.lloyd import Descent, Points, assign, lloyd
from suremeans.algorithms.search.budget import DEFAULT_LEVEL
from suremeans.algorithms.search.plan import Task, search
from suremeans.algorithms.seeding import SEEDINGS
from suremeans.algorithms.seeding.d_squared import d_squared
from suremeans.algorithms.sizes.start import final_tol_factor, limited_start
from suremeans.algorithms.sizes.trials import Trial, Trials
from suremeans.backends.cpu.limited import LimitedPoints
from suremeans.backends.cpu.one_column import optimal_centers
from suremeans.backends.cpu.rows import NotFiniteError, numbered
from suremeans.backends.cpu.shard import TOO_LARGE, Shard, require_representable
from suremeans.backends.limits import Limits
from suremeans.progress import Listener, Monitor, Progress
from suremeans.util.types import Floats, Integers, Labels

Effort = int | Literal["auto", "textbook"]


def level_of(effort: Effort, is_seeded: bool) -> int | None:
    """The level of the search, or None for no search."""
    if effort == "auto":
        return DEFAULT_LEVEL if is_seeded else None
    return None if effort == "textbook" else int(effort)


@dataclass(frozen=True)
class Settings:
    k: int
    init: str | Callable[[], Floats]  # the name of a seeding, or a source of centres
    dtype: np.dtype[np.floating]  # of the centres
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    effort: Effort = "auto"
    time_limit: float | None = None
    size_min: int | None = None
    size_max: int | None = None

    @property
    def level(self) -> int | None:
        return level_of(self.effort, isinstance(self.init, str))

    @property
    def keeps_numbers(self) -> bool:
        """Whether clusters keep the numbers of the given centres, rather than go by weight."""
        return self.level is None and not isinstance(self.init, str)


@dataclass(frozen=True)
class Outcome:
    cost: float
    descent: Descent
    history: tuple[Progress, ...]

    @property
    def centers(self) -> Floats:
        return self.descent.centers


@dataclass(frozen=True)
class Solution(Outcome):
    labels: Labels


def solve(
    shard: Shard, settings: Settings, rng: np.random.RandomState, listener: Listener | None = None
) -> Solution:
    n, limits = shard.rows.shape[0], None
    if settings.size_min or settings.size_max is not None:
        limits = Limits.checked(n, settings.k, settings.size_min, settings.size_max)
    runs = 1 if _is_exact(shard, settings) and limits is None else settings.n_init
    monitor = Monitor(runs, settings.time_limit, listener)

    def run() -> Solution:
        shard.forget()
        monitor.report("start", math.nan, 0)
        if limits is None:
            found = _descend(shard, settings, *_start(shard, settings, rng, monitor), monitor)
        else:
            found = _run_within(limits, shard, settings, rng, monitor)
        require_representable(found.cost)
        monitor.report("done", found.cost, 1, found.descent.n_iter - 1)
        return found

    best = run()
    while (
        best.descent.stop_reason != "optimal" and monitor.run + 1 < runs and not monitor.is_late()
    ):
        monitor.run += 1
        best = min(best, run(), key=lambda found: found.cost)
    if monitor.was_late and best.descent.stop_reason != "optimal":
        best = replace(best, descent=replace(best.descent, stop_reason="time_limit"))
    return replace(best, history=tuple(monitor.history))


def _is_exact(shard: Shard, settings: Settings) -> bool:
    """Whether the best clustering without limits can be computed outright."""
    is_line = shard.rows.shape[1] == 1 and shard.metric.name == "euclidean"
    return is_line and settings.level is not None


def _start(
    shard: Shard, settings: Settings, rng: np.random.RandomState, monitor: Monitor
) -> tuple[Floats, float]:
    """The centres to descend from, and the `tol` for that descent."""
    k, level, tol = settings.k, settings.level, settings.tol

    def start(rows: Shard, k: int, rng: np.random.RandomState, quick: bool = False) -> Floats:
        if not isinstance(settings.init, str):
            return settings.init()
        if quick and settings.init == "k-means++":
            seeds = d_squared(rows, k, rng, trials=1)
        else:
            seeds = SEEDINGS[settings.init](rows, k, rng)
        return rows.rows.take(seeds).astype(settings.dtype, copy=False)

    if level is None:
        centers = start(shard, k, rng)
    elif _is_exact(shard, settings):
        centers = optimal_centers(shard, k, settings.dtype)
    else:
        is_seeded = isinstance(settings.init, str)
        task = Task(k, settings.dtype, start, level, settings.max_iter, is_seeded)
        try:
            found = search(shard, task, rng, monitor)
        except NotFiniteError:  # its place may be one in a summary
            shard.rows.require_finite(numbered(0, shard.rows.shape[0]))
            raise ValueError(TOO_LARGE) from None
        centers, tol = found.centers, tol * found.tol_factor
    return centers, tol


def _descend(
    shard: Shard, settings: Settings, centers: Floats, tol: float, monitor: Monitor
) -> Solution:
    searched = settings.level is not None
    on_iteration = watcher(shard, monitor, searched=searched)

    def descend(centers: Floats, max_iter: int) -> Descent:
        return lloyd(shard, centers, max_iter, tol, on_iteration, searched=searched)

    descent = descend(centers, settings.max_iter)
    if not settings.keeps_numbers:
        descent = _number_by_weight(shard, descent, settings.max_iter, descend)
    if _is_exact(shard, settings):
        descent = replace(descent, stop_reason="optimal")
    nearest = shard.nearest(descent.centers)
    return Solution(nearest.cost, descent, (), nearest.labels)


def _run_within(
    limits: Limits, shard: Shard, settings: Settings, rng: np.random.RandomState, monitor: Monitor
) -> Solution:
    """Fit without the limits first, in at most half the time. That stands if it meets them."""

    def tell(event: Progress) -> None:
        monitor.report("search", event.cost, event.fraction / 4)

    unlimited = Monitor(1, monitor.seconds_left() / 2, tell if monitor.listener else None)
    centers, tol = _start(shard, settings, rng, unlimited)
    free = _descend(shard, settings, centers, tol, unlimited)
    if not limits.displaced(free.labels):
        monitor.was_late = unlimited.was_late
        return free
    require_representable(free.cost)
    shard.forget()

    level, max_iter, tol = settings.level, settings.max_iter, settings.tol
    prices: Floats = np.zeros(limits.k)
    if level is not None:
        trials = Trials(shard, limits, max_iter, rng, monitor)
        found = limited_start(trials, Trial(free.cost, free.centers, prices, free.labels), level)
        centers, prices = found.centers, found.prices
        tol *= centers.size * final_tol_factor(trials, level)
    points, searched = LimitedPoints(shard, limits, monitor.is_late, prices), level is not None
    on_iteration = watcher(points, monitor, searched=searched)
    descent = lloyd(points, centers, max_iter, tol, on_iteration, searched=searched)
    best = points.cheapest(descent.centers)

    centers, weights = descent.centers, points.tally(descent.centers).weights
    order = np.arange(limits.k) if settings.keeps_numbers else falling_weight(centers, weights)
    descent = replace(descent, centers=centers[order], weights=weights[order])
    return Solution(best.cost, descent, (), order.argsort().astype(np.int32)[best.labels])


def watcher(points: Points, monitor: Monitor, *, searched: bool) -> Callable[[Floats], bool]:
    """Reports each of Lloyd's iterations, and says when time is up."""
    iterations, before = itertools.count(), 0.9 * searched

    def on_iteration(centers: Floats) -> bool:
        iteration = next(iterations)
        if monitor.listener:  # the cost may take a pass of its own
            fraction = before + (1 - before) * iteration / (iteration + 30)
            monitor.report("lloyd", points.cost(centers), fraction, iteration)
        return monitor.is_late()

    return on_iteration


def _number_by_weight(
    shard: Shard, descent: Descent, max_iter: int, descend: Callable[[Floats, int], Descent]
) -> Descent:
    """Put the heaviest cluster first.

    A row halfway between two centres then goes to the new lower number, which changes the weights
    and the means. Each round moves weight to heavier clusters or lowers the cost, so this ends.
    """
    while True:
        order = falling_weight(descent.centers, descent.weights)
        if (order[1:] > order[:-1]).all():
            return descent
        expected = descent.weights[order]
        centers, tally = assign(shard, shard.renumber(order))
        descent = replace(descent, centers=centers, weights=tally.weights)
        left = max_iter - descent.n_iter
        if descent.stop_reason == "converged" and left and (descent.weights != expected).any():
            more = descend(centers, left)
            descent = replace(more, n_iter=descent.n_iter + more.n_iter)


def falling_weight(centers: Floats, weights: Floats) -> Integers:
    """Equal weights go in the order of their centres' coordinates."""
    order = np.argsort(-weights, kind="stable")
    if (np.diff(weights[order]) < 0).all():
        return order
    # Bytes that sort as the numbers do, so that a million columns are still one key.
    bits = (centers + 0.0).view(f"i{centers.itemsize}")
    keys = np.where(bits < 0, ~bits, bits ^ np.iinfo(bits.dtype).min).astype(f">i{bits.itemsize}")
    return np.lexsort((keys.view(f"S{keys[0].nbytes}")[:, 0], -weights))
