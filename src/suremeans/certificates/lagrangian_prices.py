"""The search for the Lagrangian bound's multipliers, which are a price for each row.

The maximum of g over all of space becomes a soft maximum over a pool of spots. Each round refreshes
the pool by climbing g, then improves the prices within a trust region. Temperature, the hinge's
softness and the trust region shrink together.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree

from suremeans.backends.cpu.kernels.assign.panel import aligned
from suremeans.backends.cpu.kernels.proofs import gains
from suremeans.backends.cpu.kernels.proofs.gains import LEAF, Leaves
from suremeans.certificates.check.problem import Problem
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.order import tree_order
from suremeans.util.threads import spans
from suremeans.util.types import Floats, Integers

_EVALUATIONS = 15  # in a round
_FRESH, _POOL, _PROBES = 8, 20, 20  # spots for each cluster
_SPOTS_AT_ONCE = 1000  # between looks at the clock
_SHARP = 1e-9  # a softness that leaves the hinge as it is


def _lanes(array: Floats) -> Floats:
    copy: Floats = aligned(array.shape, np.float64)
    copy[:] = array
    return copy


def _few_steps(loss: Callable[[Floats], tuple[float, Floats]], x: Floats, end: Deadline) -> Floats:
    def stop_if_late(_: Floats) -> None:
        if end.passed:
            raise StopIteration

    options = {"maxfun": _EVALUATIONS, "maxls": 6, "maxcor": 6, "ftol": 0, "gtol": 0}
    found = minimize(loss, x, jac=True, method="L-BFGS-B", callback=stop_if_late, options=options)
    return np.asarray(found.x)


class Pricing:
    """Works in units in which the weights sum to k and the given centres cost 1 each."""

    def __init__(
        self, problem: Problem, centers: Floats, end: Deadline, earlier: Pricing | None
    ) -> None:
        """`earlier` is a search on a coarser grid of the same rows, to go on from.

        After `end` nothing can be checked any more, so steps are left undone.
        """
        self.k, self.threads, self.end = problem.k, problem.threads, end
        self.rng = np.random.default_rng(0)
        self.order = tree_order(problem.rows, LEAF)
        n, d = problem.rows.shape
        padded = np.pad(self.order, (0, -n % LEAF**2), mode="edge")
        origin = np.median(centers, axis=0)
        rows, centers = problem.rows[padded] - origin, centers - origin
        weight_unit = float(problem.weights.sum()) / self.k
        self.weights = problem.weights[padded] / weight_unit
        self.weights[n:] = 0
        distances, labels = KDTree(centers).query(rows, 2)
        self.price_unit = float(self.weights @ distances[:, 0] ** 2) / self.k or 1.0
        self.unit = self.price_unit * weight_unit  # of g and of the bound
        self.origin, self.length = origin, math.sqrt(self.price_unit)
        self.rows, self.centers = rows / self.length, centers / self.length

        own, other = (distances.T / self.length) ** 2
        sizes = np.bincount(labels[:, 0], self.weights)[labels[:, 0]]
        self.prices: Floats = np.minimum(own + 2 / d / sizes, (own + other) / 2) + 1e-9
        self.spots: Floats = self.centers
        if earlier:
            self._inherit(earlier)
        self.average = self.prices.copy()
        self.level = 0.0

        points = self.rows.reshape(-1, LEAF, d).transpose(0, 2, 1)
        by_row = [self.weights.reshape(-1, LEAF)] * 4
        by_leaf = points.min(axis=2).T, points.max(axis=2).T, np.zeros(len(points))
        self.leaves = Leaves((0,) * d, *map(_lanes, (points, *by_row, *by_leaf)))
        self.lists = np.empty(max(1 << 20, 4 * n), np.uint32)

    def _inherit(self, earlier: Pricing) -> None:
        # Cost grows with the grid's step, which changes the units a little.
        ratio = math.sqrt(np.sum(self.centers**2) / np.sum(earlier.centers**2))
        n = len(earlier.order)
        distances, near = KDTree(earlier.rows[:n] * ratio).query(self.rows, min(n, 4))
        closeness = 1 / (distances + 1e-3) ** 2
        self.prices = ratio**2 * np.average(earlier.average[near], axis=1, weights=closeness)
        self.spots = earlier.spots * ratio

    def improve(self, heat: float, deadline: Deadline) -> None:
        """One round. `heat` is the soft maximum's temperature."""
        self._set_prices(self.prices, 0.3 * math.sqrt(heat))
        self._refresh(heat)
        self._descend(heat, 0.5 * math.sqrt(heat), deadline)
        # g is convex in the prices, so averaging flattens the peaks that single rounds missed.
        self.average += 0.3 * (self.prices - self.average)

    def settle(self, heat: float) -> None:
        """Take the averaged prices, and level the peaks of g that are in sight."""
        self._set_prices(self.average, _SHARP)
        spots, heights = self._climb(self.spots[: 10 * self.k], heat / 100)
        self.level = float(np.quantile(heights, 0.3))
        probes = self._near(_PROBES * self.k + 100)
        self._shave(np.vstack([spots, probes]), heat)

    def shave(self, peaks: Floats, heat: float) -> None:
        """Level the peaks that the check came across."""
        spots = self.rng.permutation((peaks - self.origin) / self.length)
        self._lower(spots[: 400 * self.k])
        self._shave(spots[: 2 * _PROBES * self.k + 100], heat)

    def result(self) -> tuple[Floats, float, float]:
        """The settled prices, the level of g, and the bound if g is nowhere higher."""
        settled, prices = self.leaves.reaches.reshape(-1), np.empty(len(self.order))
        prices[self.order] = settled[: len(prices)] * self.price_unit
        estimate = float(self.weights @ settled) - self.k * self.level
        return prices, self.level * self.unit, estimate * self.unit

    def _shave(self, spots: Floats, heat: float) -> None:
        for _ in range(5):
            spots, heights = self._climb(spots, heat / 100)
            spots = spots[np.argsort(-heights)[: np.count_nonzero(heights > self.level)]]
            self._lower(spots)

    def _lower(self, spots: Floats) -> None:
        for start in range(0, len(spots), _SPOTS_AT_ONCE):
            if not self.end.passed:
                part = spots[start : start + _SPOTS_AT_ONCE]
                gains.shave(self.leaves, part, self.level, self.lists)

    def _set_prices(self, prices: Floats, softness: float) -> None:
        leaves, prices = self.leaves, prices.reshape(-1, LEAF)
        leaves.softness[:] = softness * prices
        leaves.sharpness[:] = 0.5 / leaves.softness
        leaves.reaches[:] = prices + leaves.softness
        leaves.farthest[:] = leaves.reaches.max(axis=1) * (leaves.weights[:, 0] > 0)

    def _near(self, count: int) -> Floats:
        """Spots around rows, more of them where prices are high."""
        mass, d = np.cumsum(self.weights * self.prices), self.rows.shape[1]
        at = np.searchsorted(mass, (np.arange(count) + self.rng.random()) / count * mass[-1])
        jitter = self.rng.normal(size=(count, d)) * np.sqrt(self.prices[at] / d)[:, None]
        spots: Floats = self.rows[at] + 0.15 * jitter
        return spots

    def _climb(self, spots: Floats, enough: float) -> tuple[Floats, Floats]:
        spots, heights = spots.copy(), np.zeros(len(spots))
        count = len(self.leaves.farthest)

        def task(start: int, stop: int) -> None:
            part, lists = slice(start, stop), np.empty(count, np.uint32)
            if not self.end.passed:
                gains.climb(self.leaves, spots[part], 12, enough, lists, heights[part])

        self.threads.map(task, spans(len(spots), count * (1 + 60 / self.k)))
        return spots, heights

    def _refresh(self, heat: float) -> None:
        kept = self.spots[: _POOL * self.k + 200]
        starts = kept[: len(kept) // 4], self.centers, self._near(_FRESH * self.k + 50)
        found, heights = self._climb(np.vstack(starts), heat / 50)
        found = found[np.argsort(-heights)]
        cells = np.round(found / (0.3 * math.sqrt(heat))) @ self.rng.random(found.shape[1])
        distinct = np.sort(np.unique(cells, return_index=True)[1])
        self.spots = np.vstack([self.centers, found[distinct], kept])

    def _link(self) -> tuple[Floats, Integers]:
        """The spots whose lists of leaves fit, with neighbours together for the cache's sake."""
        starts = np.zeros(len(self.spots) + 1, np.int64)
        count = gains.link(self.leaves, self.spots, self.lists, starts)
        middles = self.lists[(starts[:count] + starts[1 : count + 1]) // 2]
        spots = self.spots[np.argsort(middles, kind="stable")]
        return spots[: gains.link(self.leaves, spots, self.lists, starts)], starts

    def _descend(self, heat: float, radius: float, deadline: Deadline) -> None:
        leaves, before, weights = self.leaves, self.prices, self.weights
        leaves.farthest[:] *= 1 + radius
        spots, starts = self._link()
        heights, softness = np.zeros(len(spots)), leaves.softness.reshape(-1)
        parts = spans(len(spots), 0.2 * float(starts[len(spots)]) / len(spots))
        # In these units the curvature is about the same for every row.
        mass = weights * before
        scale = 1 / np.sqrt(mass + 1e-3 * mass.mean())
        scale *= math.sqrt(self.k) * heat / radius  # the solver's first step has length 1
        swing = radius * before

        def measure(start: int, stop: int) -> None:
            part = slice(start, stop)
            gains.measure_gains(leaves, spots[part], self.lists, starts[start:], heights[part])

        def loss(x: Floats) -> tuple[float, Floats]:
            turn = np.tanh(x * scale)
            prices = before + swing * turn
            np.add(prices, softness, out=leaves.reaches.reshape(-1))
            self.threads.map(measure, parts)
            highest = heights.max()
            shares = np.exp(np.maximum((heights - highest) / heat, -60))
            total = shares.sum()
            shares *= self.k / total

            def pull(start: int, stop: int) -> Floats:
                part, pulls = slice(start, stop), _lanes(np.zeros_like(leaves.weights))
                gains.add_pulls(
                    leaves, spots[part], self.lists, starts[start:], shares[part], pulls
                )
                return pulls.reshape(-1)

            gradient = sum(self.threads.map(pull, parts), -weights)
            value = self.k * (highest + heat * math.log(total)) - weights @ prices
            return float(value), gradient * swing * scale * (1 - turn * turn)

        x = _few_steps(loss, np.zeros(len(weights)), deadline)
        self.prices = before + swing * np.tanh(x * scale)
        self.spots = spots[np.argsort(-heights)]
