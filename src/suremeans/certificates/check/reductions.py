"""Ways to make a problem smaller.

Each returns the new problem and a function that carries a bound on it back to the original.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from suremeans.certificates.check.data import MOST_AXES
from suremeans.certificates.check.problem import Multipliers, Problem, before_moving, error, total
from suremeans.util.types import Floats, Integers

CarryBack = Callable[[float], float]
_COARSENINGS = 3


def reduce(problem: Problem, multipliers: Multipliers) -> tuple[Problem, CarryBack]:
    """Apply the reductions that the multipliers name. Equal rows are merged in any case."""
    unproject: CarryBack = float
    width = multipliers.get("axes", problem.rows).shape[1]
    if sparse.issparse(problem.rows) or width > MOST_AXES:
        raise ValueError("there are too many columns for the Lagrangian bound")
    if "axes" in multipliers:
        problem, unproject = project(problem, multipliers["axes"])
    if "grid" in multipliers:
        problem, unreduce = spread(problem, *multipliers["grid"])
    else:
        problem, unreduce = merge(problem)
    return problem, lambda bound: unproject(unreduce(bound))


def merge(problem: Problem) -> tuple[Problem, CarryBack]:
    """Sort the rows, and replace equal ones by one row with their total weight."""
    rows = problem.rows
    order = np.argsort(rows[:, 0]) if rows.shape[1] == 1 else np.lexsort(rows.T)
    rows = rows[order]
    is_new = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]
    places = np.empty(len(rows), np.int64)
    places[order] = np.cumsum(is_new) - 1
    merged = replace(problem, rows=rows[is_new], weights=_add_by(places, problem.weights))
    return merged, lambda bound: bound * (1 - error(len(places)))


def project(problem: Problem, axes: Floats) -> tuple[Problem, CarryBack]:
    """The rows times `axes`. That multiplies no cost by more than the squared norm of `axes`."""
    rows, d = problem.rows, len(axes)
    sizes = np.abs(axes)
    stretch = (np.abs(axes.T @ axes) + error(d) * (sizes.T @ sizes)).sum(axis=1).max()
    stretch = max(float(stretch), 1.0) * (1 + error(d))
    moves = error(d) * (abs(rows) @ sizes)
    moved = 2 * float(problem.weights @ (moves**2).sum(axis=1))
    # Not by BLAS, whose rounding varies: each λ belongs to a row by its place in sorted order, so
    # every machine must get the same bits.
    images = np.zeros((axes.shape[1], len(rows)))
    for column, factors in zip(rows.T, axes, strict=True):
        images += factors[:, None] * np.ascontiguousarray(column)
    projected = replace(problem, rows=images.T.copy())
    return projected, lambda bound: before_moving(bound, moved) / stretch


def spread(problem: Problem, step: float, light: float) -> tuple[Problem, CarryBack]:
    """Replace the rows by a grid, sharing each row's weight among the corners of its cell.

    That adds to any cost at most the variance of the sharing, which `carry_back` takes off again.
    Corners that weigh less than `light` are spread again on a grid twice as coarse, and so on.
    The new rows are in units of `step`, so they are whole numbers and exact.
    """
    origin = np.array([column.min() for column in problem.rows.T])
    rows, weights = (problem.rows - origin) / step, problem.weights
    n, d = rows.shape
    extent = float(rows.max()) + 1
    if not (step > 0 and extent < 2.0**50):
        raise ValueError("the grid is too fine")
    moved = float(weights.sum() * d * (error(2) * extent) ** 2)

    kept_rows, kept_weights, variance = [], [], 0.0
    for level in range(_COARSENINGS + 1):
        rows, weights, added = _spread_once(rows / 2**level, weights)
        rows, variance = rows * 2**level, variance + added * 4**level
        stays = (weights >= light / 4**level) | (level == _COARSENINGS)
        kept_rows.append(rows[stays])
        kept_weights.append(weights[stays])
        rows, weights = rows[~stays], weights[~stays]
        if stays.all():
            break
    grid = replace(problem, rows=np.vstack(kept_rows), weights=np.concatenate(kept_weights))
    grid, unmerge = merge(grid)
    margin = error((_COARSENINGS + 1) * (2**d * n + 4 * d))

    def carry_back(bound: float) -> float:
        net = total(np.array([unmerge(bound) * (1 - margin), -variance * (1 + margin)]))
        return before_moving(net, moved) * step * step * (1 - error(2))

    return grid, carry_back


def _spread_once(rows: Floats, weights: Floats) -> tuple[Floats, Floats, float]:
    """The corners of unit cells, their weights, and the variance that is added."""
    lows = np.floor(rows.T, order="C")
    upper = np.subtract(rows.T, lows, order="C")
    sides = 1 - upper, upper
    lines, ranks = zip(*map(_grid_lines, lows), strict=True)
    shape = tuple(map(len, lines))
    cells, cell_of = np.unique(np.ravel_multi_index(ranks, shape), return_inverse=True)
    corners, sums = [], []
    for corner in itertools.product((0, 1), repeat=len(shape)):
        shares = weights.copy()
        for axis, side in enumerate(corner):
            shares *= sides[side][axis]
        corners.append(cells + np.ravel_multi_index(corner, shape))
        sums.append(_add_by(cell_of, shares))
    keys, places = np.unique(np.concatenate(corners), return_inverse=True)
    shared = _add_by(places, np.concatenate(sums))
    used = zip(lines, np.unravel_index(keys[shared > 0], shape), strict=True)
    vertices = np.column_stack([along[at] for along, at in used])
    return vertices, shared[shared > 0], float((sides[0] * upper * weights).sum())


def _grid_lines(lows: Floats) -> tuple[Floats, Integers]:
    """Grid lines that include both sides of each cell, and where among them each cell starts."""
    if lows.max() < 1 << 14:
        return np.arange(lows.max() + 2), lows.astype(np.int64)
    distinct = np.unique(lows)
    lines = np.union1d(distinct, distinct + 1)
    return lines, np.searchsorted(lines, lows)


def _add_by(groups: Integers, weights: Floats) -> Floats:
    return np.asarray(np.bincount(groups, weights), np.float64)
