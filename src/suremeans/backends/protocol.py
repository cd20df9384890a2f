"""The questions that algorithms ask of the rows. Each back end answers them in its own way.

Centres, and whatever else has a line for each cluster, are NumPy arrays. Whatever has a line for
each row belongs to the back end: an algorithm may hold it and hand it back, but never looks inside.

An answer depends only on the rows and the question. To answer sooner, a back end may remember the
last centres that it saw, and it knows them by identity. So never change centres in place.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.random import RandomState

from suremeans.backends.limits import Limits
from suremeans.backends.memory import Footprint
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers

type PerRow = Any


class Metric(Protocol):
    """Inside a fit all distances are Euclidean. A metric says what they mean to the user."""

    name: str
    weightless: str  # the message for when no row counts
    loss_unit: float  # the loss that users see, for a cost of one
    is_spherical: bool  # whether rows and centres have length one

    def project(self, centers: Floats) -> Floats:
        """The nearest points that may be centres: the same object, if these may."""

    def distances(self, squared: Floats) -> Floats:
        """What users see for these squared distances."""

    def shift(self, before: Floats, after: Floats) -> float:
        """The sum of the centres' squared moves. It is zero only if none has moved."""


class Assignment(NamedTuple):
    labels: PerRow
    squared_distances: PerRow  # from each row to its centre
    cost: float


class Clusters(Protocol):
    @property
    def weights(self) -> Floats: ...

    def means(self, centers: Floats) -> Floats:
        """Each cluster's mean in the centres' type. An empty cluster keeps its centre."""


class Points(Protocol):
    """What every back end answers. It is enough for Lloyd's algorithm and for `predict`."""

    shape: tuple[int, int]
    metric: Metric

    def labels(self, centers: Floats) -> PerRow:
        """Each row's nearest centre, the lowest index on a tie."""

    def nearest(self, centers: Floats) -> Assignment: ...

    def distances(self, centers: Floats, dtype: np.dtype[np.floating]) -> PerRow:
        """The distance from each row to each centre, as users see it."""

    def cost(self, centers: Floats) -> float: ...

    def tally(self, centers: Floats) -> Clusters:
        """The clusters of these centres. The answer holds until the next question."""

    def typical_squared_distance(self, centers: Floats) -> float:
        """The median over rows that are not on a centre, to within a factor of two."""

    def far_rows(self, centers: Floats, most: int) -> Floats:
        """The furthest row of each cluster that has a cost, furthest first. No two are equal."""

    def renumber(self, centers: Floats, order: Integers) -> Floats:
        """centers[order], with what is known about the centres carried over."""


class Streamed(Points, Protocol):
    """Rows that are read anew for each question, so that questions should be few."""

    is_streamed: Literal[True]
    is_on_device: Literal[False]
    footprint: Footprint
    memory_limit: int

    def summary(self, size: int, rng: RandomState) -> Resident | OnDevice:
        """A weighted sample of at most about this many rows, which favours far ones."""

    def remembered(self, key: str, work: Callable[[], list[Any]]) -> list[Any]:
        """The arrays from `work`, or from a checkpoint that has them under this key."""


class Timings(NamedTuple):
    """Nanoseconds on a model machine. No plan looks at a clock, so a seed fixes the result."""

    search: float  # finding one row's nearest centre
    visit: float  # one row's part in one sweep of a `Breeder`
    whole_step: float  # one Lloyd step on all rows, with nothing known from the last
    limited_step: float  # one Lloyd step within size limits


class Seedable(Points, Protocol):
    """Rows that are all at hand, and what the seedings ask of them."""

    is_streamed: Literal[False]
    count: int  # of the rows that have weight
    precision: np.dtype[np.floating]  # the type in which the rows are read
    threads: Threads

    @property
    def subsets(self) -> Draws: ...

    def take(self, ids: Integers) -> Floats:
        """A dense copy of a few rows."""

    def weights_of(self, ids: Integers) -> Floats: ...

    def coverage(self, uniform: float) -> Coverage:
        """Starts with one row, which this number from 0 to 1 draws in proportion to weight."""

    def two_nearest(self, chosen: Integers) -> TwoNearest: ...


class Resident(Seedable, Protocol):
    """Rows in the host's memory. Each algorithm gets its own small tool for working on them."""

    is_on_device: Literal[False]
    is_sparse: bool
    values_per_row: float  # that are stored, on average

    @property
    def has_uneven_weights(self) -> bool:
        """Whether some rows weigh next to nothing beside others."""

    @property
    def subsets(self) -> Subsets: ...

    def timings(self, k: int) -> Timings: ...

    def release(self) -> None:
        """Drop what is remembered about earlier centres."""

    def optimal_centers(self, k: int, dtype: np.dtype[np.floating]) -> Floats:
        """The best k centres, for rows of one column."""

    def cells(self, coarse: Floats, size: int, rng: RandomState) -> tuple[Resident, float]:
        """Cut these centres' clusters into about `size` cells: the means, and the cost within."""

    def grouping(self, assignment: Assignment, k: int) -> Grouping: ...

    def breeder(self, k: int) -> Breeder:
        """It holds dense copies of the rows."""

    def rough_clusters(self, room: int, rng: RandomState) -> RoughClusters:
        """With room for this many clusters, of which none is open yet."""

    def limited(self, limits: Limits, prices: Floats, is_late: Callable[[], bool]) -> Limited: ...

    def running_clusters(self, centers: Floats) -> RunningClusters: ...


class OnDevice(Seedable, Protocol):
    """Rows on a GPU, where a pass is cheap, and every answer that the host waits for is dear."""

    is_on_device: Literal[True]

    @property
    def stack(self) -> Stack:
        """A stack of this problem alone."""

    def summary(self, size: int, rng: RandomState) -> Resident:
        """A weighted sample of at most about this many rows, which favours far ones."""

    def kept(self, centers: Floats) -> Floats:
        """The centres, in memory that suits being kept after the fit."""

    def on_host(self, rows: Floats, weights: Floats) -> Resident:
        """A few other rows, under the same metric."""


class Stack(Protocol):
    """Problems of one shape whose passes are made together. Lists have an entry for each."""

    @property
    def problems(self) -> Sequence[OnDevice]: ...

    def prepare(self, centers: Sequence[Floats]) -> None:
        """Hear which centres the problems will be asked about next."""

    def crowd(self, k: int, seeds: Integers, starts: Sequence[Floats] | None) -> Crowd:
        """Without `starts`, the centres are rows that are drawn in proportion to weight."""


class Rough(NamedTuple):
    centers: Floats
    cost: float  # of the labels that gave them
    is_blurred: bool  # whether rounding hid what sets the clusters apart


class Crowd(Protocol):
    """Clusters that improve as all rows move at once, by rounded distances."""

    def regroup(self, cells: int, probes: int) -> None:
        """Group the centres into cells. A row then meets only those in its nearest `probes`."""

    def step(self, caution: float) -> None:
        """Make Hartigan's moves, and the swaps that `Appraisal.promising` would count."""

    def found(self, dtype: np.dtype[np.floating]) -> list[Rough]:
        """The result of one last step."""


class Draws(Protocol):
    def of(self, ids: Integers, weights: Floats | None = None) -> Seedable:
        """A copy of these rows, with these weights or else with one each."""

    def distinct(self, count: int, rng: RandomState) -> Integers:
        """Row numbers drawn in proportion to weight, none twice while there are others."""


class Subsets(Draws, Protocol):
    """Fewer rows, or fewer columns, that can stand in for all."""

    def of(self, ids: PerRow, weights: Floats | None = None) -> Resident: ...

    def sample(self, size: int, rng: RandomState) -> Resident:
        """About this many rows, drawn in proportion to weight, with the weight of all."""

    def favouring_far(self, size: int, rng: RandomState) -> Resident:
        """The same for dense rows, but half are drawn by their cost around the middle."""

    def batches(self, size: int, rng: RandomState) -> Iterator[PerRow]:
        """Endless draws of row numbers, each with one from every equal share of the weight."""

    def merged(self) -> Resident:
        """Each distinct dense row once, with its total weight, in an order set by the values."""

    def narrowed(self, most_columns: float) -> tuple[Integers, Resident] | None:
        """The columns that sparse rows use and the rows in those, if they are so few."""


class Coverage(Protocol):
    """Each row's exact squared distance to a growing set of chosen rows, for D² seeding."""

    chosen: list[int]

    @property
    def cost(self) -> float: ...

    def draw(self, uniforms: Floats) -> Integers | None:
        """Rows drawn in proportion to weight times squared distance, or None at a cost of zero."""

    def take_steps(self, proposed: Integers, uniforms: Floats, trials: int, most: int) -> None:
        """Choose up to `most` rows, each the best of the next `trials` accepted proposals.

        A proposal is accepted while its squared distance exceeds its uniform times what it was.
        """

    def take_by_chance(self, expected: int, rng: RandomState) -> None:
        """Choose about this many rows at once, each in proportion to its share of the cost."""

    def spares(self, most: int) -> Integers:
        """Rows that have weight and are not chosen."""

    def pool(self) -> tuple[Integers, Floats]:
        """The distinct chosen rows, and the weight of the rows that are nearest to each."""


class TwoNearest(Protocol):
    """Each row's two nearest among some chosen rows, for trying to swap one of those."""

    def weigh_draw(self, uniform: float) -> tuple[int, float, Floats] | None:
        """A D² draw, what adding it saves, and what dropping each chosen row would then cost."""

    def swap(self, position: int) -> None:
        """Put the last draw in the place of this chosen row."""


class Grouping(Protocol):
    """The rows, by their cluster."""

    @property
    def sizes(self) -> Integers: ...

    @property
    def weights(self) -> Floats: ...

    def random_member(self, cluster: int, rng: RandomState) -> Floats | None: ...

    def even_sample(self, size: int, landmarks: Floats, rng: RandomState) -> Resident | None:
        """Rows with their own weights, of which each cluster and landmark gets its exact share."""


# The columns of a recipe: two parents' numbers, or -1 for none; how many rows to draw; a seed.
FIRST, SECOND, DRAWS, SEED = range(4)


class Brood(NamedTuple):
    members: Floats  # sets of k centres, in the breeder's own form
    costs: Floats
    nanoseconds: float  # of work, as in `Timings`


class Breeder(Protocol):
    """Makes many tries at k clusters of a few rows, side by side.

    A try pools the centres of its parents with some D² draws, merges the cheapest pairs of clusters
    until k are left, and then makes Hartigan's moves.
    """

    def adopt(self, centers: Floats) -> Floats:
        """Sets of centres as members of a brood."""

    def centers(self, members: Floats) -> Floats:
        """The reverse, in float64."""

    def brood(self, parents: Floats, recipes: Integers, to_beat: float) -> Brood:
        """A try for each recipe. One that cannot get below `to_beat` is left unfinished."""


class Step(NamedTuple):
    rows: int  # that take part. They are spread over all, and include those of earlier steps.
    meets_all: bool = False  # whether a row meets every centre, or only those nearby
    share: float = 1  # of the rows that are visited: those nearest to a border, or in doubt
    stirred: float = 0  # about the share that move although it costs a little
    momentum: float = 0


class RoughClusters(Protocol):
    """Clusters whose rows make Hartigan's moves a batch at a time, by rounded distances.

    Clusters are numbered among those that are open.
    """

    @property
    def count(self) -> int: ...

    def start(self, centers: Floats) -> None:
        """Open the first clusters on these centres."""

    def open(self, count: int, among: Integers | None = None) -> None:
        """Open up to this many on rows, drawn by their cost or at first by their weight.

        If they must be `among` the rows of some clusters, far rows are favoured even more.
        """

    def close(self, closed: Integers, second_choices: Integers) -> None:
        """A row that knows no open cluster goes to its own cluster's second choice."""

    def step(self, step: Step) -> int:
        """Returns how many rows moved."""

    def appraise(self) -> tuple[Floats, Floats, Integers]:
        """For each cluster: its cost, what closing it would add, and where its rows would go."""

    def far_costs(self, costs: Floats) -> Floats:
        """The part of each cluster's cost that is in rows far beyond its usual ones."""

    def means(self, dtype: Any) -> Floats: ...

    def summary(self) -> Resident:
        """The means, weighted to stand for all rows."""

    def least_clear_cost(self) -> float:
        """Below this cost, rounding hides what sets the clusters apart."""


class Limited(Points, Protocol):
    """Rows whose labels keep to size limits, because each cluster charges a price for a row."""

    @property
    def prices(self) -> Floats: ...

    def random_members(self, rng: RandomState) -> tuple[Integers, Floats]:
        """Most of the clusters that were last tallied, and a random row of each."""

    def settle(self, centers: Floats) -> Clusters:
        """Find the cheapest labels for these centres, which must be the last."""


class RunningClusters(Protocol):
    """Clusters that keep only sums of the rows that they have been given."""

    @property
    def means(self) -> Floats:
        """These change in place."""

    @property
    def weights(self) -> Floats: ...

    def assume(self, weights: Floats, mean_cost: float) -> None:
        """Take the centres for the means of earlier rows with these weights."""

    def discount(self, factor: float) -> None:
        """Multiply the weight of all rows so far."""

    def meet(self, rows: Resident) -> Batch: ...

    def revise(self, k: int, threads: Threads) -> float:
        """Merge down to k clusters, then split and merge while that pays. Returns the cost."""


class Batch(Protocol):
    """New rows for running clusters. All but `nearest` use the assignment that it last made."""

    rows: Resident
    weight: float
    cost: float

    def nearest(self, centers: Floats) -> Assignment: ...

    def cost_above(self, floor: float) -> float:
        """The cost, if each row's squared distance counts only by what it exceeds this."""

    def open_clusters(self, count: int, rng: RandomState) -> None:
        """Start clusters on some far rows, and give them the rows that they are nearer to."""

    def absorb(self) -> None:
        """Add the rows to their clusters."""
