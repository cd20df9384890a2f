"""Small, distant groups that a search on a sample has missed."""

from __future__ import annotations

import numpy as np

from suremeans.algorithms.search.budget import Budget
from suremeans.algorithms.search.proposals import cheapest
from suremeans.algorithms.seeding.d_squared import cover
from suremeans.backends.cpu.partition import Partition
from suremeans.backends.cpu.shard import Shard
from suremeans.util.types import Floats, Integers

_LEAST_DRAWS = 12  # from each cluster
_MOST_ADDED = 24  # centres in one round


def mended(
    rows: Shard, sample: Shard, centers: Floats, budget: Budget, rng: np.random.RandomState
) -> Floats:
    """Centres for all the rows, from those for a sample: the same object, if nothing was missed."""
    while len(far := _find(rows, sample, centers)) and not budget.monitor.is_late():
        before, mixed = rows.cost(centers), _with_sample(rows, centers, far, sample.count, rng)
        weights = rows.weights[far] if len(rows.weights) else None
        alone = rows.alike(rows.rows.subset(far, rows.threads), weights)
        changed = rows.metric.project(_admit(mixed, alone, centers, budget, rng))
        changed = rows.metric.project(rows.tally(changed).means(changed))
        rows.tally(changed)
        after = rows.cost(changed)
        if not after < before * (1 - 0.5 / len(centers)):
            return changed if after < before else centers
        centers = changed
    return centers


def _find(rows: Shard, sample: Shard, centers: Floats) -> Integers:
    """The rows far beyond the sample's, if they hold enough of the cost to deserve centres."""
    seen = np.sort(sample.nearest(centers).squared_distances)[-1 - min(16, sample.count // 8)]
    rows.tally(centers)  # the descent starts from this
    nearest = rows.nearest(centers)
    reach = min(5 * seen, 1000 * rows.typical_squared_distance(centers))
    far = np.flatnonzero(nearest.squared_distances > reach).astype(np.uint32)
    weights = rows.weights[far] if len(rows.weights) else np.ones(len(far))
    far, weights = far[weights > 0], weights[weights > 0]
    cost = (nearest.squared_distances[far] * weights).sum()
    return far if cost > 0.2 * nearest.cost / len(centers) else far[:0]


def _with_sample(
    rows: Shard, centers: Floats, far: Integers, size: int, rng: np.random.RandomState
) -> Shard:
    """The far rows, and a sample that stands for the others and leaves out no cluster."""
    labels = rows.nearest(centers).labels
    weights = rows.weights if len(rows.weights) else np.ones(len(labels))
    held = np.bincount(labels, weights)
    rates = np.maximum(size / held.sum(), _LEAST_DRAWS / np.where(held > 0, held, 1))
    chances = np.minimum(weights * rates[labels], 1)
    chances[far] = 1
    ids = np.flatnonzero(rng.random_sample(len(chances)) < chances).astype(np.uint32)
    return rows.alike(rows.rows.subset(ids, rows.threads), weights[ids] / chances[ids])


def _admit(
    mixed: Shard, far: Shard, centers: Floats, budget: Budget, rng: np.random.RandomState
) -> Floats:
    """Put more centres among the far rows, and then drop those that are worth least."""
    k = len(centers)
    added = np.array(cover(far, min(k + 4, _MOST_ADDED), rng, trials=2).chosen, np.uint32)
    both = np.vstack([centers, far.rows.take(added)]).astype(mixed.rows.dtype)
    while (excess := len(both) - k) > 0:
        appraisal = Partition(mixed, both, np.full(len(both), np.inf), budget).appraise()
        dropped = cheapest(
            appraisal.removal_costs, appraisal.second_choices, excess // 3 + 1, set()
        )
        both = np.delete(both, dropped, axis=0)
    return both.astype(centers.dtype)
