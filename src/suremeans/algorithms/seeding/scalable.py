"""Scalable k-means++, or k-means|| (Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, 2012).

A round takes every row independently, with a chance in proportion to weight times squared distance
from the rows taken so far, about 2k rows in all. Greedy k-means++ then chooses k of the weighted
pool. The source's guarantee needs a logarithmic number of rounds; this takes five, and more only
while the pool is smaller than k.
"""

import itertools
import math

import numpy as np

from suremeans.algorithms.seeding.d_squared import cover, d_squared
from suremeans.backends.protocol import Seedable
from suremeans.util.errors import TOO_LARGE
from suremeans.util.types import Integers

_ROUNDS, _OVERSAMPLING = 5, 2


def scalable(rows: Seedable, k: int, rng: np.random.RandomState) -> Integers:
    coverage = cover(rows, 1, rng)
    for done in itertools.count():
        if not math.isfinite(cost := coverage.cost):
            raise ValueError(TOO_LARGE)
        if cost == 0 or (done >= _ROUNDS and len(coverage.pool()[0]) >= k):
            break
        coverage.take_by_chance(_OVERSAMPLING * k, rng)
    ids, weights = coverage.pool()
    return ids[d_squared(rows.subsets.of(ids, weights), k, rng)]
