"""Which smaller set of rows may stand in for all, so that the search is cheaper."""

import math
from typing import Any

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search.plan import MOST_NARROW
from suremeans.algorithms.seeding.d_squared import cover
from suremeans.backends.protocol import Resident
from suremeans.util.types import Integers

_PROBED = 512  # rows
_MOST_MERGED = 1 << 17  # values; merging equal rows copies them


def narrowed(rows: Resident, k: int) -> tuple[Integers, Resident] | None:
    """Sparse rows without their unused columns, if the centres would outweigh that copy."""
    n, d = rows.shape
    is_worthwhile = rows.is_sparse and k * d >= 2 * n * rows.values_per_row
    return rows.subsets.narrowed(0.7 * d) if is_worthwhile else None


def is_mergeable(rows: Resident) -> bool:
    return not rows.is_sparse and rows.count * rows.shape[1] <= _MOST_MERGED


def cells(rows: Resident, size: int, dtype: Any, rng: RandomState) -> tuple[Resident, float]:
    """The means of about this many small cells, and the cost within them."""
    return rows.cells(cover(rows, int(math.sqrt(size)), rng), size, dtype, rng)


def is_compressible(rows: Resident, rng: RandomState) -> bool:
    """Whether small cells would lose little of the rows."""
    if rows.is_sparse:  # means of sparse rows would be dense
        return False
    if rows.shape[1] <= MOST_NARROW or rows.count < 4 * _PROBED:
        return True
    few = rows.subsets.sample(_PROBED, rng)
    one, several = (cover(few, count, rng).cost for count in (1, 32))
    return several < 0.25 * one
