"""Rows whose clusters keep to size limits, as Lloyd's algorithm sees them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from suremeans.backends.limits import Limits
from suremeans.util.types import Floats

from .capacities import CapacityAssignment
from .kernels.assign.exact import weighted_median
from .shard import Assignment, Shard, furthest_first
from .tally import Tally

_ROUNDING = 1e-11  # as a share of the cost
_REACH = 1.5  # times the spread of the last change in prices, within which offers are considered
_CAP_GROWTH = 2  # from each of the first rounds to the next
_WEIGHTLESS = 1e-9  # of the least weight: enough to prefer a near centre, and to displace nothing
_STALE = 0.1  # of the rows: changes of label that call for new lists
_PATIENCE = 200  # rounds in a row that may mend the prices without lowering the cost


class LimitedPoints:
    """Each new set of centres gets one round, which starts from the last labels and prices.

    A round meets the limits and never raises the cost, but sees only a few clusters for each row.
    `cheapest` goes on until no labels are cheaper.
    """

    def __init__(
        self,
        shard: Shard,
        limits: Limits,
        is_late: Callable[[], bool],
        prices: Floats,
    ) -> None:
        self.shard, self.limits, self.metric, self._is_late = shard, limits, shard.metric, is_late
        self._first_prices = prices
        weights = shard.weights if len(shard.weights) else np.ones(limits.n)
        self._weightless = _WEIGHTLESS * weights[weights > 0].min(initial=1)
        self._weights = np.maximum(weights, self._weightless)
        self._centers: Floats | None = None
        self._assignment: Assignment | None = None
        self._cost_at_restart = self._reach = math.inf
        self.capacities: CapacityAssignment  # from the first centres on

    def tally(self, centers: Floats) -> Tally:
        self._follow(centers)
        return self.shard.tally_labels(self.capacities.labels, len(centers))

    def cost(self, centers: Floats) -> float:
        return self.assignment(centers).cost

    def typical_squared_distance(self, centers: Floats) -> float:
        distances = self.assignment(centers).squared_distances
        return weighted_median(distances, self.shard.weights, np.zeros(2048))

    def far_rows(self, centers: Floats, most: int) -> Floats:
        """None if the last gained nothing: a limit may keep a row from a centre on top of it."""
        assignment = self.assignment(centers)
        if not assignment.cost < self._cost_at_restart:
            return centers[:0]
        self._cost_at_restart = assignment.cost
        distances = assignment.squared_distances * (self._weights > self._weightless)
        ids = furthest_first(distances)
        firsts = np.sort(np.unique(assignment.labels[ids], return_index=True)[1])[:most]
        return self.metric.project(self.shard.rows.take(ids[firsts].astype(np.uint32)))

    def assignment(self, centers: Floats) -> Assignment:
        self._follow(centers)
        if self._assignment is None:
            self._assignment = Assignment(
                self.capacities.labels, *self.shard.measure(centers, self.capacities.labels)
            )
        return self._assignment

    def cheapest(self, centers: Floats) -> Assignment:
        """The best labels within the limits: the prices tempt no row to any other centre."""
        idle_rounds = 0
        while idle_rounds < _PATIENCE and (cost := self.cost(centers)) and not self._is_late():
            if self.capacities.choose(centers, relist=True, thorough=True) <= _ROUNDING * cost:
                break
            self.capacities.meet_limits()
            self._assignment = None
            idle_rounds = 0 if self.cost(centers) < cost * (1 - _ROUNDING) else idle_rounds + 1
        return self.assignment(centers)

    def _follow(self, centers: Floats) -> None:
        if centers is self._centers:
            return
        is_first, self._centers, self._assignment = self._centers is None, centers, None
        if is_first:
            self._begin(centers)
            return
        capacities, before, prices = self.capacities, self.capacities.labels, self.capacities.prices
        capacities.choose(centers, relist=capacities.moved > _STALE * self.limits.n)
        capacities.meet_limits(self._reach)
        step = _REACH * float(np.ptp(capacities.prices - prices))
        self._reach = max(step, self._reach / 2 if self._reach < math.inf else 0)
        if np.array_equal(before, capacities.labels):  # Lloyd's algorithm is about to stop
            self.cheapest(centers)

    def _begin(self, centers: Floats) -> None:
        """Start from arbitrary labels within the limits, and let prices grow by steps.

        At its full cost, one arbitrary label would send prices so far that most rows fled.
        """
        labels = self.shard.labels(centers)
        self.capacities = capacities = CapacityAssignment(
            self.shard, self._weights, self.limits, labels, self._first_prices
        )
        capacities.choose(centers, relist=True)
        cap = capacities.depth()
        capacities.force()
        capacities.choose(centers, relist=False)
        while True:
            is_discounted = capacities.discount_own(cap)
            capacities.meet_limits()
            if not (is_discounted & capacities.stayed()).any() or self._is_late():
                return
            cap *= _CAP_GROWTH
            capacities.choose(centers, relist=True)
