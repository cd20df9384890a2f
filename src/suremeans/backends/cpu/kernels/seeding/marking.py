"""The loops behind D² seeding; `suremeans.algorithms.seeding.d_squared` explains the method.

`distances` are squared, from each row to its owner: the nearest centre chosen so far. A candidate
centre wins the rows to which it is nearer still, and its gain is what that takes off the cost.
One screened pass sets `marks`, a bit for each candidate and each of `ids` that it may win, so that
only marked rows need exact distances. A ceiling is an upper bound on a gain.
"""

from typing import Any, NamedTuple

import numpy as np

from ..assign.exact import squared_distance, weight_of
from ..assign.panel import PANEL, SLACK, Incoming, Panel, in_lane, lanes_in_use, score_limit
from ..compiler import lists
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.packets import Span, packs
from ..compiler.target import TARGET
from ..compiler.vector import Array, Cell, Value, emitted

CEILING_LANES = TARGET.lanes
BLOCK = 256  # rows whose masses, weight times squared distance, are summed together


@emitted(float)
def _mass(distances: Array, weights: Array, first: Value) -> Value:
    sums = {lanes: Cell(v.constant(0, v.F64, lanes)) for lanes in (8, 1)}
    for offset, lanes in v.sweep(v.minimum(distances.shape[0] - first, BLOCK), list(sums)):
        masses = Cell(distances.load(first + offset, lanes))
        with v.when(weights.shape[0] > 0):
            weight = weights.load(first + offset, lanes)
            masses.value = v.where(weight > 0, weight * masses.value, 0)
        sums[lanes].value += masses.value
    return sums[8].value.fold() + sums[1].value


@kernel
def sum_masses(span: Span, distances: Any, weights: Any, masses: Any) -> None:
    """Write the total mass of each block."""
    if packs(span):
        return
    for block in range(span.start, span.stop):
        masses[block] = _mass(distances, weights, block * BLOCK)


@kernel
def locate(distances: Any, weights: Any, blocks: Any, depths: Any, out: Any) -> None:
    """Find the row at which each block's running mass passes the given depth."""
    for draw in range(len(blocks)):
        left = depths[draw]
        for row in range(blocks[draw] * BLOCK, min((blocks[draw] + 1) * BLOCK, len(distances))):
            mass = weight_of(weights, row) * distances[row]
            if mass > 0:
                out[draw] = row
                left -= mass
                if left < 0:
                    break


@emitted(int)
def _list_reachable(distances: Array, owners: Array, gaps: Array, ids: Array) -> Value:
    count = Cell(v.constant(0))
    for row, lanes in v.sweep(distances.shape[0], lists.WIDTHS):
        gap = gaps.gather(owners, row, lanes)
        lists.append(distances.load(row, lanes) * 4.000001 > gap, row, ids, count)
    return count.value


@kernel
def list_reachable(distances: Any, owners: Any, gaps: Any, ids: Any) -> int:
    """List rows that may be won, given each centre's squared distance to its nearest candidate."""
    return int(_list_reachable(distances, owners, gaps, ids))


@emitted()
def _mark(
    screen: Any,
    rows: Any,
    at: Array,
    ids: Array,
    first: Value,
    weights: Array,
    distances: Array,
    panel: Panel,
    marks: Array,
    offset: Value,
    ceilings: Array,
) -> None:
    incoming = Incoming(rows, at, ids, first)
    panel.bounds[SLACK, 0] = screen.load(incoming, panel)
    scores = screen.scores(incoming, panel, panel.every.view(v.I32, marks.shape[0]))
    in_use = lanes_in_use(ids, first)
    lane_ids = [in_lane(ids, first, lane) for lane in range(PANEL)]
    weight = Cell(v.constant(1, v.F32, PANEL))
    with v.when(weights.shape[0] > 0):
        weight.value = v.vector_of([weights[row] for row in lane_ids]).to(v.F32) + 1e-30
    held = v.vector_of([distances[row] for row in lane_ids])
    limit = v.where(in_use, score_limit(held, panel.bounds.load((SLACK, 0), PANEL), screen), -1)
    in_bytes = marks.view(v.I8, marks.shape[0], marks.shape[1] * 8)
    for j, score in scores:
        may_win = ~(score > limit)
        in_bytes[j, (offset + first) // 8] = (may_win & in_use).view(v.I8)
        most = v.where(may_win, (limit - score) * weight.value, 0)
        ceilings[j, 0] = ceilings.load((j, 0), CEILING_LANES) + most.fold(lanes=CEILING_LANES)


@kernel
def mark(
    rows: Any,
    at: Any,
    ids: Any,
    screen: Any,
    panel: Any,
    weights: Any,
    distances: Any,
    marks: Any,
    offset: int,
    ceilings: Any,
) -> None:
    """Set the marks of `ids`, whose bits start at `offset`.

    Adds to each candidate's line of `ceilings`, whose sum is its ceiling in the screen's units.
    """
    for first in range(0, len(ids), PANEL):
        _mark(screen, rows, at, ids, first, weights, distances, panel, marks, offset, ceilings)


class Marked(NamedTuple):
    """A span of rows, the candidates, and the marks, in which the span's bits start at `offset`."""

    rows: Any
    at: Any
    ids: Any
    centers: Any
    marks: Any
    offset: int


@kernel
def weigh_gains(marked: Marked, tried: Any, weights: Any, distances: Any, gains: Any) -> None:
    """Add up what each tried candidate would take off the cost."""
    rows, at, ids, centers, marks, offset = marked
    for word in range((len(ids) + 63) // 64):
        for trial in range(len(tried)):
            j, gain = tried[trial], 0.0
            bits = marks[j, offset // 64 + word]
            while bits:
                p = np.uint64(word * 64 + v.lowest_bit(bits))
                bits &= bits - 1
                saving = distances[ids[p]] - squared_distance(rows, at[p], centers, j)
                weight = weight_of(weights, ids[p])
                gain += weight * (saving if saving > 0 and weight > 0 else 0.0)
            gains[trial] += gain


@kernel
def capture(marked: Marked, j: int, number: int, distances: Any, owners: Any) -> None:
    """Make candidate j centre `number`, for the rows to which it is nearer."""
    rows, at, ids, centers, marks, offset = marked
    for word in range((len(ids) + 63) // 64):
        bits = marks[j, offset // 64 + word]
        while bits:
            p = np.uint64(word * 64 + v.lowest_bit(bits))
            bits &= bits - 1
            row, distance = ids[p], squared_distance(rows, at[p], centers, j)
            owners[row] = number if distance < distances[row] else owners[row]
            distances[row] = min(distance, distances[row])


@kernel
def accept(proposed: Any, hurdles: Any, distances: Any, start: int, tried: Any) -> int:
    """Fill `tried` with the next proposals whose distance still exceeds their hurdle.

    A hurdle is a random share of the distance when drawn, which corrects for centres chosen since.
    Returns where it stopped, or -1 if the proposals run out.
    """
    count = 0
    for j in range(start, len(proposed)):
        if distances[proposed[j]] > hurdles[j]:
            tried[count] = j
            count += 1
            if count == len(tried):
                return j + 1
    return -1
