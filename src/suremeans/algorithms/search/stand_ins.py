"""Which smaller set of rows may stand in for all, so that the search is cheaper."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search.plan import MOST_NARROW
from suremeans.algorithms.search.evolution import one_try
from suremeans.backends.protocol import Resident
from suremeans.util.types import Floats, Integers

_LEAST_COARSE, _DRAWS_PER_CENTER = 32, 16
_COMPRESSED = 0.25  # the share of a sample's spread that coarse cells may leave
_MOST_MERGED = 1 << 17  # values; merging equal rows copies them


def narrowed(rows: Resident, k: int) -> tuple[Integers, Resident] | None:
    """Sparse rows without their unused columns, if the centres would outweigh that copy."""
    n, d = rows.shape
    is_worthwhile = rows.is_sparse and k * d >= 2 * n * rows.values_per_row
    return rows.subsets.narrowed(0.7 * d) if is_worthwhile else None


def is_mergeable(rows: Resident) -> bool:
    return not rows.is_sparse and rows.count * rows.shape[1] <= _MOST_MERGED


class Sketch(NamedTuple):
    coarse: Floats  # centres, from which cells can be cut
    is_compressible: bool  # whether small cells would lose little of the rows


def sketch(rows: Resident, cells: int, dtype: Any, rng: RandomState) -> Sketch:
    """A quick look at a sample of dense rows, before this many cells are made."""
    count = max(math.isqrt(cells), _LEAST_COARSE)
    sample = rows.subsets.favouring_far(_DRAWS_PER_CENTER * count, rng)
    coarse, cost = one_try(sample, count, rng)
    coarse = rows.metric.project(coarse.astype(dtype))
    if rows.shape[1] <= MOST_NARROW:
        return Sketch(coarse, True)
    return Sketch(coarse, cost < _COMPRESSED * one_try(sample, 1, rng)[1])
