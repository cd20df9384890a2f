import functools
import itertools
from fractions import Fraction

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from suremeans.backends.cpu.kernels.compiler import stopwatch


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """Time moves only when it is read, so that no result depends on the machine's speed."""
    ticks = itertools.count()

    class Time:
        perf_counter = staticmethod(lambda: next(ticks) * 1e-3)

    monkeypatch.setattr(stopwatch, "time", Time)


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """As in `certify`. On a busy machine, BLAS's threads wait for each other."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def tiny():
    """Rows, weights and k, with duplicates, outliers, zero weights and large offsets."""

    def make(seed, d):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(8, d)) * rng.choice([1e-3, 1, 1e3])
        if rng.random() < 0.4:
            X[:2] = X[2]
        if rng.random() < 0.3:
            X[-1] *= 1e4
        weights = rng.choice([0, 1e-6, 0.5, 1, 30], 8) if rng.random() < 0.6 else np.ones(8)
        weights[-1] = 1
        return X + rng.choice([0, 0, 1e9]), weights, int(rng.integers(2, 5))

    return make


@pytest.fixture
def subset_costs():
    """The cost of each subset of the rows, indexed by its bits, in exact arithmetic."""

    def compute(X, weights):
        rows = [[Fraction(x) for x in row] for row in X.tolist()]
        weights = [Fraction(w) for w in weights.tolist()]
        n, pairs = len(rows), {}
        for i, j in itertools.combinations(range(n), 2):
            squared = sum((a - b) ** 2 for a, b in zip(rows[i], rows[j], strict=True))
            pairs[1 << i | 1 << j] = weights[i] * weights[j] * squared
        return [
            sum(term for both, term in pairs.items() if both & bits == both)
            / (sum(weights[i] for i in range(n) if bits >> i & 1) or Fraction(1))
            for bits in range(1 << n)
        ]

    return compute


@pytest.fixture
def optimum(subset_costs):
    def compute(X, weights, k):
        costs = subset_costs(X, weights)

        @functools.cache
        def least(bits, clusters):
            if clusters == 1 or bits == 0:
                return costs[bits]
            lowest = bits & -bits
            firsts = (part for part in range(bits + 1) if part & bits == part and part & lowest)
            return min(costs[part] + least(bits ^ part, clusters - 1) for part in firsts)

        return least(len(costs) - 1, k)

    return compute
