"""Ward's method: merge the clusters whose union adds least to the cost, many pairs in a round."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..assign.panel import PANEL
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.vector import Cell, Value, emitted
from .chance import uniform
from .packed_clusters import Clusters, add_multiple, place_center, scores_of

_GROWN = -1  # the fate of a cluster that takes another's rows


class Pairs(NamedTuple):
    """Scratch space, with an entry for each centre."""

    panels: Any  # of the centres
    partners: Any
    costs: Any  # of merging with the partner
    fates: Any  # the cluster that takes its rows


@emitted()
def _find_partners(clusters: Clusters, count: Value, pairs: Pairs, panel: Value) -> None:
    scores, first = scores_of(pairs.panels, panel, clusters, count), panel * PANEL
    for j in v.loop(first, v.minimum(first + PANEL, count)):
        scores[j, j - first] = v.constant(math.inf, scores.kind)
    inverses = clusters.inverse_sizes.load(first, PANEL)
    least = Cell(v.constant(math.inf, scores.kind, PANEL))
    partners = Cell(v.constant(0, v.I32, PANEL))
    for j in v.loop(0, count):
        costs = scores.load((j, 0), PANEL) / (inverses + clusters.inverse_sizes[j])
        partners.value = v.where(costs < least.value, j.to(v.I32), partners.value)
        least.value = v.minimum(costs, least.value)
    pairs.costs[first], pairs.partners[first] = least.value, partners.value


@kernel
def _merge_pairs(clusters: Any, count: int, k: int, pairs: Any, noise: float, state: Any) -> None:
    costs, fates = pairs.costs, pairs.fates
    for j in range(count):
        for column in range(pairs.panels.shape[1]):
            pairs.panels[j // PANEL, column, j % PANEL] = clusters.centers[j, column]
    for panel in range((count + PANEL - 1) // PANEL):
        _find_partners(clusters, count, pairs, panel)
    for j in range(count):
        costs[j] *= 1 + noise * uniform(state)
    # A cluster merges once in a round. Its partner's turn then passes, but is counted.
    for _ in range(count - k):
        j, least = 0, costs[0]
        for other in range(count):
            j, least = other if costs[other] < least else j, min(costs[other], least)
        partner, costs[j] = pairs.partners[j], math.inf
        partner = partner if partner != j else (j + 1) % count  # every cost has overflowed
        if fates[j] == j and fates[partner] == partner:
            fates[j], fates[partner] = partner, _GROWN
            add_multiple(clusters.sums, j, 1.0, clusters.sums, partner)
            clusters.weights[partner] += clusters.weights[j]
            clusters.counts[partner] += clusters.counts[j]


@kernel
def merge_some(
    table: Any, clusters: Any, count: int, k: int, pairs: Any, noise: float, state: Any
) -> int:
    """One round, which does not go below k. Returns how many clusters are left.

    A pair's cost seems up to 1 + `noise` times what it is, so that tries differ. Empty clusters go
    first, in a round of their own.
    """
    fates, emptied = pairs.fates, 0
    for j in range(count):
        is_dropped = clusters.counts[j] == 0 and emptied < count - k
        fates[j] = (j + 1) % count if is_dropped else j
        emptied += is_dropped
    if not emptied:
        _merge_pairs(clusters, count, k, pairs, noise, state)

    left, numbers = 0, pairs.partners
    for j in range(count):
        numbers[j] = 0
        if fates[j] == j or fates[j] == _GROWN:
            fates[j], numbers[j] = j, left
            clusters.weights[left], clusters.counts[left] = clusters.weights[j], clusters.counts[j]
            for column in range(clusters.sums.shape[1]):
                clusters.sums[left, column] = clusters.sums[j, column]
                clusters.centers[left, column] = clusters.centers[j, column]
            place_center(clusters, left, table.is_spherical)
            left += 1
    for j in range(count):
        fates[j] = numbers[fates[j]]
    for row in range(len(clusters.labels)):
        clusters.labels[row] = fates[np.uint32(clusters.labels[row])]
    return left
