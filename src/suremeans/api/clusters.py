"""The labels and sizes of clusters, for rows that may lie in files.

A cluster's *number* is what users see. It is its place among the centres, unless the fit was
aligned to an earlier one.
"""

from typing import Any

import numpy as np

from suremeans.backends.protocol import Points
from suremeans.util.arrays import slices
from suremeans.util.errors import require_representable
from suremeans.util.tensors import on_host
from suremeans.util.types import Floats, Integers


def labelled(points: Points, centers: Floats, numbers: Integers) -> tuple[Any, Any, float]:
    """Each row's cluster number and distance, on the host, and the cost. It uses the points up."""
    labels, distances, cost = points.nearest(centers)
    require_representable(cost)
    labels, distances = on_host(labels), on_host(distances)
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
