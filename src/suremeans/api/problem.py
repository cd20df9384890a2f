"""One of the problems of `fit_many`, which gets centres even if it lacks rows or weight."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from suremeans.api.base import as_loss
from suremeans.backends.cpu.build import METRICS, shard_of
from suremeans.backends.protocol import Resident
from suremeans.inputs.checks import as_weights
from suremeans.inputs.entry import Opened, Resources, load_weighted, open_resident
from suremeans.inputs.matrices import center_type, is_dask
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Labels

_MOST_COPIED = 1 << 26  # bytes


class Fit(NamedTuple):
    centers: Floats
    labels: Labels
    cost: float
    n_iter: int
    n_filled: int  # clusters that hold weight


@contextmanager
def naming(number: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"Problem {number}: {error}") from error


def generator(seed: int) -> np.random.RandomState:
    return np.random.RandomState(np.random.SFC64(seed))  # the quickest kind to seed


class Problem(NamedTuple):
    X: Any  # an array or a CSR matrix, perhaps of no rows
    weights: Any  # as the caller gave them
    metric: str

    @classmethod
    def checked(cls, X: Any, weights: Any, metric: str, threads: Threads) -> Problem:
        shape: Any = () if is_dask(X) else getattr(X, "shape", ())
        if len(shape) == 2 and shape[0] == 0:
            dtype = center_type(getattr(X, "dtype", np.dtype(np.float64)))
            return cls(np.empty(shape, dtype), None, metric)
        X, weights = load_weighted(X, weights, Resources(threads))
        problem = cls(X, weights, metric)
        # Weights that are all zero need only the right shape.
        as_weights(weights if problem._has_weight else np.ones(np.shape(weights)), X.shape[0])
        return problem

    @property
    def _has_weight(self) -> bool:
        return self.weights is None or bool((np.asarray(self.weights) != 0).any())

    def counts(self, threads: Threads) -> bool:
        """Whether any row can pull on a centre. Under cosine, a zero row cannot."""
        X, weights, metric = self
        if not (X.shape[0] and self._has_weight):
            return False
        if not METRICS[metric].is_spherical:
            return True
        shard = shard_of(X, as_weights(weights, X.shape[0])[0], metric, threads)
        return bool(shard.weights_of().any())

    def substitute(self, threads: Threads) -> Problem:
        """For when no row counts: the rows at equal weights, or else the origin or the diagonal."""
        if (unweighted := self._replace(weights=None)).counts(threads):
            return unweighted
        row = np.full((1, self.X.shape[1]), METRICS[self.metric].is_spherical, self.X.dtype)
        return unweighted._replace(X=row)

    def opened(self, k: int, threads: Threads) -> Opened[Resident]:
        """The rows, followed by weightless copies if it takes those to make k."""
        X, weights, metric = self
        if (n := X.shape[0]) < k:
            given = np.broadcast_to(1 if weights is None else weights, n)
            X, weights = X[np.arange(k) % n], np.append(given, np.zeros(k - n))
        if isinstance(X, np.ndarray) and X.nbytes <= _MOST_COPIED:  # once, rather than at each pass
            X = np.ascontiguousarray(X)
        return open_resident(X, weights, metric, Resources(threads), is_fit=True)

    def measured(self, centers: Floats, threads: Threads) -> tuple[Labels, float]:
        """The labels and the cost, for centres that were fitted to a substitute."""
        X, weights, metric = self
        if not X.shape[0]:
            return np.empty(0, np.int32), 0.0
        weights = weights if self._has_weight else None
        opened = open_resident(X, weights, metric, Resources(threads), is_fit=False)
        labels, _, cost = opened.points.nearest(centers)
        return labels, as_loss(cost, opened.loss_unit) if self._has_weight else 0.0
