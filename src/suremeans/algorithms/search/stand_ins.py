"""Which smaller set of rows may stand in for all, so that the search is cheaper."""

import math
from typing import Any, NamedTuple

from numpy.random import RandomState

from suremeans.algorithms.search.evolution import first_try
from suremeans.algorithms.search.plan import Spread, spreads_of
from suremeans.backends.protocol import Resident
from suremeans.util.types import Floats, Integers

_MOST_MERGED = 1 << 17  # values; merging equal rows copies them
_LEAST_COARSE, _DRAWS_PER_CENTER = 32, 16
_DIFFUSE = 0.25  # the share of a sample's spread that coarse cells may leave
_GROUPED = 0.5  # of what they would leave of rows that are spread evenly over a plane


def narrowed(rows: Resident, k: int) -> tuple[Integers, Resident] | None:
    """Sparse rows without their unused columns, if the centres would outweigh that copy."""
    n, d = rows.shape
    is_worthwhile = rows.is_sparse and k * d >= 2 * n * rows.values_per_row
    return rows.subsets.narrowed(0.7 * d) if is_worthwhile else None


def is_mergeable(rows: Resident) -> bool:
    return not rows.is_sparse and rows.count * rows.shape[1] <= _MOST_MERGED


class Sketch(NamedTuple):
    coarse: Floats  # centres, from whose clusters cells can be cut
    spread: Spread


def sketch(rows: Resident, k: int, cells: int, dtype: Any, rng: RandomState) -> Sketch:
    """A quick look at a sample of dense rows, before about this many cells are made."""
    count = max(math.isqrt(cells), _LEAST_COARSE)
    sample = rows.subsets.favouring_far(_DRAWS_PER_CENTER * count, rng)
    coarse, cost = first_try(sample, count, rng)
    coarse = rows.metric.project(coarse.astype(dtype))
    spreads = spreads_of(rows.shape[1], k)
    if Spread.GROUPED in spreads and cost * count < _GROUPED * k * first_try(sample, k, rng)[1]:
        return Sketch(coarse, Spread.GROUPED)
    is_diffuse = Spread.DIFFUSE in spreads and cost > _DIFFUSE * first_try(sample, 1, rng)[1]
    return Sketch(coarse, Spread.DIFFUSE if is_diffuse else Spread.COMPRESSIBLE)
