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
from suremeans.algorithms.search import batches, improve, plan

WITHOUT = {
    "annealing": mock.patch.object(improve.Improver, "_anneal"),
    "tested swaps": mock.patch.object(improve.Improver, "_try_swaps", return_value=(True, False)),
    "untested swaps": mock.patch.object(improve, "_FEWEST_FOR_BLIND_SWAPS", np.inf),
    "cells and merging": mock.patch.object(plan._Search, "_stand_in", lambda own, **_: own._points),
    "samples": mock.patch.object(plan, "_CHEAP_PASS", np.inf),
    "batches": mock.patch.object(batches, "suits", return_value=False),
    "momentum": mock.patch.object(lloyd._Momentum, "carry", lambda _, __, means, ___: means),
}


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
