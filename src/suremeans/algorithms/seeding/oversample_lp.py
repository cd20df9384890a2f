"""Oversampling, then selection by a linear program (Aggarwal, Deshpande and Kannan, 2009).

K-means++ draws O(k) rows, which with constant probability cost a constant a times the optimum.
`selection` picks k of them within a factor b of the best k, so the result is within 2a + 8b(a + 1)
of the optimum. The source rounds by other methods, and the number of draws is a reconstruction.
"""

from __future__ import annotations

import math

import numpy as np

from suremeans.algorithms.seeding.d_squared import d_squared
from suremeans.algorithms.seeding.pool import Pool
from suremeans.backends.cpu.shard import TOO_LARGE, Shard
from suremeans.util.types import Integers

MOST_CLUSTERS = 256


def oversample_lp(shard: Shard, k: int, rng: np.random.RandomState) -> Integers:
    from suremeans.algorithms.seeding.lp_selection import (
        select,  # SciPy's solvers are slow to import
    )

    if k > MOST_CLUSTERS:
        raise ValueError(
            f"init='oversample-lp' is limited to {MOST_CLUSTERS} clusters, not {k}: its linear "
            "program grows too slow. Use init='local-search'."
        )
    draws = min(math.ceil(16 * (k + math.sqrt(k))), shard.rows.shape[0])
    ids, summary = Pool(shard, d_squared(shard, draws, rng, trials=1)).summary()
    start = d_squared(summary, k, rng)
    if len(ids) <= k:
        return ids[start]
    costs, only_center = np.empty((len(ids), len(ids))), np.zeros(len(ids), np.int32)
    for site in range(len(ids)):
        costs[:, site], total = summary.measure(shard.rows.take(ids[site : site + 1]), only_center)
        if not math.isfinite(total):
            raise ValueError(TOO_LARGE)
    costs *= summary.weights[:, None]
    return ids[select(costs, start).sites]
