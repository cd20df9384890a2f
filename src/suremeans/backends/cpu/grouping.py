"""A shard's rows by their cluster: see `protocol.Grouping`."""

import numpy as np

from suremeans.backends.protocol import Assignment, Resident
from suremeans.util.types import Floats, Integers

from .shard import Shard

_LEAST_COUNTED = 8  # rows of positive weight for each cluster, in an even sample


class ShardGrouping:
    def __init__(self, shard: Shard, assignment: Assignment, k: int) -> None:
        self._shard, self._k, self._weights = shard, k, shard.weights_of()
        self._labels = assignment.labels

    @property
    def sizes(self) -> Integers:
        return np.bincount(self._labels, minlength=self._k)

    @property
    def weights(self) -> Floats:
        return np.bincount(self._labels, self._weights, self._k).astype(np.float64)

    def random_member(self, cluster: int, rng: np.random.RandomState) -> Floats | None:
        members = np.flatnonzero(self._labels == cluster).astype(np.uint32)
        return self._shard.rows.take(rng.choice(members, 1))[0] if len(members) else None

    def even_sample(
        self, size: int, landmarks: Floats, rng: np.random.RandomState
    ) -> Resident | None:
        n = len(self._labels)
        order = np.lexsort((rng.random_sample(n), self._shard.labels(landmarks), self._labels))
        ids = np.sort(order[np.arange(size) * n // size]).astype(np.uint32)
        if (
            self._shard.is_weighted
            and np.count_nonzero(self._weights[ids]) < _LEAST_COUNTED * self._k
        ):
            return None
        shard = self._shard
        weights = shard.weights[ids] if shard.is_weighted else None
        return shard.derived(shard.rows.subset(ids, shard.threads), weights, reused=True)
