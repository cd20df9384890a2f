"""K-means on rows that come in batches and are seen once.

Each centre is the mean of the rows that it has been given (Sculley, 2010). Alone, that rule never
undoes a poor start, and cannot follow rows that come in order. So from time to time the clusters
are revised: rows unlike any before get clusters of their own, the cheapest pairs are merged until
there are k again, and a cluster is split wherever that saves more than another merge costs.
"""

import math
from dataclasses import dataclass

import numpy as np

from suremeans.backends.protocol import Batch, RunningClusters
from suremeans.util.errors import TOO_LARGE, require_representable
from suremeans.util.types import Floats

_GROWTH = 1.8  # of the cost, from one revision to the next
_FAR = 8  # times the usual squared distance
_MOST_ROUNDS = 4  # of new clusters for one batch
_LARGEST = 1e270  # of a coordinate, so that no weighted sum overflows


@dataclass
class Learner:
    """Decides when to revise the clusters. Pickles hold these fields by name."""

    clusters: RunningClusters
    rng: np.random.RandomState
    weight: float = 0.0  # of all rows so far
    cost: float = 0.0
    far_cost: float = 0.0  # the part of the cost that lies beyond `_FAR`
    revise_at: float = 0.0  # the cost at which the next revision is due
    surprise: float = 0.0  # the cost beyond what was expected, since the last revision
    rows_unrevised: int = 0

    def __post_init__(self) -> None:
        """Rows far beyond the first centres need no such check, since their cost overflows."""
        if not float(np.abs(self.clusters.means).max()) < _LARGEST:
            raise ValueError(TOO_LARGE)

    @property
    def mean_cost(self) -> float:
        return self.cost / (self.weight or 1)

    def assume(self, weights: Floats, mean_cost: float) -> None:
        """Take the centres for the means of rows with these weights."""
        self.clusters.assume(weights, mean_cost)
        self.weight = float(weights.sum())
        self.cost = self.weight * mean_cost
        self.revise_at = _GROWTH * self.cost

    def discount(self, factor: float) -> None:
        """Multiply the weight of all rows so far."""
        self.clusters.discount(factor)
        self.weight *= factor
        self.cost *= factor
        self.far_cost *= factor
        self.revise_at *= factor
        self.surprise *= factor

    def is_surprised_by(self, batch: Batch) -> bool:
        """Whether these rows cost so much more than expected that they may deserve a centre."""
        return self._excess(batch)[0] > batch.cost / len(self.clusters.means)

    def _excess(self, batch: Batch) -> tuple[float, float]:
        """The cost beyond what was expected, of far rows or of all; and the cost of far rows."""
        usual = self.mean_cost if self.weight else batch.cost / batch.weight
        far_cost = batch.cost_above(_FAR * usual)
        # Far rows are no surprise in data whose tail has always been heavy.
        expected = 2 * self.far_cost * (batch.weight / (self.weight or 1))
        return max(far_cost - expected, batch.cost - 1.3 * usual * batch.weight, 0), far_cost

    def learn(self, batch: Batch, *, may_revise: bool) -> None:
        """Take in rows whose nearest centres have been found."""
        k = len(self.clusters.means)
        require_representable(self.cost + batch.cost)
        if batch.weight == 0:
            return
        surprise, far_cost = self._excess(batch)
        self.surprise += surprise
        self.rows_unrevised += batch.rows.count
        is_due = may_revise and self._is_due(k, batch.cost)
        for _ in range(_MOST_ROUNDS * is_due):
            whole = self.cost + batch.cost
            if surprise <= 0.3 * whole / k:
                break
            batch.open_clusters(math.ceil(surprise / whole * min(k, batch.rows.count)), self.rng)
            surprise, far_cost = self._excess(batch)
            if self.cost + batch.cost > 0.6 * whole:  # another round would gain still less
                break
        batch.absorb()
        self.weight += batch.weight
        self.cost += batch.cost
        self.far_cost += far_cost
        if is_due:
            self.cost = self.clusters.revise(k, batch.rows.threads)
            self.far_cost = min(self.far_cost, self.cost)
            self.revise_at, self.surprise, self.rows_unrevised = _GROWTH * self.cost, 0.0, 0

    def _is_due(self, k: int, new_cost: float) -> bool:
        """A revision is as much work as a few rows a cluster, so an early one needs more cause."""
        if self.rows_unrevised < k:
            return self.surprise > self.cost
        bar = self.cost * (0.3 / k if self.rows_unrevised > 4 * k else 0.1)
        return self.surprise > bar or self.cost + new_cost > self.revise_at
