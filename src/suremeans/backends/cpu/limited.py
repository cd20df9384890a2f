"""A shard whose clusters keep to size limits: see `protocol.Limited`."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from suremeans.backends.limits import Limits
from suremeans.backends.protocol import Assignment
from suremeans.util.errors import require_representable
from suremeans.util.types import Floats, Integers, Labels

from .capacities import CapacityAssignment
from .shard import Shard, furthest_first
from .tally import Tally

_ROUNDING = 1e-11  # as a share of the cost
_CUTOFF = 1.5  # times the spread of the last change in prices, within which offers are considered
_CAP_GROWTH = 2  # from each of the first rounds to the next
_WEIGHTLESS = 1e-9  # of the least weight: enough to prefer a near centre, and to displace nothing
_MOST_SWAY, _LEAST_SWAY = 1e-5, 1e-12  # of a row's mean cost: what a weightless row may pay to move
_STEEP = 100  # times the cost: a price whose rounding could hide a saving
_STALE = 0.1  # of the rows: changes of label that call for new lists
_PATIENCE = 200  # rounds in a row that may mend the prices without lowering the cost


class LimitedShard:
    """Each new set of centres gets one round, which starts from the last labels and prices.

    A round meets the limits and never raises the cost, but sees only a few clusters for each row.
    `_cheapen` goes on until no labels are cheaper.
    """

    def __init__(
        self, shard: Shard, limits: Limits, prices: Floats, is_late: Callable[[], bool]
    ) -> None:
        self._shard, self._limits, self._is_late = shard, limits, is_late
        self.shape, self.metric, self.distances = shard.shape, shard.metric, shard.distances
        self._first_prices, weights = prices, shard.weights_of()
        self._weightless = _WEIGHTLESS * weights[weights > 0].min(initial=1)
        self._weights = np.maximum(weights, self._weightless)
        self._weightless_ids = np.flatnonzero(weights == 0)
        self._centers: Floats | None = None
        self._assignment: Assignment | None = None
        self._cost_at_restart = self._cutoff = math.inf
        self._capacities: CapacityAssignment  # from the first centres until `settle`

    @property
    def prices(self) -> Floats:
        return self._capacities.prices

    def labels(self, centers: Floats) -> Labels:
        self._follow(centers)
        return self._assignment.labels if self._assignment else self._capacities.labels

    def nearest(self, centers: Floats) -> Assignment:
        labels = self.labels(centers)
        if self._assignment is None:
            self._assignment = Assignment(labels, *self._shard.measure(centers, labels))
        return self._assignment

    def tally(self, centers: Floats) -> Tally:
        return self._shard.tally_labels(self.labels(centers), len(centers))

    def cost(self, centers: Floats) -> float:
        return self.nearest(centers).cost

    def typical_squared_distance(self, centers: Floats) -> float:
        return self._shard.median_of(self.nearest(centers).squared_distances)

    def far_rows(self, centers: Floats, most: int) -> Floats:
        """None if the last gained nothing: a limit may keep a row from a centre on top of it."""
        assignment = self.nearest(centers)
        if not assignment.cost < self._cost_at_restart:
            return centers[:0]
        self._cost_at_restart = assignment.cost
        distances = assignment.squared_distances * (self._weights > self._weightless)
        ids = furthest_first(distances)
        firsts = np.sort(np.unique(assignment.labels[ids], return_index=True)[1])[:most]
        return self.metric.project(self._shard.rows.take(ids[firsts].astype(np.uint32)))

    @cached_property
    def _counted(self) -> Integers:
        return self._shard.spaced_ids(self._shard.count)

    def random_members(self, rng: np.random.RandomState) -> tuple[Integers, Floats]:
        drawn = rng.choice(self._counted, 4 * self._limits.k)
        clusters, firsts = np.unique(self._capacities.labels[drawn], return_index=True)
        return clusters, self._shard.rows.take(drawn[firsts])

    def settle(self, centers: Floats) -> Tally:
        self._cheapen(centers)
        self._assignment, self._cost_at_restart = self.nearest(centers), -math.inf
        # The best run is kept while others are made.
        del self._capacities, self._weights, self._weightless_ids
        return self.tally(centers)

    def renumber(self, centers: Floats, order: Integers) -> Floats:
        """Only for settled labels, which stay with their centres."""
        found = self.nearest(centers)
        self._assignment = found._replace(labels=order.argsort().astype(np.int32)[found.labels])
        self._centers = centers[order]
        return self._centers

    def _cheapen(self, centers: Floats) -> None:
        """Find the best labels within the limits: the prices tempt no row to any other centre."""
        idle_rounds = 0
        while idle_rounds < _PATIENCE and (cost := self.cost(centers)) and not self._is_late():
            require_representable(cost)  # or rounding would keep the rounds from ever settling
            # The least prices that hold the limits are below the cost. Others are left over from
            # a time when rows had far to go.
            if self._lighten(centers, cost) or np.abs(self.prices).max() > _STEEP * cost:
                self._capacities.prices = np.zeros(self._limits.k)
            if self._capacities.choose(centers, relist=True, thorough=True) <= _ROUNDING * cost:
                break
            self._capacities.meet_limits()
            self._assignment = None
            idle_rounds = 0 if self.cost(centers) < cost * (1 - _ROUNDING) else idle_rounds + 1

    def _lighten(self, centers: Floats, cost: float) -> bool:
        """Lower the token weights that distance makes heavy, and say whether there were any.

        Otherwise a weightless row that has far to go would push out rows that count.
        """
        ids, mean_cost = self._weightless_ids, cost / self._limits.n
        if not len(ids):
            return False
        diameter = math.dist(centers.min(axis=0), centers.max(axis=0))
        furthest = (np.sqrt(self.nearest(centers).squared_distances[ids]) + diameter) ** 2
        is_heavy = self._weights[ids] * furthest > _MOST_SWAY * mean_cost
        self._weights[ids[is_heavy]] = _LEAST_SWAY * mean_cost / furthest[is_heavy]
        return bool(is_heavy.any())

    def _follow(self, centers: Floats) -> None:
        if centers is self._centers:
            return
        is_first, self._centers, self._assignment = self._centers is None, centers, None
        if is_first:
            self._begin(centers)
            return
        capacities = self._capacities
        before, prices = capacities.labels, capacities.prices
        capacities.choose(centers, relist=capacities.moved > _STALE * self._limits.n)
        capacities.meet_limits(self._cutoff)
        step = _CUTOFF * float(np.ptp(capacities.prices - prices))
        self._cutoff = max(step, self._cutoff / 2 if self._cutoff < math.inf else 0)
        if np.array_equal(before, capacities.labels):  # Lloyd's algorithm is about to stop
            self._cheapen(centers)

    def _begin(self, centers: Floats) -> None:
        """Start from arbitrary labels within the limits, and let prices grow by steps.

        At its full cost, one arbitrary label would send prices so far that most rows fled.
        """
        labels = self._shard.labels(centers)
        self._capacities = capacities = CapacityAssignment(
            self._shard, self._weights, self._limits, labels, self._first_prices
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
