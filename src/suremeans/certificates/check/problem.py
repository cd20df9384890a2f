"""What a bound is about, and the arithmetic of rounding that the checks share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suremeans.backends.cpu.kernels.proofs.peak import UNIT
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

Multipliers: TypeAlias = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Problem:
    """Clustering these rows, an array or a CSR matrix, in k clusters. Weights are positive."""

    rows: Any
    weights: Floats
    k: int
    threads: Threads


class Proof(NamedTuple):
    bound: float
    method: str
    multipliers: Multipliers


NOTHING = Proof(0.0, "trivial", {})


def error(operations: float) -> float:
    """Twice the relative error that so many roundings can add, leaving room to apply it."""
    return 2 * (operations + 4) * UNIT


def total(terms: Floats) -> float:
    """No more than the exact sum of terms that took up to four roundings each."""
    return float(terms.sum() - error(terms.size + 4) * np.abs(terms).sum())


def before_moving(bound: float, moved: float) -> float:
    """A bound for rows, from one for the same rows moved by Σ w |move|² ≤ `moved`."""
    root = math.sqrt(max(bound, 0)) * (1 - error(1)) - math.sqrt(moved) * (1 + error(1))
    return max(root, 0) ** 2 * (1 - error(1))
