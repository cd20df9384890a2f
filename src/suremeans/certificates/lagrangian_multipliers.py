"""The search for the Lagrangian bound's multipliers, a λ for each row.

The bound is Σ w λ − k max g, where g(y) = Σ w (λ − |x − y|²)₊. Its maximum over all of space is
too slow to find at every step, so a soft maximum over a pool of points y, called spots, stands in.
Each round moves spots uphill to the peaks of g, then improves λ by L-BFGS. λ may change only a
little in a round, or new peaks would rise where there are no spots. As the temperature of the soft
maximum falls, so do that limit and the smoothing of (·)₊.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree

from suremeans.backends.cpu.kernels.compiler.scratch import aligned
from suremeans.backends.cpu.kernels.proofs import gains
from suremeans.backends.cpu.kernels.proofs.gains import LEAF, Leaves
from suremeans.certificates.check.problem import Problem
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.order import tree_order
from suremeans.util.threads import spans
from suremeans.util.types import Floats, Integers

_EVALUATIONS = 15  # of the loss, in a round
_FRESH, _POOL, _PROBES = 8, 20, 20  # spots for each cluster
_SPOTS_AT_ONCE = 1000  # between looks at the clock
_SHARP = 1e-9  # a softness so small that nothing is smoothed


def _aligned_copy(array: Floats) -> Floats:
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


class MultiplierSearch:
    """Works in units in which the weights sum to k and the given centres cost 1 each."""

    def __init__(
        self, problem: Problem, centers: Floats, end: Deadline, earlier: MultiplierSearch | None
    ) -> None:
        """`earlier` is a search on a coarser grid of the same rows, to go on from.

        Nothing can be checked after `end`, so from then on the slow steps are skipped.
        """
        self.k, self.threads, self.end = problem.k, problem.threads, end
        self.rng = np.random.default_rng(0)
        self.order = tree_order(problem.rows, LEAF)
        n, d = problem.rows.shape
        # The kernels take LEAF leaves at a time, so rows of no weight fill up the last ones.
        padded = np.pad(self.order, (0, -n % LEAF**2), mode="edge")
        origin = np.median(centers, axis=0)
        rows, centers = problem.rows[padded] - origin, centers - origin
        weight_unit = float(problem.weights.sum()) / self.k
        self.weights = problem.weights[padded] / weight_unit
        self.weights[n:] = 0
        distances, labels = KDTree(centers).query(rows, 2)
        self.lambda_unit = float(self.weights @ distances[:, 0] ** 2) / self.k or 1.0
        self.unit = self.lambda_unit * weight_unit  # of g and of the bound
        self.origin, self.length = origin, math.sqrt(self.lambda_unit)
        self.rows, self.centers = rows / self.length, centers / self.length

        # A first guess: a row reaches a little beyond its own centre, but not to the next one.
        own, other = (distances.T / self.length) ** 2
        sizes = np.bincount(labels[:, 0], self.weights)[labels[:, 0]]
        self.lambdas: Floats = np.minimum(own + 2 / d / sizes, (own + other) / 2) + 1e-9
        self.spots: Floats = self.centers
        if earlier:
            self._inherit(earlier)
        self.average = self.lambdas.copy()
        self.level = 0.0

        points = self.rows.reshape(-1, LEAF, d).transpose(0, 2, 1)
        by_row = [self.weights.reshape(-1, LEAF)] * 4
        by_leaf = points.min(axis=2).T, points.max(axis=2).T, np.zeros(len(points))
        self.leaves = Leaves((0,) * d, *map(_aligned_copy, (points, *by_row, *by_leaf)))
        self.lists = np.empty(max(1 << 20, 4 * n), np.uint32)

    def _inherit(self, earlier: MultiplierSearch) -> None:
        """Start from the coarser search's spots, and from the λ of its nearest rows."""
        # The two searches differ a little in their units, as a coarser grid has a higher cost.
        ratio = math.sqrt(np.sum(self.centers**2) / np.sum(earlier.centers**2))
        n = len(earlier.order)
        distances, near = KDTree(earlier.rows[:n] * ratio).query(self.rows, min(n, 4))
        closeness = 1 / (distances + 1e-3) ** 2
        self.lambdas = ratio**2 * np.average(earlier.average[near], axis=1, weights=closeness)
        self.spots = earlier.spots * ratio

    def improve(self, temperature: float, deadline: Deadline) -> None:
        """One round, with the soft maximum at this temperature."""
        self._set_lambdas(self.lambdas, 0.3 * math.sqrt(temperature))
        self._refresh(temperature)
        self._optimise(temperature, 0.5 * math.sqrt(temperature), deadline)
        # g is convex in λ, so averaging flattens the peaks that single rounds missed.
        self.average += 0.3 * (self.lambdas - self.average)

    def settle(self, temperature: float) -> None:
        """Take the averaged λ, choose a level for g, and lower the peaks found above it."""
        self._set_lambdas(self.average, _SHARP)
        spots, heights = self._climb(self.spots[: 10 * self.k], temperature / 100)
        self.level = float(np.quantile(heights, 0.3))
        probes = self._near(_PROBES * self.k + 100)
        self._climb_and_lower(np.vstack([spots, probes]), temperature)

    def lower_peaks(self, peaks: Floats, temperature: float) -> None:
        """Lower the peaks that the check came across."""
        spots = self.rng.permutation((peaks - self.origin) / self.length)
        self._lower(spots[: 400 * self.k])
        self._climb_and_lower(spots[: 2 * _PROBES * self.k + 100], temperature)

    def result(self) -> tuple[Floats, float, float]:
        """The settled λ, the level of g, and the bound if g is nowhere higher."""
        settled, lambdas = self.leaves.reaches.reshape(-1), np.empty(len(self.order))
        lambdas[self.order] = settled[: len(lambdas)] * self.lambda_unit
        estimate = float(self.weights @ settled) - self.k * self.level
        return lambdas, self.level * self.unit, estimate * self.unit

    def _climb_and_lower(self, spots: Floats, temperature: float) -> None:
        """Climb and lower in turn, as lowering one peak can expose another beside it."""
        for _ in range(5):
            spots, heights = self._climb(spots, temperature / 100)
            spots = spots[np.argsort(-heights)[: np.count_nonzero(heights > self.level)]]
            self._lower(spots)

    def _lower(self, spots: Floats) -> None:
        for start in range(0, len(spots), _SPOTS_AT_ONCE):
            if not self.end.passed:
                part = spots[start : start + _SPOTS_AT_ONCE]
                gains.lower_peaks(self.leaves, part, self.level, self.lists)

    def _set_lambdas(self, lambdas: Floats, softness: float) -> None:
        leaves, lambdas = self.leaves, lambdas.reshape(-1, LEAF)
        leaves.softness[:] = softness * lambdas
        leaves.sharpness[:] = 0.5 / leaves.softness
        leaves.reaches[:] = lambdas + leaves.softness
        leaves.farthest[:] = leaves.reaches.max(axis=1) * (leaves.weights[:, 0] > 0)

    def _near(self, count: int) -> Floats:
        """Random spots near rows, more of them where w λ is high."""
        mass, d = np.cumsum(self.weights * self.lambdas), self.rows.shape[1]
        at = np.searchsorted(mass, (np.arange(count) + self.rng.random()) / count * mass[-1])
        jitter = self.rng.normal(size=(count, d)) * np.sqrt(self.lambdas[at] / d)[:, None]
        spots: Floats = self.rows[at] + 0.15 * jitter
        return spots

    def _climb(self, spots: Floats, enough: float) -> tuple[Floats, Floats]:
        """The spots moved uphill until a step gains less than `enough`, and g at each."""
        spots, heights = spots.copy(), np.zeros(len(spots))
        count = len(self.leaves.farthest)

        def task(start: int, stop: int) -> None:
            part, lists = slice(start, stop), np.empty(count, np.uint32)
            if not self.end.passed:
                gains.climb(self.leaves, spots[part], 12, enough, lists, heights[part])

        self.threads.map(task, spans(len(spots), count * (1 + 60 / self.k)))
        return spots, heights

    def _refresh(self, temperature: float) -> None:
        """Climb from old and new spots, and put the peaks found in front of the old pool."""
        kept = self.spots[: _POOL * self.k + 200]
        starts = kept[: len(kept) // 4], self.centers, self._near(_FRESH * self.k + 50)
        found, heights = self._climb(np.vstack(starts), temperature / 50)
        found = found[np.argsort(-heights)]
        # Spots in the same small cell have climbed the same peak, so only the highest is kept.
        cells = np.round(found / (0.3 * math.sqrt(temperature))) @ self.rng.random(found.shape[1])
        distinct = np.sort(np.unique(cells, return_index=True)[1])
        self.spots = np.vstack([self.centers, found[distinct], kept])

    def _list_nearby(self) -> tuple[Floats, Integers]:
        """List the leaves near each spot. Returns the spots that fit, and where each list starts.

        Spots with similar lists are put together, so that their rows stay in the CPU's cache.
        """
        starts = np.zeros(len(self.spots) + 1, np.int64)
        count = gains.list_nearby(self.leaves, self.spots, self.lists, starts)
        middles = self.lists[(starts[:count] + starts[1 : count + 1]) // 2]
        spots = self.spots[np.argsort(middles, kind="stable")]
        return spots[: gains.list_nearby(self.leaves, spots, self.lists, starts)], starts

    def _optimise(self, temperature: float, radius: float, deadline: Deadline) -> None:
        """Raise the smoothed bound, changing no λ by more than `radius` times itself."""
        leaves, before, weights = self.leaves, self.lambdas, self.weights
        leaves.farthest[:] *= 1 + radius
        spots, starts = self._list_nearby()
        heights, softness = np.zeros(len(spots)), leaves.softness.reshape(-1)
        parts = spans(len(spots), 0.2 * float(starts[len(spots)]) / len(spots))
        # The solver moves x, and λ = before + limit · tanh(x · scale) stays within the limit.
        # The scale makes the curvature about the same for every row.
        mass = weights * before
        scale = 1 / np.sqrt(mass + 1e-3 * mass.mean())
        scale *= math.sqrt(self.k) * temperature / radius  # the solver's first step has length 1
        limit = radius * before

        def measure(start: int, stop: int) -> None:
            part = slice(start, stop)
            gains.measure_gains(leaves, spots[part], self.lists, starts[start:], heights[part])

        def loss(x: Floats) -> tuple[float, Floats]:
            change = np.tanh(x * scale)
            lambdas = before + limit * change
            np.add(lambdas, softness, out=leaves.reaches.reshape(-1))
            self.threads.map(measure, parts)
            highest = heights.max()
            shares = np.exp(np.maximum((heights - highest) / temperature, -60))
            total = shares.sum()
            shares *= self.k / total

            def differentiate(start: int, stop: int) -> Floats:
                part, out = slice(start, stop), _aligned_copy(np.zeros_like(leaves.weights))
                gains.add_gradient(
                    leaves, spots[part], self.lists, starts[start:], shares[part], out
                )
                return out.reshape(-1)

            gradient = sum(self.threads.map(differentiate, parts), -weights)
            value = self.k * (highest + temperature * math.log(total)) - weights @ lambdas
            return float(value), gradient * limit * scale * (1 - change * change)

        x = _few_steps(loss, np.zeros(len(weights)), deadline)
        self.lambdas = before + limit * np.tanh(x * scale)
        self.spots = spots[np.argsort(-heights)]
