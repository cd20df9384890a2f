"""Clusters that remember their rows only as two sums, one for each side of a plane.

Joining two groups of rows raises the cost by w₁w₂/(w₁+w₂) times the squared distance between their
means (Ward, 1963). So the sums tell what merging two clusters costs, and what splitting one into
its halves saves, for all rows ever seen.
"""

import math
from typing import Any, NamedTuple

from ..assign.exact import WIDTHS, Csr, entries, prefetch_row, squared_distance, weight_of
from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.vector import Array, Cell, Value, emitted

# Columns of `stats`, after the weights of the two halves.
COST, GAIN, LEVEL, STALE = range(2, 6)


class Halves(NamedTuple):
    """A row x goes to the second half of its cluster if x·normal > LEVEL.

    COST adds up the rows' squared distances as they arrived, GAIN is what a split would save, and
    STALE marks a mean that lags behind its sums.
    """

    means: Any
    normals: Any
    sums: Any
    stats: Any


@emitted(float)
def _dot(rows: Any, i: Value, normals: Array, j: Value) -> Value:
    normal = normals.row(j)
    if isinstance(rows, Csr):
        return rows.dot(i, lambda at, count: normal.gather(rows.indices, at, count).to(v.F64))
    totals = {lanes: Cell(v.constant(0, v.F64, lanes)) for lanes in WIDTHS}
    for column, lanes in v.sweep(rows.shape[1], WIDTHS):
        values, factors = rows.load((i, column), lanes), normal.load(column, lanes)
        total = totals[lanes]
        total.value = v.multiply_add(values.to(v.F64), factors.to(v.F64), total.value)
    return sum((total.value.fold() for total in totals.values()), v.constant(0, v.F64))


@emitted()
def _add_row(rows: Any, i: Value, factor: Value, target: Array) -> None:
    for column, values in entries(rows, i):
        before = target.load(column, values.lanes).to(v.F64)
        target[column] = v.multiply_add(values, factor, before).to(target.kind)


@emitted()
def _combine(a: Array, a_factor: Value, b: Array, b_factor: Value, out: Array) -> None:
    for column, lanes in v.sweep(out.shape[0], WIDTHS[1:]):
        first, second = (vector.load(column, lanes).to(v.F64) for vector in (a, b))
        out[column] = v.multiply_add(first, a_factor, second * b_factor).to(out.kind)


@emitted()
def _clear(vector: Array) -> None:
    for column, lanes in v.sweep(vector.shape[0], WIDTHS[1:]):
        vector[column] = v.constant(0, vector.kind, lanes)


@emitted()
def _copy(source: Array, target: Array) -> None:
    for column, lanes in v.sweep(target.shape[0], WIDTHS[1:]):
        target[column] = source.load(column, lanes)


@inlined
def _weight(stats: Any, j: int) -> Any:
    return stats[j, 0] + stats[j, 1]


@inlined
def _ward(weight: float, other: float, squared: float) -> float:
    return weight * (other / (weight + other)) * squared if weight > 0 else 0.0


@kernel
def _unite(halves: Any, j: int) -> None:
    """Put all of a cluster's rows in its first half."""
    sums, stats = halves.sums, halves.stats
    _combine(sums[j, 0], 1.0, sums[j, 1], 1.0, sums[j, 0])
    _clear(sums[j, 1])
    stats[j, 0], stats[j, 1] = _weight(stats, j), 0.0


@kernel
def _place_plane(halves: Any, j: int, weight: float, other: float) -> None:
    """Set GAIN and LEVEL, given a normal that runs between the means of halves of these weights.

    The plane lies midway between halves that are well apart. Otherwise it passes through the
    cluster's mean, or in many dimensions the smaller half would never get another row.
    """
    stats, squared = halves.stats, _dot(halves.normals, j, halves.normals, j)
    stats[j, GAIN] = _ward(weight, other, squared)
    stats[j, LEVEL] = _dot(halves.means, j, halves.normals, j)
    if squared * (weight + other) > 3 * stats[j, COST]:
        stats[j, LEVEL] += squared * (weight / (weight + other) - 0.5)


@kernel
def absorb(
    rows: Any, at: Any, labels: Any, squared: Any, weights: Any, halves: Any, first: int, last: int
) -> None:
    """Add the rows of clusters first..last, which lie at these squared distances from them."""
    stats, normals = halves.stats, halves.normals
    for p in range(len(at)):
        ahead = min(p + 4, len(at) - 1)
        if first <= labels[ahead] < last:
            prefetch_row(rows, at[ahead])
        j, weight = int(labels[p]), weight_of(weights, p)
        if not (first <= j < last and weight > 0):
            continue
        side = int(_dot(rows, at[p], normals, j) > stats[j, LEVEL])
        is_far = weight * squared[p] > 2 * stats[j, GAIN]
        if is_far and _ward(_weight(stats, j), weight, squared[p]) > 2 * stats[j, GAIN]:
            side = 1  # this row alone makes a better half
            _unite(halves, j)
            _combine(halves.means[j], -1.0, halves.means[j], 0.0, normals[j])
            _add_row(rows, at[p], 1.0, normals[j])
            _place_plane(halves, j, stats[j, 0], weight)
        _add_row(rows, at[p], weight, halves.sums[j, side])
        stats[j, side] += weight
        stats[j, COST] += weight * squared[p]
        stats[j, STALE] = 1.0


@kernel
def take_means(halves: Any, first: int, last: int) -> None:
    """A cluster with no weight to speak of keeps its mean."""
    sums, stats = halves.sums, halves.stats
    for j in range(first, last):
        if stats[j, STALE] and _weight(stats, j) > 1e-300:
            share = 1 / _weight(stats, j)
            _combine(sums[j, 0], share, sums[j, 1], share, halves.means[j])
        stats[j, STALE] = 0.0


@kernel
def turn_planes(halves: Any, first: int, last: int) -> None:
    """A step of 2-means within each cluster, which also brings its GAIN up to date."""
    sums, stats = halves.sums, halves.stats
    for j in range(first, last):
        weight, other = stats[j, 0], stats[j, 1]
        stats[j, GAIN] = 0.0
        if min(weight, other) > 1e-300:
            _combine(sums[j, 0], -1 / weight, sums[j, 1], 1 / other, halves.normals[j])
            _place_plane(halves, j, weight, other)


class Pairing(NamedTuple):
    """Which clusters might merge."""

    near: Any  # a few neighbours of each; with no columns, all clusters are compared
    merged_into: Any  # the cluster that each was merged into: itself while it lives
    partners: Any
    merge_costs: Any  # of merging with the partner, when last asked; infinite if it may not merge


@kernel
def _find_partner(halves: Any, pairing: Any, j: int) -> None:
    """Try the listed neighbours, and all clusters if none of those is left."""
    best, stats = math.inf, halves.stats
    for listed in (True, False):
        for position in range(pairing.near.shape[1] if listed else len(stats)):
            other = int(pairing.near[j, position]) if listed else position
            while pairing.merged_into[other] != other:
                other = pairing.merged_into[other]
            if other != j and pairing.merge_costs[other] < math.inf:
                squared = squared_distance(halves.means, j, halves.means, other)
                merge_cost = min(1e308, _ward(_weight(stats, j), _weight(stats, other), squared))
                if merge_cost < best:
                    best, pairing.partners[j] = merge_cost, other
        if best < math.inf:
            break
    pairing.merge_costs[j] = best


@kernel
def find_partners(halves: Any, pairing: Any, first: int, last: int) -> None:
    for j in range(first, last):
        _find_partner(halves, pairing, j)


@kernel
def _cheapest(halves: Any, pairing: Any) -> int:
    """The cluster that is cheapest to merge, or -1.

    Merges only raise the others' costs, so an old cost is checked only once it is the least.
    """
    merge_costs = pairing.merge_costs
    while True:
        j, least = -1, math.inf
        for other in range(len(merge_costs)):
            if merge_costs[other] < least:
                j, least = other, merge_costs[other]
        if j < 0:
            return j
        _find_partner(halves, pairing, j)
        if merge_costs[j] <= least:
            return j


@kernel
def _merge(halves: Any, pairing: Any, j: int) -> int:
    """Merge a cluster with its partner, under the heavier one's number. Return the other."""
    sums, stats = halves.sums, halves.stats
    other, merge_cost = pairing.partners[j], pairing.merge_costs[j]
    if (_weight(stats, other), j) > (_weight(stats, j), other):
        j, other = other, j
    _unite(halves, other)
    side = int(_dot(halves.means, other, halves.normals, j) > stats[j, LEVEL])
    if merge_cost > stats[j, GAIN]:  # the two clusters make the better halves
        side = 1
        _unite(halves, j)
    _combine(sums[j, side], 1.0, sums[other, 0], 1.0, sums[j, side])
    stats[j, side] += stats[other, 0]
    stats[j, COST] += stats[other, COST] + merge_cost
    stats[j, STALE] = 1.0
    take_means(halves, j, j + 1)
    turn_planes(halves, j, j + 1)
    pairing.merged_into[other], pairing.merge_costs[other] = j, math.inf
    return int(other)


@kernel
def _split(halves: Any, j: int, free: int) -> None:
    """The lighter half becomes cluster `free`."""
    sums, stats = halves.sums, halves.stats
    side = int(stats[j, 1] <= stats[j, 0])
    cost, share = max(stats[j, COST] - stats[j, GAIN], 0.0), stats[j, side] / _weight(stats, j)
    _copy(sums[j, side], sums[free, 0])
    _clear(sums[j, side])
    stats[free, 0], stats[j, side] = stats[j, side], 0.0
    stats[free, COST], stats[j, COST] = cost * share, cost * (1 - share)
    for part in (j, free):
        _unite(halves, part)
        stats[part, GAIN], stats[part, STALE] = 0.0, 1.0
        take_means(halves, part, part + 1)


@kernel
def merge_cheapest(halves: Any, pairing: Any, count: int) -> None:
    for _ in range(count):
        _merge(halves, pairing, _cheapest(halves, pairing))


@kernel
def split_and_merge(halves: Any, pairing: Any, most: int) -> int:
    """Split a cluster and merge two others for as long as that pays. Return how many times."""
    stats, merge_costs = halves.stats, pairing.merge_costs
    for count in range(most):
        best, gain = -1, 0.0
        for j in range(len(merge_costs)):
            if stats[j, GAIN] > gain and merge_costs[j] < math.inf:
                best, gain = j, stats[j, GAIN]
        if best < 0:
            return count
        merge_costs[best] = math.inf
        j = _cheapest(halves, pairing)
        if j < 0 or merge_costs[j] >= gain:
            return count
        _split(halves, best, _merge(halves, pairing, j))
    return most
