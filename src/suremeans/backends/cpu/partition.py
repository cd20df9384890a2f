"""Clusters that improve by Hartigan's moves: see `protocol.Partition` and `hartigan`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suremeans.util.arrays import squared_lengths
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign.pruning import NEAR
from .kernels.search import hartigan, swaps
from .moving_means import Means, branch, clusters_of, deficit_of, in_frame, rejoin
from .screens import exact_nanoseconds, search_nanoseconds
from .shard import Shard

_NO_GOALS = np.empty(0, np.uint32)
_CALL_NANOSECONDS = 5000
_BRANCHES = 4  # of a long sweep, whatever the number of threads


def partition_nanoseconds(shard: Shard, k: int) -> float:
    per_row = 30 + 0.15 * k + 1.1 * search_nanoseconds(shard.screens, k)
    per_row += 3 * exact_nanoseconds(shard.rows)
    return 200_000 + 8 * k * shard.shape[1] + shard.count * per_row


class ShardPartition:
    """Each row lists its nearest centres, its own first, with what a move to each would cost.

    The `anchors` are where the means were when those costs were last lowered for their drift.
    """

    def __init__(
        self, shard: Shard, centers: Floats, sizes: Floats, spend: Callable[[float], None]
    ) -> None:
        centers = shard.metric.project(centers)
        self._shard, self._centers, self._spend = shard, centers, spend
        n, k = shard.shape[0], len(centers)
        self._near = np.empty((n, min(k, NEAR)), np.int32)
        self._move_costs = np.empty(self._near.shape, np.float32)
        # A small cluster's mean moves towards a row that joins, so it is cheaper than it is near.
        discounts = (1 - 1 / (np.maximum(sizes, 0.01) + 1)).astype(np.float32)
        tally = shard.tally(centers, (self._near, self._move_costs, discounts))
        self.spacing = self._measure_spacing()

        means = in_frame(shard.screens, tally.means(centers))
        self._anchors = in_frame(shard.screens, centers)
        self._unit = 1 / shard.screens.scale / shard.screens.scale
        gains = squared_lengths(means - self._anchors) * tally.weights * self._unit
        self.cost, deficit = shard.nearest(centers).cost - float(gains.sum()), None
        if shard.metric.is_spherical:
            deficit = self._sink_anchors(gains, tally.weights)
            self.cost = 2 * float(deficit.sum())
        shard.forget_bounds()
        self._clusters = clusters_of(shard.screens, means, tally.weights, deficit)
        stats, curvature = self._clusters.stats, self._clusters.curvature
        hartigan.start_move_costs(shard.weights, stats, curvature, self._near, self._move_costs)

        # In crowded data a centre moves nearly at right angles to any row, so only a share of its
        # drift changes their distance.
        self._drift_share = min(1.0, 1.5 * self.spacing**0.65)
        self._drift, self._touched = np.empty(k, np.float32), np.zeros(k, bool)
        self._due = np.empty(n, np.uint32)
        self._step_nanoseconds = 6 + exact_nanoseconds(shard.rows)
        self._stride = int(1e7 / self._step_nanoseconds) + 1  # rows between chances for Ctrl-C
        self._kept: list[NDArray[Any]] = []
        self._is_kept = False
        # Reading the centres is dear where they outnumber the stored values of sparse rows.
        self._centers_nanoseconds = max(0, 0.6 * centers.size - n * shard.rows.values_per_row)
        spend(partition_nanoseconds(shard, k))

    def _sink_anchors(self, gains: Floats, weights: Floats) -> Floats:
        """Bring the anchors from the sphere down to the depth of the means. Returns the deficit."""
        shard, nearest = self._shard, self._shard.nearest(self._centers)
        masses = shard.weighted(nearest.squared_distances)
        deficit = deficit_of(np.bincount(nearest.labels, masses, len(gains)) - gains, weights)
        radii = (1 - deficit / np.where(weights > 0, weights, 1)).astype(self._centers.dtype)
        self._anchors = in_frame(shard.screens, self._centers * radii[:, None])
        return deficit

    def _measure_spacing(self) -> float:
        """It is about 1 in the plane, and small in crowded data."""
        others = self._move_costs[self._shard.spaced_ids(255), 1:].astype(np.float64)
        others = np.sort(others[others.min(axis=1, initial=1) > 0])
        if len(others) == 0 or others.shape[1] < 2:
            return math.inf
        ratio = np.sort(others[:, -1] / others[:, 0])[len(others) // 2]
        return float(2 * math.log(ratio) / (others.shape[1] - 1) + 1e-3)

    @property
    def labels(self) -> Labels:
        return self._near[:, 0].copy()

    @property
    def sizes(self) -> Floats:
        weights = self._clusters.stats[:, hartigan.WEIGHT]
        sizes: Floats = weights * (self._shard.count / weights.sum())
        return sizes

    def means(self, labels: Labels, dtype: np.dtype[np.floating]) -> Floats:
        centers = self._centers.astype(dtype, copy=False)
        means = self._shard.tally_labels(labels, len(centers)).means(centers)
        return self._shard.metric.project(means)

    def sweep(self, heat: float = 0.0) -> float:
        hartigan.track_drift(
            self._clusters, self._anchors, self._drift_share, self._drift, self._touched
        )
        count = hartigan.list_due(self._near, self._move_costs, self._drift, heat, self._due)
        self._spend(_CALL_NANOSECONDS + 4 * self._shard.count + self._centers_nanoseconds)
        due, before = self._due[:count], self.cost
        # Threads cannot see each other's moves, which does no harm to large clusters.
        is_long = count > max(150 * len(self._drift), 100_000 / self._step_nanoseconds)
        if is_long and isinstance(self._clusters, hartigan.DenseMeans):
            self._visit_in_branches(self._clusters, due, heat)
        else:
            self._account(self._visit(self._clusters, due, _NO_GOALS, heat))
        self._mend_rounding()
        return before - self.cost

    def _visit_in_branches(self, whole: hartigan.DenseMeans, due: Integers, heat: float) -> None:
        stride = self._stride
        for start in range(0, len(due), stride):
            branches = [branch(whole) for _ in range(_BRANCHES)]
            jobs = zip(
                branches, np.array_split(due[start : start + stride], _BRANCHES), strict=True
            )
            visits = self._shard.threads.each(
                lambda job: self._visit(*job, _NO_GOALS, heat), list(jobs)
            )
            self._account([visit for part in visits for visit in part], share=0.6)
            self.cost += rejoin(whole, branches) * self._unit

    def _visit(
        self, into: Means, ids: Integers, goals: Integers, heat: float
    ) -> list[tuple[float, int]]:
        """The change in cost and the steps taken, for each piece."""
        shard, most, visits = self._shard, min(self._stride, self._shard.rows.most_per_read), []
        lists = self._near, self._move_costs
        for start in range(0, len(ids), most):
            part, its_goals = ids[start : start + most], goals[start : start + most]
            block, at = shard.rows.read(part)
            visits.append(
                hartigan.visit(block, at, part, its_goals, shard.weights, into, *lists, heat)
            )
        return visits

    def _account(self, visits: list[tuple[float, int]], share: float = 1) -> None:
        self._is_kept = False
        for change, steps in visits:
            self.cost += change * self._unit
            self._spend(_CALL_NANOSECONDS + share * steps * self._step_nanoseconds)

    def _mend_rounding(self) -> None:
        """A row that leaves far lighter ones takes their mean's digits along, and so the cost's."""
        shard, stats = self._shard, self._clusters.stats
        if not (shard.has_uneven_weights and stats[:, hartigan.CHANGED].any()):
            return
        labels, k = self.labels, len(stats)
        tally = shard.tally_labels(labels, k)
        means = tally.means(self._centers)
        scatter = np.bincount(labels, shard.weighted(shard.measure(means, labels)[0]), k)
        deficit = deficit_of(scatter, tally.weights) if shard.metric.is_spherical else None
        self.cost = float(scatter.sum() if deficit is None else 2 * deficit.sum())
        self._clusters = clusters_of(
            shard.screens, in_frame(shard.screens, means), tally.weights, deficit
        )
        self._clusters.stats[:, hartigan.COUNT] = stats[:, hartigan.COUNT]
        self._spend(10 * _CALL_NANOSECONDS + shard.count * self._step_nanoseconds)

    def appraise(self) -> tuple[Floats, Floats, Integers]:
        k = len(self._centers)
        found = np.zeros(k), np.zeros(k), np.arange(k)
        swaps.appraise(self._shard.weights, self._near, self._move_costs, *found)
        self._spend(_CALL_NANOSECONDS + 6 * self._shard.count)
        return found

    def swap(self, removed: Integers, split: Integers, depths: Floats) -> None:
        k, lists = len(self._centers), (self._near, self._move_costs)
        roles, depth_of, seeds = np.full(k, swaps.STAYS), np.zeros(k), np.full(k, -1)
        roles[removed], roles[split], depth_of[split] = swaps.REMOVED, removed, depths
        ids, goals = self._due, np.empty_like(self._due)
        count = swaps.plan_swaps(self._shard.weights, *lists, roles, depth_of, seeds, ids, goals)
        self._spend(6 * _CALL_NANOSECONDS + 6 * self._shard.count)
        self._account(self._visit(self._clusters, ids[:count], goals[:count], 0.0))
        self._mend_rounding()

    def keep(self) -> None:
        if self._is_kept:
            return
        self._kept_cost, self._is_kept = self.cost, True
        if self._kept:
            self._copy(self._state(), self._kept)
        else:
            self._kept = [array.copy() for array in self._state()]

    def undo(self) -> None:
        self.cost, self._is_kept = self._kept_cost, True
        self._copy(self._kept, self._state())

    def _state(self) -> list[NDArray[Any]]:
        clusters = self._clusters
        return [self._near, self._move_costs, clusters.stats, clusters.values, self._anchors]

    def _copy(self, sources: list[NDArray[Any]], targets: list[NDArray[Any]]) -> None:
        """Of large means, only those that have changed since the last copy are copied."""
        lines: slice | Integers = slice(None)
        if self._anchors.size > 1 << 14:
            lines = np.flatnonzero(self._touched | (self._clusters.stats[:, hartigan.CHANGED] > 0))
            self._touched[:] = False
        for source, target, part in zip(
            sources, targets, (..., ..., ..., lines, lines), strict=True
        ):
            target[part] = source[part]
        self._spend(5 * self._centers_nanoseconds)
