"""A few rows, kept as panels, and clusters of them that one thread improves by Hartigan's moves."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..assign.direct import score_tiles
from ..assign.exact import sum_of_squares
from ..assign.panel import PANEL, centered
from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.vector import Array, Cell, Value, emitted
from .moves import move_cost

STRIDE = 8  # rows and centres are padded with zeros to a multiple of this
LARGEST = {4: 1e12, 8: 1e140}  # by item size: values whose sums of squares cannot overflow
_LEAST_LEFT = 1e-3  # of a cluster's weight when a row leaves, or rounding would pass for a saving


class Table(NamedTuple):
    rows: Any
    panels: Any  # the same values: a line for each column of each panel
    weights: Any  # with zeros for the last panel's spare lanes
    is_spherical: Any


class Clusters(NamedTuple):
    """There is room for more than k. All but the sums and sizes are in the table's precision."""

    centers: Any
    sums: Any
    sizes: Any  # see `moves.py`
    inverse_sizes: Any
    weights: Any
    counts: Any
    labels: Any
    scores: Any  # a line for each centre
    lines: Any  # scratch space
    others: Any  # a line of labels


def lined(array: Array) -> Array:
    """Tell the compiler the length of a line."""
    return array.view(array.kind, *array.shape[:-1], PANEL)


@emitted(float)
def _pack_row(
    values: Array, i: Value, origin: Array, scale: Value, table: Table, row: Value
) -> Value:
    rows, panel = table.rows, lined(table.panels).row(row // PANEL)
    largest, squared = LARGEST[rows.itemsize], Cell(v.constant(0, v.F64))
    rows[row, rows.shape[1] - STRIDE] = v.constant(0, rows.kind, STRIDE)
    for column, lanes in v.sweep(values.shape[1], (STRIDE, 1)):
        shifted = centered(values.load((i, column), lanes), origin.load(column, lanes), scale)
        squared.value += (shifted * shifted).fold()
        rows[row, column] = v.minimum(v.maximum(shifted, -largest), largest).to(rows.kind)
    for column in v.loop(0, values.shape[1]):
        panel[column, row & PANEL - 1] = rows[row, column]
    return squared.value


@kernel
def pack(values: Any, origin: Any, scale: float, table: Any, first: int) -> float:
    """Put rows in the table, from line `first`. Returns their cost around the origin."""
    spread = 0.0
    for i in range(len(values)):
        spread += table.weights[first + i] * _pack_row(values, i, origin, scale, table, first + i)
    return spread


def scores_of(panels: Array, panel: Value, clusters: Clusters, count: Value) -> Array:
    scores = lined(clusters.scores)
    for _ in score_tiles(lined(panels).row(panel), clusters.centers.row, count, scores):
        pass
    return scores


@emitted(float)
def distance(rows: Array, i: Value, centers: Array, j: Value) -> Value:
    def gap(column: Value, lanes: int) -> Value:
        return rows.load((i, column), lanes) - centers.load((j, column), lanes)

    return sum_of_squares(gap, rows.shape[1], [STRIDE], rows.kind).to(v.F64)


@emitted()
def add_multiple(rows: Array, i: Value, factor: Value, sums: Array, j: Value) -> None:
    for column in v.loop(0, rows.shape[1], STRIDE):
        values = rows.load((i, column), STRIDE).to(v.F64)
        sums[j, column] = v.multiply_add(values, factor, sums.load((j, column), STRIDE))


@emitted()
def place_center(clusters: Clusters, j: Value, is_spherical: Value) -> None:
    """Bring a centre and its size up to date with its sum. An empty cluster keeps its centre."""
    sums, centers = clusters.sums.row(j), clusters.centers.row(j)
    clusters.sizes[j] = v.maximum(clusters.weights[j], 0)
    with v.when(is_spherical):
        clusters.sizes[j] = v.sqrt(sum_of_squares(sums.load, sums.shape[0], [STRIDE]))
    inverse = v.constant(1, v.F64) / clusters.sizes[j]
    clusters.inverse_sizes[j] = v.minimum(inverse, 1e30).to(centers.kind)
    with v.when(inverse < math.inf):
        for column in v.loop(0, sums.shape[0], STRIDE):
            centers[column] = (sums.load(column, STRIDE) * inverse).to(centers.kind)


@inlined
def _add_row(table: Any, row: int, clusters: Any, j: Any, sign: int) -> None:
    weight = sign * np.float64(table.weights[row])
    add_multiple(table.rows, row, weight, clusters.sums, j)
    clusters.weights[j] += weight
    clusters.counts[j] += sign


@kernel
def tally(table: Any, clusters: Any, count: int) -> None:
    """Make the first `count` clusters afresh from the labels."""
    for j in range(count):
        clusters.weights[j] = clusters.counts[j] = 0
        for column in range(clusters.sums.shape[1]):
            clusters.sums[j, column] = 0
    for row in range(len(table.rows)):
        _add_row(table, row, clusters, np.uint32(clusters.labels[row]), 1)
    for j in range(count):
        place_center(clusters, j, table.is_spherical)


@kernel
def total_cost(table: Any, clusters: Any) -> float:
    cost = 0.0
    for row in range(len(table.rows)):
        own = np.uint32(clusters.labels[row])
        cost += table.weights[row] * distance(table.rows, row, clusters.centers, own)
    return cost


@emitted(int)
def _propose(table: Table, panel: Value, clusters: Clusters, k: Value) -> Any:
    """Write where the panel's rows might go, and return the mask of those for which it may pay.

    The first entry of `lines` gets their cost.
    """
    scores, lines = scores_of(table.panels, panel, clusters, k), lined(clusters.lines)
    for lane in v.loop(0, PANEL, 4):
        for at in (lane + offset for offset in range(4)):
            own = clusters.labels[panel * PANEL + at]
            lines[0, at], lines[1, at] = scores[own, at], clusters.inverse_sizes[own]
            scores[own, at] = v.constant(math.inf, scores.kind)
    weights = table.weights.load(panel * PANEL, PANEL)
    squared, inverses = (lines.load((line, 0), PANEL) for line in range(2))
    savings = squared / v.maximum(v.multiply_add(-weights, inverses, 1), _LEAST_LEFT)
    # A move pays if d² < saving·(1 + w/W), which needs no division for each centre.
    pulls, least, others = -(savings * weights), Cell(savings), Cell(v.constant(0, v.I32, PANEL))
    for j in v.loop(0, k):
        keys = v.multiply_add(pulls, clusters.inverse_sizes[j], scores.load((j, 0), PANEL))
        others.value = v.where(keys < least.value, j.to(v.I32), others.value)
        least.value = v.minimum(keys, least.value)
    clusters.others[0], lines[0, 0] = others.value, (squared * weights).fold()
    return ((least.value < savings) & (weights > 0)).mask()


@kernel
def sweep(table: Any, clusters: Any, k: int) -> tuple[float, float]:
    """Move each row in turn to a cheaper cluster. Returns the cost on the way, and the gain."""
    rows, sizes, is_spherical = table.rows, clusters.sizes, table.is_spherical
    cost = gain = 0.0
    for panel in range(len(table.panels)):
        lanes = _propose(table, panel, clusters, k)
        cost += clusters.lines[0, 0]
        while lanes:  # each move changes two centres, so the next is tested again
            lane = v.lowest_bit(lanes)
            lanes &= lanes - 1
            row = panel * PANEL + lane
            own, other = np.uint32(clusters.labels[row]), np.uint32(clusters.others[lane])
            weight = np.float64(table.weights[row])
            here = distance(rows, row, clusters.centers, own)
            there = distance(rows, row, clusters.centers, other)
            saving = move_cost(here, sizes[own], -weight, is_spherical)
            joining = move_cost(there, sizes[other], weight, is_spherical)
            if joining < saving and clusters.counts[own] > 1:
                gain += weight * (saving - joining)
                clusters.labels[row] = other
                for side in range(2):
                    j = other if side else own
                    _add_row(table, row, clusters, j, 2 * side - 1)
                    place_center(clusters, j, is_spherical)
    return cost, gain
