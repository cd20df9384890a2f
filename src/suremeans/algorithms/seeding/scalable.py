"""Scalable k-means++, or k-means|| (Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, 2012).

A round takes every row independently, with a chance in proportion to weight times squared distance
from the rows taken so far, about 2k rows in all. Greedy k-means++ then chooses k of the weighted
pool. The source's guarantee needs a logarithmic number of rounds; this takes five, and more only
while the pool is smaller than k.
"""

from __future__ import annotations

import itertools

import numpy as np

from suremeans.algorithms.seeding.d_squared import d_squared
from suremeans.algorithms.seeding.pool import Pool
from suremeans.backends.cpu.shard import TOO_LARGE, Shard
from suremeans.util.types import Integers

_ROUNDS, _OVERSAMPLING = 5, 2


def scalable(shard: Shard, k: int, rng: np.random.RandomState) -> Integers:
    pool = Pool(shard, d_squared(shard, 1, rng))
    for done in itertools.count():
        with np.errstate(over="ignore"):
            masses = pool.masses()
            cost = masses.sum()
        if not np.isfinite(cost):
            raise ValueError(TOO_LARGE)
        if cost == 0 or (done >= _ROUNDS and pool.count_distinct() >= k):
            break
        taken = rng.random_sample(len(masses)) * (cost / (_OVERSAMPLING * k)) < masses
        pool.add(np.flatnonzero(taken).astype(np.uint32))
    ids, summary = pool.summary()
    return ids[d_squared(summary, k, rng)]
