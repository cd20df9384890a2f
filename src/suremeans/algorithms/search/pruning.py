"""Open more clusters than are wanted, let the rows settle, and close those that are missed least.

What closing a cluster would cost is known from its rows' second choices. What opening one would
save can only be guessed, so guesses are made freely, and the poor ones are closed again.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search.levels import Level, Report
from suremeans.backends.protocol import Resident, RoughClusters
from suremeans.util.types import Floats, Integers

_GROWTH = 3  # of the number of clusters, from one round to the next
_ROWS_PER_DRAW = 12  # that are visited before each round
_MOST_MET = 700  # centres that rows meet while their number grows; the others are found nearby
_STIRRED, _MOMENTUM = 0.3, 0.7
_CAUTION = 0.1  # see `_faults`
_GOOD_GAIN = 0.1  # of one cluster's cost: what a breath must gain to earn another


def _grow(clusters: RoughClusters, n: int, count: int, is_late: Callable[[], bool]) -> None:
    rounds = max(2, math.ceil(math.log(count / 8, _GROWTH)))
    goals = [math.ceil(count / _GROWTH**later) for later in range(rounds, -1, -1)]
    for goal, following in zip(goals, [*goals[1:], math.inf], strict=True):
        clusters.open(goal - clusters.count)
        is_small = following <= _MOST_MET
        visited = min(n, max(_ROWS_PER_DRAW * following, 1000)) if is_small else n
        clusters.step(int(visited), goal <= _MOST_MET, 0, 0)
        clusters.appraise()


def pruned(
    rows: Resident,
    k: int,
    start: Floats | None,
    level: Level,
    rng: RandomState,
    is_late: Callable[[], bool],
    report: Report,
) -> RoughClusters:
    """At most k clusters, and fewer only if nearly every row lies on a centre."""
    n, room = rows.count, k + 2 + int(level.surplus * k)
    clusters = rows.rough_clusters(room, rng)
    if start is None:
        _grow(clusters, n, room - (room - k) // 4, is_late)
    else:
        clusters.start(start)
        clusters.step(n, True, 0, 0)
    full_steps = level.full_steps - (start is not None or room <= _MOST_MET)
    if start is None:
        clusters.open(room - clusters.count)
    cost = _settle(clusters, n, k, level.steps - 1, full_steps, _STIRRED, is_late, report)

    for breath in range(k + level.breaths):
        faults = _faults(*clusters.appraise()[:2]) + k - clusters.count
        if not (faults or breath < level.breaths) or not cost > 0 or is_late():
            break
        clusters.open(min(max(3 * faults, 2 + k // 20), room - k) + k - clusters.count)
        before, cost = cost, _settle(clusters, n, k, 3, 0, 0, is_late, lambda cost, _: report(cost, 1))
        if breath >= level.breaths and not cost < before * (1 - _GOOD_GAIN / k):
            break
    return clusters


def _settle(
    clusters: RoughClusters,
    n: int,
    k: int,
    steps: int,
    full_steps: int,
    stirred: float,
    is_late: Callable[[], bool],
    report: Report,
) -> float:
    """Close the extra clusters during the first half of the steps. Returns the cost."""
    closing, cost = max(1, steps // 2), math.inf
    is_full = np.zeros(steps, bool)
    is_full[np.linspace(0, steps - 1, max(full_steps, 0) + 2)[1:-1].astype(int)] = True
    for step in range(steps):
        if is_late():
            break
        left = 1 - (step + 1) / steps
        clusters.step(n, bool(is_full[step]), stirred * left, _MOMENTUM if left else _MOMENTUM / 2)
        if step < closing or not left:
            appraisal = clusters.appraise()
            report(cost := float(appraisal[0].sum()), 1 - left)
            extra = clusters.count - k
            _close(clusters, extra if step + 1 >= closing else math.ceil(extra * 2 / (closing - step + 1)), appraisal)
    _close(clusters, clusters.count - k, None)
    return cost


def _close(
    clusters: RoughClusters, count: int, appraisal: tuple[Floats, Floats, Integers] | None
) -> None:
    while count > 0:
        _, removal_costs, second_choices = appraisal or clusters.appraise()
        closed, spared, seconds = [], set(), second_choices.tolist()
        is_closed = [False] * len(seconds)
        for cluster in removal_costs.argsort(kind="stable")[: 2 * count + 1].tolist():
            if seconds[cluster] == cluster:  # it has no rows, or they know no other
                second_choices[cluster] = seconds[cluster] = (cluster + 1) % len(seconds)
            # Of two neighbours, each is cheap to close only while the other stays.
            if len(closed) < count and cluster not in spared and not is_closed[seconds[cluster]]:
                closed.append(cluster)
                spared.add(seconds[cluster])
                is_closed[cluster] = True
        clusters.close(np.array(closed), second_choices)
        count, appraisal = count - len(closed), None


def _faults(costs: Floats, removal_costs: Floats) -> int:
    """How many clusters cost so much, and others are missed so little, that a swap should pay.

    Both are compared with the usual. That cancels the share of a cluster's cost that a split can
    save, which depends on the dimension.
    """
    pairs = len(costs) // 2
    removals, dearest = np.sort(removal_costs), np.sort(costs)[::-1]
    gains = dearest[:pairs] * (_CAUTION * len(dearest) / (dearest.sum() or 1))
    return int(np.count_nonzero(removals[:pairs] < gains * removals[pairs]))
