"""The promises of `certify`, against optima found by enumeration."""

import math

import numpy as np
import pytest
import reference
from scipy import sparse
from sklearn.datasets import load_digits, load_iris

from suremeans import KMeans, certify

IRIS_OPTIMA = {3: 78.851441426146, 5: 46.4461820512821}


def fitted(X, k, **options):
    return KMeans(k, effort=5, random_state=0).fit(X, **options).cluster_centers_


@pytest.mark.parametrize("seed", range(32))
def test_no_bound_exceeds_the_optimum(seed, tiny, optimum):
    X, weights, k = tiny(seed, d=[1, 2, 3, 4, 5, 7, 12, 40][seed % 8])
    centers = X[:k] + np.random.default_rng(seed).normal(size=X[:k].shape) * X.std() * (seed % 3)
    certificate = certify(X, centers, sample_weight=weights, time_limit=0.15)
    best = optimum(X, weights, k)
    assert 0 <= certificate.lower_bound <= best
    assert certificate.cost == pytest.approx(reference.cost(X, centers, weights), rel=1e-12)
    assert certificate.verify(X)


@pytest.mark.parametrize("d", [1, 2, 9])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float16, 1000), (np.int8, 90), (int, 2**50)])
def test_narrow_and_whole_numbers_with_k_near_n(d, dtype, offset, optimum):
    X = (np.random.default_rng(d).permutation(30)[: 3 * d].reshape(3, d) + offset).astype(dtype)
    X = np.vstack([X, X - 60, X[:1]])
    certificate = certify(X, X[:5], time_limit=0.15)
    assert 0 < certificate.lower_bound <= optimum(X, np.ones(7), 5)
    assert certificate.verify(X.astype(float))


@pytest.mark.parametrize("seed", range(4))
def test_weights_may_span_more_than_float32(seed, optimum):
    X, weights = np.random.default_rng(seed).normal(size=(6, 17)), 1e-11 ** np.arange(6)
    certificate = certify(X, X[:5] + 1e-3, sample_weight=weights, time_limit=0.15)
    assert certificate.lower_bound <= optimum(X, weights, 5)
    assert certificate.verify(X)


@pytest.mark.parametrize("k", IRIS_OPTIMA)
def test_iris_is_proved_optimal_even_from_poor_centres(k):
    X = load_iris().data
    certificate = certify(X, X[:k] + 100)
    assert certificate.method == "lagrangian"
    assert 0.9999 * IRIS_OPTIMA[k] < certificate.lower_bound <= IRIS_OPTIMA[k]
    assert certificate.gap == certificate.cost / certificate.lower_bound - 1


@pytest.mark.parametrize("far", [0, 1e9])
def test_one_column_is_exact(far):
    rng = np.random.default_rng(0)
    X, weights = rng.lognormal(size=(3000, 1)).round(3), rng.random(3000)
    X[:5] += far
    certificate = certify(X, fitted(X, 30, sample_weight=weights), sample_weight=weights)
    assert certificate.method == "exact"
    assert 0 < certificate.gap < 1e-8
    assert certificate.verify(X)


def many_rows(rng):
    X = reference.blobs(rng, 20_000, 2)
    X[0] = 1e9
    return X, 6


def nearly_flat(rng):
    return rng.random((400, 2)) @ rng.normal(size=(2, 20)) + 1e-3 * rng.normal(size=(400, 20)), 6


def digits(_):
    return load_digits().data[:300], 10


def sparse_rows(rng):
    return sparse.csr_array(np.maximum(rng.random((200, 500)) - 0.95, 0)), 4


def many_clusters(rng):
    return rng.normal(size=(900, 30)), 210


@pytest.mark.parametrize(
    ("make", "method", "seconds", "gap"),
    [
        (many_rows, "grid", 1, 0.05),
        (nearly_flat, "projection", 1, 0.02),
        (digits, "semidefinite", 0.1, 0.05),
        (sparse_rows, "semidefinite", 0.1, 0.05),
        (many_clusters, "pairs", 1, 0.3),
    ],
)
def test_each_kind_of_data_gets_its_method(make, method, seconds, gap):
    X, k = make(np.random.default_rng(0))
    certificate = certify(X, fitted(X, k), time_limit=seconds)
    assert certificate.method == method
    assert 0 < certificate.gap < gap
    assert certificate.verify(X)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_one_cluster_is_exact(storage):
    X = np.random.default_rng(0).normal(size=(50, 40))
    assert certify(storage(X), [X.mean(axis=0)]).gap < 1e-8


def test_one_cluster_of_very_wide_sparse_rows():
    n = 100_000  # as an array, 800 GB
    X = sparse.eye_array(n, 10 * n, format="csr")
    assert (n - 1) * (1 - 1e-8) < certify(X, np.zeros((1, 10 * n))).lower_bound <= n - 1


@pytest.mark.parametrize("d", [1, 2, 9])
def test_zero_cost_has_no_gap_and_zero_optimum_no_bound(d):
    X = np.repeat(np.arange(3.0 * d).reshape(3, d), 4, axis=0)
    perfect, poor = certify(X, X[::4]), certify(X, X[::4] + 0.5)
    assert (perfect.cost, perfect.lower_bound, perfect.gap) == (0, 0, 0)
    assert (poor.lower_bound, poor.gap) == (0, math.inf)
    assert perfect.verify(X)
    assert "No lower bound" in str(poor)
    assert certify(X[:2], X + 1).lower_bound == 0


@pytest.mark.parametrize(("scale", "weight"), [(1e-100, 1e30), (1e100, 1e-30)])
def test_units_do_not_matter(scale, weight):
    X = load_iris().data * scale
    certificate = certify(X, X[:3], sample_weight=weight)
    assert 0.9999 < certificate.lower_bound / (IRIS_OPTIMA[3] * scale**2 * weight) <= 1
    assert certificate.verify(X)


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize("seconds", [1e-9, 0.003, 0.03])
def test_running_out_of_time_leaves_a_valid_bound(d, seconds):
    X = reference.blobs(np.random.default_rng(0), 2000, d)
    certificate = certify(X, fitted(X, 5), time_limit=seconds)
    assert 0 <= certificate.lower_bound < certificate.cost
    assert certificate.verify(X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[0, 1], [np.nan, 2]]}, "NaN at row 1, column 0"),
        ({"X": [[0, 1], [1e200, 2]]}, "overflow"),
        ({"X": [0, 1]}, "2D array"),
        ({"centers": [[0, np.inf]]}, "centers contains infinity"),
        ({"centers": [[0, 1, 2]]}, "features of the data 2"),
        ({"sample_weight": [1, -1]}, "negative"),
        ({"sample_weight": [1]}, "one per row"),
        *(({"time_limit": bad}, "time_limit") for bad in (0, -1, math.nan, math.inf, "1", None)),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        certify(**{"X": [[0, 1], [2, 3]], "centers": [[0, 0]]} | change)
