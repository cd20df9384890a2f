"""Weighted rows in memory, and their answers to the questions of `protocol.Points`.

The labels, bounds and sums for the last centres are kept in a memo, to answer the next question
sooner. So pruning is a way to answer `tally`, and not another algorithm.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from suremeans.backends.protocol import Assignment, Metric, Resident
from suremeans.util.errors import TOO_LARGE
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import direct, exact
from .kernels.assign.distances import measure_all
from .metric import Euclidean
from .octaves import octaves_of, rough_median
from .pruners import BlockPruner, RowPruner
from .row_lists import numbered, numbered_runs
from .rows import UNIT_WEIGHTS, Rows, dense_rows, read_only
from .screens import Lookup, Screens, exact_nanoseconds, floating_nanoseconds
from .tally import Tally

_LEAST_PRUNED = 15_000  # nanoseconds of search, below which bounds save less than they cost
_UNEVEN = 1e7  # a ratio of weights, at which a light row is lost in a float32 mean


@dataclass
class _Memo:
    centers: Floats
    pruner: RowPruner | BlockPruner
    nearest: Assignment | None = None


class Shard:
    """`reused` says that there will be many passes, so that it pays to remember coded rows.

    `weights` are as the kernels take them: an empty array stands for one in every row.
    """

    metric: Metric = Euclidean()

    def __init__(
        self, rows: Rows, weights: Floats | None, threads: Threads, *, reused: bool = False
    ) -> None:
        self.rows, self.threads, self.shape = rows, threads, rows.shape
        self.is_sparse, self.values_per_row = rows.is_sparse, rows.values_per_row
        self.precision, self.take = rows.dtype, rows.take
        self.is_weighted = weights is not None
        self.weights = UNIT_WEIGHTS if weights is None else read_only(weights)
        self.count = int(np.count_nonzero(self.weights)) or rows.shape[0]
        self.screens = Screens(rows, threads, reused, self.spaced_ids(32))
        self.release()

    def derived(self, rows: Rows, weights: Floats | None, *, reused: bool = False) -> Resident:
        """A shard of rows that were made from these, under the same metric."""
        rows.parent = self.rows
        return cast(Resident, type(self)(rows, weights, self.threads, reused=reused))

    def of_means(self, means: Floats, weights: Floats) -> Resident:
        """A shard in which each mean stands for its cluster."""
        if self.metric.is_spherical:  # a cluster pulls on a centre with the length of its sum
            weights = weights * np.linalg.norm(means, axis=1)
        return self.derived(dense_rows(self.metric.project(means)), weights)

    @cached_property
    def has_uneven_weights(self) -> bool:
        lightest = self.weights.min(where=self.weights > 0, initial=np.inf)
        return self.is_weighted and bool(self.weights.max() / _UNEVEN > lightest)

    def weights_of(self, ids: Integers | slice = slice(None)) -> Floats:
        return (self.weights if self.is_weighted else np.broadcast_to(1.0, self.shape[0]))[ids]

    def weighted(self, values: Floats) -> Floats:
        """Each row's value times its weight. A weight of zero cancels even infinity."""
        return np.where(self.weights > 0, values, 0) * self.weights if self.is_weighted else values

    def spaced_ids(self, most: int) -> Integers:
        """Evenly spaced rows of positive weight."""
        step = -(-self.count // most)
        if self.count == self.shape[0]:
            return np.arange(step // 2, self.count, step, dtype=np.uint32)
        return np.flatnonzero(self.weights)[step // 2 :: step].astype(np.uint32)

    def release(self) -> None:
        self._memo: _Memo | None = None
        self._tally: Tally | None = None

    def forget_bounds(self) -> None:
        """For when the centres have moved too far for the bounds to help."""
        self._memo = None

    def labels(self, centers: Floats) -> Labels:
        if self._memo is not None and self._memo.centers is centers:
            return cast(Labels, self.nearest(centers).labels)
        return Lookup(self.screens, centers).label_all()

    def nearest(self, centers: Floats) -> Assignment:
        if self._memo is None or len(self._memo.centers) != len(centers):
            labels = self.labels(centers)
            return Assignment(labels, *self.measure(centers, labels))
        memo = self._follow(self._memo, centers)
        if memo.nearest is None:
            labels = memo.pruner.labels.copy()
            memo.nearest = Assignment(labels, *self.measure(centers, labels))
        return memo.nearest

    def _follow(self, memo: _Memo, centers: Floats) -> _Memo:
        """Bring the memo to as many other centres, searching only where its bounds leave doubt."""
        if memo.centers is not centers:
            lookup, before = Lookup(self.screens, centers), memo.centers
            memo.centers, memo.nearest = centers, None
            if self.shape[0] * lookup.nanoseconds < _LEAST_PRUNED:
                memo.pruner = RowPruner(self.screens, lookup)
            else:
                drift = self.screens.drift(before, centers)
                memo.pruner = memo.pruner.successor(lookup, drift)
                memo.pruner.follow(lookup, drift)
        return memo

    def cost(self, centers: Floats) -> float:
        return self.nearest(centers).cost

    def furthest(self, centers: Floats) -> tuple[Floats, Integers]:
        """For each cluster, its furthest row's squared distance and number, or zero and zero."""
        nearest = self.nearest(centers)
        distances, labels = nearest.squared_distances, nearest.labels
        if self.is_weighted:
            distances = np.where(self.weights > 0, distances, 0)
        squared, ids = np.zeros(len(centers)), np.zeros(len(centers), np.uint32)
        np.fmax.at(squared, labels, distances)  # an overflow's NaN is for the cost to report
        rows = np.flatnonzero(distances == np.where(squared > 0, squared, -1)[labels])
        clusters, firsts = np.unique(labels[rows], return_index=True)
        ids[clusters] = rows[firsts]
        return squared, ids

    def far_rows(self, centers: Floats, most: int) -> Floats:
        squared, ids = self.furthest(centers)
        return self.rows.take(ids[furthest_first(squared)[:most]])

    def typical_squared_distance(self, centers: Floats) -> float:
        return self.median_of(self.nearest(centers).squared_distances)

    def median_of(self, squared: Floats) -> float:
        """The weighted median of the positive ones, to within a factor of two."""
        return rough_median(octaves_of(squared, self.weights, self.threads))

    def measure(self, centers: Floats, labels: Labels) -> tuple[Floats, float]:
        """Each row's squared distance to its labelled centre, and their weighted sum."""
        rows, squared, cost = self.rows, np.empty(len(labels)), 0.0
        state = self.screens.exact(centers), labels, self.weights, squared
        for ids in numbered_runs(len(labels), self.threads):
            spans = rows.cut(len(ids), exact_nanoseconds(rows))
            cost += float(sum(rows.share(self.threads, exact.measure_labelled, spans, ids, *state)))
        return squared, cost

    def tally(self, centers: Floats) -> Tally:
        if self._memo is None or len(self._memo.centers) != len(centers):
            self.forget_bounds()  # first, so that old and new bounds are never held together
            self._memo = _Memo(centers, RowPruner(self.screens, Lookup(self.screens, centers)))
        return self.tally_labels(self._follow(self._memo, centers).pruner.labels, len(centers))

    def tally_labels(self, labels: Labels, k: int) -> Tally:
        """The clusters of any labelling. The answer holds until the next call."""
        if self._tally is None or self._tally.k != k:
            self._tally = Tally(self.rows, self.weights, self.threads, k)
        self._tally.update(labels)
        return self._tally

    def renumber(self, centers: Floats, order: Integers) -> Floats:
        tally, new_label = self.tally(centers), np.argsort(order).astype(np.int32)
        memo = cast(_Memo, self._memo)
        memo.centers = memo.centers[order]
        memo.pruner.renumber(order, new_label)
        tally.renumber(order, new_label)
        # A tie may now go to another centre, but no distance changes.
        memo.pruner.follow(Lookup(self.screens, memo.centers), np.zeros(len(order), np.float32))
        if memo.nearest is not None:
            memo.nearest = memo.nearest._replace(labels=memo.pruner.labels.copy())
        return memo.centers

    def distances(self, centers: Floats, dtype: np.dtype[np.floating]) -> Floats:
        prepared = self.screens.exact(centers)
        if self.screens.is_sparse:
            screen = self.screens.floating(prepared, np.float64)
        else:  # unshifted, so that the differences are as exact as the inputs
            precision = np.result_type(self.rows.dtype, centers.dtype, dtype)
            origin = np.zeros(centers.shape[1], precision)
            screen = direct.direct_screen(centers, origin, 1.0, precision)
        out = np.empty((self.rows.shape[0], len(centers)), dtype)

        def task(start: int, stop: int) -> None:
            ids = numbered(start, stop)
            block, at = self.rows.read(ids)
            if not measure_all(block, at, prepared, screen, screen.panel(), out[start:stop]):
                self.rows.require_finite(ids)
                raise ValueError(TOO_LARGE)
            if self.metric.is_spherical:
                out[start:stop] = self.metric.distances(np.square(out[start:stop]))

        nanoseconds = 2 * floating_nanoseconds(self.screens, len(centers)) + len(centers)
        self.threads.map(task, self.screens.spans(nanoseconds))
        return out


def furthest_first(squared: Floats) -> Integers:
    """The clusters that have a cost, by their furthest row's squared distance, highest first."""
    return np.argsort(-squared, kind="stable")[: np.count_nonzero(squared)]
