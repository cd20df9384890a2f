"""A smoothed g(y) = Σ w (λ − |x − y|²)₊, for the search for λ. Nothing here is part of a proof.

A spot is a point y at which g is wanted, and its gain is g(y). Only rows near the spot add to it,
so rows are held in leaves of near neighbours, and a leaf that is out of reach is skipped whole.
The rows of a leaf fill one vector, a row to each lane.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.vector import Array, Cell, Value, emitted

LEAF = 16


class Leaves(NamedTuple):
    axes: Any  # a tuple as long as the dimension, so that loops over it unroll
    points: Any  # leaf, axis, lane
    weights: Any  # leaf, lane
    reaches: Any  # the squared distance beyond which a row's term is zero: λ + ε
    softness: Any  # ε, half the width over which the corner of (·)₊ is rounded
    sharpness: Any  # 1 / 2ε
    lows: Any  # axis, leaf: with `highs`, the box around each leaf
    highs: Any
    farthest: Any  # no less than any reach in the leaf


def _terms(leaves: Any, leaf: Value, spot: Array) -> tuple[Value, Value]:
    """Each row's term in g, and its derivative by λ."""
    at = (leaf, 0)
    left = leaves.reaches.load(at, LEAF)
    for axis in range(len(leaves.axes)):
        offset = leaves.points.load((leaf, axis, 0), LEAF) - spot[axis]
        left = v.multiply_add(-offset, offset, left)
    slope = v.minimum(v.maximum(left * leaves.sharpness.load(at, LEAF), 0), 1)
    rate = slope * leaves.weights.load(at, LEAF)
    return rate * v.multiply_add(-slope, leaves.softness.load(at, LEAF), left), rate


@emitted(int)
def _within_reach(leaves: Any, first: Value, spot: Array) -> Value:
    """A bit for each of LEAF leaves, set if one of its rows may reach the spot."""
    left: Value = leaves.farthest.load(first, LEAF)
    for axis in range(len(leaves.axes)):
        below = leaves.lows.load((axis, first), LEAF) - spot[axis]
        above = -leaves.highs.load((axis, first), LEAF) + spot[axis]
        offset = v.maximum(v.maximum(below, above), 0)
        left = v.multiply_add(-offset, offset, left)
    return (left > 0).mask()


@emitted(float)
def _gain(leaves: Any, spot: Array, lists: Array, start: Value, stop: Value) -> Value:
    total = Cell(v.constant(0, v.F64, LEAF))
    for at in v.loop(start, stop):
        total.value += _terms(leaves, lists[at], spot)[0]
    return total.value.fold()


@emitted()
def _add_derivatives(
    leaves: Any, spot: Array, lists: Array, start: Value, stop: Value, share: Value, out: Array
) -> None:
    for at in v.loop(start, stop):
        rate = _terms(leaves, lists[at], spot)[1]
        out[lists[at], 0] = v.multiply_add(rate, share, out.load((lists[at], 0), LEAF))


@emitted(float)
def _mean_shift(leaves: Any, spot: Array, lists: Array, stop: Value, stride: Value) -> Value:
    """Move the spot towards the mean of the rows that reach it. Returns g before the move."""
    gain, weight, *sums = (Cell(v.constant(0, v.F64, LEAF)) for _ in range(len(leaves.axes) + 2))
    for at in v.loop(0, stop):
        term, rate = _terms(leaves, lists[at], spot)
        gain.value += term
        weight.value += rate
        for axis, total in enumerate(sums):
            offset = leaves.points.load((lists[at], axis, 0), LEAF) - spot[axis]
            total.value = v.multiply_add(rate, offset, total.value)
    with v.when(weight.value.fold() > 0):
        for axis, total in enumerate(sums):
            spot[axis] += stride * total.value.fold() / weight.value.fold()
    return gain.value.fold()


@emitted()
def _lower(leaves: Any, spot: Array, lists: Array, stop: Value, level: Value) -> None:
    """Lower the λ of the rows that reach the spot, until g there is about `level`."""
    gain, weight = (Cell(v.constant(0, v.F64, LEAF)) for _ in range(2))
    for at in v.loop(0, stop):
        term, rate = _terms(leaves, lists[at], spot)
        gain.value += term
        weight.value += rate
    cut = (gain.value.fold() - level) / weight.value.fold()
    with v.when(cut > 0):
        for at in v.loop(0, stop):
            reaches = leaves.reaches.load((lists[at], 0), LEAF)
            rate = _terms(leaves, lists[at], spot)[1]
            leaves.reaches[lists[at], 0] = v.where(rate > 0, reaches - cut, reaches)


@kernel
def _list_leaves(leaves: Any, spot: Any, lists: Any, size: Any) -> Any:
    for first in range(0, len(leaves.farthest), LEAF):
        mask = _within_reach(leaves, first, spot)
        while mask:
            lists[size] = first + v.lowest_bit(mask)
            mask &= mask - 1
            size += 1
    return size


@kernel
def list_nearby(leaves: Any, spots: Any, lists: Any, starts: Any) -> int:
    """List the leaves that may reach each spot. Returns how many spots there was room for."""
    for j in range(len(spots)):
        if starts[j] + len(leaves.farthest) > len(lists):
            return j
        starts[j + 1] = _list_leaves(leaves, spots[j], lists, starts[j])
    return len(spots)


@kernel
def measure_gains(leaves: Any, spots: Any, lists: Any, starts: Any, gains: Any) -> None:
    for j in range(len(spots)):
        gains[j] = _gain(leaves, spots[j], lists, starts[j], starts[j + 1])


@kernel
def add_gradient(leaves: Any, spots: Any, lists: Any, starts: Any, shares: Any, out: Any) -> None:
    """Add the gradient of Σ share · g(spot) by λ."""
    for j in range(len(spots)):
        if shares[j] > 1e-7:
            _add_derivatives(leaves, spots[j], lists, starts[j], starts[j + 1], shares[j], out)


@kernel
def climb(leaves: Any, spots: Any, steps: int, enough: float, lists: Any, gains: Any) -> None:
    """Move each spot uphill by mean shift, until a step gains less than `enough`."""
    for j in range(len(spots)):
        gains[j] = 0.0
        for _ in range(steps):
            size = _list_leaves(leaves, spots[j], lists, np.int64(0))
            before, gains[j] = gains[j], _mean_shift(leaves, spots[j], lists, size, 1.7)
            if gains[j] < before + enough:
                break


@kernel
def lower_peaks(leaves: Any, spots: Any, level: float, lists: Any) -> None:
    """Bring g down to `level` at each spot.

    The bound is Σ w λ − k max g, so a peak left standing costs k times what removing it does.
    """
    for j in range(len(spots)):
        _lower(leaves, spots[j], lists, _list_leaves(leaves, spots[j], lists, np.int64(0)), level)
