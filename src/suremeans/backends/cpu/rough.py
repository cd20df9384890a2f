"""Clusters whose rows move in batches, by rough distances: see `protocol.RoughClusters`."""

import math
from typing import Any

import numpy as np

from suremeans.backends.protocol import Resident, Step
from suremeans.util.arrays import squared_lengths
from suremeans.util.types import Floats, Integers

from .draws import spread_over
from .grouping import by_label
from .kernels.assign.panel import PANEL, zeroed
from .kernels.assign.sparse import empty_screen
from .kernels.search import choosing, following
from .kernels.search.choosing import LISTED, UNPLACED
from .screens import Lookup, exact_nanoseconds, floating_nanoseconds, search_nanoseconds
from .shard import Shard

_GOLDEN = (5**0.5 - 1) / 2
_LONGEST_RUN = 16  # of rows that stay together when mixed, to be read sooner
_HOTTEST = 0.2  # the share by which a stirred row's cost may rise
_FAR = 8  # times its cluster's mean cost, that a far row has
_MET = 64  # centres that a panel meets in a step over its lists, roughly
_MOST_ALL_MET = 128  # centres; meeting so few is quicker than reading rows by cluster
_LEAST_BATCH, _ROWS_PER_CENTER = 4e5, 2  # nanoseconds, and rows
_BATCHES = {True: 18, False: 6}  # in a step that meets every centre, and in one that does not
_MEMORY = 0.3  # of a step: the age of a centre's trail
# A row's squared rounding error over its squared length: in bytes, in float32 and in sparse scores.
_BYTE_NOISE, _FLOAT_NOISE, _PRODUCT_NOISE = 1e-4, 1e-14, 1e-7
_BLUR = 0.01  # the share of the cost that rounding may hide
_STILL = 0.0, 1.0  # a pace that puts centres and trails on the means: see `following.follow`
_SHORTEST_PART, _LONGEST_PART = 4e4, 1e7  # nanoseconds of one thread's work
_PER_MOVE, _PER_CENTER = 6, 5  # the work of following, in exact distances
_LINE = 16  # float32 values in a cache line
_EVICTED_AT_ONCE = 1 << 14


class ShardRoughClusters:
    def __init__(self, shard: Shard, room: int, rng: np.random.RandomState) -> None:
        (n, d), self._shard, self._rng, self._room = shard.shape, shard, rng, room
        unit = shard.count / (shard.weights.sum() or n)
        self._clusters = choosing.Clusters(
            np.zeros(room),
            np.ones(room),
            np.full(room, np.inf, np.float32),
            np.arange(room, dtype=np.int32),
            float(unit),
            shard.metric.is_spherical,
        )
        self._choices = choosing.Choices(
            np.full((n, LISTED), UNPLACED, np.int32), np.zeros((n, 2), np.float32)
        )
        self._mixed, self._placed = self._mixed_order(), 0
        self._sums: Any
        self._screen: Any
        self._is_coded = not shard.is_sparse  # whether the screen multiplies bytes
        if shard.is_sparse:
            vectors = np.zeros(room, np.float32), np.zeros(room)
            self._screen = self._sums = following.SparseSums(empty_screen(room, d), *vectors)
        else:
            trails = np.tile(shard.screens.origin, (room, 1))
            self._sums = following.DenseSums(zeroed((room, d), np.float64), trails)
            self._choose_screen()

    def _mixed_order(self) -> Integers:
        """The rows that have weight, such that any stretch of them is spread over all."""
        count = self._shard.count
        run = min(count // 4096 + 1, _LONGEST_RUN)
        runs = -(-count // run)
        stride = int(_GOLDEN * runs)
        while math.gcd(stride, runs) > 1:
            stride += 1
        order, counted = np.empty(count, np.uint32), self._shard.spaced_ids(count)
        choosing.mix(counted, run, self._rng.randint(runs), stride, order)
        return order

    def _choose_screen(self) -> None:
        screens, trails = self._shard.screens, self._sums.trails
        quickest = search_nanoseconds(screens, self._room)
        self._is_coded &= quickest < floating_nanoseconds(screens, self._room)
        coded = screens.quantized(trails, by_triangle=True) if self._is_coded else None
        self._screen, self._is_coded = coded or screens.floating(trails), bool(coded)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self._is_open))

    @property
    def _is_open(self) -> Any:
        return self._clusters.discounts <= 1

    def start(self, centers: Floats) -> None:
        shard, k = self._shard, len(centers)
        self._clusters.discounts[:k] = 1
        if not shard.is_sparse:
            self._sums.trails[:k] = centers
            self._choose_screen()
        # Sparse centres exist only as sums, so they need all their rows.
        count = shard.count if shard.is_sparse else 64 * k
        ids, labels = np.sort(self._mixed[:count]), np.empty(shard.shape[0], np.int32)
        lookup = Lookup(shard.screens, centers)
        parts = shard.screens.spans(lookup.nanoseconds, len(ids))
        shard.threads.map(lambda start, stop: lookup.search(ids[start:stop], labels), parts)
        self._move(ids, labels[ids])

    def open(self, count: int, among: Integers | None = None) -> None:
        shard, clusters, lists = self._shard, self._clusters, self._choices.lists
        if self._placed:
            masses = np.fmin(self._choices.costs[:, 0], 1e38, dtype=np.float64)
            if among is not None:
                is_among = np.zeros(self._room + 1)
                is_among[np.flatnonzero(self._is_open)[among]] = 1
                masses *= masses * is_among[lists[:, 0]]
        else:
            masses = shard.weights_of()
        if count <= 0 or not masses.any():
            return
        ids = np.unique(spread_over(masses, count, self._rng))
        opened = np.flatnonzero(~self._is_open)[: len(ids)]
        ids = ids[: len(opened)]
        choosing.link_twins(clusters.twins, opened, lists[ids, 0])
        clusters.discounts[opened] = 1
        if not shard.is_sparse:
            self._sums.trails[opened] = shard.take(ids)
        self._move(ids, opened)

    def _move(self, ids: Integers, targets: Integers) -> None:
        lists = self._choices.lists
        moves = np.column_stack([ids, lists[ids, 0], targets]).astype(np.int64)
        lists[ids], self._choices.costs[ids] = targets[:, None], 0
        self._follow(moves, _STILL)

    def close(self, closed: Integers, second_choices: Integers) -> None:
        numbers, clusters = np.flatnonzero(self._is_open), self._clusters
        closed, seconds = numbers[closed], np.zeros(self._room, np.int64)
        seconds[numbers] = numbers[second_choices]
        clusters.discounts[closed], clusters.weights[closed] = np.inf, 0
        if self._shard.is_sparse:
            self._sums.screen.table[:, closed] = self._sums.squared[closed] = 0
        else:
            self._sums.sums[closed] = 0
        lists, scratch = self._choices.lists, np.empty((_EVICTED_AT_ONCE, 3), np.int64)
        moves = [
            scratch[: choosing.evict(self._choices, start, self._is_open, seconds, scratch)].copy()
            for start in range(0, len(lists), len(scratch))
        ]
        self._follow(np.concatenate(moves), _STILL)

    def step(self, step: Step) -> int:
        shard, k, is_placed = self._shard, self.count, step.rows <= self._placed
        meets_all = step.meets_all or shard.is_sparse or k <= _MOST_ALL_MET or not is_placed
        heat, most = self._margins(step.stirred, step.share if is_placed else 1)
        order = self._due(step.rows, most, meets_all)
        everyone = np.flatnonzero(self._is_open & meets_all).astype(np.int32)
        nanoseconds = 30 + search_nanoseconds(shard.screens, k if meets_all else _MET)
        least = max(_LEAST_BATCH / nanoseconds, _ROWS_PER_CENTER * k * meets_all)
        batches = max(min(int(len(order) / least), _BATCHES[meets_all]), 2)
        pace = float(step.momentum), min(1.0, 1 / batches / _MEMORY) if step.momentum else 1.0
        moved = 0
        for start, stop in _cut(len(order), len(order) / batches, PANEL):
            moves = self._choose(order[start:stop], everyone, min(heat, _HOTTEST), nanoseconds)
            self._follow(moves, pace)
            moved += len(moves)
        self._placed = max(self._placed, step.rows)
        self._clusters.twins[:] = np.arange(self._room)
        return moved

    def _margins(self, *shares: float) -> list[float]:
        """For each share of the rows, how much dearer their next cluster is at most."""
        costs, losses = self._choices.costs[self._mixed[: min(self._placed, 2000)]].T
        is_known = (costs > 0) & ~np.isnan(losses)
        ratios = np.append(np.sort(np.abs(losses[is_known]) / costs[is_known]), np.inf)
        return [float(ratios[int(share * (len(ratios) - 1))]) if share else 0.0 for share in shares]

    def _due(self, count: int, most: float, meets_all: bool) -> Integers:
        """The rows to visit. To meet only near centres, a panel has the rows of few clusters."""
        if meets_all and not most < math.inf:
            return self._mixed[:count]
        due, labels = np.empty(count, np.uint32), np.empty(count, np.int32)
        count = choosing.list_due(self._mixed[:count], self._choices, most, due, labels)
        if meets_all:
            return due[:count]
        order = due.take(by_label(labels[:count], self._room)[0])
        panels = order[: count // PANEL * PANEL].reshape(-1, PANEL)
        panels[:] = panels[self._rng.permutation(len(panels))]
        return order

    def _choose(self, ids: Integers, everyone: Integers, heat: float, nanoseconds: float) -> Any:
        shard, screen = self._shard, self._screen

        def task(start: int, stop: int) -> Any:
            part, moves = ids[start:stop], np.empty((stop - start, 3), np.int64)
            scratch = screen.panel(), np.empty((2, LISTED, PANEL), np.int32)
            rows = *shard.rows.read(part), part, shard.weights
            state = self._clusters, self._choices, everyone
            return moves[: choosing.choose(*rows, screen, *scratch, *state, heat, moves)]

        size = min(len(ids) / self._parts(len(ids) * nanoseconds, 2), _LONGEST_PART / nanoseconds)
        size = min(size, shard.rows.most_per_read)
        return np.concatenate(shard.threads.map(task, _cut(len(ids), size, PANEL)))

    def _follow(self, moves: Any, pace: tuple[float, float]) -> None:
        parts = _cut(len(moves), self._shard.rows.most_per_read, 1) or [(0, 0)]
        for start, stop in parts:
            self._follow_some(moves[start:stop], pace, stop == len(moves))

    def _follow_some(self, moves: Any, pace: tuple[float, float], refreshes: bool) -> None:
        shard, screen, is_sparse = self._shard, self._screen, self._shard.is_sparse
        rows = *shard.rows.read(moves[:, 0].astype(np.uint32)), moves, shard.weights

        def task(first: int, last: int) -> None:
            scratch = screen.panel(), np.empty(0 if is_sparse else shard.shape[1], shard.precision)
            state = self._sums, screen, *scratch, self._clusters
            following.follow(*rows, *state, pace, refreshes, first, last)

        distances = _PER_MOVE * len(moves) / self._room + _PER_CENTER * (not is_sparse)
        size = self._room / self._parts(self._room * distances * exact_nanoseconds(shard.rows), 1)
        # Threads must not share the cache lines of the sparse table.
        shard.threads.map(task, _cut(self._room, size, _LINE if is_sparse else 1))

    def _parts(self, nanoseconds: float, per_thread: int) -> int:
        """How work is shared out has no effect on the result, so it may depend on the threads."""
        worthwhile = int(nanoseconds / _SHORTEST_PART)
        return min(worthwhile, per_thread * self._shard.threads.count) if worthwhile > 1 else 1

    def appraise(self) -> tuple[Floats, Floats, Integers]:
        sums, second_choices = np.zeros((2, self._room)), np.arange(self._room)
        choosing.appraise(self._choices, sums, second_choices)
        is_open, scale = self._is_open, self._shard.screens.scale
        numbers = np.where(is_open, is_open.cumsum() - 1, 0)
        costs, removal_costs = sums[:, is_open] / self._clusters.unit / scale / scale
        clear_spread = _BLUR * costs.sum() / _BYTE_NOISE
        if self._is_coded and not self._spread(self._clusters.weights) <= clear_spread:
            self._is_coded = False
            self._choose_screen()
        seconds, own = numbers[second_choices[is_open]], np.arange(len(costs))
        # A cluster may have no rows, or they may know no other.
        return costs, removal_costs, np.where(seconds == own, (own + 1) % len(own), seconds)

    def far_costs(self, costs: Floats) -> Floats:
        is_open, unit, scale = self._is_open, self._clusters.unit, self._shard.screens.scale
        limits, far = np.zeros((2, self._room))
        weights = self._clusters.weights[is_open].clip(following.LEAST_WEIGHT) / unit
        limits[is_open] = _FAR * costs / weights * scale * scale * unit
        choosing.add_far_costs(self._choices, self._shard.weights, limits, far)
        far_costs: Floats = far[is_open] / unit / scale / scale
        return far_costs

    def _spread(self, weights: Floats) -> float:
        """The cost of the centres around the origin, if they have these weights."""
        if self._shard.is_sparse:
            lengths = self._sums.screen.centers.astype(np.float64)
        else:
            lengths = squared_lengths(self._sums.trails - self._shard.screens.origin).astype(float)
        return float((lengths * weights)[weights > 0].sum() / self._clusters.unit)

    def least_clear_cost(self) -> float:
        # In floats, a row that is alone in its cluster is rounded just as its centre is.
        noise = _PRODUCT_NOISE if self._shard.is_sparse else _FLOAT_NOISE
        return noise * self._spread(self._clusters.weights - 1) / _BLUR

    def summary(self) -> Resident:
        shard, weights = self._shard, self._clusters.weights[self._is_open]
        is_filled = weights > following.LEAST_WEIGHT
        scale = shard.count / self._placed / self._clusters.unit
        return shard.of_means(self.means(shard.precision)[is_filled], weights[is_filled] * scale)

    def means(self, dtype: Any) -> Floats:
        numbers = np.flatnonzero(self._is_open)
        weights = self._clusters.weights[numbers]
        is_empty = ~(weights > following.LEAST_WEIGHT)
        if self._shard.is_sparse:
            sums = self._sums.screen.table.T[numbers]
        else:
            sums = self._sums.sums[numbers]
            sums[is_empty] = self._sums.trails[numbers[is_empty]]
        sums /= np.where(is_empty, 1, weights).astype(sums.dtype)[:, None]
        return np.ascontiguousarray(sums, dtype)


def _cut(count: int, size: float, unit: int) -> list[tuple[int, int]]:
    step = max(1, math.ceil(size / unit)) * unit
    return [(start, min(start + step, count)) for start in range(0, count, step)]
