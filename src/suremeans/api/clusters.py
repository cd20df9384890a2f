"""The labels, sizes, means and numbers of clusters, for rows that may lie in files.

A cluster's *number* is what users see. It is its place among the centres, unless the fit was
aligned to an earlier one.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from suremeans.backends.cpu.build import shard_of
from suremeans.backends.protocol import Points
from suremeans.util.arrays import dense, membership, narrowest_float, slices
from suremeans.util.errors import require_representable
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers


def labelled(points: Points, centers: Floats, numbers: Integers) -> tuple[Any, Any, float]:
    """Each row's cluster number and distance, and the cost. The points are of no more use."""
    labels, distances, cost = points.nearest(centers)
    require_representable(cost)
    for rows in slices(len(labels)):
        distances[rows] = points.metric.distances(distances[rows])
        if numbers[-1] >= len(numbers):  # they rise, so otherwise they are the places
            labels[rows] = numbers[labels[rows]]
    return labels, distances, cost


def cluster_sizes(labels: Any, numbers: Integers, weights: Any = None) -> Any:
    """The rows in each cluster, or their weight."""

    def count(rows: slice) -> Any:
        own = None if weights is None else weights[rows]
        return np.bincount(numbers.searchsorted(labels[rows]), own, len(numbers))

    return sum(map(count, slices(len(labels))))


def cluster_means(runs: Iterable[Any], labels: Any, numbers: Integers, weights: Any) -> Floats:
    """The mean of each cluster's rows, which come in runs."""
    sums: Any = 0.0
    start = 0
    for X in runs:
        rows = slice(start, start := start + X.shape[0])
        places, own = numbers.searchsorted(labels[rows]), None if weights is None else weights[rows]
        values = X.astype(narrowest_float(X.dtype), copy=False)
        sums += dense(membership(places, len(numbers), own) @ values)
    means: Floats = sums / np.maximum(cluster_sizes(labels, numbers, weights), 1e-300)[:, None]
    return means


def old_numbers(old: Any, means: Floats, threads: Threads) -> Integers:
    """For each new cluster, the number of the old model's centre that it pairs with, or a new one.

    The means are of the rows as the old model sees them, so the two fits may scale differently.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    gaps = shard_of(means, None, old.metric, threads).distances(old.cluster_centers_, means.dtype)
    if old.metric == "cosine":
        gaps = np.sqrt(gaps)  # in proportion to a straight line
    # The root favours one long move over many short ones, so unmoved clusters keep their numbers.
    new, partner = linear_sum_assignment(np.sqrt(gaps))
    numbers = np.full(len(means), -1)
    numbers[new] = old.numbers[partner]
    numbers[numbers < 0] = old.numbers.max() + 1 + np.arange(len(means) - len(new))
    return numbers
