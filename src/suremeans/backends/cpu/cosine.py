"""The cosine metric. Between vectors of length one, |x - c|² is twice one minus the cosine."""

from typing import Any

import numpy as np
from scipy import sparse

from suremeans.backends.protocol import Assignment
from suremeans.util.threads import Threads, spans
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import normalise
from .kernels.assign.exact import Csr
from .metric import Euclidean
from .resident import ResidentShard
from .row_lists import numbered
from .rows import Rows, copied_rows, read_only

_RIGHT_ANGLE = 2.0  # as a squared distance


class Cosine(Euclidean):
    name = "cosine"
    weightless = (
        "Every row of X is zero or has weight zero, so there is no direction to cluster by."
    )
    loss_unit, is_spherical = 0.5, True

    def project(self, centers: Floats) -> Floats:
        """A zero centre is as near to one direction as to any other, and gets the diagonal."""
        rows, ids = read_only(np.ascontiguousarray(centers)), numbered(0, len(centers))
        factors = np.empty(len(centers), centers.dtype)
        normalise.find_factors(rows, ids, factors)
        if (factors == 1).all():
            return centers
        scaled = np.empty_like(rows)
        normalise.scale(rows, ids, scaled)
        return scaled

    def distances(self, squared: Floats) -> Floats:
        distances: Floats = np.minimum(squared * self.loss_unit, 2)
        return distances


class UnitRows(Rows):
    """Other rows, scaled to length one as they are read.

    A first pass finds each row's factor. Kernels apply those to dense rows that they can read in
    place. Other rows are scaled a block at a time, to the same bits.
    """

    def __init__(self, source: Rows, threads: Threads) -> None:
        self._source, self.is_sparse = source, source.is_sparse
        factors = _factors_of(source, threads)
        source.require_finite(np.flatnonzero(np.isnan(factors))[:1].astype(np.uint32))
        self.zeros = np.flatnonzero(factors == 0)
        # A sparse zero row stays as it is.
        self._is_scaled = np.count_nonzero(factors != 1) > len(self.zeros) * self.is_sparse
        self._factors = None
        is_plain = factors.min() > 0 and factors.max() < np.inf
        if self._is_scaled and is_plain and source.in_place and not self.is_sparse:
            self._factors = factors
        in_place = source.in_place and (self._factors is not None or not self._is_scaled)
        super().__init__(source.shape, source.dtype, source.nbytes, in_place)
        self.values_per_row = source.values_per_row

    def read(self, ids: Integers) -> tuple[Any, Integers]:
        block, at = self._source.read(ids)
        if not self._is_scaled:
            return block, at
        if self._factors is not None:
            return normalise.Scaled(block, self._factors), at
        in_order = numbered(0, len(ids))
        if self.is_sparse:
            copy = copied_rows(block, at, self.dtype)
            block = Csr(*map(read_only, copy))
            normalise.scale(block, in_order, copy)
            return block, in_order
        scaled = np.empty((len(ids), self.shape[1]), self.dtype)
        normalise.scale(block, at, scaled)
        return read_only(scaled), in_order

    def take(self, ids: Integers) -> Floats:
        if not self._is_scaled:
            return self._source.take(ids)
        if self._factors is not None:
            return self._source.take(ids) * self._factors[ids, None]
        if not self.is_sparse:
            return super().take(ids)
        block, _ = self.read(ids)
        taken: Floats = sparse.csr_array(tuple(block), (len(ids), self.shape[1])).toarray()
        return taken

    def subset(self, ids: Integers, threads: Threads) -> Rows:
        return UnitRows(self._source.subset(ids, threads), threads)

    def require_finite(self, ids: Integers | None = None) -> None:
        """The first pass has seen to that."""


def _factors_of(rows: Rows, threads: Threads) -> Floats:
    factors = np.empty(rows.shape[0], rows.dtype)

    def task(start: int, stop: int) -> None:
        normalise.find_factors(*rows.read(numbered(start, stop)), factors[start:stop])

    threads.map(task, spans(len(factors), 4 + 0.2 * rows.values_per_row, most=rows.most_per_read))
    return factors


class CosineShard(ResidentShard):
    """A zero row has weight zero inside, and is put at a right angle to centre 0 in answers."""

    metric = Cosine()

    def __init__(
        self, rows: Rows, weights: Floats | None, threads: Threads, *, reused: bool = False
    ) -> None:
        rows = rows if isinstance(rows, UnitRows) else UnitRows(rows, threads)
        self._zeros, self._zeros_cost = rows.zeros, 0.0
        if len(rows.zeros):
            weights = np.ones(rows.shape[0]) if weights is None else weights.copy()
            self._zeros_cost = _RIGHT_ANGLE * float(weights[rows.zeros].sum())
            weights[rows.zeros] = 0
        super().__init__(rows, weights, threads, reused=reused)

    def labels(self, centers: Floats) -> Labels:
        labels = super().labels(centers)
        labels[self._zeros] = 0
        return labels

    def nearest(self, centers: Floats) -> Assignment:
        found = super().nearest(centers)
        found.labels[self._zeros] = 0
        return found

    def furthest(self, centers: Floats) -> tuple[Floats, Integers]:
        """A row within rounding of its centre counts as on it: no other centre could be nearer."""
        squared, ids = super().furthest(centers)
        precision = max(np.finfo(self.rows.dtype).eps, np.finfo(centers.dtype).eps)
        is_apart = squared > normalise.unit_tolerance(float(precision), centers.shape[1]) ** 2
        return squared * is_apart, ids * is_apart

    def measure(self, centers: Floats, labels: Labels) -> tuple[Floats, float]:
        squared, cost = super().measure(centers, labels)
        squared[self._zeros] = _RIGHT_ANGLE
        return squared, cost + self._zeros_cost

    def distances(self, centers: Floats, dtype: np.dtype[np.floating]) -> Floats:
        distances = super().distances(centers, dtype)
        distances[self._zeros] = 1
        return distances
