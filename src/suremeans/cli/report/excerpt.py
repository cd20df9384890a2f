"""The few rows that a report looks at, however many there are."""

from typing import Any

import numpy as np

from suremeans.api.segmentation import Segmentation
from suremeans.backends.memory import DEFAULT_LIMIT
from suremeans.inputs.tables.statistics import Statistics
from suremeans.util.arrays import slices
from suremeans.util.types import Integers

MOST_SHOWN, EXAMPLES = 100, 3  # clusters whose typical and outlying rows are shown, and how many
MOST_DRAWN = 100_000


def drawn_rows(result: Segmentation) -> Integers:
    """The rows that have weight, or as many of them at random as memory allows."""
    data, X = result.table or result.encoded.X, result.encoded.X
    row_bytes = 48 * max(1, X[:100].size / 100) + (
        4 * result.table.row_bytes if result.table else 0
    )
    most = int(min(data.memory_limit, DEFAULT_LIMIT) / 4 / row_bytes)
    return Statistics(result.distances, result.weights).drawn(max(100, min(MOST_DRAWN, most)))


def extreme_rows(labels: Any, distances: Any, weights: Any, last: int) -> Integers:
    """The nearest and furthest rows of the clusters up to this number, in order."""
    kept: Integers = np.empty(0, int)
    # What a row must beat in each cluster. The extra entry, for all later clusters, stops any row.
    near, far = np.full(last + 2, np.inf), np.full(last + 2, -np.inf)
    near[-1], far[-1] = far[0], near[0]
    for run in slices(len(labels)):
        own, lengths = np.minimum(labels[run], last + 1), distances[run]
        rivals = (lengths < near[own]) | (lengths >= far[own])
        if weights is not None:
            rivals &= weights[run] > 0
        ids = np.append(kept, np.flatnonzero(rivals) + run.start)
        own, lengths = labels[ids], distances[ids]
        order, counts = np.lexsort((lengths, own)), np.bincount(own, minlength=last + 1)
        ends, full = counts.cumsum(), counts >= EXAMPLES
        near[:-1][full] = lengths[order[(ends - counts + EXAMPLES - 1)[full]]]
        far[:-1][full] = lengths[order[(ends - EXAMPLES)[full]]]
        after = ends[own[order]] - 1 - np.arange(len(ids))
        before = counts[own[order]] - 1 - after
        kept = np.sort(ids[order[np.minimum(before, after) < EXAMPLES]])
    return kept
