"""Which smaller set of rows may stand in for all, so that the search is cheaper."""

import math
from typing import Any

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.seeding.d_squared import cover
from suremeans.algorithms.settings import DEFAULT_LEVEL
from suremeans.backends.protocol import Resident
from suremeans.util.arrays import squared_lengths
from suremeans.util.types import Integers

MOST_NARROW = 16  # columns, up to which rows are always taken to be compressible
_MOST_MERGED = 1 << 17  # values; merging equal rows copies them


def narrowed(rows: Resident, k: int) -> tuple[Integers, Resident] | None:
    """Sparse rows without their unused columns, if the centres would outweigh that copy."""
    n, d = rows.shape
    is_worthwhile = rows.is_sparse and k * d >= 2 * n * rows.values_per_row
    return rows.subsets.narrowed(0.7 * d) if is_worthwhile else None


def is_mergeable(rows: Resident) -> bool:
    return not rows.is_sparse and rows.count * rows.shape[1] <= _MOST_MERGED


def cell_count(k: int, d: int, level: int) -> int:
    return int(max(k, 12) * 17 * math.sqrt(min(d, 24)) * 1.5 ** (level - DEFAULT_LEVEL))


def cells(rows: Resident, size: int, dtype: Any, rng: RandomState) -> tuple[Resident, float]:
    """The means of about this many small cells, and the cost within them."""
    return rows.cells(cover(rows, int(math.sqrt(size)), rng), size, dtype, rng)


def is_compressible(rows: Resident, size: int, rng: RandomState) -> bool:
    """Whether so many cells would be far fewer than the rows, and lose little of them."""
    if rows.is_sparse or rows.count < 4 * size:  # means of sparse rows would be dense
        return False
    if rows.shape[1] <= MOST_NARROW:
        return True
    few = rows.subsets.sample(512, rng)
    one, several = (cover(few, count, rng).cost for count in (1, 32))
    return several < 0.25 * one


def has_heavy_tail(rows: Resident, rng: RandomState) -> bool:
    """Whether one dense row in a hundred holds much of the spread around the middle."""
    drawn = rows.take(next(rows.subsets.batches(1000, rng)))
    spreads = np.sort(squared_lengths(np.subtract(drawn, rows.middle, dtype=np.float64)))
    return bool(spreads[-10:].sum() > 0.25 * spreads.sum())
