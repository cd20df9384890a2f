"""Open more clusters than are wanted, let the rows settle, and close those that are missed least.

What closing a cluster would cost is known from its rows' second choices. What opening one would
save can only be guessed, so guesses are made freely, and the poor ones are closed again.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search.levels import Level, Report
from suremeans.backends.protocol import Resident, RoughClusters, Step
from suremeans.util.types import Floats, Integers

_GROWTH = 3  # of the number of clusters, from one round of draws to the next
_ROWS_PER_DRAW, _FEWEST_ROWS = 12, 1000  # that are visited before a round
_MOST_MET = 700  # centres that all rows meet at first; the others are found nearby
_STIRRED, _MOMENTUM = 0.45, 1.0  # at first; both fall to the last step
_SMALL = 60  # rows, in a cluster whose every row is near a border
_PLENTY = 300  # rows for each cluster, which are enough to tell which to close
_LEAST_SHARE, _MOST_EXTRA_STEPS = 0.25, 0.75
_WHOLE_EVERY = 4  # steps, one visits all rows
_CAUTION = 0.1  # see `_faults`
_NEARLY = 1.3  # times a removal cost, that counts as no dearer
_DRAWS_PER_FAULT = 6
_GOOD_GAIN = 0.1  # of one cluster's cost: what a breath must gain to earn another
_LEAST_STAKE = 5e-4  # of the cost, that rows would add in their next clusters


def oversampled(rows: Resident, count: int, level: Level, rng: RandomState) -> Resident:
    """The means of about this many clusters of a part of the rows."""
    clusters = rows.rough_clusters(count, rng)
    n = min(rows.count, int(_SMALL * count * max(level.cells, 1)))
    _grow(clusters, n, count)
    clusters.step(Step(n))
    return clusters.summary()


def _grow(clusters: RoughClusters, n: int, count: int) -> None:
    """Open clusters in rounds of D² draws. The last rounds visit `n` rows."""
    rounds = max(2, math.ceil(math.log(count / 8, _GROWTH)))
    goals = [math.ceil(count / _GROWTH**later) for later in range(rounds, -1, -1)]
    for goal, following in zip(goals, [*goals[1:], math.inf], strict=True):
        clusters.open(goal - clusters.count)
        visited = max(_ROWS_PER_DRAW * following, _FEWEST_ROWS) if following <= _MOST_MET else n
        clusters.step(Step(int(min(visited, n)), meets_all=goal <= _MOST_MET))
        clusters.appraise()


class Pruner:
    """It ends with k clusters, or with fewer if nearly every row lies on a centre."""

    def __init__(
        self,
        rows: Resident,
        k: int,
        level: Level,
        rng: RandomState,
        is_late: Callable[[], bool],
        report: Report,
    ) -> None:
        self._n, self._k, self._level, self._is_late, self._report = (
            rows.count,
            k,
            level,
            is_late,
            report,
        )
        self._room = k + 2 + int(level.surplus * k)
        self.clusters = rows.rough_clusters(self._room, rng)
        # Large clusters drift for longer, but few of their rows need a visit.
        self._share = min(max(math.sqrt(_SMALL * k / rows.count), _LEAST_SHARE), 1)
        self._cost, self._is_idle = math.inf, False

    def run(self, start: Floats | None, *, is_chosen: bool) -> None:
        """A start that was chosen among many gets extra clusters only where a fault shows."""
        clusters, level, k, room = self.clusters, self._level, self._k, self._room
        steps = round(level.steps * (1 + min(1 / self._share - 1, _MOST_EXTRA_STEPS)))
        few = int(_PLENTY * max(level.cells, 1) * k)
        few = few if 2 * few < self._n else self._n
        if start is None:
            _grow(clusters, few, room - 1 - (room - k) // 4)
        else:
            clusters.start(start)
            clusters.step(Step(few))
        if not is_chosen:
            clusters.open(room - clusters.count)
        has_met_all = start is not None or room <= _MOST_MET
        self._settle(steps - 1, few, level.full_steps - has_met_all, _STIRRED)

        for breath in range(k + level.breaths):
            costs, removal_costs, _ = clusters.appraise()
            faults = _faults(costs, removal_costs) * (not self._is_idle) + k - clusters.count
            if not (faults or breath < level.breaths) or not self._cost > 0 or self._is_late():
                break
            before, dearest = self._cost, np.argsort(-costs)[: 2 * faults] if faults else None
            clusters.open(min(_DRAWS_PER_FAULT * faults or room, room - clusters.count), dearest)
            self._settle(3, self._n, 0, 0)
            if breath >= level.breaths and not self._cost < before * (1 - _GOOD_GAIN / k):
                break

    def _settle(self, steps: int, few: int, full_steps: int, stirred: float) -> None:
        """The first half of the steps close the extra clusters, and need only a `few` rows."""
        clusters, closing = self.clusters, max(1, steps // 2)
        full = set(np.linspace(0, steps - 1, max(full_steps, 0) + 2)[1:-1].astype(int).tolist())
        step, rows = 0, few
        while step < steps and not self._is_late():
            left = 1 - (step + 1) / steps
            rows = few if step < closing and left else self._n
            is_whole = (
                step in full or (steps - step) % _WHOLE_EVERY == 2 or clusters.count > self._k
            )
            share = 1 if is_whole or rows < self._n else self._share
            momentum = _MOMENTUM if left else _MOMENTUM / 2
            moved = clusters.step(
                Step(
                    rows,
                    step in full,
                    share,
                    stirred * left * (1 if rows < self._n else self._share),
                    momentum,
                )
            )
            if step < closing or not left or not moved:
                costs, removal_costs, _ = clusters.appraise()
                self._cost = float(costs.sum()) * self._n / rows
                self._report(self._cost, 1 - left)
                self._is_idle = removal_costs.sum() < _LEAST_STAKE * costs.sum()
                if self._is_idle and step < steps - 2:  # no clustering is much better than another
                    step, closing = steps - 2, 1
                extra = clusters.count - self._k
                if not extra and not moved and rows == self._n:
                    break
                self._close(math.ceil(2 * extra / max(closing - step + 1, 2)), rows)
            step += 1
        self._close(clusters.count - self._k, rows)

    def _close(self, count: int, rows: int) -> None:
        """Of two neighbours, each is cheap to close only while the other stays, so take turns."""
        while count > 0:
            _, removal_costs, second_choices = self.clusters.appraise()
            closed, spared, seconds = dict[int, None](), set(), second_choices.tolist()
            # Looking further down would save turns, but might reach clusters that are far dearer.
            order = removal_costs.argsort(kind="stable")[: 2 * count]
            is_cheap = removal_costs[order] <= _NEARLY * removal_costs[order[count - 1]]
            for cluster in order[is_cheap].tolist():
                if len(closed) < count and cluster not in spared and seconds[cluster] not in closed:
                    closed[cluster] = None
                    spared.add(seconds[cluster])
            self.clusters.close(np.array(list(closed)), second_choices)
            if count := count - len(closed):
                self.clusters.step(Step(rows, share=0))


def _faults(costs: Floats, removal_costs: Floats) -> int:
    """How many clusters cost so much, and others are missed so little, that a swap should pay.

    Both are compared with the usual. That cancels the share of a cluster's cost that a split can
    save, which depends on the dimension.
    """
    pairs = len(costs) // 2
    removals, dearest = np.sort(removal_costs), np.sort(costs)[::-1]
    gains = dearest[:pairs] * (_CAUTION * len(dearest) / (dearest.sum() or 1))
    return int(np.count_nonzero(removals[:pairs] < gains * removals[pairs]))
