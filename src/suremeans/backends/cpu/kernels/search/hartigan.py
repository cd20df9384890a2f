"""Hartigan's method: move one row at a time, wherever that lowers the cost.

Taking a row of weight w out of a cluster of weight W saves w·d²·W/(W-w), and adding it to one costs
w·d²·W/(W+w), where d is its distance to the mean. So this escapes many of Lloyd's fixed points.
Each row is compared only with a short list of `near` centres, its own first. `move_costs` holds
the square root of each saving or cost per unit of w. That is a length, so the other centres' can be
lowered by their drift, and a row is visited only when one falls to its own centre's.

On a sphere (cosine), a cluster costs twice its deficit: its weight less the length a of its sum. A
row that joins takes that length to b = sqrt((a+w)² - w·q), with q = W·d² - deficit²/W, and so costs
w·q·2/(a+w+b). A row that leaves has weight -w.

Nothing here is exact. It proposes partitions, which exact passes then judge.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..assign.exact import Csr, entries, prefetch_row, sum_of_squares, weight_of
from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.target import TARGET
from ..compiler.vector import Array, Cell, Value, emitted

# Columns of `stats`. SQUARED is the squared length of a cluster's sum, for sparse rows only.
WEIGHT, COUNT, SQUARED, CHANGED, DEFICIT = range(5)
_WIDTHS = (4 * TARGET.lanes, TARGET.lanes // 2, 1)


class DenseMeans(NamedTuple):
    """Clusters of dense rows, as their means relative to an origin."""

    values: Any
    stats: Any
    staged: Any  # the row being visited
    curvature: Any  # one over the sphere's squared radius in this frame, or zero if space is flat
    origin: Any
    scale: Any

    def stage(self, rows: Array, i: Value) -> None:
        kind = self.staged.kind
        for column, lanes in v.sweep(rows.shape[1], _WIDTHS[1:]):
            shifted = rows.load((i, column), lanes).to(kind) - self.origin.load(column, lanes)
            self.staged[column] = shifted * self.scale.to(kind)

    def distance(self, rows: Array, i: Value, j: Value) -> Value:
        def difference(column: Value, lanes: int) -> Any:
            return self.staged.load(column, lanes) - self.values.load((j, column), lanes)

        return sum_of_squares(difference, rows.shape[1], _WIDTHS, self.staged.kind).to(v.F64)

    def add(self, rows: Array, i: Value, j: Value, weight: Value, share: Value) -> None:
        for column, lanes in v.sweep(rows.shape[1], _WIDTHS[1:]):
            mean = self.values.load((j, column), lanes)
            gap = self.staged.load(column, lanes) - mean
            self.values[j, column] = v.multiply_add(gap, share.to(mean.kind), mean)

    def divisor(self, j: Value) -> Value:
        return v.constant(1, v.F64)


class SparseMeans(NamedTuple):
    """Clusters of sparse rows, as their sums, so that a move touches only the row's columns."""

    values: Any
    stats: Any
    staged: Any  # the squared length of the row being visited
    curvature: Any

    def stage(self, rows: Csr, i: Value) -> None:
        self.staged[0] = rows.squared_length(i)

    def distance(self, rows: Csr, i: Value, j: Value) -> Value:
        sums = self.values.row(j)
        product = rows.dot(i, lambda at, lanes: sums.gather(rows.indices, at, lanes))
        weight = self.divisor(j)
        rest = (self.stats[j, SQUARED] / weight - product * 2) / weight
        return v.maximum(self.staged[0] + rest, 0)

    def add(self, rows: Csr, i: Value, j: Value, weight: Value, share: Value) -> None:
        growth = Cell(v.constant(0, v.F64))
        for column, value in entries(rows, i):
            before = self.values[j, column]
            self.values[j, column] = after = v.multiply_add(value, weight, before)
            growth.value += (after - before) * (after + before)
        self.stats[j, SQUARED] += growth.value

    def divisor(self, j: Value) -> Value:
        return v.maximum(self.stats[j, WEIGHT], 1e-100)


@emitted()
def _stage(clusters: Any, rows: Any, i: Value) -> None:
    clusters.stage(rows, i)


@emitted(float)
def _distance(clusters: Any, rows: Any, i: Value, j: Value) -> Any:
    return clusters.distance(rows, i, j)


@emitted()
def _add(clusters: Any, rows: Any, i: Value, j: Value, weight: Value, share: Value) -> None:
    clusters.add(rows, i, j, weight, share)


@emitted(float)
def _follow(clusters: Any, anchors: Array, j: Value) -> Value:
    """Update a cluster's anchor, its mean when last measured, and return the squared move."""
    per_weight = (v.constant(1, v.F64) / clusters.divisor(j)).to(anchors.kind)
    squares = {lanes: Cell(v.constant(0, anchors.kind, lanes)) for lanes in _WIDTHS[1:]}
    for column, lanes in v.sweep(anchors.shape[1], _WIDTHS[1:]):
        mean = clusters.values.load((j, column), lanes) * per_weight
        gap = mean - anchors.load((j, column), lanes)
        squares[lanes].value = v.multiply_add(gap, gap, squares[lanes].value)
        anchors[j, column] = mean
    wide, single = (total.value.fold() for total in squares.values())
    return (wide + single).to(v.F64)


@inlined
def _move_cost(
    squared: float, total: float, deficit: float, added: float, curvature: float
) -> float:
    """The change in cost per weight added, at this squared distance, to a cluster of `total`."""
    if curvature == 0:
        return squared * total / (total + added)
    q = max(squared * total - deficit * deficit / (total * curvature), 0.0) if total > 0 else 0.0
    straight = total - deficit + added  # a + w: the sum's length if the row were in line with it
    length = math.sqrt(max(straight * straight - added * q * curvature, 0.0))
    if straight > 0:
        return 2 * q / (straight + length)
    return 2 * (straight - length) / (added * curvature)


@kernel
def visit(
    rows: Any,
    at: Any,
    ids: Any,
    goals: Any,
    weights: Any,
    clusters: Any,
    near: Any,
    move_costs: Any,
    heat: float,
) -> tuple[float, int]:
    """Move each row to its cheapest cluster, or to its goal if there are goals.

    With `heat`, a row also leaves for a cluster that costs more, by up to that share.
    Returns the change in cost, and the number of distances and moves that it took.
    """
    stats, curvature, change, steps = clusters.stats, clusters.curvature, 0.0, 0
    for p in range(len(ids)):
        prefetch_row(rows, at[min(p + 2, len(ids) - 1)])
        row, weight = ids[p], weight_of(weights, ids[p])
        _stage(clusters, rows, at[p])
        best, saving, least = 0, 0.0, math.inf
        for slot in range(near.shape[1]):
            j = np.uint32(near[row, slot])
            if slot and (j != goals[p] if len(goals) else move_costs[row, slot] ** 2 > least):
                continue
            total, squared = stats[j, WEIGHT], _distance(clusters, rows, at[p], j)
            added = weight if slot else -weight
            move_cost = _move_cost(squared, total, stats[j, DEFICIT], added, curvature)
            steps += 1
            if slot == 0:
                saving = move_cost if stats[j, COUNT] > 1 and total > weight else 0.0
                move_cost, least = saving, saving * (1 + heat)
            elif move_cost < least or len(goals):
                best, least = slot, move_cost
            move_costs[row, slot] = math.sqrt(move_cost)
        if best:
            change += weight * (least - saving)
            steps += 2
            for side in range(2):
                j, added = near[row, best * side], weight if side else -weight
                stats[j, COUNT] += 2 * side - 1
                stats[j, WEIGHT] = max(stats[j, WEIGHT] + added, 0.0) if stats[j, COUNT] else 0.0
                deficit = stats[j, DEFICIT] + added * (least if side else saving) * curvature / 2
                stats[j, DEFICIT], stats[j, CHANGED] = min(max(deficit, 0.0), stats[j, WEIGHT]), 1
                share = added / stats[j, WEIGHT] if stats[j, WEIGHT] else 0.0
                _add(clusters, rows, at[p], j, added, share)
            near[row, 0], near[row, best] = near[row, best], near[row, 0]
            move_costs[row, 0], move_costs[row, best] = move_costs[row, best], move_costs[row, 0]
    return change, steps


@kernel
def track_drift(clusters: Any, anchors: Any, rate: float, drift: Any, touched: Any) -> None:
    """Write each centre's drift: `rate` times how far it has moved since the last call."""
    for j in range(len(drift)):
        drift[j] = 0
        if clusters.stats[j, CHANGED]:
            clusters.stats[j, CHANGED], touched[j] = 0, True
            # On a sphere, a short mean turns further for the same move.
            length = 1 - clusters.stats[j, DEFICIT] / max(clusters.stats[j, WEIGHT], 1e-300)
            drift[j] = rate * math.sqrt(_follow(clusters, anchors, j)) / max(length, 1e-3)


@kernel
def list_due(near: Any, move_costs: Any, drift: Any, heat: float, ids: Any) -> int:
    """Lower `move_costs` by the drift, and list the rows for which a move may now pay."""
    count, allowance = 0, np.float32(math.sqrt(1 + heat))
    for row in range(len(near)):
        own, cheapest = drift[np.uint32(near[row, 0])], np.float32(math.inf)
        for slot in range(1, near.shape[1]):
            lowered = move_costs[row, slot] - own - drift[np.uint32(near[row, slot])]
            move_cost = max(lowered, np.float32(0))
            move_costs[row, slot], cheapest = move_cost, min(move_cost, cheapest)
        ids[np.uint32(count)] = row
        count += cheapest <= move_costs[row, 0] * allowance
    return count


@kernel
def start_move_costs(
    weights: Any, stats: Any, curvature: float, near: Any, move_costs: Any
) -> None:
    """Convert the distances in `move_costs`, and count the rows. Weightless ones are never due."""
    for row in range(len(near)):
        weight = weight_of(weights, row)
        stats[near[row, 0], COUNT] += weight > 0
        for slot in range(near.shape[1]):
            j, added = np.uint32(near[row, slot]), weight if slot else -weight
            total, deficit = stats[j, WEIGHT], stats[j, DEFICIT]
            squared = np.float64(move_costs[row, slot]) ** 2
            if deficit:  # the distance was to the sphere, and the mean lies below it
                squared += deficit / total * (deficit / (total * curvature) - squared)
            can_move = total > 0 and total + added > 0 and weight > 0
            move_cost = _move_cost(squared, total, deficit, added, curvature) if can_move else 0.0
            move_costs[row, slot] = math.sqrt(move_cost)
        if weight == 0:
            move_costs[row, 0] = -1
