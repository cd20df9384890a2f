"""Steps of D² seeding over rows that are kept as float32 panels, small enough to stay in cache.

`marking.py` defines the terms, and marks for many steps at once. Here it is cheaper to mark at
every step. The ceilings are then so tight that most steps need the exact gain of one candidate.
"""

from typing import Any, NamedTuple

import numpy as np

from ..assign.exact import dense_distance
from ..assign.panel import FLOAT32_EPSILON, PANEL, Incoming, Panel, score_limit
from ..compiler import lists
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.vector import Array, Cell, Value, emitted
from .marking import CEILING_LANES, accept

WORD = 64  # rows to a word of marks


class Packed(NamedTuple):
    """The rows as a direct screen loads them. The arrays are padded to a multiple of WORD rows."""

    panels: Any  # panel, column, lane
    slacks: Any
    limits: Any  # a candidate that scores above its limit cannot win the row
    weights: Any  # rounded to float32, and never zero
    scale: Any
    widen: Any


class StepSpace(NamedTuple):
    """Scratch space for a step."""

    tried: Any  # positions among the proposals
    marks: Any  # for each trial, a bit for each row that it may win
    lanes: Any  # its ceiling, as a partial sum in each lane
    ceilings: Any  # the most that it can take off the cost, in the screen's units
    rows: Any  # the marked rows of the trial last weighed, and room for a word more
    distances: Any  # and how far from it they are


@emitted()
def _pack(screen: Any, rows: Any, at: Array, panel: Panel, packed: Packed, held: Array) -> None:
    for first in v.loop(0, at.shape[0], PANEL):
        columns = packed.panels.row(first // PANEL).view(v.F32, 0, PANEL)
        incoming = Incoming(rows, at, at, first)
        packed.slacks[first] = screen.load(incoming, panel._replace(columns=columns))
    for row, lanes in v.sweep(at.shape[0], (PANEL, 1)):
        slack = packed.slacks.load(row, lanes)
        packed.limits[row] = score_limit(held.load(row, lanes), slack, packed)


@kernel
def pack(rows: Any, at: Any, screen: Any, panel: Any, packed: Packed, held: Any) -> None:
    """`held` is each row's squared distance so far."""
    _pack(screen, rows, at, panel, packed, held)


@emitted()
def _mark(packed: Packed, proposed: Array, trials: StepSpace) -> None:
    """Each score is taken off the row's limit, which leaves the most that the row can save."""
    count, d = trials.tried.shape[0], packed.panels.shape[1]
    panels, zero = packed.panels.view(v.F32, 0, d, PANEL), v.constant(0, v.F32)
    for trial in v.loop(0, count):
        trials.lanes[trial, 0] = zero.broadcast(CEILING_LANES)
    for word in v.loop(0, trials.marks.shape[1]):
        starts = [word * WORD + offset for offset in range(0, WORD, PANEL)]
        tiles = [panels.row(word * (WORD // PANEL) + at) for at in range(len(starts))]
        for trial in v.loop(0, count):
            row = proposed[trials.tried[trial]].to(v.I64)
            its_panel, lane = panels.row(row // PANEL), row & (PANEL - 1)
            savings = [Cell(packed.limits.load(start, PANEL)) for start in starts]
            ahead = panels.row((word + 1) * len(tiles) + v.minimum(trial, len(tiles) - 1))
            for column in v.loop(0, d):
                ahead.prefetch_entry((column, 0))
                for saving, tile in zip(savings, tiles, strict=True):
                    gap = -tile.load((column, 0), PANEL) + its_panel[column, lane]
                    saving.value = v.multiply_add(-gap, gap, saving.value)
            saved = trials.lanes.load((trial, 0), CEILING_LANES)
            for saving, start in zip(savings, starts, strict=True):
                most = v.maximum(zero, saving.value) * packed.weights.load(start, PANEL)
                saved = v.in_order(saved + most.fold(lanes=CEILING_LANES))
            trials.lanes[trial, 0] = saved
            trials.marks[trial, word] = (~(v.join([saving.value for saving in savings]) < 0)).mask()
    round_up = (trials.marks.shape[1] * 8 + 64).to(v.F64) * FLOAT32_EPSILON + 1
    for trial in v.loop(0, count):
        total = trials.lanes.load((trial, 0), CEILING_LANES).to(v.F64).fold()
        trials.ceilings[trial] = total * round_up + 1e-25


@emitted(int)
def _list_marked(trials: StepSpace, trial: Value) -> Value:
    count, n = Cell(v.constant(0)), trials.distances.shape[0]
    in_bytes = trials.marks.row(trial).view(v.I8, 0)
    for row in v.loop(0, n, 8):
        bits = in_bytes[row // 8].to(v.I64) & ((v.constant(1) << v.minimum(n - row, 8)) - 1)
        lists.append(bits.lanes_set(8), row, trials.rows, count)
    return count.value


@emitted(float)
def _weigh(
    rows: Array,
    centers: Array,
    j: Value,
    weights: Array,
    held: Array,
    trials: StepSpace,
    count: Value,
) -> Value:
    """Measure the listed rows against candidate j, and return what it takes off the cost."""
    gain = Cell(v.constant(0, v.F64))
    for p in v.loop(0, count):
        rows.row(trials.rows[v.minimum(p + 8, count - 1)]).prefetch()
        row = trials.rows[p]
        trials.distances[p] = distance = dense_distance(rows.row(row), centers.row(j))
        saving = Cell(v.maximum(held[row] - distance, 0))
        with v.when(weights.shape[0] > 0):
            saving.value *= weights[row]
        gain.value += saving.value
    return gain.value


@emitted()
def _capture(
    packed: Packed, trials: StepSpace, count: Value, number: Value, held: Array, owners: Array
) -> None:
    for p in v.loop(0, count):
        row, distance = trials.rows[p], trials.distances[p]
        with v.when(distance < held[row]):
            held[row], owners[row] = distance, number.to(owners.kind)
            packed.limits[row] = score_limit(distance, packed.slacks[row], packed)


@kernel
def take_steps(
    rows: Any,
    packed: Packed,
    proposed: Any,
    centers: Any,
    hurdles: Any,
    trials: StepSpace,
    weights: Any,
    distances: Any,
    owners: Any,
    number: int,
    chosen: Any,
) -> int:
    """Choose centres `number` and up, until `chosen` is full or the proposals run out.

    Returns how many. Each is the trial with the greatest gain, the earliest on a tie, exactly as
    in `coverage.Candidates.best`.
    """
    position: Any = np.int64(0)  # a literal would compile `accept` twice
    ceilings, tried, scale = trials.ceilings, trials.tried, packed.scale
    for step in range(len(chosen)):
        position = accept(proposed, hurdles, distances, position, tried)
        if position < 0:
            return step
        _mark(packed, proposed, trials)
        best, most, last, count = 0, -1.0, -1, 0
        for trial in range(len(tried)):
            best = trial if ceilings[trial] > ceilings[best] else best
        # Turn -1 weighs the trial with the highest ceiling, whose gain rules out most others.
        # The last turn weighs the winner again if another trial has overwritten its rows.
        for turn in range(-1, len(tried) + 1):
            trial = turn if 0 <= turn < len(tried) else best
            if turn < len(tried):
                if turn >= 0 and (turn == best or ceilings[turn] < most * scale * scale):
                    continue
            elif last == best:
                break
            last, count = trial, _list_marked(trials, trial)
            gain = _weigh(rows, centers, tried[trial], weights, distances, trials, count)
            if gain > most or (gain == most and trial < best):
                best, most = trial, gain
        _capture(packed, trials, count, number + step, distances, owners)
        chosen[step] = proposed[tried[best]]
    return len(chosen)
