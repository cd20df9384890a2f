"""The check that belongs to each method's name."""

from collections.abc import Callable
from functools import partial

import numpy as np

from suremeans.certificates.check.eigenvalues import spectral_bound
from suremeans.certificates.check.lagrangian import lagrangian_bound
from suremeans.certificates.check.pairwise import bound_in_parts, pair_part, semidefinite_part
from suremeans.certificates.check.problem import Multipliers, Problem
from suremeans.certificates.check.runs import one_column_bound

CHECKS: dict[str, Callable[[Problem, Multipliers], float]] = {
    "trivial": lambda problem, multipliers: 0.0,
    "exact": one_column_bound,
    "lagrangian": lagrangian_bound,
    "grid": lagrangian_bound,
    "projection": lagrangian_bound,
    "semidefinite": partial(bound_in_parts, semidefinite_part),
    "pairs": partial(bound_in_parts, pair_part),
    "spectral": spectral_bound,
}
# All others must be float64: the margins cover neither coarser rounding nor integer overflow.
_TYPES: dict[str, list[type]] = {
    "values": [np.float32, np.float64],  # converted to float64 before use
    **{name: [np.int64] for name in ("copies", "members", "member_ends", "value_ends")},
}
_DIMENSIONS = {"axes": 2, "level": 0, "slack": 0, "penalty": 0}  # all others have one


def check(problem: Problem, method: str, multipliers: Multipliers) -> float:
    """The bound that multipliers of unknown origin prove."""
    multipliers = {name: np.asarray(array) for name, array in dict(multipliers).items()}
    for name, array in multipliers.items():
        is_right = array.dtype in _TYPES.get(name, [np.float64]) and array.size
        if not is_right or array.ndim != _DIMENSIONS.get(name, 1):
            raise ValueError(f"{name} has the wrong type or shape")
        if not float(np.abs(array).max()) < 1e60:
            raise ValueError(f"{name} holds NaN or too large a number")
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        return CHECKS[method](problem, multipliers)
