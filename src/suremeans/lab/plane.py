"""Hard instances in two dimensions."""

from dataclasses import replace

import numpy as np

from suremeans.algorithms.seeding.local_search import local_search
from suremeans.lab import checks
from suremeans.lab.instance import Instance

# Columns are x, y and weight; rows are the points P, Q, A, B, C, D and E.
_GADGET = np.array(
    [
        [0, 0, 100],
        [1e-5, 0, 1],
        [1, -0.5, 400],
        [1, 0.5, 400],
        [1, 0.70223, 1100],
        [1, 1.35739, 3100],
        [0, 1, 27400],
    ]
)
_A, _A_TO_D = 2, slice(2, 6)
# The doubling ends if the growth moves by 0.01, or the gap's 1e-5 is doubled.
_GROWTH, _GAP = 49.285, 1.025 * (1 - 1e-5)


def rectangle(width: float = 100) -> Instance:
    """The corners of a rectangle of height 1, with k = 2.

    From `start`, the middles of the long sides, Lloyd stays at width² times the optimum.

    Parameters
    ----------
    width : float

    Returns
    -------
    Instance
    """
    width = checks.real("width", width, 1, 1e100)
    X = np.array([[0, 0], [0, 1], [width, 0], [width, 1]], np.float64)
    start = np.array([[width / 2, 0], [width / 2, 1]])
    labels = np.array([0, 0, 1, 1])
    return Instance(f"rectangle(width={width:g})", X, np.ones(4), 2, 1.0, True, labels, start)


def planar(k: int, delta: float = 8) -> Instance:
    """Columns of points, each twice as far out and a quarter as heavy as the last.

    A reconstruction of the instance with which Bhattacharya, Jaiswal and Ailon show that few
    dimensions do not help k-means++. The weights span about 32^k, so rows cannot stand for them.

    Parameters
    ----------
    k : int
        From 2 to 48.
    delta : float
        The first column's distance from the heavy point at the origin.

    Returns
    -------
    Instance
        With an upper bound as its `optimum`.
    """
    k, delta = checks.whole("k", k, 2, 48), checks.real("delta", delta, 1, 1e6)
    rungs = 2.0 ** np.arange(k)
    heights = np.concatenate([[0], rungs, -rungs])
    masses = np.concatenate([[4 * k], rungs**-2, rungs**-2])
    scales = np.repeat(rungs[:-1], len(heights))
    columns = np.column_stack([delta * (2 * scales - 1), np.tile(heights, k - 1) * scales])
    X = np.vstack([[0, 0], columns])
    weights = np.append(12 * k * 2.0**k, np.tile(masses, k - 1) / scales**2)
    labels = np.append(0, np.repeat(np.arange(1, k), len(heights)))
    name = f"planar(k={k}, delta={delta:g})"
    return Instance(name, X, weights, k, 2.0 * k * (k - 1), False, labels)


def slow_lloyd(g: int, noise: float = 0, seed: int = 0) -> Instance:
    """A chain of g gadgets on which Lloyd makes 2^(g+3) − 10 passes from `start`.

    A reconstruction of Vattani's instance, with fitted constants.

    Parameters
    ----------
    g : int
        From 1 to 12. There are 2g + 1 clusters.
    noise : float
        The deviation of a Gaussian added to each coordinate, as a fraction of the width.
    seed : int

    Returns
    -------
    Instance
        Its `optimum` is an upper bound: the cost that local search and Lloyd find.
    """
    g, noise = checks.whole("g", g, 1, 12), checks.real("noise", noise, 0, 1)
    points, masses = _GADGET[:, :2], _GADGET[:, 2]
    exit_point = np.average(points[_A_TO_D], axis=0, weights=masses[_A_TO_D])
    blocks, anchor = [np.zeros((1, 2))], np.zeros(2)
    for radius in _GROWTH ** np.arange(g):
        origin = anchor + np.array([_GAP * radius, 0])
        blocks.append(origin + radius * points)
        anchor = origin + radius * exit_point
    X, weights = np.vstack(blocks), np.append(5000, np.tile(masses, g))
    X += np.random.default_rng(seed).normal(0, noise * np.ptp(X[:, 0]), X.shape)
    labels = np.append(0, 2 * np.arange(1, g + 1)[:, None] - (np.arange(len(points)) == _A))
    name = f"slow_lloyd(g={g}{f', noise={noise:g}' if noise else ''})"
    grouped = Instance(name, X, weights, 2 * g + 1, np.inf, False, labels)
    searched = local_search(grouped.shard(), grouped.k, np.random.RandomState(0))
    return replace(grouped, start=grouped.centers).bounded_from(X[searched])
