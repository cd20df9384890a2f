"""Rousseeuw's silhouette (1987), of a few rows.

A row scores (b − a) / max(a, b), where a is its mean distance to the other rows of its cluster, and
b the least mean distance to the rows of another. A row that is alone scores 0.
The means are weighted, but a heavy row is still one row: it is no neighbour of its own.
"""

from collections.abc import Sequence

import numpy as np

from suremeans.backends.protocol import Resident
from suremeans.util.arrays import membership, slices
from suremeans.util.types import Floats, Integers


def silhouettes(rows: Resident, clusterings: Sequence[Floats]) -> Floats:
    """The weighted mean score under each set of centres. Every row must have weight."""
    between, weights = _between(rows), rows.weights_of(np.arange(rows.shape[0]))
    weights = weights / weights.max()
    return np.array([_mean_score(between, rows.labels(c), weights) for c in clusterings])


def _between(rows: Resident) -> Floats:
    """The distance of each row from each other. Some at a time act as centres, which are dense."""
    if narrowed := rows.is_sparse and rows.subsets.narrowed(rows.shape[1]):
        rows = narrowed[1]  # so few rows leave most columns empty
    n, d = rows.shape
    ids = np.arange(n, dtype=np.uint32)
    places = (rows.metric.project(rows.take(ids[some])) for some in slices(n, d // 8 + 1))
    between = np.hstack([rows.distances(some, np.dtype(np.float64)) for some in places])
    np.fill_diagonal(between, 0)
    return between


def _mean_score(between: Floats, labels: Integers, weights: Floats) -> float:
    used, labels = np.unique(labels, return_inverse=True)
    if len(used) == 1:
        return 0.0
    own, masses = (labels, np.arange(len(labels))), np.bincount(labels, weights)
    sums = membership(labels, len(used), weights) @ between
    others = masses[labels] - weights
    within, means = sums[own] / np.where(others > 0, others, 1), sums / masses[:, None]
    means[own] = np.inf
    beyond = means.min(axis=0)
    scores = (beyond - within) / np.maximum(np.maximum(within, beyond), 1e-300)
    return float(np.average(np.where(others > 0, scores, 0), weights=weights))
