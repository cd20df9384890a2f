"""The search for rows on a GPU, where all rows move at once and no move can be tested and undone.

Many centres are found by such steps alone. The centres are grouped into cells, and each row meets
only those in its few nearest cells. Meanwhile centres that are cheap to lose split costly clusters.

Where centres are few, each matters too much to move untested. So the device first makes many more,
by D² seeding and one Lloyd step, and the usual search selects k for those weighted means.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search.stages import NO_DESCENT, Found
from suremeans.algorithms.seeding import starting_centers
from suremeans.algorithms.seeding.d_squared import cover
from suremeans.algorithms.settings import DEFAULT_LEVEL, Settings
from suremeans.backends.protocol import OnDevice, Resident, Rough, Stack
from suremeans.progress import Monitor
from suremeans.util.types import Floats, Integers

# Fits the weighted means on the host.
type Solver = Callable[[Resident, Settings, RandomState], Floats]


class Level(NamedTuple):
    rounds: int  # each of which groups the centres into cells afresh
    steps: int  # in a round
    probes: int  # the cells that a row visits
    cell: int  # the centres in one, on average


LEVELS = {
    1: Level(2, 3, 2, 128),
    2: Level(2, 4, 4, 128),
    3: Level(3, 4, 4, 128),
    4: Level(5, 4, 6, 128),
    5: Level(10, 4, 8, 128),
    6: Level(20, 4, 8, 256),
    7: Level(30, 6, 8, 256),
    8: Level(40, 7, 8, 512),
    9: Level(40, 7, 8, 2048),
}
_MOST_SELECTED = 128  # centres at the default level, and twice as many at each level above
_LEAST_OVERSAMPLED = 1024
_CAUTION = 0.35  # see `Appraisal.promising`
_CALM_STEPS = 2  # the last ones, which make no swaps


def search_together(
    stack: Stack,
    settings: Sequence[Settings],
    rngs: Sequence[RandomState],
    monitor: Monitor,
    solver: Solver,
) -> list[Found]:
    """The settings differ only in their `init`."""
    first, (n, d) = settings[0], stack.problems[0].shape
    above = (first.level or DEFAULT_LEVEL) - DEFAULT_LEVEL
    jobs = list(zip(stack.problems, settings, rngs, strict=True))
    selects = above >= 0 and first.k <= _MOST_SELECTED << above and not monitor.is_late()
    tol_factor = descent_tol_factor(first.k, d, first.k / n, above)

    starts = None
    if selects:
        starts = [_selected(*job, solver) for job in jobs]
        if n <= _oversampled(first):  # the rows themselves have been searched
            return [Found(centers, tol_factor) for centers in starts]
    elif first.init != "k-means++":  # whose k steps would take longer than the whole search
        starts = [starting_centers(rows, own, rng) for rows, own, rng in jobs]
    seeds = np.array([rng.randint(2**31) for rng in rngs])
    moved = _moved(stack, first, seeds, starts, monitor, swaps=not selects)
    monitor.report("search", sum(rough.cost for rough in moved), 0.9)

    found = []
    for number, ((rows, own, rng), rough) in enumerate(zip(jobs, moved, strict=True)):
        if selects and starts:
            is_better = rough.cost < rows.cost(starts[number])
            found.append(Found(rough.centers if is_better else starts[number], tol_factor))
        elif rough.is_blurred:
            found.append(Found(_selected(rows, own, rng, solver), tol_factor))
        else:
            found.append(Found(rough.centers, tol_factor if above >= 0 else NO_DESCENT))
    return found


def descent_tol_factor(k: int, d: int, centers_per_row: float, levels_above: int) -> float:
    """By how much `tol` is loosened for Lloyd's steps after the search.

    Their shift is a sum over all d·k coordinates, whose noise grows as clusters get fewer rows.
    Each level above the default is stricter.
    """
    by_level = (25.0 if levels_above < 0 else 4.0) ** -levels_above
    return d * k * min(max(0.25, 300 * centers_per_row), 3) * by_level


def _moved(
    stack: Stack,
    settings: Settings,
    seeds: Integers,
    starts: Sequence[Floats] | None,
    monitor: Monitor,
    *,
    swaps: bool,
) -> list[Rough]:
    level, k = LEVELS[settings.level or DEFAULT_LEVEL], settings.k
    crowd, steps = stack.crowd(k, seeds, starts), min(level.rounds * level.steps, settings.max_iter)
    # Beyond 2√k cells, finding a row's nearest would take longer than visiting them.
    cells = min(k // level.cell, round(2 * math.sqrt(k)))
    for step in range(steps):
        if step % level.steps == 0 and cells >= 2 * level.probes:
            crowd.regroup(cells, level.probes)
        if step == steps - 1 or monitor.is_late():  # the last step is made by `found`
            break
        crowd.step(_CAUTION * (swaps and step < steps - _CALM_STEPS))
    return crowd.found(settings.dtype)


def _oversampled(settings: Settings) -> int:
    growth = 1.5 ** max(0, (settings.level or DEFAULT_LEVEL) - DEFAULT_LEVEL)
    return max(4 * settings.k, int(max(16 * min(settings.k, 256), _LEAST_OVERSAMPLED) * growth))


def _selected(rows: OnDevice, settings: Settings, rng: RandomState, solver: Solver) -> Floats:
    if rows.count <= (size := _oversampled(settings)):
        ids = np.sort(rows.subsets.distinct(rows.count, rng))
        means, weights = rows.take(ids), rows.weights_of(ids)
    else:
        centers = rows.take(np.array(cover(rows, size, rng).chosen))
        tally = rows.tally(centers)
        means, weights = tally.means(centers), tally.weights
        if rows.metric.is_spherical:  # it is the sum of a cluster's rows that pulls on a centre
            weights = weights * np.linalg.norm(means, axis=1)
    if np.count_nonzero(weights) <= settings.k:
        return np.resize(means, (settings.k, means.shape[1])).astype(settings.dtype)
    return solver(rows.on_host(means, weights), replace(settings, n_init=1), rng)
