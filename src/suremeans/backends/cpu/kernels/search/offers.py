"""Each row's offers: a short list of the clusters that are cheapest for it under size limits.

A cluster costs a row weight × squared distance plus the cluster's price. That is the dual price
of its size limits, which `transport.py` raises to drive rows out. A slot is a place on the list.
"""

import math
from typing import Any, NamedTuple

from ..assign.exact import EPSILON, squared_distance
from ..assign.panel import PANEL, SLACK, Panel, lower_bound, rows_in_panel, stored_scores
from ..assign.pruning import index_mask, keep_least
from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.vector import Array, Cell, Value

OFFERS = 6  # on a row's list, its own cluster included
KEPT = 2  # from one list to the next: its own cluster and the runner-up
_MAX_COST = 2.0**1022
_TIE = 1e-13  # of a cost and a price: a saving that rounding could explain


class Offers(NamedTuple):
    """A recorder for `nearest.search`. The first three have an entry for each row searched."""

    clusters: Any  # the first KEPT are given, and the search adds the cheapest others
    floors: Any  # no cluster off the list costs less
    weights: Any
    prices: Any
    block_rows: Any = PANEL

    def list_centers(self, k: Value, *_: Any) -> Value:
        return k

    def listed(self, panel: Panel, count: Value) -> Any:
        return panel.every.view(v.I32, count)

    def record(self, screen: Any, ids: Array, first: Value, panel: Panel, k: Value) -> None:
        """Fill each list with the clusters whose costs have the least lower bounds."""
        slack, unit = panel.bounds.load((SLACK, 0), PANEL), v.constant(1, v.F64) / screen.scale
        places = [v.minimum(first + lane, ids.shape[0] - 1) for lane in range(PANEL)]
        weights = v.vector_of([self.weights[place] for place in places])
        low_bits = index_mask(k, v.I64)
        keys = [Cell(v.constant(2 * _MAX_COST, v.F64, PANEL)) for _ in range(OFFERS + 1)]
        for j, score in stored_scores(panel, k):
            distance = v.maximum(lower_bound(score, slack, screen), 0).to(v.F64) * unit
            cost = v.multiply_add(distance * distance, weights, self.prices[j])
            cost = v.minimum(cost, _MAX_COST)
            with v.when((cost < keys[-1].value).any()):
                keep_least(keys, (cost.view(v.I64) & ~low_bits | j).view(v.F64))
        # The scores are no longer needed, so their space takes the keys.
        lines = panel.scores.view(v.F64, len(keys), PANEL)
        for line, key in enumerate(keys):
            lines[line, 0] = key.value
        for lane in v.loop(0, rows_in_panel(ids, first)):
            clusters = self.clusters.row(first + lane)
            slot, passed = Cell(v.constant(KEPT)), Cell(v.constant(0))
            for rank in v.loop(0, OFFERS):
                j = (lines[rank, lane].view(v.I64) & low_bits).to(v.I32)
                with v.when(slot.value < clusters.shape[0]):
                    clusters[slot.value], passed.value = j, rank + 1
                    slot.value += (~(j.equals(clusters[0]) | j.equals(clusters[1]))).to(v.I64)
            floor = lines[passed.value, lane]
            self.floors[first + lane] = floor - abs(floor) * (k.to(v.F64) * (4 * EPSILON))


@inlined
def _to_beat(cost: float, price: float) -> float:
    """What another cluster must undercut to be cheaper."""
    return cost + price - _TIE * (cost + abs(price))


@kernel
def choose(
    rows: Any, at: Any, centers: Any, offers: Any, thorough: bool, costs: Any, slots: Any
) -> float:
    """Write each row's cheapest slot, and each slot's cost beyond that one's, without prices.

    Returns what the rows save by leaving their own clusters, or NaN if a cost is too large.
    If `thorough`, a row that may have a cheaper cluster off its list tries them all.
    """
    clusters, prices, savings, last = offers.clusters, offers.prices, 0.0, costs.shape[1] - 1
    for p in range(len(at)):
        best, to_beat = 0, math.inf
        for slot in range(last + 1):
            j = clusters[p, slot]
            costs[p, slot] = cost = offers.weights[p] * squared_distance(rows, at[p], centers, j)
            if not cost < _MAX_COST:
                return math.nan
            if cost + prices[j] < to_beat:
                best, to_beat = slot, _to_beat(cost, prices[j])
        if thorough and offers.floors[p] < to_beat:
            for other in range(len(prices)):
                cost = offers.weights[p] * squared_distance(rows, at[p], centers, other)
                if cost + prices[other] < to_beat:
                    best, to_beat = last, _to_beat(cost, prices[other])
                    clusters[p, last], costs[p, last] = other, cost
        slots[p], least = best, costs[p, best]
        for slot in range(last + 1):
            costs[p, slot] -= least
        savings += costs[p, 0] + (prices[clusters[p, 0]] - prices[clusters[p, best]])
    return savings


@kernel
def promote(clusters: Any, costs: Any, slots: Any, prices: Any) -> int:
    """Put each row's chosen cluster first and its runner-up second. Count the rows that moved."""
    moved = 0
    for p in range(len(slots)):
        chosen, second, least = slots[p], 1, math.inf
        clusters[p, 0], clusters[p, chosen] = clusters[p, chosen], clusters[p, 0]
        costs[p, chosen] = costs[p, 0]
        for slot in range(1, costs.shape[1]):
            cost = costs[p, slot] + prices[clusters[p, slot]]
            second, least = slot if cost < least else second, min(cost, least)
        clusters[p, 1], clusters[p, second] = clusters[p, second], clusters[p, 1]
        moved += chosen != 0
    return moved
