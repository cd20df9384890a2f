"""Cutting coarse cells into small ones: see `cpu/cells.py`."""

from typing import Any, NamedTuple

import numpy as np

from ..assign.exact import weight_of
from ..assign.panel import PANEL, Panel
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.packets import Span, packs
from ..compiler.vector import Array, Value


class OwnSeeds(NamedTuple):
    """A recorder for `nearest.search`, with which a panel meets only its coarse cell's seeds.

    A panel's rows must be of one cell, and the seeds in the order of their cells.
    """

    coarse: Any  # each row's cell
    firsts: Any  # each cell's first seed, and the number of seeds
    block_rows: Any = PANEL

    def list_centers(self, k: Value, ids: Array, block: Value, labels: Array, panel: Panel) -> Any:
        cell = self.coarse[ids[block]]
        start, stop = self.firsts[cell], self.firsts[cell + 1]
        for j in v.loop(start, stop):
            panel.some[j - start] = j.to(v.I32)
        return stop - start

    def listed(self, panel: Panel, count: Value) -> Any:
        return panel.some.view(v.I32, count)

    def record(self, *_: Any) -> None:
        pass


@kernel
def add_up(span: Span, labels: Any, squared: Any, weights: Any, totals: Any) -> None:
    """Each cell's weight and cost, in the span's part of `totals`."""
    if packs(span):
        return
    own = totals[span.number]
    for row in range(np.uint64(span.start), np.uint64(span.stop)):
        cell, weight = np.uint32(labels[row]), weight_of(weights, row)
        if weight > 0:
            own[cell, 0] += weight
            own[cell, 1] += weight * squared[row]


@kernel
def draw_seeds(
    span: Span, labels: Any, squared: Any, weights: Any, rates: Any, dues: Any, seeds: Any
) -> int:
    """Each row adds to what its cell is due, by its weight and its cost. At one, it is a seed."""
    if packs(span):
        return 0
    own, count = dues[span.number], 0
    for row in range(np.uint64(span.start), np.uint64(span.stop)):
        cell, weight = np.uint32(labels[row]), weight_of(weights, row)
        if weight > 0:
            own[cell] += min(weight * (rates[cell, 0] + rates[cell, 1] * squared[row]), 1.0)
            if own[cell] >= 1:
                own[cell], seeds[span.start + count] = own[cell] - 1, row
                count += 1
    return count
