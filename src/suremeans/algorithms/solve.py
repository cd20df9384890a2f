"""A whole fit: find a start that suits the rows, finish it, and keep the best of several runs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.allocation import summary_rows
from suremeans.algorithms.ending import Solution, finish, finish_together
from suremeans.algorithms.search.on_device import search_together
from suremeans.algorithms.search.stages import NO_DESCENT, Found, search
from suremeans.algorithms.seeding import starting_centers
from suremeans.algorithms.settings import DEFAULT_LEVEL, Settings
from suremeans.algorithms.sizes.start import final_tol_factor, limited_start
from suremeans.algorithms.sizes.trials import Trial, Trials
from suremeans.backends.limits import Limits
from suremeans.backends.protocol import OnDevice, Points, Resident, Stack, Streamed
from suremeans.progress import Listener, Monitor, Progress, StopReason
from suremeans.util.types import Floats

_ROWS_PER_CENTER, _LEAST_SUMMARY = 256, 1 << 16  # in the summary of a stream, at the default level


def solve(
    points: Resident | Streamed | OnDevice,
    settings: Settings,
    rng: RandomState,
    listener: Listener | None = None,
) -> Solution:
    limits = None
    if settings.limits_sizes:
        if points.is_streamed:
            raise ValueError(
                "Size limits need all rows at once. Load them into one array, or map one .npy file."
            )
        limits = Limits.checked(points.shape[0], settings.k, settings.size_min, settings.size_max)
    # The runs of a stream are those on its summary.
    is_once = points.is_streamed or (_is_exact(points, settings) and not limits)
    runs = 1 if is_once else settings.n_init
    monitor = Monitor(runs, settings.time_limit, listener)

    def run() -> Solution:
        monitor.report("start", math.nan, 0)
        if points.is_on_device:
            [found] = solve_together(points.stack, [settings], [rng], monitor)
        elif points.is_streamed:
            start = _Start(points, settings)
            found = start.or_better(_run_streamed(points, start.settings, rng, monitor), monitor)
        elif limits:
            found = _run_within(limits, points, settings, rng, monitor)
        else:
            start = _Start(points, settings)
            found = start.or_better(_run(points, start.settings, rng, monitor)[1], monitor)
        monitor.report("done", found.cost, 1, found.descent.n_iter - 1)
        return found

    best = run()
    while (
        best.descent.stop_reason != "optimal" and monitor.run + 1 < runs and not monitor.is_late()
    ):
        monitor.run += 1
        best = min(best, run(), key=lambda found: found.cost)
    if monitor.was_late and best.descent.stop_reason != "optimal":
        best = _because(best, "time_limit")
    return replace(best, history=tuple(monitor.history))


def _because(found: Solution, reason: StopReason) -> Solution:
    return replace(found, descent=replace(found.descent, stop_reason=reason))


class _Start:
    """A search may spoil given centres, on a stand-in or by untested moves. A descent cannot."""

    def __init__(self, points: Points, settings: Settings) -> None:
        self._points, self.settings, self._cost = points, settings, math.inf
        if callable(settings.init) and settings.level is not None:
            self._centers = points.metric.project(settings.init())
            self._cost = points.cost(self._centers)
            self.settings = replace(settings, init=self._centers.copy)

    def or_better(self, found: Solution, monitor: Monitor) -> Solution:
        if not found.cost > self._cost:
            return found
        # A named start has the clusters numbered by weight, as they are after a search.
        plain = replace(self.settings, init="random", effort="textbook")
        return finish(self._points, self._centers, plain, monitor)


def _truly_stopped(found: Solution, tol_factor: float) -> Solution:
    is_cut_short = tol_factor >= NO_DESCENT and found.descent.stop_reason == "tol"
    return _because(found, "effort") if is_cut_short else found


def _is_exact(rows: Resident | OnDevice, settings: Settings) -> bool:
    """Whether the best clustering without limits can be computed outright."""
    is_line = rows.shape[1] == 1 and not rows.metric.is_spherical
    return is_line and settings.level is not None and not rows.is_on_device


def _run(
    rows: Resident, settings: Settings, rng: RandomState, monitor: Monitor
) -> tuple[Floats, Solution]:
    """The start of a fit without limits, and its end."""
    rows.release()
    if _is_exact(rows, settings):
        centers = rows.optimal_centers(settings.k, settings.dtype)
        return centers, _because(finish(rows, centers, settings, monitor), "optimal")
    if settings.level is None:
        centers, tol_factor = starting_centers(rows, settings, rng), 1.0
    else:
        centers, tol_factor = search(rows, settings, rng, monitor)
    found = finish(rows, centers, replace(settings, tol=settings.tol * tol_factor), monitor)
    return centers, _truly_stopped(found, tol_factor)


def solve_together(
    stack: Stack,
    settings: Sequence[Settings],
    rngs: Sequence[RandomState],
    monitor: Monitor | None = None,
) -> list[Solution]:
    """One run for each problem of a stack. The settings differ only in their `init`."""
    clock = monitor or Monitor(1, None, None)

    def solver(rows: Resident, settings: Settings, rng: RandomState) -> Floats:
        in_time = replace(settings, time_limit=clock.seconds_left())
        return solve(rows, in_time, rng, _as_search(clock, share=0.5)).centers

    starts = list(map(_Start, stack.problems, settings, strict=True))
    settings = [start.settings for start in starts]
    if settings[0].level is None:
        jobs = zip(stack.problems, settings, rngs, strict=True)
        found = [Found(starting_centers(*job), tol_factor=1) for job in jobs]
    else:
        found = search_together(stack, settings, rngs, clock, solver)
    pairs = zip(settings, found, strict=True)
    settings = [replace(own, tol=own.tol * factor) for own, (_, factor) in pairs]
    ends = finish_together(stack, [centers for centers, _ in found], settings, clock)
    solutions = []
    for rows, start, (_, factor), end in zip(stack.problems, starts, found, ends, strict=True):
        end = start.or_better(_truly_stopped(end, factor), clock)
        solutions.append(replace(end, descent=replace(end.descent, centers=rows.kept(end.centers))))
    return solutions


def _run_within(
    limits: Limits, rows: Resident, settings: Settings, rng: RandomState, monitor: Monitor
) -> Solution:
    """Fit without the limits first, in at most half the time. That stands if it meets them."""
    unlimited = Monitor(1, monitor.seconds_left() / 2, _as_search(monitor, share=0.25))
    centers, free = _run(rows, settings, rng, unlimited)
    grouping = rows.grouping(rows.nearest(free.centers), limits.k)
    if not limits.displaced(grouping.sizes):
        monitor.was_late = unlimited.was_late
        return free
    rows.release()

    prices: Floats = np.zeros(limits.k)
    if (level := settings.level) is not None:
        trials = Trials(rows, limits, settings.max_iter, rng, monitor)
        best = limited_start(trials, Trial(free.cost, free.centers, prices, grouping), level)
        centers, prices = best.centers, best.prices
        factor = centers.size * final_tol_factor(trials, level)
        settings = replace(settings, tol=settings.tol * factor)
    points = rows.limited(limits, prices, monitor.is_late)
    found = finish(points, centers, settings, monitor, points.settle)
    return replace(found, free_cost=min(free.cost, found.cost))


def _run_streamed(
    stream: Streamed, settings: Settings, rng: RandomState, monitor: Monitor
) -> Solution:
    """One pass takes a summary, which is fitted as resident rows. A few Lloyd passes follow."""
    steps = (settings.level or DEFAULT_LEVEL) - DEFAULT_LEVEL

    def start() -> list[Floats]:
        if settings.keeps_numbers and callable(settings.init):
            return [settings.init()]
        wanted = int(max(_ROWS_PER_CENTER * settings.k, _LEAST_SUMMARY) * 1.5**steps)
        summary = summary_of(stream, wanted, settings, rng)
        dtype = summary.precision if isinstance(settings.init, str) else settings.dtype
        on_summary = replace(settings, dtype=dtype, time_limit=monitor.seconds_left())
        found = solve(summary, on_summary, rng, _as_search(monitor, share=0.5))
        return [found.centers.astype(settings.dtype)]

    [centers] = stream.remembered(f"start {settings.k}", start)
    if settings.level is None:
        return finish(stream, centers, settings, monitor)
    # Passes are dear. At the default level and tol, they end once one would gain under 0.03%.
    max_iter = min(settings.max_iter, math.ceil(10 * 1.7**steps))
    tol = settings.tol * (3 * centers.size * 3.0**-steps)
    found = finish(stream, centers, replace(settings, max_iter=max_iter, tol=tol), monitor)
    is_cut_short = found.descent.stop_reason == "max_iter" and max_iter < settings.max_iter
    return _because(found, "effort") if is_cut_short else found


def summary_of(
    stream: Streamed | OnDevice, wanted: int, settings: Settings, rng: RandomState
) -> Resident | OnDevice:
    """As many of the rows wanted as can be fitted within the stream's memory limit."""
    wanted = min(wanted, stream.shape[0])
    if stream.is_on_device:
        return stream.summary(wanted, rng)
    return stream.summary(
        summary_rows(stream.footprint, wanted, settings, stream.memory_limit), rng
    )


def _as_search(monitor: Monitor, share: float) -> Listener | None:
    """Reports a fit within the fit as this share of its search."""

    def tell(event: Progress) -> None:
        if event.stage != "start":
            monitor.report("search", event.cost, share * event.fraction)

    return tell if monitor.listener else None
