"""Finds centres for small, distant groups that a search on a sample has missed."""

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search.budget import Budget
from suremeans.algorithms.search.proposals import Appraisal
from suremeans.algorithms.seeding.d_squared import cover
from suremeans.backends.protocol import Resident
from suremeans.util.types import Floats

_LEAST_DRAWS = 12  # from each cluster
_MOST_ADDED = 24  # centres in one round


def mended(
    rows: Resident, sample: Resident, centers: Floats, budget: Budget, rng: RandomState
) -> Floats:
    """Centres for all the rows, from those for a sample: the same object, if nothing was missed."""
    k = len(centers)
    while True:
        seen = sample.grouping(sample.nearest(centers), k).furthest(min(16, sample.count // 8))
        rows.tally(centers)  # Lloyd's algorithm will start from this, so the pass is not wasted
        before, grouping = rows.cost(centers), rows.grouping(rows.nearest(centers), k)
        # Rows far beyond the sample's deserve centres if they cost a fifth of what a cluster does.
        threshold = min(5 * seen, 1000 * rows.typical_squared_distance(centers))
        if not grouping.cost_beyond(threshold) > 0.2 * before / k or budget.monitor.is_late():
            return centers
        mixed = grouping.sample(sample.count, _LEAST_DRAWS, threshold, rng)
        changed = rows.metric.project(
            _admit(mixed, grouping.beyond(threshold), centers, budget, rng)
        )
        del grouping
        changed = rows.metric.project(rows.tally(changed).means(changed))
        if not (after := rows.cost(changed)) < before * (1 - 0.5 / k):
            return changed if after < before else centers
        centers = changed


def _admit(
    mixed: Resident, far: Resident, centers: Floats, budget: Budget, rng: RandomState
) -> Floats:
    """Put more centres among the far rows, and then remove those that are missed least."""
    k = len(centers)
    added = np.array(cover(far, min(k + 4, _MOST_ADDED), rng, trials=2).chosen, np.uint32)
    both = np.vstack([centers, far.take(added)]).astype(mixed.precision)
    while (excess := len(both) - k) > 0:
        found = mixed.partition(both, np.full(len(both), np.inf), budget.spend).appraise()
        both = np.delete(both, Appraisal(*found).cheapest(excess // 3 + 1, set()), axis=0)
    return both.astype(centers.dtype)
