"""Exact laws of the ratio to the optimum on the simplex family.

The cost depends only on the number u of clusters without a centre: the ratio is 2 + 2uc, where
c = m(Δ² − 1)/(k(m − 1)). So each law is a recursion over counts, with no coordinates.
"""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from suremeans.algorithms.seeding.local_search import default_steps
from suremeans.backends.cpu.kernels.proofs.simplex_walk import Walk, run_walks, spread_law
from suremeans.lab import checks
from suremeans.lab.enumeration import TrialCount, count_trials
from suremeans.util.types import Floats

MOST_K = 100_000  # the recursion takes k² steps
_BLOCK = 1 << 18  # random numbers drawn at once
_STEPS = 64  # of the recursion, between chances for Ctrl-C


@dataclass(frozen=True, eq=False)
class Law:
    """The distribution of the ratio to the optimum.

    Attributes
    ----------
    least, step, log_chances
        The ratio is `least` + j · `step` with chance exp(`log_chances[j]`).
    """

    least: int
    step: Fraction
    log_chances: Floats = field(repr=False)

    @property
    def ratios(self) -> Floats:
        """The outcomes, in rising order."""
        return self.least + float(self.step) * np.arange(len(self.log_chances))

    @property
    def chances(self) -> Floats:
        """The chance of each of `ratios`."""
        return np.exp(self.log_chances)

    @property
    def mean(self) -> float:
        """The mean ratio."""
        return float(self.chances @ self.ratios)

    @property
    def median(self) -> float:
        """The median ratio."""
        return float(self.ratios[self.chances.cumsum().searchsorted(0.5)])

    def log_chance(self, ratio: float) -> float:
        """The natural logarithm of `chance`, which stays finite where that underflows.

        Parameters
        ----------
        ratio : float

        Returns
        -------
        float
        """
        above_least = as_written(checks.real("ratio", ratio, 0)) - self.least
        if above_least < 0:
            return -math.inf
        if above_least >= self.step * (len(self.log_chances) - 1):
            return 0.0
        return log_total(self.log_chances[: above_least // self.step + 1])

    def chance(self, ratio: float) -> float:
        """The chance of a ratio no higher than this.

        Parameters
        ----------
        ratio : float

        Returns
        -------
        float
        """
        return math.exp(self.log_chance(ratio))


def seeding_law(k: int, delta_squared: float, m: int | None = None, trials: TrialCount = 1) -> Law:
    """The exact law of k-means++ on `simplex`.

    Parameters
    ----------
    k, delta_squared, m
        As in `simplex`, with k up to 100,000.
    trials : int, "vanilla" or "greedy"
        Draws for each centre, of which the best is kept. "vanilla" is 1, and "greedy" 2 + ⌊ln k⌋.

    Returns
    -------
    Law

    Examples
    --------
    >>> from suremeans.lab import seeding_law
    >>> law = seeding_law(256, delta_squared=16)
    >>> print(f"{law.mean:.2f}, {law.chance(3):.2g}")
    4.76, 2.3e-07
    """
    walk = make_walk(k, delta_squared, m, trials)
    return Law(2, 2 * _excess(walk), log_wasted(walk, walk.k - 1))


def lloyd_law(k: int, delta_squared: float, m: int | None = None, trials: TrialCount = 1) -> Law:
    """The law after Lloyd, in exact arithmetic with ties going to the lowest index.

    All uncovered clusters merge at the first centre. That halves the ratio, and recovers one
    cluster if the first centre's own has another centre. Noise breaks the ties and repairs more.

    Parameters
    ----------
    k, delta_squared, m, trials
        As in `seeding_law`, with `delta_squared` at least 4.

    Returns
    -------
    Law
    """
    walk = make_walk(k, delta_squared, m, trials)
    checks.real("For the law after Lloyd, delta_squared", delta_squared, 4)
    every, alone = log_wasted(walk, walk.k - 1), log_wasted(walk, walk.k - 1, first_alone=True)
    u = 1 + np.flatnonzero(alone[1:] < every[1:])
    alone[u - 1] = np.logaddexp(alone[u - 1], every[u] + np.log(-np.expm1(alone[u] - every[u])))
    return Law(1, _excess(walk), alone)


def local_search_law(
    k: int, delta_squared: float, m: int | None = None, steps: int | None = None
) -> Law:
    """The exact law of vanilla k-means++ and then local search on `simplex`.

    Parameters
    ----------
    k, delta_squared, m
        As in `seeding_law`.
    steps : int, default=as many as `init="local-search"` takes

    Returns
    -------
    Law
    """
    law = seeding_law(k, delta_squared, m)
    steps = default_steps(k) if steps is None else checks.whole("steps", steps, 0, 10**6)
    odds, logs = _odds_against_repair(make_walk(k, delta_squared, m, 1)), law.log_chances
    log_repair = -np.log1p(odds)
    log_stay = np.append(0, np.log(odds) + log_repair)
    for _ in range(steps):
        repaired, logs = logs[1:] + log_repair, logs + log_stay
        np.logaddexp(logs[:-1], repaired, out=logs[:-1])
    return replace(law, log_chances=logs)


def mean_steps_to_cover(k: int, delta_squared: float, m: int | None = None) -> float:
    """The mean local-search steps, after vanilla k-means++, until every cluster has a centre.

    Parameters
    ----------
    k, delta_squared, m
        As in `seeding_law`.

    Returns
    -------
    float
    """
    waits = 1 + _odds_against_repair(make_walk(k, delta_squared, m, 1))
    return float(seeding_law(k, delta_squared, m).chances[1:] @ waits.cumsum())


def simulate(
    k: int,
    delta_squared: float,
    runs: int = 1000,
    m: int | None = None,
    trials: TrialCount = 1,
    seed: int = 0,
) -> Floats:
    """The ratios of runs of k-means++ on `simplex`, simulated on counts in k steps each.

    Parameters
    ----------
    k, delta_squared, m, trials
        As in `seeding_law`, but k may be up to 10⁹.
    runs, seed : int

    Returns
    -------
    ndarray of shape (runs,)
    """
    walk, rng = make_walk(k, delta_squared, m, trials), np.random.default_rng(seed)
    covered = np.ones(checks.whole("runs", runs, 1, 10**8), np.int64)
    width = max(1, _BLOCK // runs)
    for t in range(1, walk.k, width):
        run_walks(walk, t, rng.random((runs, min(width, walk.k - t))), covered)
    return 2 + 2 * float(_excess(walk)) * (walk.k - covered)


def hardest_delta_squared(
    k: int, ratio: float, m: int | None = None, trials: TrialCount = 1
) -> int:
    """The whole Δ² with which k-means++ on `simplex` is least likely to reach this ratio.

    Parameters
    ----------
    k, m, trials
        As in `seeding_law`.
    ratio : float
        At least 2, as no seeding does better.

    Returns
    -------
    int
    """
    unit = make_walk(k, 2, m, trials)
    checks.whole("k", k, 2, MOST_K)
    room = (as_written(checks.real("ratio", ratio, 2, 1e12)) - 2) / (2 * _excess(unit))

    def log_chance(delta_squared: int) -> float:
        allowed = min(room // (delta_squared - 1), k - 1)
        return log_total(log_wasted(make_walk(k, delta_squared, m, trials), allowed))

    # While the ratio allows the same number of uncovered clusters, a larger Δ only helps the
    # seeding, so the least Δ² that allows each number is all that needs trying.
    return min(sorted({room // count + 2 for count in range(1, k)}), key=log_chance)


def make_walk(k: int, delta_squared: float, m: int | None, trials: TrialCount) -> Walk:
    k, delta_squared, m = checks.simplex_shape(k, delta_squared, m)
    return Walk(k, float(m), delta_squared, count_trials(trials, k), False)


def log_wasted(walk: Walk, most: int, *, first_alone: bool = False) -> Floats:
    """The log of the chance that u centres land in covered clusters, for u = 0..most."""
    checks.whole("k", walk.k, 2, MOST_K, " Beyond that, simulate.")
    if walk.trials * math.log10(2 * walk.k * walk.delta_squared) > 280:
        raise ValueError("(2k · delta_squared)^trials must be below 1e280, or a step underflows.")
    fractions, exponents = np.zeros(most + 1), np.zeros(most + 1, np.int64)
    fractions[0] = 1
    for t in range(1, walk.k, _STEPS):
        spread_law(walk, first_alone, t, min(t + _STEPS, walk.k), fractions, exponents)
    with np.errstate(divide="ignore"):
        logs: Floats = np.log(fractions) + math.log(2) * exponents
    return logs


def log_total(log_chances: Floats) -> float:
    return min(0.0, float(np.logaddexp.reduce(log_chances)))


def as_written(number: float) -> Fraction:
    """The decimal that was typed, so that a ratio of 2.4 is not a hair below 12/5."""
    return Fraction(repr(float(number)))


def _excess(walk: Walk) -> Fraction:
    m = int(walk.m)
    return m * (as_written(walk.delta_squared) - 1) / (walk.k * (m - 1))


def _odds_against_repair(walk: Walk) -> Floats:
    """With k centres and u = 1..k−1 clusters uncovered, the odds that a draw misses them all."""
    u = np.arange(1.0, walk.k)
    return np.maximum((walk.k - u) * walk.m - walk.k, 1e-300) / (u * walk.m * walk.delta_squared)
