"""Many small cells of rows, whose means stand in for the rows in a search.

Each coarse cell is cut around some of its own rows, so a row meets about 2√size centres. Far rows
are favoured, so a distant group is not missed however small it is.
"""

import numpy as np

from suremeans.backends.protocol import Resident
from suremeans.util.arrays import squared_lengths
from suremeans.util.errors import TOO_LARGE
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign.panel import PANEL
from .kernels.search.cells import OwnSeeds, add_up, draw_seeds
from .row_lists import by_label
from .screens import Lookup
from .shard import Shard
from .sharing import cut, listed, share
from .tally import Tally

_BY_WEIGHT = 0.25  # of the seeds, so that outliers cannot take them all


def cell_means(
    shard: Shard, coarse: Floats, size: int, rng: np.random.RandomState
) -> tuple[Resident, float]:
    """The weighted means of about `size` cells, and the cost within them."""
    labels, squared, cost = shard.nearest(coarse)
    if not np.isfinite(cost):
        raise ValueError(TOO_LARGE)
    ids = _seeds(shard, labels, squared, len(coarse), size, rng)
    del squared
    homes = np.concatenate([np.arange(len(coarse)), labels[ids]])
    order = homes.argsort(kind="stable")
    seeds, homes = np.concatenate([coarse, shard.take(ids)])[order], homes[order]

    tally = Tally(shard.rows, shard.weights, shard.threads, len(seeds))
    tally.update(_cut(shard, labels, seeds, homes))
    is_filled = tally.weights > 0
    means, weights = tally.means(seeds)[is_filled], tally.weights[is_filled]
    cost -= float(squared_lengths(means.astype(np.float64) - coarse[homes[is_filled]]) @ weights)
    return shard.of_means(means, weights), max(cost, 0)


def _seeds(
    shard: Shard, labels: Labels, squared: Floats, count: int, size: int, rng: np.random.RandomState
) -> Integers:
    """Each cell gets a quota, by its cost and its weight. Half of that is drawn by either."""
    spans = cut(len(labels), 4, most_spans=len(labels) / (64 * count))
    parts, rows = np.zeros((len(spans), count, 2)), (labels, squared, shard.weights)
    share(shard.threads, add_up, spans, *rows, parts)
    totals = parts.sum(axis=0)
    claims = np.column_stack([totals[:, 0] * (totals[:, 1] > 0), np.sqrt(totals[:, 1])])
    quotas = size * claims / claims.sum(axis=0).clip(1e-300) @ (_BY_WEIGHT, 1 - _BY_WEIGHT)
    rates = quotas[:, None] / 2 / np.where(totals > 1e-290, totals, np.inf)  # or they overflow
    # Each span starts with about what the ones before it will leave due.
    expected = (parts * rates).sum(axis=2)
    dues = (rng.random_sample(count) + expected.cumsum(axis=0) - expected) % 1
    room = np.empty(len(labels), np.uint32)
    ids = listed(shard.threads, draw_seeds, spans, *rows, rates, dues, room)
    # Equal rows are equally far from the centre. As seeds they would only cause ties.
    ids = ids[np.unique(squared[ids] + 1j * labels[ids], return_index=True)[1]]
    return ids[squared[ids] > 0]


def _cut(shard: Shard, coarse: Labels, seeds: Floats, homes: Integers) -> Labels:
    """Label each row by the nearest of its own coarse cell's seeds."""
    count, labels = int(homes[-1]) + 1, np.empty_like(coarse)
    order, _ = by_label(coarse, count, shard.threads, unit=PANEL)
    lookup = Lookup(shard.screens, seeds, len(seeds) // count + 1)
    lookup.search(order, labels, OwnSeeds(coarse, homes.searchsorted(np.arange(count + 1))))
    return labels
