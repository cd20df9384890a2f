"""The paper's analysis (Sections 2.2 and 2.4) in numbers, beside the exact law that it bounds."""

import math
from dataclasses import dataclass

import numpy as np

from suremeans.lab import checks
from suremeans.lab.laws import as_written, log_total, log_wasted, make_walk, seeding_law
from suremeans.util.types import Floats


@dataclass(frozen=True)
class Analysis:
    """Vanilla k-means++ on `simplex(k, delta_squared)`: exact ≤ cover ≤ chain ≤ hoeffding.

    Each `log_` attribute is a natural logarithm, and stays finite where the plain one is out of
    float64's range.

    Attributes
    ----------
    k, delta_squared, ratio, confidence
        As given to `analyse`.
    s_star : int
        The paper's count of clusters that must be covered to reach `ratio`.
    exact : float
        The chance of reaching `ratio`.
    cover : float
        The chance of covering `s_star` clusters.
    chain : float
        The chance that the paper's Markov chain gets that far in k steps.
    expected_x, expected_y : float
        The chain's mean number of steps, and the same with each wait cut off at ⌈Δ⌉.
    least_y_over_x : float
        The bound on their quotient in inequality (12), which rests on (4), (5) and (6).
    hoeffding : float
        Hoeffding's bound on `chain`.
    second_moment : float
        A sharper bound on `chain`, which needs no cut-off.
    mean_ratio : float
    restarts : int or infinity
        The runs needed for one to reach `ratio` with chance `confidence`.
    """

    k: int
    delta_squared: float
    ratio: float
    s_star: int
    exact: float
    cover: float
    chain: float
    expected_x: float
    expected_y: float
    least_y_over_x: float
    hoeffding: float
    second_moment: float
    mean_ratio: float
    confidence: float
    restarts: float
    log_exact: float
    log_cover: float
    log_chain: float
    log_hoeffding: float
    log_second_moment: float
    log_restarts: float


def analyse(k: int, delta_squared: float, ratio: float, confidence: float = 0.95) -> Analysis:
    """How likely vanilla k-means++ is to come within `ratio` of the optimum on `simplex`.

    Parameters
    ----------
    k, delta_squared
        As in `simplex`, with m = k, and k up to 100,000.
    ratio : float
    confidence : float
        The chance of a success with which `restarts` is counted.

    Returns
    -------
    Analysis

    Examples
    --------
    >>> from suremeans.lab import analyse
    >>> found = analyse(256, delta_squared=16, ratio=3)
    >>> print(f"{found.exact:.2g}, {found.restarts:.2g}")
    2.3e-07, 1.3e+07
    """
    walk = make_walk(k, delta_squared, None, 1)
    k, delta_squared, ratio = walk.k, walk.delta_squared, checks.real("ratio", ratio, 0)
    confidence = checks.between("confidence", confidence, 0, 1)
    law = seeding_law(k, delta_squared)
    s_star = max(0, math.ceil(k * (1 - as_written(ratio) / (2 * as_written(delta_squared)))))
    odds, cut_off = _odds(k, delta_squared, s_star), math.isqrt(math.ceil(delta_squared) - 1) + 1
    delay = float(odds.sum())
    expected_y = s_star + delay - float((1 + odds) @ (odds / (1 + odds)) ** cut_off)
    logs = dict.fromkeys(["cover", "chain", "hoeffding", "second_moment"], 0.0)
    logs["exact"] = law.log_chance(ratio)
    if s_star > 1:
        logs["cover"] = log_total(law.log_chances[: k - s_star + 1])
        logs["chain"] = log_total(log_wasted(walk._replace(as_in_paper=True), k - s_star))
    if expected_y > k:
        logs["hoeffding"] = -2 * (expected_y - k) ** 2 / (s_star * cut_off**2)
    if delay > k - s_star:
        logs["second_moment"] = -((delay - (k - s_star)) ** 2) / float(2 * odds @ (1 + 2 * odds))
    restarts = restarts_needed(math.exp(logs["exact"]), confidence)
    log_of_many = math.log(-math.log1p(-confidence)) - logs["exact"]
    return Analysis(
        k=k,
        delta_squared=delta_squared,
        ratio=ratio,
        s_star=s_star,
        expected_x=s_star + delay,
        expected_y=expected_y,
        least_y_over_x=1 - min(1.0, ratio / (2 * delta_squared)) ** 2,
        mean_ratio=law.mean,
        confidence=confidence,
        restarts=restarts,
        log_restarts=math.log(restarts) if restarts < math.inf else log_of_many,
        **{name: math.exp(log) for name, log in logs.items()},
        **{f"log_{name}": log for name, log in logs.items()},
    )


def advance_chances(k: int, delta_squared: float) -> Floats:
    """Equation (3): p_s, the paper's Markov chain's chance of leaving state s, for s = 0..k−1.

    Parameters
    ----------
    k, delta_squared
        As in `simplex`.

    Returns
    -------
    ndarray of shape (k,)
    """
    k, delta_squared, _ = checks.simplex_shape(k, delta_squared, None)
    return 1 / (1 + _odds(k, delta_squared, k))


def restarts_needed(chance: float, confidence: float = 0.95) -> float:
    """How many independent runs give at least one success with chance `confidence`.

    Parameters
    ----------
    chance : float
        That one run succeeds.
    confidence : float

    Returns
    -------
    int or float
        Infinity if `chance` is 0. From 1e13 on, a float that is not rounded up.
    """
    chance = checks.real("chance", chance, 0, 1)
    confidence = checks.between("confidence", confidence, 0, 1)
    if chance in (0, 1):
        return 1 if chance else math.inf
    runs = math.log1p(-confidence) / math.log1p(-chance)
    return math.ceil(runs * (1 - 1e-14)) if runs < 1e13 else runs


def _odds(k: int, delta_squared: float, states: int) -> Floats:
    """1/p_s − 1 for the first states."""
    s = np.arange(states)
    odds: Floats = np.maximum(s - 1, 0) / ((k - s) * delta_squared)
    return odds
