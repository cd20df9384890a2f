"""Instances with k + 1 sites that mislead greedy seeding, and their exact laws.

An optimum merges the cheapest pair of sites, and a seeding leaves exactly one site out. The hub
lies nearer to every vertex than they lie to each other, so greedy seeding takes it when it can.
"""

import math
from dataclasses import dataclass

import numpy as np

from suremeans.lab import checks
from suremeans.lab.enumeration import Sites, TrialCount, chosen_counts, count_trials
from suremeans.lab.instance import Instance

_MOST_K = 20_000


@dataclass(frozen=True)
class SiteLaw:
    """The exact law of a seeding that leaves out one site.

    Attributes
    ----------
    left_out : dict
        For each kind of site, the chance that the one left out is of that kind.
    mean_ratio : float
        Before Lloyd.
    """

    left_out: dict[str, float]
    mean_ratio: float


@dataclass(frozen=True)
class TrapLaw(SiteLaw):
    """A `SiteLaw` with the outcome after Lloyd.

    Attributes
    ----------
    stuck, stuck_ratio : float
        The ratio ends at `stuck_ratio` with chance `stuck`, and otherwise at 1.
    """

    stuck: float
    stuck_ratio: float


def hub(k: int) -> Instance:
    """k heavy unit vectors and a light point at their mean. Lloyd repairs the seeding's mistake.

    A reconstruction of the instance of Bhattacharya, Eube, Röglin and Schmidt.

    Parameters
    ----------
    k : int

    Returns
    -------
    Instance
    """
    k = checks.whole("k", k, 2, _MOST_K)
    X = np.eye(k + 1, k)
    X[k] = 1 / k
    weights = np.append(np.full(k - 1, float(k)), [k - 1, 1])
    labels = np.minimum(np.arange(k + 1), k - 1)
    return Instance(f"hub(k={k})", X, weights, k, _hub_optimum(k), True, labels)


def hub_law(k: int, trials: TrialCount = "greedy") -> SiteLaw:
    """The exact law of k-means++ on `hub(k)`.

    Parameters
    ----------
    k : int
    trials : int, "vanilla" or "greedy"
        Draws for each centre, of which the best is kept.

    Returns
    -------
    SiteLaw
        The kinds are "heavy", "light" (the one slightly lighter vector) and "hub".
    """
    k = checks.whole("k", k, 2, _MOST_K)
    spoke = (k - 1) / k
    gaps = [[2, 2, spoke], [2, 0, spoke], [spoke, spoke, 0]]
    sites = Sites([k - 1, 1, 1], [k, k - 1, 1], gaps)
    return _law(sites, ["heavy", "light", "hub"], _hub_optimum(k), count_trials(trials, k))


def trap(k: int, w: int) -> Instance:
    """A hub that Lloyd cannot repair: a run ends at the optimum or at 6(w + 1)/7 times it.

    There are k − 2 vertices of weight w, their hub of weight 1, and far off an anchor of weight 20w
    with a satellite of weight w. Rows are repeated for weight, so `weights` is all ones.

    Parameters
    ----------
    k, w : int
        k is at least 16.

    Returns
    -------
    Instance
    """
    k, w = _trap_shape(k, w)
    v, name = k - 2, f"trap(k={k}, w={w})"
    checks.require_room(name, (k + 19) * w + 1, k)
    X = np.eye(k + 1, k)
    X[v:] = np.append(np.full(v, 1 / v), [0, 0])
    X[v + 1 :, v] = 10
    X[v + 2, v + 1] = math.sqrt(0.9 * (v - 1) / v)
    weights = np.append(np.full(v, float(w)), [1, 20 * w, w])
    labels = np.append(np.arange(v), [0, v, v + 1])
    return Instance(name, X, weights, k, _trap_optimum(k, w), True, labels).repeated()


def trap_law(k: int, w: int, trials: TrialCount = "greedy") -> TrapLaw:
    """The exact law of k-means++ and then Lloyd on `trap(k, w)`.

    Parameters
    ----------
    k, w : int
    trials : int, "vanilla" or "greedy"
        Draws for each centre, of which the best is kept.

    Returns
    -------
    TrapLaw
        The kinds are "vertex", "hub", "anchor" and "satellite".

    Examples
    --------
    >>> from suremeans.lab import trap_law
    >>> law = trap_law(64, 8)
    >>> round(law.stuck, 3), round(law.stuck_ratio, 2)
    (0.703, 7.71)
    """
    k, w = _trap_shape(k, w)
    spoke = (k - 3) / (k - 2)
    orbit = 0.9 * spoke
    gaps = [
        [2, spoke, 100 + spoke, 100 + spoke + orbit],
        [spoke, 0, 100, 100 + orbit],
        [100 + spoke, 100, 0, orbit],
        [100 + spoke + orbit, 100 + orbit, orbit, 0],
    ]
    sites = Sites([k - 2, 1, 1, 1], [w, 1, 20 * w, w], gaps)
    kinds = ["vertex", "hub", "anchor", "satellite"]
    law = _law(sites, kinds, _trap_optimum(k, w), count_trials(trials, k))
    stuck = law.left_out["anchor"] + law.left_out["satellite"]
    return TrapLaw(law.left_out, law.mean_ratio, stuck, 6 * (w + 1) / 7)


def _hub_optimum(k: int) -> float:
    return ((k - 1) / k) ** 2


def _trap_optimum(k: int, w: int) -> float:
    return w / (w + 1) * (k - 3) / (k - 2)


def _trap_shape(k: int, w: int) -> tuple[int, int]:
    return checks.whole("k", k, 16, _MOST_K), checks.whole("w", w, 1, 10**6)


def _law(sites: Sites, kinds: list[str], optimum: float, trials: int) -> SiteLaw:
    left_out, mean_cost = dict.fromkeys(kinds, 0.0), 0.0
    for counts, chance in chosen_counts(sites, sum(sites.sizes) - 1, trials).items():
        left_out[kinds[int(np.argmax(np.subtract(sites.sizes, counts)))]] = chance
        mean_cost += chance * sum(sites.masses(counts))
    return SiteLaw(left_out, mean_cost / optimum)
