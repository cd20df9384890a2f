"""The schedule of the Lagrangian search: ever longer, cooler and finer passes, each checked."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from suremeans.backends.cpu.kernels.compiler.stopwatch import now
from suremeans.certificates.check.lagrangian import find_ceiling, priced_bound
from suremeans.certificates.check.problem import NOTHING, Multipliers, Problem, Proof
from suremeans.certificates.check.reductions import merge, spread
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.incumbent import CLOSED, Incumbent
from suremeans.certificates.lagrangian_prices import Pricing

MOST_GRID_AXES = 4
_MOST_POINTS = 200_000
_LIGHT = 0.4  # of the mean weight of a corner
_SPREAD_SECONDS = 2.5e-8  # for each corner of each row, and as for eight more to sort it
_STAGE_SECONDS = 8e-6  # for each point and cluster, to set up the search and make one round


class _Stage:
    """The rows, or a grid of about `size` points that stands for them, and the search on it."""

    def __init__(
        self,
        problem: Problem,
        incumbent: Incumbent,
        size: int,
        end: Deadline,
        earlier: Pricing | None,
    ) -> None:
        n, d = problem.rows.shape
        self.grid: Multipliers = {}
        centers = incumbent.centers
        if n <= 4 * size or d > MOST_GRID_AXES:
            self.problem, self.carry_back = merge(problem)
        if d <= MOST_GRID_AXES and (n > 4 * size or len(self.problem.rows) > 1.5 * size):
            step, light = _choose_grid(problem, incumbent, size)
            self.grid = {"grid": np.array([step, light])}
            self.problem, self.carry_back = spread(problem, step, light)
            centers = (centers - [column.min() for column in problem.rows.T]) / step
        self.pricing = Pricing(self.problem, centers, end, earlier)

    def anneal(self, hot: float, cold: float, rounds: int, deadline: Deadline) -> None:
        """Cool in so many rounds, or in fewer if time is short."""
        allowed = deadline.left
        for done in range(rounds):
            if done and deadline.passed:
                break
            progress = max(done / (rounds - 1), 1 - deadline.left / allowed if allowed > 0 else 1)
            self.pricing.improve(hot * (cold / hot) ** min(progress, 1), deadline)


class _Checker:
    """Checks prices with as little slack as is useful and there is time for.

    Slack is a share of the cost, given up to end the branch and bound sooner.
    """

    def __init__(self, incumbent: Incumbent, d: int, lost: float) -> None:
        self.incumbent, self.d, self.lost = incumbent, d, lost
        self.slack = 0.002 if d <= 3 else 0.01 if d == 4 else 0.06
        self.seconds = 0.0  # that a check should take

    def tighten(self, gap: float, seconds: float) -> None:
        """Work grows at most as slack to the power −d / 2."""
        affordable = min(self.seconds / max(seconds, 1e-9), 1) ** (2 / self.d)
        slack = min(self.slack, max(self.slack * affordable, gap / 30))
        self.seconds *= (self.slack / slack) ** (self.d / 2)
        self.slack = slack

    def prove(self, stage: _Stage, heat: float, deadline: Deadline, aim: Deadline) -> Proof:
        """One check may run until `deadline`; more follow if they should end by `aim`."""
        best, pricing = NOTHING, stage.pricing
        pricing.settle(heat)
        for _ in range(8):
            start = now()
            prices, level, estimate = pricing.result()
            slack = np.array(self.slack * pricing.unit)
            found = {"prices": prices, "level": np.array(level), "slack": slack}
            ceiling = find_ceiling(stage.problem, found, deadline)
            bound = stage.carry_back(priced_bound(stage.problem, prices, ceiling.height))
            if bound > best.bound:
                best = Proof(bound, "grid" if stage.grid else "lagrangian", {**found, **stage.grid})
            self.seconds = now() - start
            gap = max(self.incumbent.gap(stage.carry_back(estimate)), CLOSED) + self.lost
            if ceiling.height - level < gap / 15 * pricing.unit or aim.left < 1.2 * self.seconds:
                break
            self.tighten(gap, aim.left / 2)
            pricing.shave(ceiling.peaks, heat)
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
        count = len(spread(sample, step, _LIGHT * sample.weights.sum() / size)[0].rows)
        step = max(step * (count / size) ** (1 / d), finest)
    return step, _LIGHT * float(problem.weights.sum()) / size


def lagrangian_proofs(
    problem: Problem, incumbent: Incumbent, deadline: Deadline, lost: float = 0.0
) -> Iterator[Proof]:
    """`lost` is a share of the cost that is out of reach anyway, which makes precision idle."""
    (n, d), k = problem.rows.shape, problem.k
    size = int(min(max(min(1500 * deadline.left, 5000), 60 * k, 500), _MOST_POINTS))
    size = max(size, 6000) if d == MOST_GRID_AXES else size  # a coarser grid would lose too much
    if deadline.left < _SPREAD_SECONDS * n * (2**d + 8) + _STAGE_SECONDS * (min(n, size) + k):
        return
    started = now()
    stage = _Stage(problem, incumbent, size, deadline, None)
    staging = now() - started
    checker = _Checker(incumbent, d, lost)
    hot, cold, rounds, reserve = 0.05, 0.002, 16, 0.75 * deadline.left
    best, stalls = 0.0, 0
    while True:
        started = now()
        stage.anneal(hot, cold, rounds, Deadline(deadline.end - reserve).share(0.95))
        searching = now() - started
        is_last = deadline.left < searching + 3 * checker.seconds
        proof = checker.prove(stage, cold, deadline, deadline.share(1 if is_last else 0.25))
        checking = now() - started - searching
        yield proof

        gap = incumbent.gap(max(best, proof.bound))
        stalls = stalls + 1 if gap > 0.99 * incumbent.gap(best) else 0
        best = max(best, proof.bound)
        if gap <= CLOSED + lost / 50 or stalls == 3:
            return
        growth = (0.9 * deadline.left - 2 * staging) / (0.6 * searching + 2.2 * checker.seconds)
        if stage.grid and growth > 1.5 and size < _MOST_POINTS:
            growth = min(min(growth, 12) if growth < 30 else 4, _MOST_POINTS / size)
            size, started = round(size * growth), now()
            stage = _Stage(problem, incumbent, size, deadline, stage.pricing)
            staging, checker.seconds = now() - started, checker.seconds * growth
            hot, cold, rounds = min(gap / 4, 0.01), min(gap / 40, 0.001), 20
        else:
            checker.tighten(gap + lost, deadline.left / 4)
            # A pass that would leave too little time for the next one takes all there is.
            rounds *= 2 if 7 * (searching + checking) < deadline.left else 8
            hot, cold = min(gap * 2, 0.02), min(gap / 30, 0.001)
            if deadline.left < 2.5 * checker.seconds + searching / 4:
                return
        reserve = 2.4 * checker.seconds + searching / 8
