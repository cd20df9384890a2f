"""K-means on rows that come in batches and are seen once.

Each centre is the mean of the rows that it has been given (Sculley, 2010). Alone, that rule never
undoes a poor start, and cannot follow rows that come in order. So from time to time the clusters
are revised: rows unlike any before get clusters of their own, the cheapest pairs are merged until
there are k again, and a cluster is split wherever that saves more than another merge costs.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from suremeans.backends.cpu.kernels.assign.pruning import NEAR
from suremeans.backends.cpu.kernels.search import split_merge
from suremeans.backends.cpu.kernels.search.split_merge import COST, GAIN, Halves, Pairing
from suremeans.backends.cpu.pruners import RowPruner
from suremeans.backends.cpu.rows import dense_rows, numbered
from suremeans.backends.cpu.screens import Lookup, exact_nanoseconds
from suremeans.backends.cpu.shard import Assignment, Shard, require_representable
from suremeans.backends.cpu.subsets import spaced_draws
from suremeans.util.threads import Threads, spans
from suremeans.util.types import Floats, Integers, Labels

_GROWTH = 1.8  # of the cost, from one revision to the next
_FAR = 8  # times the usual squared distance
_MOST_ROUNDS = 4  # of new clusters for one batch
_FEW_CLUSTERS = 48  # for which comparing all pairs is quicker than a search


class Online:
    """Clusters that start with no rows. `means` change in place."""

    def __init__(self, centers: Floats, rng: np.random.RandomState) -> None:
        self._halves, self.rng = _empty_halves(centers), rng
        self.weight, self.cost, self._far_cost = 0.0, 0.0, 0.0
        self._revise_at, self._surprise, self._rows_unrevised = 0.0, 0.0, 0

    def assume(self, weights: Floats, mean_cost: float) -> None:
        """Take the centres for the means of rows with these weights."""
        self._halves.sums[:, 0] = self.means * weights[:, None]
        self._halves.stats[:, 0], self._halves.stats[:, COST] = weights, weights * mean_cost
        self.weight = float(weights.sum())
        self.cost = self.weight * mean_cost
        self._revise_at = _GROWTH * self.cost

    @property
    def mean_cost(self) -> float:
        return self.cost / (self.weight or 1)

    @property
    def is_writable(self) -> bool:
        """joblib can load arrays as read-only maps."""
        return all(part.flags.writeable for part in self._halves)

    def is_surprised_by(self, rows: Shard, nearest: Assignment) -> bool:
        """Whether these rows cost so much more than expected that they may deserve a centre."""
        return self._excess(rows, nearest, total_weight(rows))[0] > nearest.cost / len(self.means)

    def _excess(self, batch: Shard, nearest: Assignment, weight: float) -> tuple[float, float]:
        """The cost beyond what was expected, of far rows or of all; and the cost of far rows."""
        usual = self.mean_cost if self.weight else nearest.cost / weight
        beyond = np.maximum(nearest.squared_distances - _FAR * usual, 0)
        far_cost = float(_weighted(batch, beyond).sum())
        expected = 2 * self._far_cost * (weight / (self.weight or 1))  # tails may always be heavy
        return max(far_cost - expected, nearest.cost - 1.3 * usual * weight, 0), far_cost

    @property
    def means(self) -> Floats:
        means: Floats = self._halves.means
        return means

    @property
    def weights(self) -> Floats:
        weights: Floats = self._halves.stats[:, :2].sum(axis=1)
        return weights

    def discount(self, factor: float) -> None:
        """Multiply the weight of all rows so far."""
        self._halves.sums[:] *= factor
        self._halves.stats[:, : GAIN + 1] *= factor
        self.weight *= factor
        self.cost *= factor
        self._far_cost *= factor
        self._revise_at *= factor
        self._surprise *= factor

    def learn(self, batch: Shard, nearest: Assignment, *, may_revise: bool) -> None:
        """Take in rows, given their nearest centres."""
        k, weight = len(self.means), total_weight(batch)
        if len(batch.weights):  # a metric may report a cost for rows that have no weight
            nearest = _weighed(batch, nearest.labels, nearest.squared_distances)
        require_representable(self.cost + nearest.cost)
        if weight == 0:
            return
        surprise, far_cost = self._excess(batch, nearest, weight)
        self._surprise += surprise
        self._rows_unrevised += batch.count
        is_due = may_revise and self._is_due(nearest.cost)
        for _ in range(_MOST_ROUNDS * is_due):
            whole = self.cost + nearest.cost
            if surprise <= 0.3 * whole / k:
                break
            count = math.ceil(surprise / whole * min(k, batch.count))
            nearest = self._open_clusters(batch, nearest, count)
            surprise, far_cost = self._excess(batch, nearest, weight)
            if self.cost + nearest.cost > 0.6 * whole:  # another round would gain still less
                break
        self._absorb(batch, nearest)
        self.weight += weight
        self.cost += nearest.cost
        self._far_cost += far_cost
        if is_due:
            self._revise(k, batch.threads)

    def _is_due(self, new_cost: float) -> bool:
        """A revision is as much work as a few rows for each cluster, so haste needs more cause."""
        k = len(self.means)
        if self._rows_unrevised < k:
            return self._surprise > self.cost
        bar = self.cost * (0.3 / k if self._rows_unrevised > 4 * k else 0.1)
        return self._surprise > bar or self.cost + new_cost > self._revise_at

    def _open_clusters(self, batch: Shard, nearest: Assignment, count: int) -> Assignment:
        """Start clusters on some far rows, and give them the rows that they are nearer to."""
        masses = _weighted(batch, nearest.squared_distances)
        ids = np.unique(spaced_draws(masses.cumsum(), count, self.rng)).astype(np.uint32)
        seeds = batch.metric.project(batch.rows.take(ids).astype(self.means.dtype, copy=False))
        labels, squared = nearest.labels.copy(), nearest.squared_distances.copy()
        # Where a few rows are far, the others have little to gain.
        far: Integers = np.flatnonzero(squared >= 0.01 * squared[ids].min()).astype(np.uint32)
        if 4 * len(far) < len(squared):
            rival = batch.alike(batch.rows.subset(far, batch.threads), None).nearest(seeds)
        else:
            rival, far = batch.nearest(seeds), numbered(0, len(squared))
        won = np.flatnonzero(rival.squared_distances < squared[far])
        labels[far[won]] = rival.labels[won] + len(self.means)
        squared[far[won]] = rival.squared_distances[won]
        both = zip(self._halves, _empty_halves(seeds), strict=True)
        self._halves = Halves(*map(np.concatenate, both))
        return _weighed(batch, labels, squared)

    def _absorb(self, batch: Shard, nearest: Assignment) -> None:
        """Each cluster takes its rows in order, so how threads share the clusters has no effect."""
        (n, d), k, threads = batch.rows.shape, len(self.means), batch.threads
        nanoseconds = exact_nanoseconds(batch.rows) * 2
        step = min(batch.rows.most_per_read, int(2e7 / nanoseconds) + 1)
        for start in range(0, n, step):
            part = slice(start, min(start + step, n))
            labels = nearest.labels[part]
            rows = batch.rows.read(numbered(part.start, part.stop))
            given = *rows, labels, nearest.squared_distances[part], batch.weights[part]
            shares = [(0, k)]
            if nanoseconds > 20 and nanoseconds * len(labels) > 1e5:
                shares = _equal_shares(np.bincount(labels, minlength=k), threads.count)
            threads.map(partial(split_merge.absorb, *given, self._halves), shares)
        threads.map(
            lambda first, last: split_merge.take_means(self._halves, first, last),
            spans(k, 0.3 * d * min(1, n / k)),
        )

    def _revise(self, k: int, threads: Threads) -> None:
        state, (count, d) = self._halves, self.means.shape
        threads.map(
            lambda first, last: split_merge.turn_planes(state, first, last), spans(count, d)
        )
        near = _neighbours(self.means, threads)
        pairing = Pairing(near, np.arange(count), np.arange(count), np.zeros(count))
        pricing = 0.2 * (d + 20) * (near.shape[1] or count)
        if count > 1:
            threads.map(
                lambda first, last: split_merge.find_partners(state, pairing, first, last),
                spans(count, pricing),
            )
        most = int(1e7 / (3 * pricing + 5 * count)) + 1  # in one call, for Ctrl-C
        for left in range(count - k, 0, -most):
            split_merge.merge_cheapest(state, pairing, min(left, most))
        is_alive = pairing.merged_into == np.arange(count)
        while split_merge.trade(state, pairing, most) == most:
            pass
        if count > k:  # the new clusters that are left take the numbers that fell free
            order = np.arange(k)
            order[~is_alive[:k]] = k + np.flatnonzero(is_alive[k:])
            self._halves = Halves(*(part[order] for part in state))
        self.cost = float(self._halves.stats[:, COST].sum())
        self._far_cost = min(self._far_cost, self.cost)
        self._revise_at, self._surprise, self._rows_unrevised = _GROWTH * self.cost, 0.0, 0


def _empty_halves(centers: Floats) -> Halves:
    k, d = centers.shape
    return Halves(centers.copy(), np.zeros_like(centers), np.zeros((k, 2, d)), np.zeros((k, 6)))


def total_weight(batch: Shard) -> float:
    return float(batch.weights.sum()) if len(batch.weights) else batch.count


def _weighted(batch: Shard, values: Floats) -> Floats:
    return np.where(batch.weights > 0, values, 0) * batch.weights if len(batch.weights) else values


def _weighed(batch: Shard, labels: Labels, squared: Floats) -> Assignment:
    return Assignment(labels, squared, float(_weighted(batch, squared).sum()))


def _equal_shares(sizes: Integers, count: int) -> list[tuple[int, int]]:
    middles = sizes.cumsum() - sizes / 2
    cuts = middles.searchsorted(np.arange(1, count) * (sizes.sum() / count)).tolist()
    return list(zip([0, *cuts], [*cuts, len(sizes)], strict=True))


def _neighbours(means: Floats, threads: Threads) -> Labels:
    count = len(means)
    if count <= _FEW_CLUSTERS:
        return np.empty((count, 0), np.int32)
    near, lengths = np.empty((count, NEAR), np.int32), np.empty((count, NEAR), np.float32)
    screens = Shard(dense_rows(means), None, threads).screens
    RowPruner(screens, Lookup(screens, means), near, lengths, np.ones(count, np.float32))
    return near
