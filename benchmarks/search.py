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
from suremeans.algorithms.search import plan

WITHOUT = {}


def mean_time_and_cost(X, k, change):
    with change:
        KMeans(k).fit(X)
        start = time.perf_counter()
        costs = [KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(5)]
    return np.array([(time.perf_counter() - start) / 5, np.mean(costs)])


def ablation():
    cases = [(load_digits().data, 40)]
    cases += [WORKLOADS[name]() for name in ("table", "grid", "pixels", "patches", "noise")]
    whole = [mean_time_and_cost(X, k, contextlib.nullcontext()) for X, k in cases]
    for name, change in WITHOUT.items():
        ratios = np.array([mean_time_and_cost(X, k, change) for X, k in cases]) / whole
        print("|", name, "|", " | ".join(f"{c - 1:+.2%}, {t:.1f}x" for t, c in ratios), "|")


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
