"""A whole fit of a stream: one pass for a summary, a search on that, and a few Lloyd passes."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from suremeans.algorithms.lloyd import lloyd
from suremeans.algorithms.search.budget import DEFAULT_LEVEL
from suremeans.algorithms.solve import Outcome, Settings, falling_weight, solve, watcher
from suremeans.backends.cpu import METRICS
from suremeans.backends.cpu.rows import rows_of
from suremeans.backends.cpu.shard import require_representable
from suremeans.backends.memory import FitOptions
from suremeans.backends.streamed import block_tasks
from suremeans.backends.streamed.checkpoint import Checkpoint, afresh
from suremeans.backends.streamed.points import StreamedPoints
from suremeans.backends.streamed.stream import Stream
from suremeans.backends.streamed.summary import summarise
from suremeans.progress import Listener, Monitor, Progress
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

_ROWS_PER_CENTER = 256  # in the summary, at the default level
_LEAST_SUMMARY = 1 << 16


def solve_streamed(
    stream: Stream,
    settings: Settings,
    rng: np.random.RandomState,
    listener: Listener | None = None,
    checkpoint: Checkpoint | None = None,
) -> Outcome:
    """No row is labelled: that takes one more pass, of `block_tasks.labels`."""
    if settings.size_min or settings.size_max:
        raise ValueError(
            "Size limits need all rows at once. Load them into one array, or map one .npy file."
        )
    monitor, level = Monitor(1, settings.time_limit, listener), settings.level
    monitor.report("start", math.nan, 0)
    recall = checkpoint.recall if checkpoint else afresh
    if checkpoint:
        digests = stream.over_sources(partial(block_tasks.digest, stream.reader))
        checkpoint.require_same({"data": digests})
    [centers] = recall(f"start {settings.k}", lambda: [_start(stream, settings, rng, monitor)])

    points, max_iter, tol = StreamedPoints(stream, recall), settings.max_iter, settings.tol
    if level is not None:
        # At the default level and tol, the passes end once one would gain under 0.03%.
        steps = level - DEFAULT_LEVEL
        max_iter = min(max_iter, math.ceil(10 * 1.7**steps))
        tol *= 3 * centers.size * 3.0**-steps
    on_iteration = watcher(points, monitor, searched=level is not None)
    descent = lloyd(points, centers, max_iter, tol, on_iteration, searched=level is not None)
    cost = points.cost(descent.centers)
    require_representable(cost)
    if not settings.keeps_numbers:
        order = falling_weight(descent.centers, descent.weights)
        descent = replace(descent, centers=descent.centers[order], weights=descent.weights[order])
    monitor.report("done", cost, 1, descent.n_iter - 1)
    return Outcome(cost, descent, tuple(monitor.history))


def _start(
    stream: Stream, settings: Settings, rng: np.random.RandomState, monitor: Monitor
) -> Floats:
    """The best centres for a summary."""
    level, (n, _) = settings.level, stream.shape
    if not isinstance(settings.init, str) and level is None:
        return settings.init()
    wanted = max(_ROWS_PER_CENTER * settings.k, _LEAST_SUMMARY)
    wanted = int(wanted * 1.5 ** ((level or DEFAULT_LEVEL) - DEFAULT_LEVEL))
    footprint = stream.footprint.following(FitOptions(level, settings.max_iter))
    size = footprint.summary_rows(min(wanted, n), stream.limit)
    X, weights = summarise(stream, size, rng.randint(2**31))

    def tell(event: Progress) -> None:
        if event.stage != "start":
            monitor.report("search", event.cost, 0.5 * event.fraction)

    threads = Threads(stream.n_threads)
    shard = METRICS[stream.reader.metric](rows_of(X, threads), weights, threads, reused=True)
    on_summary = replace(settings, time_limit=monitor.seconds_left())
    if isinstance(settings.init, str):
        on_summary = replace(on_summary, dtype=shard.rows.dtype)
    found = solve(shard, on_summary, rng, tell if monitor.listener else None)
    return found.centers.astype(settings.dtype)
