"""What each cluster's rows average, in the original units.

These are not quite the centres. A centre is scaled, counts filled cells, and may stop short of its
rows' mean. A user who checks a report against a pivot table must find the same figures.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from suremeans.api.clusters import cluster_sizes
from suremeans.backends.cpu.rows import rows_of
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.memory import DEFAULT_LIMIT
from suremeans.backends.protocol import Points
from suremeans.inputs.sources import Sources
from suremeans.inputs.tables.columns import Column
from suremeans.inputs.tables.features import Category, Number
from suremeans.util.arrays import RUN_VALUES
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers


def observed_means(
    rows: Sources,
    columns: Sequence[Column],
    labels: Any,
    numbers: Integers,
    weights: Any,
    threads: Threads,
) -> Floats:
    """A line for each cluster and a last for all rows, with NaN where no cell has a value.

    A category has the share of each level. The encoded `rows` only tell how many to take at once.
    """
    k, n, widths = len(numbers), len(labels), [column.feature.width for column in columns]
    sums, masses = [np.zeros((k + 1, width)) for width in widths], np.zeros((len(widths), k + 1))
    total = n if weights is None else cluster_sizes(labels, numbers, weights).sum()
    unit = 2.0 ** -math.frexp(total)[1]  # so that no sum overflows, and none is rounded
    row_bytes = 64 + max(part.row_bytes for part in rows.parts)
    step = min(RUN_VALUES, 1 + int(min(rows.memory_limit, DEFAULT_LIMIT) / 8 / row_bytes))
    for run in (slice(start, min(start + step, n)) for start in range(0, n, step)):
        places = numbers.searchsorted(labels[run])
        shares = np.full(len(places), unit) if weights is None else weights[run] * unit
        full = np.bincount(places, shares, k)
        for column, own_sums, own_masses in zip(columns, sums, masses, strict=True):
            part = column.part(run)
            own = np.where(part.absent, 0, shares) if part.absent.any() else shares
            own_masses[:k] += full if own is shares else np.bincount(places, own, k)
            own_sums[:k] += _column_sums(part, places, own, k, threads)
    for own_sums, own_masses in zip(sums, masses, strict=True):
        own_sums[k], own_masses[k] = own_sums.sum(axis=0), own_masses.sum()
        own_sums /= np.where(own_masses > 0, own_masses, np.nan)[:, None]
    return np.hstack(sums)


def tallied_means(points: Points, centers: Floats) -> Floats:
    """The same for rows that are neither filled nor scaled. Under cosine they have length one."""
    clusters = points.tally(centers)
    means, weights = clusters.means(centers.astype(np.float64)), clusters.weights
    overall = weights / weights.sum() @ means
    return np.vstack([np.where(weights[:, None] > 0, means, np.nan), overall])


def _column_sums(
    column: Column, places: Integers, weights: Floats, k: int, threads: Threads
) -> Any:
    feature, values = column.feature, column.values
    if isinstance(feature, Category):
        cells = places * feature.width + np.maximum(values, 0).astype(np.intp)
        return np.bincount(cells, weights, k * feature.width).reshape(k, -1)
    if isinstance(feature, Number):
        return np.bincount(places, np.where(column.absent, 0, values) * weights, k)[:, None]
    return cluster_sums(values, places, weights, k, threads)


def cluster_sums(X: Any, places: Integers, weights: Floats, k: int, threads: Threads) -> Floats:
    """The weighted sum of the rows in each of k places."""
    tally = Shard(rows_of(X, threads), weights, threads).tally_labels(places.astype(np.int32), k)
    return tally.means(np.zeros((k, X.shape[1]))) * tally.weights[:, None]
