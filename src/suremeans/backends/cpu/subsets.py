"""Smaller stand-ins for the rows, on which a search is cheaper."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from suremeans.algorithms.search.budget import DEFAULT_LEVEL
from suremeans.algorithms.seeding.d_squared import cover
from suremeans.util.threads import spans
from suremeans.util.types import Floats, Integers, Labels

from .coverage import Coverage
from .kernels.assign.pruning import sort_by_label
from .moving_means import in_frame, squares, weighted_squares
from .rows import SparseRows, dense_rows, numbered
from .screens import Lookup
from .shard import Shard
from .tally import Tally

MOST_NARROW = 16  # columns, up to which rows are always taken to be compressible
_MOST_MERGED = 1 << 17  # values; merging equal rows copies them


def sample(shard: Shard, size: int, rng: np.random.RandomState) -> Shard:
    """About this many rows, drawn in proportion to weight."""
    drawn, total = next(draws(shard, size, rng)), shard.weights.sum() or shard.count
    firsts = np.flatnonzero(np.diff(drawn, prepend=-1))
    rows = shard.rows.subset(drawn[firsts], shard.threads)
    return shard.alike(rows, np.diff(firsts, append=size) * (total / size))


def draws(shard: Shard, size: int, rng: np.random.RandomState) -> Iterator[Integers]:
    """Sets of rows drawn in proportion to weight, each in order, and perhaps with repeats.

    With equal weights, every row has had its turn before any has another.
    """
    running, phases, strata = shard.weights.cumsum(), rng.random_sample(size), np.arange(size)
    while True:
        depths = (strata + phases) * ((1 - 1e-15) / size)
        if len(running):
            yield running.searchsorted(depths * running[-1], side="right").astype(np.uint32)
        else:
            yield (depths * shard.count).astype(np.uint32)
        phases += size / shard.count
        phases -= np.floor(phases)


def spaced_draws(running: Floats, count: int, rng: np.random.RandomState) -> Integers:
    """One position from each equal share of a running total."""
    depths = (np.arange(1, count + 1) - rng.random_sample(count)) / count
    positions: Integers = running.searchsorted(depths * running[-1])
    return positions


def narrowed(shard: Shard, k: int) -> tuple[Integers | None, Shard]:
    """The columns that sparse rows use, and the rows in those alone; or None and the shard.

    It is a copy, so it is made only where the centres would be the larger.
    """
    n, d = shard.rows.shape
    if not shard.screens.is_sparse or k * d < 2 * n * shard.rows.values_per_row:
        return None, shard
    (values, indices, starts), _ = shard.rows.read(numbered(0, n))
    is_used = np.zeros(d, bool)
    is_used[indices[: starts[-1]]] = True
    if not 1 < np.count_nonzero(is_used) < 0.7 * d:
        return None, shard
    places = (is_used.cumsum() - 1).astype(indices.dtype)
    parts = values[: starts[-1]], places[indices[: starts[-1]]], starts
    rows = SparseRows(sparse.csr_array(parts, (n, places[-1] + 1)), shard.threads)
    return np.flatnonzero(is_used), shard.alike(rows, shard.weights if len(shard.weights) else None)


def is_mergeable(shard: Shard) -> bool:
    return not shard.screens.is_sparse and shard.count * shard.rows.shape[1] <= _MOST_MERGED


def merged(shard: Shard) -> Shard:
    """Each distinct row once, with its total weight, in an order set by the values alone."""
    ids = shard.spaced_ids(shard.count)
    values = shard.rows.take(ids)
    order = (values * np.sin(np.arange(1.0, values.shape[1] + 1))).sum(axis=1).argsort()
    values = values[order]
    firsts = np.flatnonzero(np.r_[True, (values[1:] != values[:-1]).any(axis=1)])
    weights = shard.weights[ids[order]] if len(shard.weights) else np.ones(len(ids))
    return shard.alike(dense_rows(values[firsts]), np.add.reduceat(weights, firsts))


def cell_count(k: int, d: int, level: int) -> int:
    return int(max(k, 12) * 17 * math.sqrt(min(d, 24)) * 1.5 ** (level - DEFAULT_LEVEL))


def is_compressible(shard: Shard, size: int, rng: np.random.RandomState) -> bool:
    """Whether so many cells would be far fewer than the rows, and lose little of them."""
    if shard.screens.is_sparse or shard.count < 4 * size:  # means of sparse rows would be dense
        return False
    if shard.rows.shape[1] <= MOST_NARROW:
        return True
    few = sample(shard, 512, rng)
    one, several = (cover(few, count, rng, trials=1).distances @ few.weights for count in (1, 32))
    return bool(several < 0.25 * one)


def has_heavy_tail(shard: Shard, rng: np.random.RandomState) -> bool:
    """Whether one dense row in a hundred holds much of the spread around the middle."""
    ids = next(draws(shard, 1000, rng))
    spreads = np.sort(squares(in_frame(shard.screens, shard.rows.take(ids))).astype(np.float64))
    return bool(spreads[-10:].sum() > 0.25 * spreads.sum())


def cells(
    shard: Shard, size: int, dtype: np.dtype[np.floating], rng: np.random.RandomState
) -> tuple[Shard, float]:
    """The means of about this many small cells, and the cost within them.

    D² seeding on all rows makes coarse cells, and each is cut around some of its own rows. Both
    steps favour far rows, so a distant group is not missed however small it is.
    """
    coverage = cover(shard, int(math.sqrt(size)), rng, trials=1)
    members = members_of(coverage.owners, len(coverage.chosen))
    seeds, coarse_cost = _seeds(coverage, members, size, rng)
    del coverage
    offsets = np.cumsum([0] + [len(ids) for ids in seeds])
    centers = shard.rows.take(np.concatenate(seeds)).astype(dtype, copy=False)

    tally = Tally(shard.rows, shard.weights, shard.threads, len(centers))
    tally.update(_cut(shard, members, centers, offsets))
    means, filled = tally.means(centers), tally.weights > 0
    to_coarse = means.astype(np.float64) - centers[np.repeat(offsets[:-1], np.diff(offsets))]
    hidden_cost = max(0, coarse_cost - weighted_squares(to_coarse, tally.weights))
    means, weights = means[filled], tally.weights[filled]
    if shard.metric.is_spherical:  # a cell pulls on its centre with the length of its sum
        weights = weights * np.linalg.norm(means, axis=1)
    return shard.alike(dense_rows(shard.metric.project(means)), weights), hidden_cost


def members_of(labels: Labels, k: int) -> list[Integers]:
    order, stops = np.empty(len(labels), np.uint32), np.zeros(k + 1, np.int64)
    sort_by_label(labels, stops, order)
    return list(np.split(order, stops[: k - 1]))


def _seeds(
    coverage: Coverage, members: list[Integers], size: int, rng: np.random.RandomState
) -> tuple[list[Integers], float]:
    """Each coarse cell's centre and some of its rows, more if it is costly; and the whole cost."""
    distances, weights = coverage.distances, coverage.shard.weights
    masses = np.where(weights > 0, distances, 0) * weights if len(weights) else distances
    costs = np.bincount(coverage.owners, masses, len(members))
    quotas = np.ceil(np.sqrt(costs) * (size / (np.sqrt(costs).sum() or 1))).astype(int)
    seeds = []
    for center, ids, cost, quota in zip(coverage.chosen, members, costs, quotas, strict=True):
        drawn = ids[:0]
        if quota:
            by_weight = weights[ids] / weights[ids].sum() if len(weights) else 1 / len(ids)
            drawn = ids[spaced_draws((masses[ids] / cost + by_weight).cumsum(), quota, rng)]
        # Equal rows are equally far from the centre. As seeds they would only cause ties.
        drawn = np.append(np.uint32(center), drawn)
        seeds.append(drawn[np.unique(distances[drawn], return_index=True)[1]])
    return seeds, float(costs.sum())


def _cut(shard: Shard, members: list[Integers], centers: Floats, offsets: Integers) -> Labels:
    """Label each row by the nearest of its own coarse cell's centres."""
    labels = np.empty(shard.rows.shape[0], np.int32)
    pieces = [
        (ids[start:stop], offsets[cell], offsets[cell + 1])
        for cell, ids in enumerate(members)
        for start, stop in shard.screens.spans(shard.rows.shape[1] / 2, len(ids))
    ]

    def task(start: int, stop: int) -> None:
        for ids, first, last in pieces[start:stop]:
            Lookup(shard.screens, centers[first:last]).search(ids, labels)
            labels[ids] += first

    shard.threads.map(task, spans(len(pieces), 20 * len(labels) / len(pieces)))
    return labels
