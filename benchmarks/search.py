"""What each part of the search is worth, and the default on hard instances, for docs/search.md.

Usage: python benchmarks/search.py [ablation] [hard]
"""

import contextlib
import sys
import time
from unittest import mock

import numpy as np
from sklearn.datasets import load_digits
from workloads import WORKLOADS

from suremeans import KMeans, lab
from suremeans.algorithms import lloyd
from suremeans.algorithms.search import evolution, levels, plan, pruning
from suremeans.backends.cpu import rough

SEEDS = 3
recipes = evolution._recipes
WITHOUT = {
    "crossing": mock.patch.object(
        evolution,
        "_recipes",
        lambda k, _, fresh, crossed, rng: recipes(k, 0, fresh + crossed, 0, rng),
    ),
    "stand-ins": mock.patch.object(
        plan, "_with_stand_ins", return_value=plan.Plan(has_rough_steps=True)
    ),
    "tries on the rows": mock.patch.object(plan, "most_copied", return_value=0),
    "extra clusters": mock.patch.dict(levels.LEVELS, {4: levels.LEVELS[4]._replace(surplus=0)}),
    "stirring": mock.patch.object(pruning, "_STIRRED", 0),
    "rough momentum": mock.patch.object(pruning, "_MOMENTUM", 0),
    "near centres": mock.patch.object(rough, "_MOST_ALL_MET", 10**6),
    "border rows": mock.patch.object(pruning, "_LEAST_SHARE", 1),
    "breaths": mock.patch.object(pruning.Pruner, "_faulty", return_value=[]),
    "Lloyd's momentum": mock.patch.object(
        lloyd._Momentum, "carry", lambda _, __, means, ___: means
    ),
}


def groups(n, d, count, spread):
    rng = np.random.default_rng(0)
    middles = spread * rng.normal(size=(count, d))
    return (middles[rng.integers(count, size=n)] + rng.normal(size=(n, d))).astype(np.float32)


def mean_time_and_cost(X, k, change):
    with change:
        KMeans(k).fit(X)
        start = time.perf_counter()
        costs = [KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(SEEDS)]
    return np.array([(time.perf_counter() - start) / SEEDS, np.mean(costs)])


def ablation():
    cases = [(load_digits().data, 40), (groups(20_000, 20, 20, 10), 5)]
    cases += [(groups(9000, 70, 200, 1.5), 200)]
    cases += [WORKLOADS[name]() for name in ("table", "pixels", "patches", "noise")]
    whole = [mean_time_and_cost(X, k, contextlib.nullcontext()) for X, k in cases]
    for name, change in WITHOUT.items():
        ratios = np.array([mean_time_and_cost(X, k, change) for X, k in cases]) / whole
        print(
            "|",
            name,
            "|",
            " | ".join("" if c == 1 else f"{c - 1:+.2%}, {t:.1f}x" for t, c in ratios),
            "|",
        )


def hard():
    instances = [lab.simplex(k, 4) for k in (8, 16, 64)] + [lab.hub(k) for k in (16, 256)]
    instances += [lab.trap(k, w) for k, w in [(16, 8), (64, 8), (256, 4)]]
    instances += [plain.perturbed(1e-6) for plain in instances if plain.X.shape[1] < 1000]
    for instance in instances:
        fits = (
            KMeans(instance.k, random_state=seed).fit(instance.X, sample_weight=instance.weights)
            for seed in range(100)
        )
        found = sum(instance.ratio(model.cluster_centers_) < 1.0001 for model in fits)
        print(f"{instance.name}: the optimum in {found} of 100 seeds")


if __name__ == "__main__":
    for task in ablation, hard:
        if task.__name__ in sys.argv[1:] or not sys.argv[1:]:
            task()
