"""Clusters that keep only sums of their rows: see `protocol.RunningClusters` and `Batch`."""

from functools import partial
from typing import Any, cast

import numpy as np

from suremeans.backends.protocol import Assignment, Resident
from suremeans.util.threads import Threads, spans
from suremeans.util.types import Floats, Integers, Labels

from .draws import spread_over
from .kernels.assign.pruning import NEAR, RowBounds
from .kernels.search import split_merge
from .kernels.search.split_merge import COST, GAIN, Halves, Pairing
from .pruners import RowPruner
from .row_lists import numbered
from .rows import dense_rows
from .screens import Lookup, exact_nanoseconds, search_nanoseconds
from .shard import Shard

_FEW_CLUSTERS = 48  # for which comparing all pairs is quicker than a search
_LEAST_PRUNED = 100_000  # nanoseconds of search that repay the keeping of bounds


class RunningSums:
    def __init__(self, *arrays: Floats) -> None:
        self.halves = Halves(*arrays)
        # Preparing wide centres for sparse rows can take longer than searching a batch.
        self.prepared: dict[str, Any] = {}

    @staticmethod
    def empty(centers: Floats) -> RunningSums:
        k, d = centers.shape
        sums, stats = np.zeros((k, 2, d)), np.zeros((k, 6))
        return RunningSums(centers.copy(), np.zeros_like(centers), sums, stats)

    @property
    def means(self) -> Floats:
        return cast(Floats, self.halves.means)

    @property
    def weights(self) -> Floats:
        return cast(Floats, self.halves.stats[:, :2].sum(axis=1))

    def assume(self, weights: Floats, mean_cost: float) -> None:
        self.halves.sums[:, 0] = self.means * weights[:, None]
        self.halves.stats[:, 0], self.halves.stats[:, COST] = weights, weights * mean_cost

    def discount(self, factor: float) -> None:
        self.halves.sums[:] *= factor
        self.halves.stats[:, : GAIN + 1] *= factor

    def meet(self, rows: Resident) -> ShardBatch:
        return ShardBatch(rows, self)

    def revise(self, k: int, threads: Threads) -> float:
        halves, (count, d) = self.halves, self.means.shape
        threads.map(partial(split_merge.turn_planes, halves), spans(count, d))
        near = _neighbours(self.means, threads)
        pairing = Pairing(near, np.arange(count), np.arange(count), np.zeros(count))
        nanoseconds = 0.2 * (d + 20) * (near.shape[1] or count)  # to find one cluster's partner
        if count > 1:
            threads.map(
                partial(split_merge.find_partners, halves, pairing), spans(count, nanoseconds)
            )
        most = int(1e7 / (3 * nanoseconds + 5 * count)) + 1  # in one call, for Ctrl-C
        for left in range(count - k, 0, -most):
            split_merge.merge_cheapest(halves, pairing, min(left, most))
        is_alive = pairing.merged_into == np.arange(count)
        while split_merge.split_and_merge(halves, pairing, most) == most:
            pass
        if count > k:  # the new clusters that are left take the numbers that fell free
            order = np.arange(k)
            order[~is_alive[:k]] = k + np.flatnonzero(is_alive[k:])
            self.halves = Halves(*(part[order] for part in halves))
        return float(self.halves.stats[:, COST].sum())


def _neighbours(means: Floats, threads: Threads) -> Labels:
    count = len(means)
    if count <= _FEW_CLUSTERS:
        return np.empty((count, 0), np.int32)
    near, no_bounds = np.empty((count, NEAR), np.int32), np.empty((2, 0), np.float32)
    lookup = Lookup(Shard(dense_rows(means), None, threads).screens, means)
    lookup.fix_screen()
    lookup.label_all(RowBounds(no_bounds, near))
    return near


class ShardBatch:
    def __init__(self, rows: Resident, clusters: RunningSums) -> None:
        self.rows, self._clusters = rows, clusters
        self._shard = shard = cast(Shard, rows)
        self.weight = float(shard.weights.sum()) if shard.is_weighted else shard.count
        self._last: tuple[Floats, RowPruner] | None = None
        shard.screens.prepared = clusters.prepared

    def nearest(self, centers: Floats) -> Assignment:
        """A batch is searched before and after it moves the centres, so bounds may pay."""
        shard, screens = self._shard, self._shard.screens
        work = shard.count * search_nanoseconds(screens, len(centers))
        # A metric may have its own rule for rows without weight, which the shard knows.
        if work < max(_LEAST_PRUNED, 2 * centers.size) or shard.count < shard.shape[0]:
            found = shard.nearest(centers)
        else:
            if self._last is None:
                pruner = RowPruner(screens, Lookup(screens, centers))
            else:
                before, pruner = self._last
                pruner.follow(Lookup(screens, centers), screens.drift(before, centers))
            self._last = centers, pruner
            found = Assignment(pruner.labels.copy(), *shard.measure(centers, pruner.labels))
        self._labels, self._squared, self.cost = found
        if shard.is_weighted:  # zero rows add to the loss under the cosine, but teach nothing
            self.cost = self.cost_above(0)
        return found

    def cost_above(self, floor: float) -> float:
        return float(self._shard.weighted(np.maximum(self._squared - floor, 0)).sum())

    def open_clusters(self, count: int, rng: np.random.RandomState) -> None:
        shard, halves = self._shard, self._clusters.halves
        ids = np.unique(spread_over(shard.weighted(self._squared), count, rng))
        seeds = shard.metric.project(shard.rows.take(ids).astype(halves.means.dtype, copy=False))
        self._labels, self._squared = labels, squared = self._labels.copy(), self._squared.copy()
        # Where a few rows are far, the others have little to gain.
        far: Integers = np.flatnonzero(squared >= 0.01 * squared[ids].min()).astype(np.uint32)
        if 4 * len(far) < len(squared):
            rival = self.rows.subsets.of(far).nearest(seeds)
        else:
            rival, far = shard.nearest(seeds), numbered(0, len(squared))
        won = np.flatnonzero(rival.squared_distances < squared[far])
        labels[far[won]] = rival.labels[won] + len(halves.means)
        squared[far[won]] = rival.squared_distances[won]
        both = zip(halves, RunningSums.empty(seeds).halves, strict=True)
        self._clusters.halves, self.cost = Halves(*map(np.concatenate, both)), self.cost_above(0)

    def absorb(self) -> None:
        """Each cluster takes its rows in order, so how threads share the clusters has no effect."""
        shard, halves, threads = self._shard, self._clusters.halves, self._shard.threads
        (n, d), k, nanoseconds = shard.shape, len(halves.means), exact_nanoseconds(shard.rows) * 2
        step = min(shard.rows.most_per_read, int(2e7 / nanoseconds) + 1)
        for start in range(0, n, step):
            part = slice(start, min(start + step, n))
            labels, rows = self._labels[part], shard.rows.read(numbered(part.start, part.stop))
            given = *rows, labels, self._squared[part], shard.weights[part], halves
            shares = [(0, k)]
            if nanoseconds > 20 and nanoseconds * len(labels) > 1e5:
                shares = _equal_shares(np.bincount(labels, minlength=k), threads.count)
            threads.map(partial(split_merge.absorb, *given), shares)
        threads.map(partial(split_merge.take_means, halves), spans(k, 0.3 * d * min(1, n / k)))


def _equal_shares(sizes: Integers, count: int) -> list[tuple[int, int]]:
    """So many runs of clusters, with about as many rows in each."""
    middles = sizes.cumsum() - sizes / 2
    cuts = middles.searchsorted(np.arange(1, count) * (sizes.sum() / count)).tolist()
    return list(zip([0, *cuts], [*cuts, len(sizes)], strict=True))
