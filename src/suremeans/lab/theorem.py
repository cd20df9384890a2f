"""Theorem 1: the paper's choice of Δ (Section 2.3), and the inequalities that its proof assumes.

The inequalities hold only at astronomical k, so everything here is worked out from ln k.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from suremeans.lab import checks

_LARGEST_LOG = 700  # of a float64
_FURTHEST_LOG_K = 1e6  # in case 2


@dataclass(frozen=True)
class Schedule:
    """The paper's parameters at one k.

    Attributes
    ----------
    log_k, ratio, epsilon, delta_squared : float
        ln k, r, ε and Δ².
    holds : dict
        Whether each of inequalities (4) to (11) is true at this k.
    closing_exponent : float
        The proof ends by bounding the chance of reaching r by exp(−closing_exponent). That is no
        guarantee unless `proved`.
    """

    log_k: float
    ratio: float
    epsilon: float
    delta_squared: float
    holds: dict[int, bool]
    closing_exponent: float

    @property
    def proved(self) -> bool:
        """Whether all the inequalities hold."""
        return all(self.holds.values())


def schedule(
    k: int, delta_star: float | None = None, *, ratio: Callable[[int], float] | None = None
) -> Schedule:
    """The paper's choice of Δ for this k. Give either `delta_star` or `ratio`.

    Parameters
    ----------
    k : int
    delta_star : float
        For case 1, where r = δ* ln k. Between 0 and 2/3.
    ratio : callable
        For case 2, where r = ratio(k) = o(ln k).

    Returns
    -------
    Schedule
    """
    case, k = _Case(delta_star, ratio), checks.whole("k", k, 2)
    log_k = math.log(k)
    r = case.r(log_k, k)
    if r <= case.least_r:
        raise ValueError(f"The schedule needs r > {case.least_r}, but r = {r:.4g} at this k.")
    return case.at(log_k, r)


def inequality_thresholds(
    delta_star: float | None = None, *, ratio: Callable[[int], float] | None = None
) -> dict[int, float]:
    """For each of inequalities (4) to (11), the ln k beyond which it stays true.

    Parameters
    ----------
    delta_star, ratio
        As in `schedule`. `ratio` must not fall, and must take huge integers, as `math.log` does.

    Returns
    -------
    dict of int to float
        Found by a scan and bisection. Infinity means that the inequality still fails where the scan
        ends, which in case 2 is at ln k = 10^6.
    """
    case = _Case(delta_star, ratio)
    first, last = math.log(2), _FURTHEST_LOG_K
    if delta_star is not None:
        first, last = (1 + 1e-15) / delta_star, 1e5 / delta_star

    def failing(log_k: float) -> set[int]:
        r = case.r(log_k)
        if r <= case.least_r:
            return set(range(4, 12))
        return {number for number, holds in case.at(log_k, r).holds.items() if not holds}

    # Rounding Δ up makes (7) fail in slivers, just after each jump up to Δ = 111.
    def jump(delta: int) -> tuple[float, float]:
        return _bisect(lambda x: case.log_unrounded(case.r(x)) <= math.log(delta), first, last)

    def last_switch(number: int, i: int) -> float:
        if i + 1 == len(probes):
            return math.inf
        return _bisect(lambda x: number in failing(x), probes[i], probes[i + 1])[1]

    jumps = [jump(delta) for delta in range(1, 128)]
    probes = sorted({*np.geomspace(first, last, 1000).tolist(), *np.ravel(jumps).tolist()})
    last_failures = {number: i for i, log_k in enumerate(probes) for number in failing(log_k)}
    switches = {number: last_switch(number, i) for number, i in last_failures.items()}
    return dict.fromkeys(range(4, 12), first) | switches


def theorem_exponent(delta_star: float | None = None) -> float:
    """The a in Theorem 1's exp(−k^(a − o(1))).

    Parameters
    ----------
    delta_star : float, optional

    Returns
    -------
    float
        1 − 3δ*/2 in case 1. With no δ*, case 2's 1.
    """
    return 1.0 if delta_star is None else 1 - 1.5 * _checked(delta_star)


def _checked(delta_star: float) -> float:
    return checks.between("delta_star", delta_star, 0, 2 / 3)


class _Case:
    def __init__(self, delta_star: float | None, ratio: Callable[[int], float] | None) -> None:
        if (delta_star is None) == (ratio is None) or not (ratio is None or callable(ratio)):
            raise ValueError("Give either delta_star (case 1) or ratio, a function of k (case 2).")
        self._delta_star = 0.0 if delta_star is None else _checked(delta_star)
        self._ratio = ratio
        self.least_r = 1 if ratio is None else 0  # for ε and Δ to be positive

    def r(self, log_k: float, k: int | None = None) -> float:
        if self._ratio is None:
            return self._delta_star * log_k
        if k is None:
            shift = max(0, int(log_k / math.log(2)) - 60)
            k = round(math.exp(log_k - shift * math.log(2))) << shift
        try:
            return checks.real("ratio(k)", self._ratio(k), -math.inf)
        except (TypeError, OverflowError) as error:
            raise ValueError("ratio must take huge integers, as math.log does.") from error

    def _epsilon(self, r: float) -> float:
        return 2 / 3 * math.log(r) / r if self._ratio is None else 1 / 3

    def log_unrounded(self, r: float) -> float:
        """ln Δ before it is rounded up."""
        return math.log(r) / 2 + r * (1 + self._epsilon(r)) / 4 if r > 0 else -math.inf

    def at(self, log_k: float, r: float) -> Schedule:
        epsilon, log_r, unrounded = self._epsilon(r), math.log(r), self.log_unrounded(r)
        delta = _exp(unrounded) if unrounded > 36 else math.ceil(math.exp(unrounded))
        log_delta = unrounded if unrounded > 36 else math.log(delta)
        log_share = log_r - math.log(2) - 2 * log_delta  # of r / (2Δ²)
        share, third = math.exp(log_share), epsilon / 3
        holds = {
            4: 2 * log_delta > log_r,
            5: 2 * log_delta - log_k <= log_r - math.log(2),
            6: delta * math.log1p(r / 2) >= -2 * log_share,
            7: 6 * (log_delta - unrounded) <= math.log(19 / 18),
            8: math.exp(-log_k) <= epsilon / 9,
            9: third * r >= 2,
            10: share + third * (1 + third) * share**2 <= third**2,
            11: log_r <= 1.5 * epsilon * r * (1 + 1e-12),  # an identity in case 1
        }
        closing = epsilon**2 / 19 * _exp(log_k - (1.5 + 3 * epsilon) * r)
        return Schedule(log_k, r, epsilon, delta * delta, holds, closing)


def _exp(log: float) -> float:
    return math.exp(log) if log < _LARGEST_LOG else math.inf


def _bisect(is_below: Callable[[float], bool], low: float, high: float) -> tuple[float, float]:
    while high - low > 1e-13 * high:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return low, high
