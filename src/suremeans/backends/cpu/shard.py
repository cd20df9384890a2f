"""Weighted rows, and the questions that Lloyd's algorithm and the estimator ask of them.

An answer depends only on the rows and the question. Labels, bounds and sums from the last call
are kept to answer the next one sooner, so centres must never be changed in place.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import direct, exact
from .kernels.assign.distances import measure_all
from .metric import Metric
from .pruners import BlockPruner, RowPruner
from .rows import UNIT_WEIGHTS, Rows, numbered, read_only
from .screens import Lookup, Screens, exact_nanoseconds, floating_nanoseconds
from .tally import Tally

TOO_LARGE = "X holds values so large that squared distances overflow. Divide X by a constant."
TOO_SMALL = "X holds values so close that squared distances underflow. Multiply X by a constant."


@dataclass(frozen=True)
class Assignment:
    labels: Labels
    squared_distances: Floats
    cost: float


@dataclass
class _Memo:
    centers: Floats
    pruner: RowPruner | BlockPruner
    nearest: Assignment | None = None


class Shard:
    """`reused` says that there will be many passes, so that it pays to remember coded rows."""

    metric = Metric()

    def __init__(
        self, rows: Rows, weights: Floats | None, threads: Threads, *, reused: bool = False
    ) -> None:
        self.rows, self.threads = rows, threads
        self.weights = UNIT_WEIGHTS if weights is None else read_only(weights)
        self.count = int(np.count_nonzero(self.weights)) or rows.shape[0]  # of rows that matter
        self.screens = Screens(rows, threads, reused, self.spaced_ids(32))
        self.forget()

    def alike(self, rows: Rows, weights: Floats | None, threads: Threads | None = None) -> Shard:
        """Other rows under the same metric."""
        return type(self)(rows, weights, threads or self.threads)

    def require_weight(self) -> None:
        """Callers' weights are checked on entry, but a metric may take weight from rows."""
        if len(self.weights) and not self.weights.any():
            raise ValueError(self.metric.weightless)

    def spaced_ids(self, most: int) -> Integers:
        """Evenly spaced rows of positive weight."""
        is_partial = self.count < self.rows.shape[0]
        counted = np.flatnonzero(self.weights) if is_partial else range(self.count)
        step = -(-self.count // most)
        return np.array(counted[step // 2 :: step], np.uint32)

    def forget(self) -> None:
        self._memo: _Memo | None = None
        self._tally: Tally | None = None

    def forget_bounds(self) -> None:
        """For when the centres have moved too far for them to help."""
        self._memo = None

    def labels(self, centers: Floats) -> Labels:
        """Each row's nearest centre, the lowest index on a tie."""
        return Lookup(self.screens, centers).label_all()

    def nearest(self, centers: Floats) -> Assignment:
        memo = self._memo
        if memo is None or memo.centers is not centers:
            labels = self.labels(centers)
            return Assignment(labels, *self.measure(centers, labels))
        if memo.nearest is None:
            labels = memo.pruner.labels.copy()
            memo.nearest = Assignment(labels, *self.measure(centers, labels))
        return memo.nearest

    def cost(self, centers: Floats) -> float:
        return self.nearest(centers).cost

    def furthest(self, centers: Floats) -> tuple[Floats, Integers]:
        """For each cluster, its furthest row's squared distance and number, or zero and zero."""
        nearest = self.nearest(centers)
        distances, labels = nearest.squared_distances, nearest.labels
        if len(self.weights):
            distances = np.where(self.weights > 0, distances, 0)
        reach, ids = np.zeros(len(centers)), np.zeros(len(centers), np.uint32)
        np.maximum.at(reach, labels, distances)
        rows = np.flatnonzero(distances == np.where(reach > 0, reach, -1)[labels])
        clusters, firsts = np.unique(labels[rows], return_index=True)
        ids[clusters] = rows[firsts]
        return reach, ids

    def far_rows(self, centers: Floats, most: int) -> Floats:
        reach, ids = self.furthest(centers)
        return self.rows.take(ids[furthest_first(reach)[:most]])

    def typical_squared_distance(self, centers: Floats) -> float:
        """The median over rows that are not on a centre, to within a factor of two."""
        distances = self.nearest(centers).squared_distances
        return exact.weighted_median(distances, self.weights, np.zeros(2048))

    def measure(self, centers: Floats, labels: Labels) -> tuple[Floats, float]:
        """Each row's squared distance to its labelled centre, and their weighted sum."""
        prepared, squared = self.screens.exact(centers), np.empty(len(labels))

        def task(start: int, stop: int) -> float:
            ids, part = numbered(start, stop), slice(start, stop)
            block, at = self.rows.read(ids)
            return exact.measure_labelled(
                block, at, prepared, labels[part], self.weights[part], squared[part]
            )

        return squared, sum(
            self.threads.map(task, self.screens.spans(exact_nanoseconds(self.rows)))
        )

    def tally(self, centers: Floats, lists: tuple[NDArray[Any], ...] = ()) -> Tally:
        """The clusters of these centres. The answer holds until the next call.

        `lists` are two arrays to fill with each row's nearest centres and their rough distances.
        """
        memo = self._memo
        if memo is None or len(memo.centers) != len(centers) or lists:
            del memo
            self.forget_bounds()
            memo = _Memo(centers, RowPruner(self.screens, Lookup(self.screens, centers), *lists))
        elif memo.centers is not centers:
            lookup, drift = Lookup(self.screens, centers), self.screens.drift(memo.centers, centers)
            memo = self._memo = _Memo(centers, memo.pruner.successor(lookup, drift))
            memo.pruner.follow(lookup, drift)
        self._memo = memo
        return self.tally_labels(memo.pruner.labels, len(centers))

    def tally_labels(self, labels: Labels, k: int) -> Tally:
        """The clusters of any labelling. The answer holds until the next call."""
        if self._tally is None or self._tally.k != k:
            self._tally = Tally(self.rows, self.weights, self.threads, k)
        self._tally.update(labels)
        return self._tally

    def renumber(self, order: Integers) -> Floats:
        """The centres last tallied, in this order, with what is known about them kept."""
        memo, new_label = self._memo, np.argsort(order).astype(np.int32)
        assert memo is not None
        assert self._tally is not None
        memo.centers = memo.centers[order]
        memo.pruner.renumber(order, new_label)
        self._tally.renumber(order, new_label)
        # A tie may now go to another centre, but no distance changes.
        memo.pruner.follow(Lookup(self.screens, memo.centers), np.zeros(len(order), np.float32))
        if memo.nearest is not None:
            memo.nearest = replace(memo.nearest, labels=memo.pruner.labels.copy())
        return memo.centers

    def distances(self, centers: Floats, dtype: np.dtype[np.floating]) -> Floats:
        """The distance from each row to each centre."""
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
            self.metric.convert(out[start:stop])

        nanoseconds = 2 * floating_nanoseconds(self.screens, len(centers)) + len(centers)
        self.threads.map(task, self.screens.spans(nanoseconds))
        return out


def furthest_first(reach: Floats) -> Integers:
    """The clusters that have a cost, by falling reach."""
    return np.argsort(-reach, kind="stable")[: np.count_nonzero(reach)]


def require_representable(cost: float) -> None:
    if not math.isfinite(cost):
        raise ValueError(TOO_LARGE)
    if 0 < cost < 1e-270:
        raise ValueError(TOO_SMALL)
