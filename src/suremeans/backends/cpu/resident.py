"""A shard with the tools that seeding, search, size limits and batches ask for."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from suremeans.backends.limits import Limits
from suremeans.backends.protocol import Assignment, Resident, Timings
from suremeans.util.types import Floats, Integers

from .breeder import ShardBreeder, visit_nanoseconds
from .cells import cell_means
from .coverage import ShardCoverage
from .grouping import ShardGrouping
from .limited import LimitedShard
from .one_column import optimal_centers
from .rough import ShardRoughClusters
from .running import RunningSums
from .screens import exact_nanoseconds, search_nanoseconds
from .shard import Shard
from .subsets import ShardSubsets
from .two_nearest import ShardTwoNearest


class ResidentShard(Shard):
    """See `protocol.Resident`."""

    is_streamed: Literal[False] = False
    is_on_device: Literal[False] = False

    @property
    def subsets(self) -> ShardSubsets:
        return ShardSubsets(self)

    def timings(self, k: int) -> Timings:
        distance, search = exact_nanoseconds(self.rows), search_nanoseconds(self.screens, k)
        limited_step = 2e5 + self.shape[0] * (120 + 6 * distance + (search + k / 2) / 2)
        whole = 2e5 + 8 * k * self.shape[1] + self.count * (30 + 1.1 * search + 3 * distance)
        return Timings(search, visit_nanoseconds(self.shape[1], k), whole, limited_step)

    def optimal_centers(self, k: int, dtype: np.dtype[np.floating]) -> Floats:
        return optimal_centers(self, k, dtype)

    def coverage(self, uniform: float) -> ShardCoverage:
        return ShardCoverage(self, uniform)

    def cells(
        self, coarse: Floats, size: int, rng: np.random.RandomState
    ) -> tuple[Resident, float]:
        return cell_means(self, coarse, size, rng)

    def two_nearest(self, chosen: Integers) -> ShardTwoNearest:
        return ShardTwoNearest(self, chosen)

    def grouping(self, assignment: Assignment, k: int) -> ShardGrouping:
        return ShardGrouping(self, assignment, k)

    def breeder(self, k: int) -> ShardBreeder:
        return ShardBreeder(self, k)

    def rough_clusters(self, room: int, rng: np.random.RandomState) -> ShardRoughClusters:
        return ShardRoughClusters(self, room, rng)

    def limited(self, limits: Limits, prices: Floats, is_late: Callable[[], bool]) -> LimitedShard:
        return LimitedShard(self, limits, prices, is_late)

    def running_clusters(self, centers: Floats) -> RunningSums:
        return RunningSums.empty(centers)
