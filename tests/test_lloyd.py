"""The fit from given centres, and what is promised on awkward data."""

import math

import numpy as np
import pytest
import reference
import sklearn.cluster
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from suremeans import KMeans, k_means

both_storages = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@both_storages
@pytest.mark.parametrize(
    ("n", "d", "k"), [(300, 1, 4), (5000, 2, 30), (999, 19, 7), (3000, 70, 80)]
)
@pytest.mark.parametrize("max_iter", [1, 4, 300])
def test_agrees_with_scikit_learn_from_the_same_start(rng, store, n, d, k, max_iter):
    X, weights = reference.blobs(rng, n, d), rng.random(n)
    options = {"init": X[:k], "n_init": 1, "tol": 0, "max_iter": max_iter}
    ours = KMeans(k, **options).fit(store(X), sample_weight=weights)
    theirs = sklearn.cluster.KMeans(k, **options).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert ours.n_iter_ == theirs.n_iter_
    reference.assert_consistent(ours, store(X), weights)


AWKWARD = {
    "map coordinates": lambda r: ([48.85, 2.35] + 1e-3 * r.normal(size=(3000, 2))).astype("f4"),
    "float32 timestamps": lambda r: (1.7e9 + 5e3 * r.normal(size=(3000, 2))).astype("f4"),
    "float64 timestamps": lambda r: 1.7e15 + 50 * r.normal(size=(3000, 2)),
    "far groups": lambda r: r.choice([-1e11, 0, 1e11], (3000, 1)) + r.normal(size=(3000, 19)),
    "wild columns": lambda r: r.normal(size=(3000, 19)) * np.logspace(-9, 9, 19),
    "huge float32": lambda r: (1e30 * r.normal(size=(3000, 2))).astype("f4"),
    "tiny float32": lambda r: (1e-30 * r.normal(size=(3000, 2))).astype("f4"),
    "huge": lambda r: 1e140 * r.normal(size=(3000, 2)),
    "tiny": lambda r: 1e-120 * r.normal(size=(3000, 2)),
    "stamps beside flags": lambda r: np.c_[
        np.full((3000, 2), [1.7e18, 1.3e18]), r.random((3000, 17)) < 0.2
    ],
}


@both_storages
@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("max_iter", [1, 300])
def test_exact_on_awkward_data(rng, store, name, max_iter):
    X = AWKWARD[name](rng)
    model = KMeans(12, random_state=0, max_iter=max_iter).fit(store(X))
    reference.assert_consistent(model, store(X))
    assert len(set(model.labels_)) == 12
    expected = np.sqrt(reference.squared_distances(X, model.cluster_centers_))
    rtol = 1e-5 if X.dtype == np.float32 else 1e-10
    np.testing.assert_allclose(model.transform(store(X)), expected, rtol=rtol)


def test_the_mean_of_millions_of_rows_is_correctly_rounded(rng):
    X = 1e9 + rng.random((2_000_000, 1))
    center = KMeans(1, init=X[:1]).fit(X).cluster_centers_[0, 0]
    assert center == 1e9 + math.fsum(X[:, 0] - 1e9) / len(X)


def test_outliers_leave_no_trace_in_the_cluster_they_pass_through(rng):
    X = np.r_[rng.random((500, 2)), [[1e100, 1], [1e60, 1], [1e30, 1]]]
    start = [[0.5, 0.5], [0.1, 0.1], [0.2, 0.1], [0.1, 0.2]]
    model = KMeans(4, init=start, tol=0).fit(X)
    expected = reference.means(X, model.labels_, model.cluster_centers_)
    np.testing.assert_allclose(model.cluster_centers_, expected, rtol=1e-15)


def test_a_small_column_decides_beside_a_huge_one():
    model = KMeans(2, init=[[0, 0], [0, 1e-3]]).fit([[0, 0], [0, 1e-3]])
    rows = [[1e12, 4e-4], [1e12, 6e-4], [1e300, 6e-4], [0, 1e300], [0, 5e-4]]
    assert model.predict(rows)[[0, 1, 3, 4]].tolist() == [0, 1, 1, 0]


@both_storages
@pytest.mark.parametrize(
    ("scale", "cause"), [(1e170, "overflow"), (1e307, "overflow"), (1e-170, "underflow")]
)
@pytest.mark.parametrize("given", [False, True])
def test_squares_out_of_range_are_refused(rng, store, scale, cause, given):
    X = rng.normal(size=(200, 2)) * scale
    with pytest.raises(ValueError, match=cause):
        KMeans(3, init=X[:3] if given else "k-means++", random_state=0).fit(store(X))


@pytest.mark.parametrize("outlier", [1e5, 1e12])
def test_an_outlier_does_not_stop_the_fit_early(rng, outlier):
    X = np.r_[rng.random((20_000, 2)), [[outlier, 0]]]
    start = X[:8] * 0.1
    costs = []
    for tol in (1e-4, 0):
        model = KMeans(8, init=start, tol=tol).fit(X)
        costs.append(-model.score(X[:-1]))
    assert costs[0] <= costs[1] * 1.002


@both_storages
@pytest.mark.parametrize("init", ["k-means++", "random", "given"])
def test_rows_of_weight_zero_have_no_influence(rng, store, init):
    X = reference.blobs(rng, 900, 2)
    junk = rng.normal(size=(1500, 2)) * 10.0 ** rng.integers(-3, 300, size=(1500, 1))
    weights = rng.permutation(np.r_[np.ones(900), np.zeros(1500)])
    mixed = np.empty((2400, 2))
    mixed[weights > 0], mixed[weights == 0] = X, junk
    options = {"init": X[:6] if init == "given" else init, "random_state": 0}
    clean = KMeans(6, **options).fit(store(X))
    model = KMeans(6, **options).fit(store(mixed), sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, clean.cluster_centers_, rtol=1e-14)
    assert model.inertia_ == pytest.approx(clean.inertia_, rel=1e-13)


@both_storages
@pytest.mark.parametrize("far_start", [False, True])
def test_whole_weights_equal_repeated_rows(rng, store, far_start):
    X, counts = reference.blobs(rng, 2000, 2), rng.integers(0, 5, size=2000)
    start = X[:9] + 100 * far_start
    weighted = KMeans(9, init=start, tol=1e-2).fit(store(X), sample_weight=counts)
    repeated = KMeans(9, init=start, tol=1e-2).fit(store(X.repeat(counts, axis=0)))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-15)
    assert weighted.n_iter_ == repeated.n_iter_


@pytest.mark.parametrize("unit", [1e-300, 1e290])
def test_the_scale_of_the_weights_changes_only_the_cost(rng, unit):
    X, weights = reference.blobs(rng, 600, 2), rng.random(600)
    plain = KMeans(4, random_state=0).fit(X, sample_weight=weights)
    scaled = KMeans(4, random_state=0).fit(X, sample_weight=weights * unit)
    np.testing.assert_array_equal(plain.labels_, scaled.labels_)
    assert scaled.inertia_ / unit == pytest.approx(plain.inertia_)


@both_storages
@pytest.mark.parametrize("max_iter", [1, 300])
def test_no_cluster_ends_empty(rng, store, max_iter):
    X = rng.normal(size=(40, 2))[rng.integers(40, size=900)]
    model = KMeans(40, init=np.full((40, 2), 50.0), max_iter=max_iter).fit(store(X))
    assert len(set(model.labels_)) == 40
    assert model.inertia_ == 0


@both_storages
@pytest.mark.parametrize("init", ["k-means++", "random", "given"])
@pytest.mark.parametrize("distinct", [1, 5])
def test_fewer_distinct_rows_than_clusters(rng, store, init, distinct):
    X = (rng.random((distinct, 2)) * (rng.random((distinct, 2)) < 0.8))[np.arange(700) % distinct]
    model = KMeans(8, init=rng.random((8, 2)) if init == "given" else init, random_state=0)
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({distinct}\)"):
        model.fit(store(X), sample_weight=rng.random(700))
    assert model.inertia_ == 0
    assert np.isfinite(model.cluster_centers_).all()


@pytest.mark.parametrize("n", [1, 2, 65, 600])
def test_one_cluster_and_one_for_each_row(rng, n):
    X = rng.normal(size=(n, 2))
    np.testing.assert_allclose(k_means(X, 1)[0], X.mean(axis=0, keepdims=True))
    centers, labels, cost = k_means(X, n)
    np.testing.assert_array_equal(centers[labels], X)
    assert cost == 0


@pytest.mark.parametrize(("d", "k"), [(2, 7), (70, 80)])
def test_clusters_are_numbered_by_falling_weight_even_with_ties(d, k):
    for seed in range(12):
        X = np.random.default_rng(seed).integers(0, 4 if d == 2 else 2, size=(120, d)).astype(float)
        X = X if d == 2 else np.tile(X[:, :8], 9)[:, :d].repeat(9, axis=0)
        model = KMeans(k, random_state=seed, tol=0).fit(X)
        assert (np.diff(np.bincount(model.labels_)) <= 0).all()
        np.testing.assert_array_equal(model.predict(X), model.labels_)
        expected = reference.means(X, model.labels_, model.cluster_centers_)
        np.testing.assert_allclose(model.cluster_centers_, expected, atol=1e-15)


def test_equal_solutions_get_equal_labels(rng):
    X = np.repeat([[5, -3], [-5, 3], [-5, -3], [0, 9]], 30, axis=0) + 0.1 * rng.normal(
        size=(120, 2)
    )
    X[:, 0] = X[:, 0].round()
    for seed in range(5):
        assert KMeans(4, random_state=seed).fit_predict(X)[::30].tolist() == [3, 1, 0, 2]


def test_wide_sparse_sums_are_shared_out_by_cluster(rng):
    X = sparse.csr_array(rng.random((1500, 4000)) * (rng.random((1500, 4000)) < 0.03))
    start = X[:9].toarray()
    one, two = (KMeans(9, init=start, max_iter=4, n_threads=n).fit(X) for n in (1, 2))
    theirs = sklearn.cluster.KMeans(9, init=start, max_iter=4, tol=0).fit(X)
    np.testing.assert_array_equal(one.cluster_centers_, two.cluster_centers_)
    np.testing.assert_allclose(one.cluster_centers_, theirs.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("offset", [1e6, 1e7])
def test_float64_centres_label_float32_rows_far_from_zero(offset):
    X = np.random.default_rng(0).normal(size=(3000, 128)) + offset
    model, rounded = KMeans(50, random_state=0).fit(X), X.astype(np.float32)
    reference.assert_nearest(rounded, model.cluster_centers_, model.predict(rounded))


@pytest.mark.parametrize("d", [5, 128])
def test_rows_that_are_read_as_float32_get_float64_centres(d):
    X = (np.random.default_rng(0).normal(size=(5000, d)) + 1e7).astype(">f4")
    reference.assert_consistent(KMeans(50, random_state=0).fit(X), X)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_float16_directions_with_many_repeats():
    rng = np.random.default_rng(2)
    distinct = (rng.random((20, 768)) * 200).astype(np.float16)
    X = distinct[rng.choice(20, 2000, p=np.r_[180, np.ones(19)] / 199)]
    model = KMeans(32, metric="cosine", random_state=0).fit(X)
    assert model.labels_.min() >= 0
    assert model.inertia_ < 1e-9
