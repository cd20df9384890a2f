"""Recorders for `nearest.search` that keep bounds, so that the next iteration can skip distances.

`RowBounds` are Hamerly's: for each row, an upper bound on the distance to its centre and a lower
bound on the distance to any other. They spare whole rows, and suit searches that are cheap anyway.

`BlockMargins` are like Elkan's bounds for each centre, but shared by a block of similar rows, so
that the block still fills a tile and the bounds fit in memory. A margin is a lower bound on how
much further a centre is from any of the block's rows than that row's own centre.

By the triangle inequality, a bound still holds once it is loosened by the centres' drift: how far
they have moved. All bounds are rounded outwards, so a tie always reaches the exact recheck.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler import lists
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.packets import Span, packs
from ..compiler.vector import Array, Cell, Value, emitted
from .panel import (
    BEST,
    LOWER,
    PANEL,
    ROUND_DOWN,
    ROUND_UP,
    SLACK,
    UPPER,
    Panel,
    lanes_in_use,
    lower_bound,
    rows_in_panel,
    scatter,
    stored_scores,
    transposed_fours,
)

NEAR = 6  # centres on a row's list, its own included


def index_mask(k: Value, kind: Any) -> Value:
    """Enough low bits to hold a centre's number. A sort key carries it there through the sort."""
    return (v.constant(1) << (v.constant(64) - v.count_zeros("llvm.ctlz", k))).to(kind) - 1


def keep_least(keys: list[Cell], key: Value) -> None:
    """Insert a key into a rising list, in every lane at once. The greatest falls off the end."""
    for kept in keys:
        kept.value, key = v.minimum(key, kept.value), v.maximum(key, kept.value)


class RowBounds(NamedTuple):
    bounds: Any  # upper and lower for each row; empty to keep none
    near: Any = np.empty((0, 0), np.int32)  # if not empty: each row's nearest centres, in order
    block_rows: Any = PANEL

    def list_centers(self, k: Value, *_: Any) -> Value:
        return k

    def listed(self, panel: Panel, count: Value) -> Any:
        return panel.every.view(v.I32, count)

    def record(self, screen: Any, ids: Array, first: Value, panel: Panel, n_listed: Value) -> None:
        with v.when(self.bounds.shape[1] > 0):
            lines = map(panel.bounds.row, (UPPER, LOWER))
            scatter(ids, first, list(zip(lines, map(self.bounds.row, (0, 1)), strict=True)))
        with v.when(self.near.shape[0] > 0):
            self._record_near(screen, ids, first, panel, n_listed)

    def _record_near(self, screen: Any, ids: Array, first: Value, panel: Panel, k: Value) -> None:
        """List each row's own centre, and then the others with the least scores."""
        own = panel.labels.load((BEST, 0), PANEL)
        low_bits = index_mask(k, v.I32)
        keys = [Cell(v.constant(0x7FFFFFFF, v.I32, PANEL)) for _ in range(NEAR - 1)]
        for j, score in stored_scores(panel, k):
            key = v.minimum(score, 1e38).view(v.I32) & ~low_bits | panel.every[j]
            keep_least(keys, v.where(own.equals(panel.every[j]), 0x7FFFFFFF, key))
        for slot, kept in enumerate(keys):
            panel.scores[slot, 0] = (kept.value & low_bits).view(v.F32)
        for lane in v.loop(0, rows_in_panel(ids, first)):
            row = ids[first + lane]
            self.near[row, 0] = panel.labels[BEST, lane]
            for rank in v.loop(1, self.near.shape[1]):
                self.near[row, rank] = panel.scores[rank - 1, lane].view(v.I32)


class BlockMargins(NamedTuple):
    margins: Any  # for each block and centre, the high half of a float32; negative if unknown
    drift: Any
    block_rows: Any

    def list_centers(
        self, k: Value, ids: Array, block: Value, labels: Array, panel: Panel
    ) -> Value:
        """Shrink the margins by the drift, and list the centres whose margin is gone."""
        margins = self.margins.row(block // self.block_rows)
        stop = v.minimum(block + self.block_rows, ids.shape[0])
        own = Cell(v.constant(0, v.F32))
        for p in v.loop(block, stop):
            own.value = v.maximum(self.drift[labels[ids[p]]], own.value)
        any_gone = Cell(v.constant(0, v.BIT))
        for j, lanes in v.sweep(k, lists.WIDTHS):
            drift = self.drift.load(j, lanes) + own.value
            margin = _to_float32(margins.load(j, lanes)) - drift
            margins[j] = stored = _to_16_bits(margin)
            any_gone.value |= (stored < 0).mask() > 0
        count = Cell(v.constant(0))
        with v.when(any_gone.value):
            for p in v.loop(block, stop):
                margins[labels[ids[p]]] = v.constant(-1, v.I16)
            for j, lanes in v.sweep(k, lists.WIDTHS):
                stored = margins.load(j, lanes)
                lists.append(stored < 0, j, panel.some, count)
                margins[j] = v.where(stored < 0, _to_16_bits(v.constant(1e38, v.F32)), stored)
        return count.value

    def listed(self, panel: Panel, count: Value) -> Any:
        return panel.some.view(v.I32, count)

    def record(self, screen: Any, ids: Array, first: Value, panel: Panel, n_listed: Value) -> None:
        margins = self.margins.row(first // self.block_rows)
        labels = panel.labels.load((BEST, 0), PANEL)
        slack, upper = (panel.bounds.load((line, 0), PANEL) for line in (SLACK, UPPER))
        deduction = v.where(lanes_in_use(ids, first), slack + upper, -math.inf)
        for position in v.loop(0, n_listed):
            j = panel.some[position]
            leads = lower_bound(panel.scores.load((position, 0), PANEL), deduction, screen)
            leads = v.where(labels.equals(j), math.inf, v.maximum(leads, 0))
            margins[j] = v.minimum(_to_16_bits(leads.fold(v.minimum)), margins[j])


def _to_16_bits(value: Value) -> Value:
    """The high half of a float32, which rounds it towards zero."""
    return (value.view(v.I32) >> 16).to(v.I16)


def _to_float32(stored: Value) -> Value:
    return (stored.to(v.I32) << 16).view(v.F32)


@kernel
def measure_drift(moves: Any, scale: float, drift: Any) -> None:
    """Upper bounds on how far the centres moved: zero only for those that did not."""
    for j in range(len(moves)):
        drift[j] = min(math.sqrt(moves[j]) * scale * ROUND_UP + 1e-30, 3e38) if moves[j] else 0.0


@kernel
def tabulate_drift(drift: Any, gaps: Any, drift_table: Any) -> None:
    """For `loosen`: each centre's drift, the most of any other, and its distance to the nearest."""
    furthest, second = 0.0, 0.0
    for j in range(len(drift)):
        second = max(second, min(furthest, drift[j]))
        furthest = max(furthest, drift[j])
    for j in range(len(drift)):
        drift_table[j, 0] = drift[j]
        drift_table[j, 1] = second if drift[j] == furthest else furthest
        drift_table[j, 2] = gaps[j]


@emitted(int)
def _loosen(labels: Array, bounds: Array, drift_table: Array, start: Value, ids: Array) -> Value:
    count, drift_table = Cell(v.constant(0)), drift_table.view(v.F32, drift_table.shape[0], 4)
    for offset, lanes in v.sweep(ids.shape[0], lists.WIDTHS):
        row = start + offset
        lines = [drift_table.row(labels[row + lane]) for lane in range(lanes)]
        if lanes == 1:
            own, other, gap = (lines[0][at] for at in range(3))
        else:
            fours = [v.join([line.load(0, 4) for line in lines[offset::4]]) for offset in range(4)]
            own, other, gap, _ = transposed_fours(*fours)
        bounds[0, row] = upper = (bounds.load((0, row), lanes) + own) * ROUND_UP
        lower = v.maximum(bounds.load((1, row), lanes) - other, gap - upper)
        bounds[1, row] = lower = lower * ROUND_DOWN
        lists.append(~(upper < lower), row, ids, count)
    return count.value


@kernel
def loosen(span: Span, labels: Any, bounds: Any, drift_table: Any, first: int, ids: Any) -> int:
    """Loosen the bounds of a span of the rows from `first`, and list those that need a search."""
    if packs(span):
        return 0
    listed = ids[span.start : span.stop]
    return int(_loosen(labels, bounds, drift_table, first + span.start, listed))
