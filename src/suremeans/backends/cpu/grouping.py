"""A shard's rows by their cluster and their distance: see `protocol.Grouping`."""

from functools import partial

import numpy as np

from suremeans.backends.protocol import Assignment, Group, Resident
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers, Labels

from .draws import by_chance
from .kernels.assign.pruning import sort_by_label
from .shard import Shard

_LEAST_COUNTED = 8  # rows of positive weight for each cluster, in an even sample


def by_label(labels: Labels, k: int) -> tuple[Integers, Integers]:
    """The positions in order of label, and where each label's run ends."""
    order, stops = np.empty(len(labels), np.uint32), np.zeros(k + 1, np.int64)
    sort_by_label(labels, stops, order)
    return order, stops[:k]


def members_of(labels: Labels, k: int) -> list[Integers]:
    order, stops = by_label(labels, k)
    return list(np.split(order, stops[:-1]))


class ShardGrouping:
    def __init__(self, shard: Shard, assignment: Assignment, k: int) -> None:
        self._shard, self._k, self._weights = shard, k, shard.weights_of()
        self._labels, self._squared, _ = assignment

    @property
    def sizes(self) -> Integers:
        return np.bincount(self._labels, minlength=self._k)

    @property
    def weights(self) -> Floats:
        return np.bincount(self._labels, self._weights, self._k).astype(np.float64)

    def _copy(
        self, ids: Integers, threads: Threads | None = None, reused: bool = False
    ) -> Resident:
        shard, threads = self._shard, threads or self._shard.threads
        weights = shard.weights[ids] if shard.is_weighted else None
        return shard.derived(shard.rows.subset(ids, threads), weights, threads, reused)

    def _cost(self, ids: Integers) -> float:
        return float((self._weights[ids] * self._squared[ids]).sum())

    def groups(self) -> list[Group]:
        counted = (ids[self._weights[ids] > 0] for ids in members_of(self._labels, self._k))
        return [
            Group(len(ids), weight, self._cost(ids), partial(self._copy, ids, Threads(1)))
            for ids in counted
            if (weight := float(self._weights[ids].sum()))
        ]

    def random_member(self, cluster: int, rng: np.random.RandomState) -> Floats | None:
        members = np.flatnonzero(self._labels == cluster).astype(np.uint32)
        return self._shard.rows.take(rng.choice(members, 1))[0] if len(members) else None

    def furthest(self, rank: int) -> float:
        return float(np.sort(self._squared)[-1 - rank])

    def _far(self, threshold: float) -> Integers:
        far = np.flatnonzero(self._squared > threshold).astype(np.uint32)
        return far[self._weights[far] > 0]

    def cost_beyond(self, threshold: float) -> float:
        return self._cost(self._far(threshold))

    def beyond(self, threshold: float) -> Resident:
        return self._copy(self._far(threshold))

    def sample(
        self, size: int, least: int, threshold: float, rng: np.random.RandomState
    ) -> Resident:
        shard, held = self._shard, self.weights
        rates = np.maximum(size / held.sum(), least / np.where(held > 0, held, 1))
        chances = np.minimum(self._weights * rates[self._labels], 1)
        chances[self._far(threshold)] = 1
        ids = by_chance(chances, rng)
        # A row stands for one over its chance, which keeps the cost of any centres unbiased.
        return shard.derived(
            shard.rows.subset(ids, shard.threads), self._weights[ids] / chances[ids]
        )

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
        return self._copy(ids, reused=True)
