"""Open more clusters than are wanted, let the rows settle, and close those that are missed least.

What closing a cluster would cost is known from its rows' second choices. What opening one would
save can only be guessed, so guesses are made freely, and the poor ones are closed again.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search.levels import Level, Report
from suremeans.backends.protocol import Resident, RoughClusters, Step
from suremeans.util.types import Floats, Integers

_GROWTH, _FIRST_DRAWS = 3, 8  # a factor on the clusters in each round of draws, and the start
_ROWS_PER_DRAW, _FEWEST_ROWS = 12, 1000  # that are visited before a round
_MOST_MET = 700  # centres that all rows meet at first; the others are found nearby
_HELD_BACK = 0.25  # of the extra clusters, until all rows have been seen
_STIRRED, _MOMENTUM = 0.45, 1.0  # see `protocol.Step`; the first falls to zero
_SMALL = 60  # rows, in a cluster whose every row is near a border
_PLENTY = 500  # rows for each cluster, which are enough to tell which to close
_LEAST_SHARE = 0.25  # of the rows of large clusters, that a step visits
_MORE_STEPS = 0.7  # the power of that share by which the number of steps is divided
_CENTERS_PER_STEP, _MOST_CHEAPNESS = 1400, 3  # see `run`
_WHOLE_EVERY = 4  # steps, one visits all rows
_NEARLY = 1.3  # times a removal cost, that counts as no dearer
_LEAST_STAKE = 5e-4  # of the cost, that rows would add in their next clusters
_CAUTION = 0.1  # see `_faulty`
_DRAWS_PER_FAULT, _BREATH_STEPS = 3, 3
_CHEAP_STEP = 5e6  # nanoseconds at the default level
_GOOD_GAIN = 0.1  # of one cluster's cost: what a breath must gain to earn another


def oversampled(
    rows: Resident, count: int, level: Level, rng: RandomState
) -> tuple[Resident, float]:
    """The means of about this many clusters of a part of the rows, and the cost within them."""
    clusters = rows.rough_clusters(count, rng)
    n = min(rows.count, int(_SMALL * count * max(level.cells, 1)))
    _grow(clusters, n, count)
    clusters.step(Step(n))
    return clusters.summary(), float(clusters.appraise()[0].sum()) * rows.count / n


def _grow(clusters: RoughClusters, n: int, count: int) -> None:
    """Open clusters in rounds of D² draws. The last rounds visit `n` rows."""
    rounds = max(2, math.ceil(math.log(count / _FIRST_DRAWS, _GROWTH)))
    goals = [math.ceil(count / _GROWTH**later) for later in range(rounds, -1, -1)]
    for goal, following in zip(goals, [*goals[1:], math.inf], strict=True):
        clusters.open(goal - clusters.count)
        visited = max(_ROWS_PER_DRAW * following, _FEWEST_ROWS) if following <= _MOST_MET else n
        clusters.step(Step(int(min(visited, n)), meets_all=goal <= _MOST_MET))
        clusters.appraise()  # which also checks that the rounding is fine enough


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
        self._n, self._k, self._level = rows.count, k, level
        self._is_late, self._report = is_late, report
        self._room = k + 2 + int(level.surplus * k)
        self.clusters = rows.rough_clusters(self._room, rng)
        # Large clusters drift for longer, but few of their rows need a visit.
        self._share = min(max(math.sqrt(_SMALL * k / rows.count), _LEAST_SHARE), 1)
        self.cost = math.inf  # by the rough distances, when last added up
        self._is_cheap = rows.timings(k).whole_step < _CHEAP_STEP * level.time
        self._is_flat = False  # whether no clustering is much better than another

    def run(self, start: Floats | None, dtype: Any, *, is_chosen: bool) -> Floats:
        """A start that was chosen among many gets extra clusters only where a fault shows."""
        clusters, level, k, room = self.clusters, self._level, self._k, self._room
        few = int(_PLENTY * max(level.cells, 1) * k)
        few = few if 2 * few < self._n else self._n
        if start is None:
            _grow(clusters, few, room - math.ceil(_HELD_BACK * (room - k)))
        else:
            clusters.start(start)
            clusters.step(Step(few))
        if not is_chosen:
            clusters.open(room - clusters.count)
        # With many centres, steps among the near ones are cheap beside one that meets them all.
        cheapness = min(k / _CENTERS_PER_STEP, _MOST_CHEAPNESS)
        steps = round(level.steps * max(self._share**-_MORE_STEPS, cheapness))
        has_met_all = start is not None or room <= _MOST_MET
        self._settle(self._steps(steps - 1, few, level.full_steps - has_met_all, is_stirred=True))
        # Small groups may be missing from what a start was chosen on.
        return self._breathe(dtype, max(level.breaths, is_chosen and self._is_cheap))

    def _steps(self, count: int, few: int, full: int, *, is_stirred: bool) -> list[Step]:
        """The first half need only a `few` rows. In `full` of them, rows meet every centre."""
        fulls = np.linspace(0, count - 1, max(full, 0) + 2)[1:-1].astype(int).tolist()
        steps = []
        for at in range(count):
            left, is_early = 1 - (at + 1) / count, at < count // 2
            rows = few if is_early else self._n
            share = self._share if rows == self._n else 1
            is_whole = is_early or at in fulls or (count - at) % _WHOLE_EVERY == 2 or count == 1
            heat, momentum = _STIRRED * left * share, _MOMENTUM if left else _MOMENTUM / 2
            if not is_stirred:
                heat = momentum = 0
            steps.append(Step(rows, at in fulls, 1 if is_whole else share, heat, momentum))
        return steps

    def _settle(self, steps: list[Step]) -> None:
        """Close the extra clusters during the first half of the steps, most of them early."""
        clusters, turns, at = self.clusters, len(steps) // 2, 0
        while at < len(steps) and not self._is_late():
            step = steps[at]
            has_moved, at = clusters.step(step) > 0, at + 1
            if has_moved and turns < at < len(steps):
                continue
            costs, removal_costs, _ = clusters.appraise()
            self.cost = float(costs.sum()) * self._n / step.rows
            self._report(self.cost, at / len(steps))
            self._is_flat = bool(removal_costs.sum() < _LEAST_STAKE * costs.sum())
            if self._is_flat:
                at = max(at, len(steps) - 1)
            extra = clusters.count - self._k
            if extra <= 0 and not has_moved and step.rows == self._n:
                return
            self._close(math.ceil(2 * extra / (max(turns - at, 0) + 2)), step.rows)
        self._close(clusters.count - self._k, steps[max(at - 1, 0)].rows)

    def _close(self, count: int, rows: int) -> None:
        """Of two neighbours, each is cheap to close only while the other stays, so take turns."""
        while count > 0:
            _, removal_costs, second_choices = self.clusters.appraise()
            closed, spared, seconds = dict[int, None](), set(), second_choices.tolist()
            order = removal_costs.argsort(kind="stable")
            is_cheap = removal_costs[order] <= _NEARLY * removal_costs[order[count - 1]]
            for cluster in order[is_cheap][: 2 * count].tolist():
                if len(closed) < count and cluster not in spared and seconds[cluster] not in closed:
                    closed[cluster] = None
                    spared.add(seconds[cluster])
            self.clusters.close(np.array(list(closed)), second_choices)
            if count := count - len(closed):
                self.clusters.step(Step(rows, share=0))

    def _breathe(self, dtype: Any, breaths: int) -> Floats:
        """Open and close clusters again while faults show and that pays. Returns the best means."""
        clusters, k = self.clusters, self._k
        best, least = clusters.means(dtype), self.cost
        for breath in range(k + breaths):
            faulty, spare = self._faulty(), self._room - clusters.count
            is_due = len(faulty) or clusters.count < k or breath < breaths
            if not is_due or not least > 0 or self._is_late():
                break
            if len(faulty) and clusters.count == k:
                clusters.open(min(_DRAWS_PER_FAULT * len(faulty), spare), among=faulty)
            else:
                clusters.open(k - clusters.count + (self._room - k) // 2)
            self._settle(
                self._steps(
                    max(_BREATH_STEPS, self._level.steps // 8), self._n, 0, is_stirred=False
                )
            )
            has_paid = self.cost < least * (1 - max(_GOOD_GAIN / k, self._level.fault))
            if self.cost < least:
                best, least = clusters.means(dtype), self.cost
            if breath >= breaths and not has_paid:
                break
        return best

    def _faulty(self) -> Integers:
        """The clusters whose split should save more than closing some other would cost."""
        costs, removal_costs, _ = self.clusters.appraise()
        far_costs, pairs = self.clusters.far_costs(costs), len(costs) // 2
        removals, dearest, furthest = (
            np.sort(removal_costs),
            np.argsort(-costs),
            np.argsort(-far_costs),
        )
        # The share of a cluster's cost that a split saves depends on the dimension. Comparing with
        # the usual cost and the usual removal cancels it.
        savings = costs[dearest[:pairs]] * (_CAUTION * removals[pairs] / (costs.mean() or 1))
        crowded = (savings - removals[:pairs]) * (not self._is_flat)
        stretched = far_costs[furthest[:pairs]] / 2 - removals[:pairs]
        crowded, stretched = crowded[crowded > 0], stretched[stretched > 0]
        if crowded.sum() + stretched.sum() < self._level.fault * costs.sum():
            return dearest[:0]
        return np.union1d(dearest[: 2 * len(crowded)], furthest[: len(stretched)])
