import collections
import itertools

import numpy as np
import pytest
import reference
from scipy import sparse, stats

from suremeans import kmeans_plusplus
from suremeans.algorithms.seeding import SEEDINGS
from suremeans.algorithms.seeding.d_squared import cover, d_squared
from suremeans.backends.cpu.build import shard_of
from suremeans.backends.cpu.seeding_steps import Candidates, Covered, PackedRows
from suremeans.util.threads import Threads

POINTS = np.array([[0, 0], [1.1, 0], [0, 2.3], [3, 3.4], [4.2, 3], [-2, 1.2]])
WEIGHTS = np.array([1, 2.1, 0.7, 1.3, 3, 0.9])


def law_by_enumeration(k, trials):
    """The chance of each set of k seeds, following every sequence of draws."""
    distances = reference.squared_distances(POINTS, POINTS)
    law = {frozenset([i]): weight / WEIGHTS.sum() for i, weight in enumerate(WEIGHTS)}
    for _ in range(k - 1):
        grown = collections.Counter()
        for chosen, chance in law.items():
            held = distances[:, list(chosen)].min(axis=1)
            odds = held * WEIGHTS / (held @ WEIGHTS)
            for draws in itertools.product(np.flatnonzero(odds), repeat=trials):
                best = min(draws, key=lambda j: np.minimum(held, distances[j]) @ WEIGHTS)
                grown[chosen | {best}] += chance * odds[list(draws)].prod()
        law = grown
    return law


@pytest.mark.parametrize("trials", [1, 2])
def test_seeds_follow_the_exact_law(trials):
    shard, rng, runs = shard_of(POINTS, WEIGHTS), np.random.RandomState(0), 3000
    seen = collections.Counter(frozenset(d_squared(shard, 4, rng, trials)) for _ in range(runs))

    def fit(law):
        return stats.chisquare(
            [seen[seeds] for seeds in law], [runs * p for p in law.values()]
        ).pvalue

    assert fit(law_by_enumeration(4, trials)) > 0.001
    assert fit(law_by_enumeration(4, trials + 1)) < 1e-6


@pytest.mark.parametrize(("d", "is_sparse"), [(2, False), (19, False), (130, False), (19, True)])
@pytest.mark.parametrize("spread", [1, 1e-5])
def test_distances_and_greedy_choices_match_the_reference(d, is_sparse, spread):
    rng = np.random.default_rng(d)
    X, weights = reference.blobs(rng, 3001, d, spread=spread, dtype=np.float32), rng.random(3001)
    shard = shard_of(
        sparse.csr_array(X) if is_sparse else X, weights, threads=Threads(2), reused=True
    )
    owners = np.zeros(3001, np.int32)
    coverage = Covered(shard, [0], owners, shard.measure(X[:1], owners)[0])
    for _ in range(3):
        proposed = rng.choice(3001, 70, replace=False).astype(np.uint32)
        candidates = Candidates(coverage, proposed)
        to_proposed = reference.squared_distances(X, X[proposed])
        for tried in np.arange(70).reshape(-1, 7):
            gains = weights @ np.maximum(coverage.distances[:, None] - to_proposed[:, tried], 0)
            best = candidates.best(tried)
            assert gains[best - tried[0]] == pytest.approx(gains.max(), rel=1e-12)
            candidates.choose(best)
    expected = reference.squared_distances(X, X[coverage.chosen]).min(axis=1)
    np.testing.assert_allclose(coverage.distances, expected, rtol=1e-12)


@pytest.mark.parametrize(("n", "d"), [(63, 2), (640, 19), (3001, 19), (1000, 70)])
@pytest.mark.parametrize(("spread", "outlier"), [(1, 1), (1e-6, 1), (1, 1e30)])
@pytest.mark.parametrize("trials", [1, 5])
def test_packed_rows_take_the_same_steps(n, d, spread, outlier, trials, monkeypatch):
    rng = np.random.default_rng(d)
    X = reference.blobs(rng, n, d, spread=spread, dtype=np.float32)
    X[[5, -1]] *= outlier
    shard = shard_of(X, rng.random(n) * (rng.random(n) < 0.9), threads=Threads(2))
    assert PackedRows.suits(shard.rows, trials)
    packed = cover(shard, 40, np.random.RandomState(0), trials)
    monkeypatch.setattr(PackedRows, "suits", lambda *_: False)
    marked = cover(shard, 40, np.random.RandomState(0), trials)
    assert packed.chosen == marked.chosen
    np.testing.assert_array_equal(packed._owners, marked._owners)
    expected = reference.squared_distances(X, X[packed.chosen]).min(axis=1)
    np.testing.assert_allclose(packed._distances, expected, rtol=1e-12)


def test_seeds_are_distinct_rows_of_positive_weight():
    rng = np.random.default_rng(0)
    X, weights = rng.random((2000, 2)), (np.arange(2000) % 4 == 0) * 1.0
    shard = shard_of(X, weights, threads=Threads(1))
    for seeds in [
        kmeans_plusplus(X, 500, sample_weight=weights, random_state=0)[1],
        SEEDINGS["random"](shard, 500, np.random.RandomState(0)),
    ]:
        assert sorted(seeds) == list(range(0, 2000, 4))


def test_random_rows_are_drawn_by_weight():
    shard, rng = shard_of(POINTS, WEIGHTS, threads=Threads(1)), np.random.RandomState(0)
    firsts = np.bincount([SEEDINGS["random"](shard, 2, rng)[0] for _ in range(3000)])
    assert stats.chisquare(firsts, 3000 * WEIGHTS / WEIGHTS.sum()).pvalue > 0.001
