"""Clusters whose rows move in batches, by rough distances: see `protocol.RoughClusters`."""

import math
from typing import Any, cast

import numpy as np

from suremeans.backends.protocol import Resident, Step
from suremeans.util.types import Floats, Integers

from .coverage import draw_rows
from .kernels.assign.exact import measure_labelled
from .kernels.assign.panel import PANEL
from .kernels.assign.sparse import empty_screen
from .kernels.compiler.scratch import zeroed
from .kernels.search import choosing, following
from .kernels.search.choosing import LISTED, UNPLACED
from .moving import Mover
from .row_lists import by_label, numbered
from .rows import UNIT_WEIGHTS, read_only
from .screens import Lookup, floating_nanoseconds, search_nanoseconds
from .shard import Shard
from .sharing import Spans, cut, listed, share

_GOLDEN = (5**0.5 - 1) / 2
_LONGEST_RUN = 16  # of rows that stay together when mixed, to be read sooner
_HOTTEST = 0.2  # the share by which a stirred row's cost may rise
_FAR = 8  # times its cluster's mean cost, that a far row has
_SAMPLED = 2000  # rows, for quantiles
_MET = 64  # centres that a panel meets in a step over its lists, roughly
_MOST_ALL_MET = 128  # centres; meeting so few is quicker than reading rows by cluster
_LEAST_BATCH, _ROWS_PER_CENTER = 4e5, 2  # nanoseconds, and rows
_BATCHES = {True: 18, False: 6}  # in a step that meets every centre, and in one that does not
_MEMORY = 0.3  # of a step: the age of a centre's trail
# A row's squared rounding error over its squared length: in bytes, in float32 and in sparse scores.
_BYTE_NOISE, _FLOAT_NOISE, _PRODUCT_NOISE = 1e-4, 1e-14, 1e-7
_BLUR = 0.01  # the share of the cost that rounding may hide
_APART = 8  # unused clusters after each span's sums, so that two share no cache line
_EVICTED_AT_ONCE = 1 << 18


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
        self._appraisal: tuple[Floats, Floats, Integers] | None = None  # until a row moves
        self._sums: Any
        self._is_coded = not shard.is_sparse  # whether the screen multiplies bytes
        if shard.is_sparse:
            vectors = np.zeros(room, np.float32), np.zeros(room)
            self._sums = following.SparseSums(empty_screen(room, d), *vectors)
            self._mover = Mover(shard, self._clusters, self._choices, self._sums, self._sums)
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
        screen, self._is_coded = coded or screens.floating(trails), bool(coded)
        self._mover = Mover(self._shard, self._clusters, self._choices, self._sums, screen)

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
        Lookup(shard.screens, centers).search(ids, labels)
        self._move(ids, labels[ids])

    def open(self, count: int, among: Integers | None = None) -> None:
        shard, clusters, lists = self._shard, self._clusters, self._choices.lists
        if count <= 0 or (drawn := self._draw(count, among)) is None:
            return
        ids = np.unique(drawn)
        opened = np.flatnonzero(~self._is_open)[: len(ids)]
        ids = ids[: len(opened)]
        choosing.link_twins(clusters.twins, opened, lists[ids, 0])
        clusters.discounts[opened] = 1
        if not shard.is_sparse:
            self._sums.trails[opened] = shard.take(ids)
        self._move(ids, opened)

    def _draw(self, count: int, among: Integers | None) -> Integers | None:
        """By cost, or at first by weight, and evenly through the running total."""
        shard, is_among = self._shard, np.zeros(0 if among is None else self._room + 1)
        if among is not None:
            is_among[np.flatnonzero(self._is_open)[among]] = 1
        if self._placed:
            masses: Floats = np.empty(shard.shape[0])
            spans = cut(len(masses), 2)
            share(shard.threads, choosing.weigh, spans, self._choices, is_among, masses)
        else:
            masses = shard.weights_of().copy()
        depths = (np.arange(1, count + 1) - self._rng.random_sample(count)) / count
        return draw_rows(masses, UNIT_WEIGHTS, depths, shard.threads)

    def _move(self, ids: Integers, targets: Integers) -> None:
        lists = self._choices.lists
        moves = np.array([ids, lists[ids, 0], targets]).astype(np.uint32)
        lists[ids], self._choices.costs[ids] = targets[:, None], 0
        self._mover.make(moves)
        self._appraisal = None

    def close(self, closed: Integers, second_choices: Integers) -> None:
        numbers, clusters = np.flatnonzero(self._is_open), self._clusters
        closed, seconds = numbers[closed], np.zeros(self._room, np.int64)
        seconds[numbers] = numbers[second_choices]
        clusters.discounts[closed], clusters.weights[closed] = np.inf, 0
        if self._shard.is_sparse:
            self._sums.screen.table[:, closed] = self._sums.squared[closed] = 0
        else:
            self._sums.sums[closed] = 0
        n, moves, state = self._shard.shape[0], [], (self._is_open, seconds)
        for first in range(0, n, _EVICTED_AT_ONCE):
            some = np.empty((3, min(n - first, _EVICTED_AT_ONCE)), np.uint32)
            arguments = cut(some.shape[1], 3), self._choices, first, *state, some
            moves.append(listed(self._shard.threads, choosing.evict, *arguments).copy())
        self._mover.make(np.hstack(moves))
        self._appraisal = None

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
        moved = self._mover.visit(order, batches, everyone, min(heat, _HOTTEST), pace, nanoseconds)
        self._placed, self._appraisal = max(self._placed, step.rows), None
        self._clusters.twins[:] = np.arange(self._room)
        return moved

    def _margins(self, *shares: float) -> list[float]:
        """For each share of the rows, how much dearer their next cluster is at most."""
        ids = self._mixed[: min(self._placed, _SAMPLED)]
        ratios = np.empty(len(ids) + 1, np.float32)
        ratios = ratios[: choosing.list_margins(ids, self._choices, ratios) + 1]
        ratios[:-1].sort()
        ratios[-1] = np.inf
        return [float(ratios[int(share * (len(ratios) - 1))]) if share else 0.0 for share in shares]

    def _due(self, count: int, most: float, meets_all: bool) -> Integers:
        """The rows to visit. To meet only near centres, a panel has the rows of few clusters."""
        if meets_all and not most < math.inf:
            return self._mixed[:count]
        threads, rows = self._shard.threads, (self._mixed[:count], self._choices)
        room = np.empty((2, count), np.uint32)
        due, labels = listed(threads, choosing.list_due, cut(count, 5), *rows, most, room)
        if meets_all:
            return cast(Integers, due)
        order, _ = by_label(labels.view(np.int32), self._room, threads, due)
        panels = order[: len(due) // PANEL * PANEL].reshape(-1, PANEL)
        panels[:] = panels.take(self._rng.permutation(len(panels)), axis=0)
        return order

    def _cut_for_sums(self) -> Spans:
        """Spans of all rows, each of which has its own sums for every cluster."""
        return cut(n := self._shard.shape[0], 4, most_spans=n / (4 * self._room + 64))

    def appraise(self) -> tuple[Floats, Floats, Integers]:
        self._appraisal = self._appraisal or self._appraised()
        return self._appraisal

    def _appraised(self) -> tuple[Floats, Floats, Integers]:
        sums, second_choices = np.zeros((2, self._room)), np.arange(self._room)
        parts = np.zeros((len(spans := self._cut_for_sums()), self._room + _APART, 3))
        share(self._shard.threads, choosing.appraise, spans, self._choices, parts)
        choosing.gather_appraisals(parts, sums, second_choices)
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
        limits, spans = np.zeros(self._room), self._cut_for_sums()
        weights = self._clusters.weights[is_open].clip(following.LEAST_WEIGHT) / unit
        limits[is_open] = _FAR * costs / weights * scale * scale * unit
        limits = np.minimum(limits, self._unusual_cost())
        far, rows = np.zeros((len(spans), self._room)), (self._choices, self._shard.weights)
        share(self._shard.threads, choosing.add_far_costs, spans, *rows, limits, far)
        far_costs: Floats = far.sum(axis=0)[is_open] / unit / scale / scale
        return far_costs

    def _unusual_cost(self) -> float:
        """In many dimensions all rows cost much the same, so twice the usual is already far."""
        ids = self._mixed[: min(self._placed, _SAMPLED)]
        costs = np.sort(self._choices.costs[ids, 0] / self._shard.weights_of(ids))
        low, usual = costs[len(costs) // 10], costs[len(costs) // 2]
        return float(usual * max((usual / low) ** 3, 2)) if low > 0 else math.inf

    def _spread(self, weights: Floats) -> float:
        """The cost of the centres around the origin, if they have these weights."""
        shard, room = self._shard, self._room
        if shard.is_sparse:
            products = self._sums.screen.centers * weights
            return float(products[weights > 0].sum() / self._clusters.unit)
        trails, ids = read_only(self._sums.trails), numbered(0, room)
        origin = shard.screens.origin[None], np.zeros(room, np.int32)
        arguments = trails, ids, ids, *origin, read_only(weights), np.empty(room)
        costs = share(shard.threads, measure_labelled, cut(room, 0.2 * shard.shape[1]), *arguments)
        return float(sum(costs) / self._clusters.unit)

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
