"""Oversampling, then selection by a linear program (Aggarwal, Deshpande and Kannan, 2009).

K-means++ draws O(k) rows, which with constant probability cost a constant a times the optimum.
`lp_selection` picks k of them within a factor b of the best k, so the result is within
2a + 8b(a + 1) of the optimum. The source rounds by other methods, and the number of draws is a
reconstruction.
"""

import math

import numpy as np

from suremeans.algorithms.seeding.d_squared import cover, d_squared
from suremeans.backends.protocol import Seedable
from suremeans.util.errors import TOO_LARGE
from suremeans.util.types import Integers

MOST_CLUSTERS = 256


def oversample_lp(rows: Seedable, k: int, rng: np.random.RandomState) -> Integers:
    from suremeans.algorithms.seeding.lp_selection import select  # SciPy's solvers load slowly

    if k > MOST_CLUSTERS:
        raise ValueError(
            f"init='oversample-lp' is limited to {MOST_CLUSTERS} clusters, not {k}: its linear "
            "program grows too slow. Use init='local-search'."
        )
    ids, weights = cover(rows, min(math.ceil(16 * (k + math.sqrt(k))), rows.shape[0]), rng).pool()
    pool = rows.subsets.of(ids, weights)
    start = d_squared(pool, k, rng)
    if len(ids) <= k:
        return ids[start]
    costs = np.empty((len(ids), len(ids)))
    for site in range(len(ids)):
        _, costs[:, site], total = pool.nearest(rows.take(ids[site : site + 1]))
        if not math.isfinite(total):
            raise ValueError(TOO_LARGE)
    return ids[select(costs * weights[:, None], start).sites]
