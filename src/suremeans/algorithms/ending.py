"""How every fit ends: Lloyd's steps on all rows, the numbering of the clusters, and the cost."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from suremeans.algorithms.lloyd import Descent, Steps, assign, completed, descending
from suremeans.algorithms.settings import Settings
from suremeans.backends.protocol import Clusters, Points, Stack
from suremeans.progress import Monitor, Progress
from suremeans.util.errors import require_representable
from suremeans.util.types import Floats, Integers

_MOST_HURRIED = 1 << 18  # values in the centres
_LEADING_COLUMNS = 3


@dataclass(frozen=True)
class Solution:
    points: Points  # whose labels for the centres have this cost: under size limits, not the rows'
    descent: Descent
    cost: float
    history: tuple[Progress, ...] = ()
    free_cost: float | None = None  # of a fit without size limits, if it did not meet them

    @property
    def centers(self) -> Floats:
        return self.descent.centers


def finish(
    points: Points,
    centers: Floats,
    settings: Settings,
    monitor: Monitor,
    settle: Callable[[Floats], Clusters] | None = None,
) -> Solution:
    """Descend from these centres. `settle` has the last word on the labels."""
    return completed(_finishing(points, centers, settings, monitor, settle))


def finish_together(
    stack: Stack, starts: Sequence[Floats], settings: Sequence[Settings], monitor: Monitor
) -> list[Solution]:
    """The same for each problem of a stack, in step with the others."""
    jobs = zip(stack.problems, starts, settings, strict=True)
    # The host would take longer over the momentum of many centres than the device over a pass.
    hurries = starts[0].size <= _MOST_HURRIED
    running = {at: _finishing(*job, monitor, hurries=hurries) for at, job in enumerate(jobs)}
    asked, found = list(starts), {}
    while running:
        for at, steps in list(running.items()):
            try:
                asked[at] = next(steps)
            except StopIteration as end:
                found[at], asked[at] = end.value, end.value.centers
                del running[at]
        stack.prepare(asked)
    return [found[at] for at in range(len(starts))]


def _finishing(
    points: Points,
    centers: Floats,
    settings: Settings,
    monitor: Monitor,
    settle: Callable[[Floats], Clusters] | None = None,
    hurries: bool = True,
) -> Steps[Solution]:
    searched, iterations = settings.level is not None, itertools.count()

    def is_late(centers: Floats) -> bool:
        iteration, before = next(iterations), 0.9 * searched
        if monitor.listener:  # the cost may take a pass of its own
            fraction = before + (1 - before) * iteration / (iteration + 30)
            monitor.report("lloyd", points.cost(centers), fraction, iteration)
        return monitor.is_late()

    def descend(centers: Floats, max_iter: int) -> Steps[Descent]:
        return descending(
            points, centers, max_iter, settings.tol, is_late, searched=searched, hurries=hurries
        )

    descent = yield from descend(centers, settings.max_iter)
    if settle:
        descent = replace(descent, weights=settle(descent.centers).weights)

    # The heaviest cluster comes first. A row halfway between two centres then goes to the new
    # lower number, which changes the weights and the means, so this may take several rounds. Each
    # moves weight to heavier clusters or lowers the cost, so they end.
    while not settings.keeps_numbers:
        order = _falling_weight(descent.centers, descent.weights)
        if (order[1:] > order[:-1]).all():
            break
        expected, left = descent.weights[order], settings.max_iter - descent.n_iter
        renumbered = points.renumber(descent.centers, order)
        centers, tally = yield from assign(points, renumbered)
        descent = replace(descent, centers=centers, weights=tally.weights)
        if np.array_equal(descent.weights, expected):
            if centers is renumbered:
                break
        elif descent.stop_reason == "converged" and left:
            more = yield from descend(centers, left)
            descent = replace(more, n_iter=descent.n_iter + more.n_iter)
    require_representable(cost := points.cost(descent.centers))
    return Solution(points, descent, cost)


def _falling_weight(centers: Floats, weights: Floats) -> Integers:
    """Equal weights go in the order of their centres' coordinates, and then of their numbers."""
    order, is_tied = np.argsort(-weights), np.zeros(len(weights) + 1, bool)
    is_tied[1:-1] = np.diff(weights[order]) == 0  # each place with the one before
    # The first columns nearly always settle it, and sorting by all takes long.
    for column in centers.T[:_LEADING_COLUMNS]:
        if not is_tied.any():
            return order
        places = np.flatnonzero(is_tied[:-1] | is_tied[1:])
        values, ranks = column[order[places]], np.empty_like(places)
        ranks[values.argsort()] = np.arange(len(places))
        moves = np.argsort((~is_tied[places]).cumsum() * len(places) + ranks)
        order[places], values = order[places[moves]], values[moves]
        is_tied[places[1:]] &= values[1:] == values[:-1]
    places = np.flatnonzero(is_tied[:-1] | is_tied[1:])
    tied = np.sort(order[places])
    order[places] = tied[np.lexsort((_as_keys(centers[tied]), -weights[tied]))]
    return order


def _as_keys(rows: Floats) -> NDArray[np.bytes_]:
    """Bytes that sort as the numbers do, so that a million columns are still one key."""
    bits = (rows + 0.0).view(f"i{rows.itemsize}")
    keys = np.where(bits < 0, ~bits, bits ^ np.iinfo(bits.dtype).min).astype(f">i{bits.itemsize}")
    return keys.view(f"S{rows.shape[1] * rows.itemsize}")[:, 0]
