"""The distance from every row to every centre."""

import math
from typing import Any

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.vector import Array, Cell, Value, emitted
from .exact import SMALLEST, squared_distance
from .panel import PANEL, Incoming, Panel, lanes_in_use, rows_in_panel


@emitted(int)
def _measure(screen: Any, rows: Any, at: Array, first: Value, panel: Panel, out: Array) -> Value:
    """Write distances, or NaN where the screen is too rough. Return the mask of rows with a NaN."""
    incoming, k = Incoming(rows, at, at, first), screen.centers.shape[0]
    screen.load(incoming, panel)
    unsure = Cell(v.constant(0, v.BIT, PANEL))
    for j, score in screen.scores(incoming, panel, panel.every.view(v.I32, k)):
        least = screen.underestimate(j, panel) * 1e10 + (1e-28 if score.kind == v.F32 else 1e-280)
        distance = v.sqrt(score)
        is_sure = (score > least) & (distance.to(out.kind) < math.inf)
        panel.scores[j, 0] = v.where(is_sure, distance, math.nan)
        unsure.value |= ~is_sure
    for lane in v.loop(0, rows_in_panel(at, first)):
        for j, count in v.sweep(k, (4, 2, 1)):
            found = [panel.scores[j + offset, lane] for offset in range(count)]
            out[first + lane, j] = (v.vector_of(found) if count > 1 else found[0]).to(out.kind)
    return (unsure.value & lanes_in_use(at, first)).mask()


@kernel
def measure_all(rows: Any, at: Any, centers: Any, screen: Any, panel: Any, out: Any) -> bool:
    """Write the distances, and return whether all are finite."""
    finite = True
    for first in range(0, len(at), PANEL):
        lanes = _measure(screen, rows, at, first, panel, out)
        while lanes:
            lane = v.lowest_bit(lanes)
            lanes &= lanes - 1
            distances = out[first + lane]
            for j in range(len(distances)):
                if np.isnan(distances[j]):
                    squared = squared_distance(rows, at[first + lane], centers, j)
                    distances[j] = 0.0 if squared <= SMALLEST else math.sqrt(squared)
                    finite &= distances[j] < math.inf
    return finite
