"""The optimal clustering of one column.

Optimal clusters are runs of the sorted values, and the optimal cost is convex in their number. So
a penalty per run can stand in for k (Grønlund et al., "Fast exact k-means, k-medians and Bregman
divergence clustering in 1D", 2017), and memory does not grow with k.
"""

from typing import NamedTuple

import numpy as np

from suremeans.util.errors import require_representable
from suremeans.util.types import Floats, Integers

from .kernels.search import cutting
from .row_lists import numbered
from .rows import dense_rows
from .shard import Shard

_STEP = 1 << 17  # values between chances for Ctrl-C


class _Cutting(NamedTuple):
    cuts: Integers  # from 0 to the number of values
    cost: float

    @property
    def runs(self) -> int:
        return len(self.cuts) - 1


def optimal_centers(shard: Shard, k: int, dtype: np.dtype[np.floating]) -> Floats:
    shard.rows.require_finite()
    column = shard.rows.take(numbered(0, shard.shape[0]))[:, 0].astype(np.float64, copy=False)
    if shard.is_weighted:
        counted = shard.weights > 0
        values, places = np.unique(column[counted], return_inverse=True)
        weights = np.bincount(places, shard.weights[counted]).astype(np.float64)
    else:
        values, counts = np.unique(column, return_counts=True)
        weights = counts.astype(np.float64)
    if len(values) <= k:
        return np.resize(values, (k, 1)).astype(dtype)
    labels = np.repeat(
        np.arange(k, dtype=np.int32), np.diff(_best_cuts(values, weights, k).astype(int))
    )
    distinct = Shard(dense_rows(values[:, None]), weights, shard.threads)
    return distinct.tally_labels(labels, k).means(np.zeros((k, 1), dtype))


def _best_cuts(values: Floats, weights: Floats, k: int) -> Integers:
    n = len(values)
    sums = np.zeros((n + 1, *cutting.SUMS_SHAPE))
    for start in range(0, n // 2 + 1, _STEP):
        cutting.accumulate(values, weights, n // 2, start, start + _STEP, sums)
    require_representable(float(sums[n, 0, 2]) - float(sums[0, 0, 2]))

    few, many = _cut(sums, None), _Cutting(np.arange(n + 1), 0.0)
    # Smooth data costs about 1 / k², which gives the first guesses. Chords always make progress.
    penalty, guessing = 2 * few.cost / k**3, True
    while few.runs < k < many.runs:
        chord = (few.cost - many.cost) / (many.runs - few.runs)
        found = _cut(sums, penalty if guessing else chord)
        if few.runs < found.runs < many.runs:
            few, many = (found, many) if found.runs <= k else (few, found)
            penalty = (penalty if guessing else chord) * (found.runs / k) ** 3
            guessing = True
        elif guessing:
            guessing = False
        else:
            return _splice(few.cuts, many.cuts, k)
    return few.cuts


def _cut(sums: Floats, penalty: float | None) -> _Cutting:
    """The best cutting under a penalty per run, or with None, the single run."""
    size = len(sums)
    totals, cuts, ends = np.zeros(size), np.zeros(size, np.uint32), np.zeros(2, np.int64)
    queue = np.zeros((size, 2), np.uint32)
    for start in range(1, size if penalty is not None else 0, _STEP):
        cutting.cut(
            sums, penalty or 0.0, start, min(start + _STEP, size), totals, cuts, queue, ends
        )
    path = totals.view(np.int64)
    runs, cost = cutting.trace(sums, cuts, path)
    return _Cutting(path[runs::-1].copy(), cost)


def _splice(few: Integers, many: Integers, k: int) -> Integers:
    """Both are optimal for one penalty, so one can cross to the other where it nests in a run."""
    lead = k - (len(few) - 1)
    at = int(np.argmax(many[lead + 1 : k + 1] <= few[1:]))
    return np.concatenate([many[: at + lead + 1], few[at + 1 :]])
