"""How the search for the Lagrangian bound spends its time.

It makes attempts, each a search for λ and then a check, so that a proved bound is at hand early.
Each attempt uses a finer grid than the last, or else more rounds and lower temperatures.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suremeans.backends.cpu.kernels.compiler.stopwatch import now
from suremeans.certificates.check.lagrangian import bound_from_ceiling, find_ceiling
from suremeans.certificates.check.problem import NOTHING, Multipliers, Problem, Proof
from suremeans.certificates.check.reductions import merge, spread
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.incumbent import CLOSED, Incumbent
from suremeans.certificates.lagrangian_multipliers import MultiplierSearch

MOST_GRID_AXES = 4
_MOST_POINTS = 200_000
_LIGHT = 0.4  # corners below this share of the mean weight move to a coarser grid
_SPREAD_SECONDS = 2.5e-8  # for each corner of each row; sorting a row costs as much as eight
_START_SECONDS = 8e-6  # for each point and cluster, to set up the search and make one round


class _Reduction:
    """The problem reduced to about `size` points, by merging or a grid, and the search on it."""

    def __init__(
        self,
        problem: Problem,
        incumbent: Incumbent,
        size: int,
        end: Deadline,
        earlier: MultiplierSearch | None,
    ) -> None:
        n, d = problem.rows.shape
        self.grid: Multipliers = {}
        centers = incumbent.centers
        # Merging equal rows loses nothing, so it is tried first if it might be enough.
        if n <= 4 * size or d > MOST_GRID_AXES:
            self.problem, self.carry_back = merge(problem)
        if d <= MOST_GRID_AXES and (n > 4 * size or len(self.problem.rows) > 1.5 * size):
            step, light = _choose_grid(problem, incumbent, size)
            self.grid = {"grid": np.array([step, light])}
            self.problem, self.carry_back = spread(problem, step, light)
            centers = (centers - [column.min() for column in problem.rows.T]) / step
        self.search = MultiplierSearch(self.problem, centers, end, earlier)

    def anneal(self, hot: float, cold: float, rounds: int, deadline: Deadline) -> None:
        """Search while the temperature falls from hot to cold, faster if time is short."""
        allowed = deadline.left
        for done in range(rounds):
            if done and deadline.passed:
                break
            progress = max(done / (rounds - 1), 1 - deadline.left / allowed if allowed > 0 else 1)
            self.search.improve(hot * (cold / hot) ** min(progress, 1), deadline)


class _Checker:
    """Turns the search's λ into a proved bound.

    The allowance is a share of the cost that a check gives up to end its branch and bound sooner.
    It is made as small as is useful and there is time for.
    """

    def __init__(self, incumbent: Incumbent, d: int, unprovable: float) -> None:
        self.incumbent, self.d, self.unprovable = incumbent, d, unprovable
        self.allowance = 0.002 if d <= 3 else 0.01 if d == 4 else 0.06
        self.seconds = 0.0  # that the next check is expected to take

    def tighten(self, gap: float, seconds: float) -> None:
        """Shrink the allowance towards a small part of the gap, while a check fits in `seconds`.

        A check's time grows at most as the allowance to the power −d / 2.
        """
        affordable = min(self.seconds / max(seconds, 1e-9), 1) ** (2 / self.d)
        allowance = min(self.allowance, max(self.allowance * affordable, gap / 30))
        self.seconds *= (self.allowance / allowance) ** (self.d / 2)
        self.allowance = allowance

    def prove(
        self, reduction: _Reduction, temperature: float, deadline: Deadline, aim: Deadline
    ) -> Proof:
        """Check, lower the peaks that the check found, and repeat while that may help.

        The first check may run until `deadline`. Others start only if they should end by `aim`.
        """
        best, problem, search = NOTHING, reduction.problem, reduction.search
        method = "grid" if reduction.grid else "lagrangian"
        search.settle(temperature)
        for _ in range(8):
            start = now()
            lambdas, level, estimate = search.result()
            allowance = np.array(self.allowance * search.unit)
            found = {"prices": lambdas, "level": np.array(level), "slack": allowance}
            ceiling = find_ceiling(problem, found, deadline)
            bound = reduction.carry_back(bound_from_ceiling(problem, lambdas, ceiling.height))
            if bound > best.bound:
                best = Proof(bound, method, {**found, **reduction.grid})
            self.seconds = now() - start
            gap = max(self.incumbent.gap(reduction.carry_back(estimate)), CLOSED) + self.unprovable
            if ceiling.height - level < gap / 15 * search.unit or aim.left < 1.2 * self.seconds:
                break
            self.tighten(gap, aim.left / 2)
            search.lower_peaks(ceiling.peaks, temperature)
        return best


def _choose_grid(problem: Problem, incumbent: Incumbent, size: int) -> tuple[float, float]:
    """The step that gives about `size` corners, and the weight of a corner not worth keeping."""
    n, d = problem.rows.shape
    ids = np.random.default_rng(0).permutation(n)[: 5 * size]
    sample = replace(problem, rows=problem.rows[ids], weights=problem.weights[ids])
    extents = [column.max() - column.min() for column in problem.rows.T]
    finest = max(extents) / 2.0**45
    radius = math.sqrt(incumbent.cost / problem.weights.sum())
    step = max(3 * radius * (problem.k / size) ** (1 / d), finest)
    for _ in range(3):
        count = len(spread(sample, step, _LIGHT * float(sample.weights.sum()) / size)[0].rows)
        step = max(step * (count / size) ** (1 / d), finest)
    return step, _LIGHT * float(problem.weights.sum()) / size


def lagrangian_proofs(
    problem: Problem, incumbent: Incumbent, deadline: Deadline, unprovable: float = 0.0
) -> Iterator[Proof]:
    """The proof from each attempt, until the gap closes or stalls, or time runs out.

    `unprovable` is the share of the cost that a projection has already given up. Precision far
    finer than that would be wasted.
    """
    (n, d), k = problem.rows.shape, problem.k
    size = int(min(max(min(1500 * deadline.left, 5000), 60 * k, 500), _MOST_POINTS))
    size = max(size, 6000) if d == MOST_GRID_AXES else size  # a coarser grid would lose too much
    if deadline.left < _SPREAD_SECONDS * n * (2**d + 8) + _START_SECONDS * (min(n, size) + k):
        return
    started = now()
    reduction = _Reduction(problem, incumbent, size, deadline, None)
    reducing = now() - started
    checker = _Checker(incumbent, d, unprovable)
    # `reserve` is the time kept back from a search for the checks that follow it.
    hot, cold, rounds, reserve = 0.05, 0.002, 16, 0.75 * deadline.left
    best, stalls = 0.0, 0
    while True:
        started = now()
        reduction.anneal(hot, cold, rounds, Deadline(deadline.end - reserve).share(0.95))
        searching = now() - started
        is_last = deadline.left < searching + 3 * checker.seconds
        proof = checker.prove(reduction, cold, deadline, deadline.share(1 if is_last else 0.25))
        checking = now() - started - searching
        yield proof

        gap = incumbent.gap(max(best, proof.bound))
        stalls = stalls + 1 if gap > 0.99 * incumbent.gap(best) else 0
        best = max(best, proof.bound)
        if gap <= CLOSED + unprovable / 50 or stalls == 3:
            return
        # How many times larger a grid the time left would allow.
        growth = (0.9 * deadline.left - 2 * reducing) / (0.6 * searching + 2.2 * checker.seconds)
        if reduction.grid and growth > 1.5 and size < _MOST_POINTS:
            growth = min(min(growth, 12) if growth < 30 else 4, _MOST_POINTS / size)
            size, started = round(size * growth), now()
            reduction = _Reduction(problem, incumbent, size, deadline, reduction.search)
            reducing, checker.seconds = now() - started, checker.seconds * growth
            hot, cold, rounds = min(gap / 4, 0.01), min(gap / 40, 0.001), 20
        else:
            checker.tighten(gap + unprovable, deadline.left / 4)
            # If no further attempt would fit after the next, give the next all the time.
            rounds *= 2 if 7 * (searching + checking) < deadline.left else 8
            hot, cold = min(gap * 2, 0.02), min(gap / 30, 0.001)
            if deadline.left < 2.5 * checker.seconds + searching / 4:
                return
        reserve = 2.4 * checker.seconds + searching / 8
