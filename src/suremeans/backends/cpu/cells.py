"""Many small cells of rows, whose means stand in for the rows in a search.

The rows come in coarse cells, around centres that D² seeding has chosen. Each of those is cut
around some of its own rows. Both steps favour far rows, so a distant group is not missed however
small it is.
"""

from typing import Any

import numpy as np

from suremeans.backends.protocol import Resident
from suremeans.util.arrays import squared_lengths
from suremeans.util.threads import spans
from suremeans.util.types import Floats, Integers, Labels

from .draws import spread_over
from .rows import dense_rows
from .screens import Lookup
from .shard import Shard
from .tally import Tally


def cell_seeds(
    shard: Shard,
    chosen: list[int],
    members: list[Integers],
    squared: Floats,
    costs: Floats,
    size: int,
    rng: np.random.RandomState,
) -> list[Integers]:
    """Each coarse cell's centre and some of its rows, more if it is costly: `size` in all."""
    quotas = np.ceil(np.sqrt(costs) * (size / (np.sqrt(costs).sum() or 1))).astype(int)
    seeds, masses, weights = [], shard.weighted(squared), shard.weights
    for center, ids, cost, quota in zip(chosen, members, costs, quotas, strict=True):
        drawn = ids[:0]
        if quota:
            by_weight = weights[ids] / weights[ids].sum() if shard.is_weighted else 1 / len(ids)
            drawn = ids[spread_over(masses[ids] / cost + by_weight, quota, rng)]
        # Equal rows are equally far from the centre. As seeds they would only cause ties.
        drawn = np.append(np.uint32(center), drawn)
        seeds.append(drawn[np.unique(squared[drawn], return_index=True)[1]])
    return seeds


def cell_means(
    shard: Shard, members: list[Integers], seeds: list[Integers], dtype: Any
) -> tuple[Resident, float]:
    """The weighted means of the cells, and their cost around the coarse cells' centres."""
    offsets = np.cumsum([0] + [len(ids) for ids in seeds])
    centers = shard.rows.take(np.concatenate(seeds)).astype(dtype, copy=False)
    tally = Tally(shard.rows, shard.weights, shard.threads, len(centers))
    tally.update(_cut(shard, members, centers, offsets))
    means, filled = tally.means(centers), tally.weights > 0
    to_coarse = means.astype(np.float64) - centers[np.repeat(offsets[:-1], np.diff(offsets))]
    cost = float((squared_lengths(to_coarse) * tally.weights).sum())
    means, weights = means[filled], tally.weights[filled]
    if shard.metric.is_spherical:  # a cell pulls on its centre with the length of its sum
        weights = weights * np.linalg.norm(means, axis=1)
    return shard.derived(dense_rows(shard.metric.project(means)), weights), cost


def _cut(shard: Shard, members: list[Integers], centers: Floats, offsets: Integers) -> Labels:
    """Label each row by the nearest of its own coarse cell's seeds."""
    labels = np.empty(shard.shape[0], np.int32)
    pieces = [
        (ids[start:stop], offsets[cell], offsets[cell + 1])
        for cell, ids in enumerate(members)
        for start, stop in shard.screens.spans(shard.shape[1] / 2, len(ids))
    ]

    def task(start: int, stop: int) -> None:
        for ids, first, last in pieces[start:stop]:
            Lookup(shard.screens, centers[first:last]).search(ids, labels)
            labels[ids] += first

    shard.threads.map(task, spans(len(pieces), 20 * len(labels) / len(pieces)))
    return labels
