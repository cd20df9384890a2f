"""A shard with the tools that seeding, search, size limits and batches ask for."""

from collections.abc import Callable
from typing import Any, Literal, cast

import numpy as np

from suremeans.backends.limits import Limits
from suremeans.backends.protocol import Assignment, Coverage, Resident, Timings
from suremeans.util.types import Floats, Integers

from .coverage import ShardCoverage
from .grouping import ShardGrouping
from .limited import LimitedShard
from .one_column import optimal_centers
from .partition import ShardPartition, partition_nanoseconds
from .running import RunningSums
from .screens import Lookup, exact_nanoseconds, search_nanoseconds
from .shard import Shard
from .subsets import ShardSubsets
from .tally import Sums
from .two_nearest import ShardTwoNearest


class ResidentShard(Shard):
    """See `protocol.Resident`."""

    is_streamed: Literal[False] = False
    is_on_device: Literal[False] = False

    @property
    def middle(self) -> Floats:
        return self.screens.origin

    @property
    def subsets(self) -> ShardSubsets:
        return ShardSubsets(self)

    def timings(self, k: int) -> Timings:
        distance, search = exact_nanoseconds(self.rows), search_nanoseconds(self.screens, k)
        limited_step = 2e5 + self.shape[0] * (120 + 6 * distance + (search + k / 2) / 2)
        return Timings(distance, search, partition_nanoseconds(self, k), limited_step)

    def batch_means(self, ids: Integers, centers: Floats) -> Floats:
        lookup, labels = Lookup(self.screens, centers), np.empty(self.shape[0], np.int32)

        def task(part: Integers) -> Sums:
            total = Sums.of_nothing(*centers.shape)
            step = min(self.rows.most_per_read, int(2e6 / lookup.nanoseconds) + 64)
            for piece in (part[start : start + step] for start in range(0, len(part), step)):
                lookup.search(piece, labels)
                total.add_rows(self.rows, piece, labels.take(piece))
            return total

        work = len(ids) * lookup.nanoseconds  # it sets the parts, so threads cannot change the sums
        count = 1 if work < 1e5 else 2 if work < 2e6 else max(8, int(work / 2e7))
        first, *others = self.threads.each(task, np.array_split(ids, count))
        for other in others:
            first.add(other)
        return first.divided(centers, self.threads)

    def optimal_centers(self, k: int, dtype: np.dtype[np.floating]) -> Floats:
        return optimal_centers(self, k, dtype)

    def coverage(self, uniform: float) -> ShardCoverage:
        return ShardCoverage(self, uniform)

    def cells(
        self, coverage: Coverage, size: int, dtype: Any, rng: np.random.RandomState
    ) -> tuple[Resident, float]:
        return cast(ShardCoverage, coverage).cells(size, dtype, rng)

    def two_nearest(self, chosen: Integers) -> ShardTwoNearest:
        return ShardTwoNearest(self, chosen)

    def grouping(self, assignment: Assignment, k: int) -> ShardGrouping:
        return ShardGrouping(self, assignment, k)

    def partition(
        self, centers: Floats, sizes: Floats, spend: Callable[[float], None]
    ) -> ShardPartition:
        return ShardPartition(self, centers, sizes, spend)

    def limited(self, limits: Limits, prices: Floats, is_late: Callable[[], bool]) -> LimitedShard:
        return LimitedShard(self, limits, prices, is_late)

    def running_clusters(self, centers: Floats) -> RunningSums:
        return RunningSums.empty(centers)
