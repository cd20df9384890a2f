"""Seeding with rows drawn at random."""

from __future__ import annotations

import numpy as np

from suremeans.backends.cpu.shard import Shard
from suremeans.util.types import Integers


def random_rows(shard: Shard, k: int, rng: np.random.RandomState) -> Integers:
    """k rows in proportion to weight, none twice while there are others."""
    shard.require_weight()
    n = shard.rows.shape[0]
    ids = np.flatnonzero(shard.weights) if len(shard.weights) else np.arange(n)
    # The first k to finish a race of exponential clocks are a weighted sample.
    finishes = np.log(rng.standard_exponential(len(ids)))
    if len(shard.weights):
        finishes -= np.log(shard.weights[ids])
    first = np.argpartition(finishes, min(k, len(ids)) - 1)[:k]
    return np.resize(ids[first[np.argsort(finishes[first])]], k).astype(np.uint32)
