"""The bounds that work on the distances between rows, a part of the rows at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from suremeans.certificates.check.eigenvalues import least_trace
from suremeans.certificates.check.problem import Multipliers, Problem, error, total
from suremeans.util.types import Floats, Integers

_MOST_ROWS = (
    10_000  # in a part, whose check takes their number squared; `certify` makes smaller ones
)


class Part(NamedTuple):
    distances: Floats  # squared, and no more than the true ones
    weights: Floats
    k: int


def take_part(problem: Problem, members: Integers, copies: Integers) -> Part:
    """The part with these rows. A row that is in c parts has 1/c of its weight in each."""
    rows = problem.rows[members].astype(np.float64, copy=False)
    if sparse.issparse(rows):
        products = (rows @ rows.T).toarray()
    else:
        rows = rows - np.median(rows[:: len(rows) // 32 + 1], axis=0)
        products = rows @ rows.T
    # Lowering the norms by their rounding error keeps each distance below the true one.
    norms = products.diagonal() * (1 - error(2 * rows.shape[1] + 8))
    products *= -2
    products += norms
    products += norms[:, None]
    weights = problem.weights[members] / copies[members]
    return Part(np.maximum(products, 0, out=products), weights, problem.k)


def add_parts(bounds: list[float]) -> float:
    return total(np.maximum(bounds, 0)) * (1 - error(1))


def semidefinite_part(part: Part, shortened: Floats) -> float:
    """The semidefinite bound, which holds for any distances that are no longer than the true ones.

    `shortened` holds an exponent e, then each pair's squared distance in units of 2^e.
    """
    from scipy.spatial.distance import squareform  # slow to import

    weights, roots = part.weights, np.sqrt(part.weights)
    halves = squareform(shortened[1:].astype(np.float64)) * 2.0 ** int(shortened[0])
    halves = np.minimum(halves, part.distances) / 2
    scales, weight = np.outer(roots, roots), weights.sum()
    # Any offsets give a true bound. These make √w the lowest eigenvector, for a tight one.
    means = halves @ weights / weight
    offsets = means + (2 * np.linalg.norm(halves * scales) - means @ weights) / (2 * weight)
    sizes = np.linalg.norm((np.abs(halves) + np.abs(offsets) + np.abs(offsets)[:, None]) * scales)
    matrix = (halves - offsets - offsets[:, None]) * scales
    trace = least_trace(matrix, part.k, error(6) * float(sizes))
    return total(np.array([2 * total(weights * offsets), trace]))


def pair_part(part: Part, multipliers: Floats) -> float:
    """The pair bound. `multipliers` holds a level t for each row, then an offset u for each."""
    levels, offsets = multipliers.astype(np.float64).reshape(2, len(part.weights))
    margin = error(4) * (np.abs(levels).max() + np.abs(offsets).max())
    gains = part.distances / -2
    gains += levels[:, None] + 2 * margin
    gains -= offsets
    ceiling = (np.maximum(gains, 0, out=gains) @ part.weights).max() * (1 + error(len(levels)))
    return total(np.r_[part.weights * levels, -part.weights * offsets, -part.k * ceiling])


def _split(multipliers: Multipliers, name: str) -> list[Any]:
    whole, ends = multipliers[f"{name}s"], multipliers[f"{name}_ends"]
    if ends[-1] != len(whole) or (ends <= np.r_[0, ends[:-1]]).any():
        raise ValueError(f"{name}_ends does not cut the {name}s into parts")
    return np.split(whole, ends[:-1])


def bound_in_parts(
    bound_part: Callable[[Part, Floats], float], problem: Problem, multipliers: Multipliers
) -> float:
    parts, values = (_split(multipliers, name) for name in ("member", "value"))
    if max(map(len, parts)) > _MOST_ROWS:
        raise ValueError("a part has too many rows")
    copies = multipliers["copies"]
    n, members = len(problem.weights), multipliers["members"]
    if members.max() >= n or (np.bincount(members, minlength=n) > copies).any():
        raise ValueError("a row is counted too often, or is not there")
    pairs = zip(parts, values, strict=True)
    return add_parts([bound_part(take_part(problem, ids, copies), own) for ids, own in pairs])
