"""A smoothed g(y) = Σ w (λ − |x − y|²)₊ at many spots y, for the search for multipliers.

Nothing here is part of a proof. Rows are held in leaves of near neighbours, one to a lane.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.vector import Array, Cell, Value, emitted

LEAF = 16


class Leaves(NamedTuple):
    axes: Any  # a tuple as long as the dimension
    points: Any  # leaf, axis, lane
    weights: Any  # leaf, lane
    reaches: Any  # the squared distance at which a row's term starts: λ + ε
    softness: Any  # ε, half the width of the hinge's rounded corner
    sharpness: Any  # 1 / 2ε
    lows: Any  # axis, leaf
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
    pull = slope * leaves.weights.load(at, LEAF)
    return pull * v.multiply_add(-slope, leaves.softness.load(at, LEAF), left), pull


@emitted(int)
def _within_reach(leaves: Any, first: Value, spot: Array) -> Value:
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
def _pull(
    leaves: Any, spot: Array, lists: Array, start: Value, stop: Value, share: Value, out: Array
) -> None:
    for at in v.loop(start, stop):
        pull = _terms(leaves, lists[at], spot)[1]
        out[lists[at], 0] = v.multiply_add(pull, share, out.load((lists[at], 0), LEAF))


@emitted(float)
def _shift(leaves: Any, spot: Array, lists: Array, stop: Value, stride: Value) -> Value:
    """Move the spot towards the mean of the rows that reach it. Returns g before the move."""
    gain, weight, *sums = (Cell(v.constant(0, v.F64, LEAF)) for _ in range(len(leaves.axes) + 2))
    for at in v.loop(0, stop):
        term, pull = _terms(leaves, lists[at], spot)
        gain.value += term
        weight.value += pull
        for axis, total in enumerate(sums):
            offset = leaves.points.load((lists[at], axis, 0), LEAF) - spot[axis]
            total.value = v.multiply_add(pull, offset, total.value)
    with v.when(weight.value.fold() > 0):
        for axis, total in enumerate(sums):
            spot[axis] += stride * total.value.fold() / weight.value.fold()
    return gain.value.fold()


@emitted()
def _shave(leaves: Any, spot: Array, lists: Array, stop: Value, level: Value) -> None:
    """Lower the prices of the rows that reach the spot, until g there is about `level`."""
    gain, weight = (Cell(v.constant(0, v.F64, LEAF)) for _ in range(2))
    for at in v.loop(0, stop):
        term, pull = _terms(leaves, lists[at], spot)
        gain.value += term
        weight.value += pull
    cut = (gain.value.fold() - level) / weight.value.fold()
    with v.when(cut > 0):
        for at in v.loop(0, stop):
            reaches = leaves.reaches.load((lists[at], 0), LEAF)
            pull = _terms(leaves, lists[at], spot)[1]
            leaves.reaches[lists[at], 0] = v.where(pull > 0, reaches - cut, reaches)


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
def link(leaves: Any, spots: Any, lists: Any, starts: Any) -> int:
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
def add_pulls(leaves: Any, spots: Any, lists: Any, starts: Any, shares: Any, out: Any) -> None:
    """Add the gradient of Σ share · g(spot) by λ."""
    for j in range(len(spots)):
        if shares[j] > 1e-7:
            _pull(leaves, spots[j], lists, starts[j], starts[j + 1], shares[j], out)


@kernel
def climb(leaves: Any, spots: Any, steps: int, enough: float, lists: Any, gains: Any) -> None:
    """Move each spot uphill by mean shift, until a step gains less than `enough`."""
    for j in range(len(spots)):
        gains[j] = 0.0
        for _ in range(steps):
            size = _list_leaves(leaves, spots[j], lists, np.int64(0))
            before, gains[j] = gains[j], _shift(leaves, spots[j], lists, size, 1.7)
            if gains[j] < before + enough:
                break


@kernel
def shave(leaves: Any, spots: Any, level: float, lists: Any) -> None:
    """Bring g down to `level` at each spot. That costs the bound the excess once, not k times."""
    for j in range(len(spots)):
        _shave(leaves, spots[j], lists, _list_leaves(leaves, spots[j], lists, np.int64(0)), level)
