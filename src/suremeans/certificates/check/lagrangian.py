"""The Lagrangian bound, Σ w λ − k max g, where g(y) = Σ w (λ − |x − y|²)₊ and each row has a λ.

Certificate files store λ as "prices". Two more entries only steer the branch and bound: "level" is
the expected maximum of g, and "slack" is the allowance by which the proved ceiling may overshoot.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from suremeans.backends.cpu.kernels.proofs import peak
from suremeans.certificates.check.data import MOST_AXES
from suremeans.certificates.check.problem import Multipliers, Problem, total
from suremeans.certificates.check.reductions import reduce
from suremeans.certificates.deadline import Deadline
from suremeans.util.types import Floats

_SLABS = 8  # slices of the bounding box, for the threads to share
_MOST_PEAKS = 1 << 16  # kept for each slab


class Ceiling(NamedTuple):
    height: float  # no less than g anywhere; infinite if the search was given up
    peaks: Floats  # where g exceeds the level, as a hint to the search


def lagrangian_bound(problem: Problem, multipliers: Multipliers) -> float:
    reduced, carry_back = reduce(problem, multipliers)
    if multipliers["prices"].shape != reduced.weights.shape:
        raise ValueError("there must be one price for each distinct row")

    def bound(ceiling: float) -> float:
        return carry_back(bound_from_ceiling(reduced, multipliers["prices"], ceiling))

    if (claim := problem.claim) is None:
        return bound(find_ceiling(reduced, multipliers, Deadline()).height)
    # A false level would have boxes halved almost without end. So a box is also closed once it is
    # low enough for the claim, with room for rounding, and one that is too high ends the check.
    mass = float(reduced.weights @ np.maximum(multipliers["prices"], 0))
    most = _greatest(lambda ceiling: bound(ceiling) >= claim, 2 * mass)
    rounding = 64 * (len(reduced.weights) + 8 * (peak.DEEPEST + MOST_AXES + 4)) * peak.UNIT * mass
    level = max(float(multipliers["level"]), most - rounding - float(multipliers["slack"]))
    steered = {**multipliers, "level": np.array(level)}
    height = find_ceiling(reduced, steered, Deadline(), most).height
    return bound(height) if height <= most else 0.0


def _greatest(holds: Callable[[float], bool], high: float) -> float:
    """The greatest number up to `high` for which a condition holds, or else zero. By bisection."""
    low = 0.0
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def bound_from_ceiling(problem: Problem, lambdas: Floats, ceiling: float) -> float:
    return total(np.array([total(problem.weights * lambdas), -problem.k * ceiling]))


def find_ceiling(
    problem: Problem, multipliers: Multipliers, deadline: Deadline, most: float = math.inf
) -> Ceiling:
    """Bound g from above, unless that takes too long or gives more than `most`.

    Only the rows' bounding box matters, as g peaks at a mean of rows.
    """
    rows = problem.rows
    level, allowance = float(multipliers["level"]), float(multipliers["slack"])
    if allowance < 0:
        raise ValueError("the slack is negative, so no box would ever be closed")
    lows, highs = np.array([(column.min(), column.max()) for column in rows.T]).T
    axis = int(np.argmax(highs - lows))
    sample = np.sort(rows[:: len(rows) // 1000 + 1, axis])
    cuts = [lows[axis], *sample[np.arange(1, _SLABS) * len(sample) // _SLABS], highs[axis]]
    terms = np.vstack([rows.T, problem.weights, multipliers["prices"]])

    def bound_slab(ends: tuple[float, float]) -> Ceiling:
        if deadline.passed:
            return Ceiling(math.inf, rows[:0])
        low, high = lows.copy(), highs.copy()
        low[axis], high[axis] = ends
        return _bound_box(terms, low, high, level, allowance, deadline, most)

    slabs = problem.threads.each(bound_slab, list(itertools.pairwise(cuts)))
    return Ceiling(max(slab.height for slab in slabs), np.vstack([slab.peaks for slab in slabs]))


def _bound_box(
    terms: Floats,
    low: Floats,
    high: Floats,
    level: float,
    allowance: float,
    deadline: Deadline,
    most: float,
) -> Ceiling:
    d, n, room, table = len(low), terms.shape[1], peak.DEEPEST + 2, terms
    boxes = peak.Boxes(
        lows=np.tile(low, (room, 1)),
        highs=np.tile(high, (room, 1)),
        quadratics=np.zeros((room, peak.LINEAR + d)),
        starts=np.zeros(room, np.int64),
        stops=np.full(room, n),
        depths=np.zeros(room, np.int64),
        chords=np.zeros(peak.LINEAR + d),
    )
    size, height, peaks, count = 1, 0.0, np.empty((_MOST_PEAKS, d)), 0
    while size and height <= most and not deadline.passed:
        if not peak.has_room(table, boxes, size):
            table, full = np.zeros((d + 2, 3 * table.shape[1] + peak.LANES)), table
            table[:, : full.shape[1]] = full
        if count == _MOST_PEAKS:  # peaks are only hints, so half can go
            count //= 2
            peaks[:count] = peaks[::2].copy()
        size, found, highest = peak.bound_boxes(
            table, n, (0,) * d, boxes, size, level, allowance, peaks[count:]
        )
        height, count = max(height, highest), count + found
    return Ceiling(math.inf if size else height, peaks[:count])
