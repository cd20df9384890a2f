"""What a bound is about, and the arithmetic of rounding that the checks share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suremeans.backends.cpu.kernels.proofs.peak import UNIT
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

type Multipliers = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Problem:
    """Clustering these rows, an array or a CSR matrix, in k clusters. Weights are positive."""

    rows: Any
    weights: Floats
    k: int
    threads: Threads
    claim: float | None = None  # the bound that a certificate states, which may cut a check short


class Proof(NamedTuple):
    bound: float
    method: str
    multipliers: Multipliers


NOTHING = Proof(0.0, "trivial", {})


def error(operations: float) -> float:
    """A bound on the relative error of so many roundings, doubled to cover its own use."""
    return 2 * (operations + 4) * UNIT


def total(terms: Floats) -> float:
    """A sum rounded down. Each term may itself carry up to four roundings."""
    return float(terms.sum() - error(terms.size + 4) * np.abs(terms).sum())


def before_moving(bound: float, moved: float) -> float:
    """A bound for the true rows, from one for rows that rounding moved by Σ w |move|² ≤ `moved`.

    By the triangle inequality, the root of the optimum changes by at most the root of `moved`.
    """
    root = math.sqrt(max(bound, 0)) * (1 - error(1)) - math.sqrt(moved) * (1 + error(1))
    return max(root, 0) ** 2 * (1 - error(1))
