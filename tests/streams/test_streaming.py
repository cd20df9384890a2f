"""Fits that read a block at a time, against fits of the same rows in memory."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import reference
import sklearn.cluster
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from suremeans import KMeans, k_means
from suremeans.backends.memory import as_bytes
from suremeans.inputs.entry import Resources, open_points


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sorted_blobs(rng, n, d, k, dtype=np.float32):
    X = reference.blobs(rng, n, d, k)
    return X[X[:, 0].argsort()].astype(dtype)


def fitted_within(limit, X, k, weights=None, **options):
    model = KMeans(k, random_state=0, memory_limit=limit, max_iter=2, **options)
    model.fit(X, sample_weight=weights)  # compiles
    tracemalloc.start()
    model.fit(X, sample_weight=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= as_bytes(limit)
    return model


def cut(X, *ends):
    return [X[start:stop] for start, stop in zip((0, *ends), (*ends, None), strict=True)]


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("max_iter", [1, 300])
def test_lloyd_on_parts_is_lloyd(rng, store, max_iter):
    X, weights = reference.blobs(rng, 3000, 19), rng.random(3000)
    weights[100:700] = 0
    options = {"init": X[:7], "n_init": 1, "tol": 0, "max_iter": max_iter}
    parts = cut(store(X), 1, 100, 100, 700, 2222)
    ours = KMeans(7, **options).fit(parts, sample_weight=weights)
    theirs = sklearn.cluster.KMeans(7, **options).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert ours.score(parts, sample_weight=weights) == pytest.approx(-theirs.inertia_)
    np.testing.assert_allclose(ours.transform(parts), theirs.transform(X), atol=1e-6)
    np.testing.assert_array_equal(ours.predict(parts), theirs.labels_)


def test_empty_clusters_restart_as_they_do_in_memory(rng):
    X = reference.blobs(rng, 2000, 5)
    model = KMeans(6, init=np.vstack([X[:3], np.full((3, 5), 1e3)]), tol=0)
    whole = model.fit(X).cluster_centers_
    np.testing.assert_allclose(model.fit(cut(X, 500, 900)).cluster_centers_, whole, atol=1e-12)


@pytest.mark.parametrize("effort", ["textbook", 1, "auto", 5])
def test_sorted_rows_cost_what_they_do_in_memory(rng, effort):
    X = sorted_blobs(rng, 120_000, 6, 60)
    streamed = KMeans(20, random_state=0, effort=effort, memory_limit="7M").fit(X)
    reference.assert_consistent(streamed, X)
    assert (np.diff(np.bincount(streamed.labels_)) <= 0).all()
    margin = 1.01 if effort in ("auto", 5) else 1.1
    assert streamed.inertia_ < margin * KMeans(20, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("is_scattered", [False, True])
def test_a_few_distant_rows_get_a_centre(rng, is_scattered):
    X = sorted_blobs(rng, 200_000, 6, 8)
    far = rng.choice(len(X), 5) if is_scattered else np.arange(77_000, 77_005)
    X[far] += 1000
    for seed in range(4):
        model = KMeans(9, random_state=seed, memory_limit="6M").fit(X)
        assert set(np.flatnonzero(model.labels_ == 8)) == set(far)


def test_the_summary_is_unbiased(rng):
    X, centers = rng.lognormal(size=(20_000, 5)), rng.lognormal(size=(4, 5))
    points = open_points(cut(X, 30, 9000), None, "euclidean", Resources(), 4).points
    summaries = [points.summary(500, np.random.RandomState(seed)) for seed in range(60)]
    samples = [(rows.take(np.arange(rows.count)), rows.weights) for rows in summaries]
    assert max(len(rows) for rows, _ in samples) <= 503
    costs = [reference.cost(rows, centers, weights) for rows, weights in samples]
    assert np.mean(costs) == pytest.approx(reference.cost(X, centers), rel=0.01)


@pytest.mark.parametrize(
    ("n", "d", "k", "dtype", "limit"),
    [
        (3_000_000, 2, 5, np.float32, "6M"),
        (150_000, 70, 100, np.float16, "10M"),
        (150_000, 70, 10, np.uint8, "30M"),
        (20_000, 300, 300, np.float64, "20M"),
    ],
)
def test_a_memory_map_is_fitted_within_the_limit(rng, tmp_path, n, d, k, dtype, limit):
    np.save(tmp_path / "X.npy", (rng.random((n, d)) * 200).astype(dtype))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = fitted_within(limit, X, k)
    reference.assert_nearest(X[::97], model.cluster_centers_, model.labels_[::97])


@pytest.mark.parametrize("unit", [1, 1e30])
def test_weights_are_not_copied_whole(rng, unit):
    X, weights = rng.random((1_000_000, 2), np.float32), unit * rng.random(1_000_000, np.float32)
    model = fitted_within("6M", X, 3, weights)
    expected = reference.cost(X, model.cluster_centers_, weights.astype(float))
    assert model.inertia_ == pytest.approx(expected)
    model = fitted_within("6M", X, 3, 2 * unit)
    assert model.inertia_ == pytest.approx(2 * unit * reference.cost(X, model.cluster_centers_))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_few_long_sparse_rows_keep_to_the_limit(rng, is_shuffled):
    short = sparse.random_array((100_000, 1000), density=0.002, random_state=rng)
    X = sparse.vstack([sparse.csr_array(rng.random((1500, 1000))), short], format="csr")
    X = X[rng.permutation(X.shape[0])] if is_shuffled else X
    model = fitted_within("8M", X, 4)
    assert model.inertia_ < 1.01 * KMeans(4, random_state=0).fit(X).inertia_


def test_a_list_of_frames_is_read_in_place_and_by_name(rng):
    X = reference.blobs(rng, 200_000, 5)
    frame = pd.DataFrame(X, columns=list("abcde")).astype({"a": "f4"})
    model = fitted_within("6M", [frame, frame], 3)
    assert model.feature_names_in_.tolist() == list("abcde")
    labels = model.predict([frame[:50], frame[50:99][list("edcba")]])
    np.testing.assert_array_equal(labels, model.labels_[:99])
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict([frame[list("edcba")]])


def test_the_advice_for_size_limits_is_enough(rng):
    X = rng.random((30_000, 4), np.float32)
    with pytest.raises(ValueError, match="too low for size limits") as refusal:
        KMeans(10, size_max=3000, memory_limit="5M").fit(X)
    model = fitted_within(str(refusal.value).split()[-1][:-1], X, 10, size_max=3000)
    assert set(np.bincount(model.labels_)) == {3000}


@pytest.mark.parametrize("effort", [1, "textbook"])
@pytest.mark.parametrize("limit", ["1", "5M", "6M"])
def test_the_limit_that_a_refusal_names_is_enough(rng, effort, limit):
    parts = [rng.normal(size=(129, 1025))]
    with pytest.raises(ValueError, match="too low") as refusal:
        KMeans(32, effort=effort, memory_limit=limit).fit(parts)
    fitted_within(str(refusal.value).split()[-1][:-1], parts, 32, effort=effort)


def test_many_small_parts_keep_to_the_limit_and_far_rows_get_a_centre(rng):
    X = rng.standard_normal((800, 2, 2000), np.float32)
    X[77] += 100
    model = fitted_within("12M", list(X), 2, effort=1)
    assert np.flatnonzero(model.labels_).tolist() == [154, 155]


def test_the_summary_of_small_parts_is_unbiased(rng):
    X, centers = rng.lognormal(size=(600, 5)), rng.lognormal(size=(4, 5))
    points = open_points(np.split(X, 60), None, "euclidean", Resources(), 4).points
    summaries = [points.summary(40, np.random.RandomState(seed)) for seed in range(40)]
    assert np.mean([rows.count for rows in summaries]) == pytest.approx(40, rel=0.05)
    costs = [rows.cost(centers) for rows in summaries]
    assert np.mean(costs) == pytest.approx(reference.cost(X, centers), rel=0.1)


def test_a_summary_is_joined_within_the_limit(rng):
    fitted_within("20M", [rng.random((4000, 1000), np.float32)], 2, effort="textbook")


@pytest.mark.parametrize("dtype", ["f2", ">f8"])
def test_a_sparse_part_beside_one_of_a_type_that_scipy_lacks(rng, dtype):
    X = rng.integers(9, size=(3000, 300)).astype(float)
    model = fitted_within("12M", [sparse.csr_array(X[:99]), X[99:].astype(dtype)], 1)
    np.testing.assert_allclose(model.cluster_centers_[0], X.mean(0))


def test_a_mask_is_heeded_under_a_limit(rng):
    X = np.ma.masked_array(rng.random((90_000, 5)))
    X[80_123, 3] = np.ma.masked
    with pytest.raises(ValueError, match="NaN at row 80123, column 3"):
        KMeans(3, memory_limit="6M").fit(X)


def test_the_function_takes_the_options_of_the_estimator(rng):
    centers, labels, _ = k_means(rng.random((60, 3)), 3, metric="cosine", size_max=20)
    np.testing.assert_allclose(np.linalg.norm(centers, axis=1), 1)
    assert set(np.bincount(labels)) == {20}


def test_a_frame_keeps_its_names_under_a_limit(rng):
    frame = pd.DataFrame(reference.blobs(rng, 60_000, 5), columns=list("abcde"))
    model = KMeans(5, random_state=0, memory_limit="6M").fit(frame)
    assert model.feature_names_in_.tolist() == list("abcde")
    reference.assert_consistent(model, frame)


def test_threads_do_not_change_the_bits(rng):
    X = sorted_blobs(rng, 100_000, 6, 30)
    one, three = (KMeans(9, random_state=1, memory_limit="6M", n_threads=n).fit(X) for n in (1, 3))
    np.testing.assert_array_equal(one.cluster_centers_, three.cluster_centers_)
    assert one.inertia_ == three.inertia_


def test_few_distinct_rows_cost_nothing(rng):
    X = rng.normal(size=(3, 5))[rng.integers(3, size=80_000)]
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        assert KMeans(5, random_state=0, memory_limit="6M").fit(X).inertia_ == 0


def test_a_few_rows_with_all_the_weight_leave_no_cluster_empty(rng):
    X, weights = rng.normal(size=(80_000, 5)), np.full(80_000, 1e-12)
    weights[[5, 70_000]] = 1
    model = KMeans(6, random_state=0, memory_limit="6M").fit(X, sample_weight=weights)
    assert len(set(model.labels_)) == 6


def test_a_nan_is_reported_with_its_part_and_row(rng):
    X = reference.blobs(rng, 90_000, 5)
    X[80_123, 3] = np.nan
    with pytest.raises(ValueError, match="Input X contains NaN at row 80123, column 3"):
        KMeans(3, memory_limit="6M").fit(X)
    for model in KMeans(3), KMeans(3, init=X[:3]):
        with pytest.raises(ValueError, match=r"X\[1\] contains NaN at row 30123, column 3"):
            model.fit(cut(X, 50_000))
        assert not hasattr(model, "cluster_centers_")


@pytest.mark.parametrize(
    ("options", "parts", "message"),
    [
        ({}, [np.eye(4), np.eye(5)], r"X\[1\] has 5 columns.*X\[0\] has 4"),
        ({}, [np.eye(4)[:0]], "no rows"),
        ({}, [np.eye(4)[:1], np.eye(4)[:1]], "n_samples=2 should be >= n_clusters=3"),
        ({}, [np.eye(4), "x.npy"], "only arrays"),
        ({"memory_limit": "1M"}, [np.eye(4)], r"too low.*at least \d+M"),
        ({"memory_limit": "plenty"}, np.eye(4), "Expected a size"),
        ({"size_max": 2}, da.eye(4), "Size limits"),
        ({"init": lambda *_, **__: None}, [np.eye(4)], "callable init"),
    ],
)
def test_refusals(options, parts, message):
    with pytest.raises(ValueError, match=message):
        KMeans(3, **options).fit(parts)


def test_sizes():
    sizes = ["2G", "512 mb", "1.5GiB", "100", "64k", 1e6]
    assert list(map(as_bytes, sizes)) == [2**31, 2**29, 3 * 2**29, 100, 65536, 10**6]


def test_the_furthest_rows_do_not_hide_the_next_furthest(rng):
    X = rng.normal(size=(200_000, 6)).astype(np.float32)
    X[::20_000] += 1e9
    X[7::40_000] += 1e5
    X[9::40_000] -= 1e3
    for seed in range(4):
        model = KMeans(4, random_state=seed, memory_limit="5M").fit(X)
        assert np.bincount(model.labels_).tolist() == [199_980, 10, 5, 5]


@pytest.mark.parametrize("init", ["k-means++", "random", "k-means||"])
def test_fewer_weighted_rows_than_clusters(rng, init):
    X, weights = rng.normal(size=(900, 5)), np.arange(900) % 400 == 0
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = KMeans(6, init=init, random_state=0).fit(cut(X, 10, 20), sample_weight=weights)
    assert model.inertia_ == 0
