"""The library's own seedings and Lloyd's algorithm, run on explicit coordinates."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from suremeans.algorithms.lloyd import lloyd
from suremeans.algorithms.seeding import SEEDINGS
from suremeans.lab import checks
from suremeans.lab.instance import MOST_PASSES, Instance
from suremeans.lab.plane import slow_lloyd
from suremeans.lab.simplices import simplex
from suremeans.util.types import Floats


@dataclass(frozen=True, eq=False)
class Ratios:
    """Each run's ratio to the optimum.

    Attributes
    ----------
    seeded, after_lloyd : ndarray of shape (runs,)
    """

    seeded: Floats
    after_lloyd: Floats


def measure_seeding(
    instance: Instance,
    init: str = "vanilla",
    runs: int = 100,
    seed: int = 0,
    passes: int = MOST_PASSES,
) -> Ratios:
    """Run a seeding and then Lloyd's algorithm on an instance, many times.

    Parameters
    ----------
    instance : Instance
    init : str
        The name of a seeding, as for `KMeans`.
    runs, seed : int
    passes : int
        The most passes of Lloyd. With 0, `after_lloyd` repeats `seeded`.

    Returns
    -------
    Ratios
    """
    if init not in SEEDINGS:
        raise ValueError(f"init must be one of {', '.join(SEEDINGS)}, not {init!r}.")
    shard, rng = instance.shard(), np.random.RandomState(seed)
    costs = np.empty((2, checks.whole("runs", runs, 1, 10**7)))
    passes = checks.whole("passes", passes, 0)
    for run in range(runs):
        shard.release()
        start = shard.take(SEEDINGS[init](shard, instance.k, rng))
        costs[:, run] = shard.nearest(start).cost
        if passes:
            costs[1, run] = shard.nearest(lloyd(shard, start, passes, 0).centers).cost
    return Ratios(*costs / instance.optimum)


def dimension_sweep(
    k: int,
    delta_squared: float,
    dimensions: Iterable[int] = (1, 2, 4, 8, 16, 32, 64, 128),
    runs: int = 100,
    seed: int = 0,
) -> dict[int, Ratios]:
    """Vanilla k-means++ on random projections of `simplex`.

    Parameters
    ----------
    k, delta_squared
        As in `simplex`.
    dimensions : iterable of int
    runs, seed : int

    Returns
    -------
    dict of int to Ratios
        By dimension. They are ratios to the least cost seen, so the true ones may be higher.
    """
    whole, sweep = simplex(k, delta_squared), {}
    for dimension in dimensions:
        flat = whole.projected(dimension, seed)
        found = measure_seeding(flat, "vanilla", runs, seed)
        searched = measure_seeding(flat, "local-search", 20, seed)
        best = min(1, float(found.after_lloyd.min()), float(searched.after_lloyd.min()))
        sweep[dimension] = Ratios(found.seeded / best, found.after_lloyd / best)
    return sweep


def count_passes(instance: Instance, most: int = 100_000) -> int:
    """Count Lloyd's passes from `instance.start` that change a label, the first included.

    Parameters
    ----------
    instance : Instance
    most : int
        With more passes than this, ValueError is raised.

    Returns
    -------
    int
    """
    if instance.start is None:
        raise ValueError(f"{instance.name} has no starting centres.")
    descent = lloyd(instance.shard(), instance.start, checks.whole("most", most, 1) + 1, 0)
    if descent.stop_reason != "converged":
        raise ValueError(f"Lloyd did not stop within {most:,} passes on {instance.name}.")
    return max(1, descent.n_iter - 1)


def smoothing(
    g: int = 8,
    noises: Iterable[float] = (1e-21, 1e-18, 1e-15, 1e-12, 1e-9, 1e-6, 1e-3),
    runs: int = 20,
    seed: int = 0,
) -> dict[float, list[int]]:
    """Count Lloyd's passes on `slow_lloyd` with each amount of noise.

    Parameters
    ----------
    g, noises
        As in `slow_lloyd`, with any number of values for `noise`.
    runs, seed : int

    Returns
    -------
    dict of float to list of int
        The passes of each run, by noise.
    """
    seeds = range(seed, seed + checks.whole("runs", runs, 1))
    return {noise: [count_passes(slow_lloyd(g, noise, s)) for s in seeds] for noise in noises}
