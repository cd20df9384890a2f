import itertools

import numpy as np
import pytest
import reference
from scipy import optimize, sparse

from suremeans import KMeans
from suremeans.algorithms.seeding import SEEDINGS
from suremeans.algorithms.seeding.local_search import local_search
from suremeans.algorithms.seeding.lp_selection import select
from suremeans.backends.cpu.build import shard_of
from suremeans.util.threads import Threads

each_seeding = pytest.mark.parametrize(
    "init", ["vanilla", "local-search", "k-means||", "oversample-lp"]
)


def seed_rows(init, X, k, weights=None, threads=1):
    return SEEDINGS[init](
        shard_of(X, weights, threads=Threads(threads)), k, np.random.RandomState(0)
    )


@each_seeding
@pytest.mark.parametrize("storage", [np.asarray, np.float32, sparse.csr_array])
def test_a_fit_finds_separated_clusters(init, storage):
    rng = np.random.default_rng(0)
    planted = rng.integers(6, size=600)
    X = storage(100 * np.eye(6)[planted] + rng.normal(0, 0.1, (600, 6)))
    model = KMeans(6, init=init, random_state=0).fit(X)
    assert len(set(zip(planted, model.labels_, strict=True))) == len(set(model.labels_)) == 6


@each_seeding
def test_rows_are_distinct_and_the_same_on_any_number_of_threads(init):
    X = reference.blobs(np.random.default_rng(1), 20_000, 8)
    rows = seed_rows(init, X, 5)
    assert len(set(rows)) == 5
    np.testing.assert_array_equal(rows, seed_rows(init, X, 5, threads=3))


@each_seeding
@pytest.mark.parametrize(("distinct", "k"), [(1, 1), (1, 4), (3, 5), (5, 5), (9, 1), (9, 8)])
def test_few_distinct_rows_and_rows_without_weight(init, distinct, k):
    X = np.append(np.arange(30.0) % distinct, [1e6, -1e6])[:, None]
    rows = seed_rows(init, X, k, np.append(np.ones(30), [0, 0]))
    assert len(rows) == k
    assert rows.max() < 30
    assert len(np.unique(X[rows])) == min(distinct, k)


@each_seeding
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN at row 7"), (1e200, "overflow")])
def test_bad_values_are_named(init, value, message):
    X = np.random.default_rng(0).normal(size=(50, 2))
    X[7, 1] = value
    with pytest.raises(ValueError, match=message):
        seed_rows(init, X, 3)


def test_local_search_makes_the_swaps_that_brute_force_does():
    data = np.random.default_rng(2)
    X, weights, rng = data.normal(size=(150, 3)), data.random(150), np.random.RandomState(0)
    start = SEEDINGS["vanilla"](shard_of(X, weights), 7, rng)
    rows = start
    for _ in range(60):
        masses = (weights * reference.squared_distances(X, X[rows]).min(axis=1)).cumsum()
        drawn = masses.searchsorted(rng.random_sample() * masses[-1])
        choices = [rows] + [np.where(np.arange(7) == j, drawn, rows) for j in range(7)]
        rows = min(choices, key=lambda choice: reference.cost(X, X[choice], weights))
    assert (rows != start).sum() > 3
    found = local_search(shard_of(X, weights), 7, np.random.RandomState(0), steps=60)
    np.testing.assert_array_equal(found, rows)


def test_a_pool_weighs_each_row_by_those_nearest_to_it():
    rng = np.random.default_rng(3)
    X, weights = rng.normal(size=(200, 3)), rng.random(200)
    X[100:] = X[:100]
    coverage = shard_of(X, weights).coverage(0.5)
    coverage.take_by_chance(150, np.random.RandomState(0))
    ids, held = coverage.pool()
    assert len(ids) == len(np.unique(X[coverage.chosen], axis=0)) < len(coverage.chosen)
    nearest = reference.squared_distances(X, X[ids]).argmin(axis=1)
    np.testing.assert_allclose(held, np.bincount(nearest, weights))


def full_program(costs, k):
    """The value of the linear program with a variable for each client and site."""
    n = len(costs)
    served = sparse.hstack([sparse.kron(sparse.eye(n), np.ones((1, n))), np.zeros((n, n))])
    opened = sparse.hstack([sparse.eye(n * n), -sparse.kron(np.ones((n, 1)), sparse.eye(n))])
    budget = np.append(np.zeros(n * n), np.ones(n))[None]
    limits = sparse.vstack([opened, budget]), np.append(np.zeros(n * n), k)
    return optimize.linprog(np.append(costs, np.zeros(n)), *limits, served, np.ones(n), (0, 1)).fun


def test_selection_solves_the_full_program_and_is_best_when_that_is_whole():
    whole = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(16, 3))
        costs = reference.squared_distances(X, X / np.linalg.norm(X, axis=1)[:, None])
        found = select(costs, np.arange(3))
        subsets = [list(sites) for sites in itertools.combinations(range(16), 3)]
        best = costs[:, subsets].min(axis=2).sum(axis=0).min()
        assert found.cost == pytest.approx(costs[:, found.sites].min(axis=1).sum())
        assert found.bound == pytest.approx(full_program(costs, 3), rel=1e-5)
        whole.append(found.bound > best * (1 - 1e-6))
        assert found.cost <= best * (1 + 1e-9 if whole[-1] else 1.1)
    assert any(whole)
    assert not all(whole)


def test_the_linear_program_refuses_a_large_k():
    with pytest.raises(ValueError, match="limited to 256 clusters"):
        KMeans(300, init="oversample-lp").fit(np.arange(800.0).reshape(400, 2))
