"""Fits on a real cluster of worker processes, on loopback."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
from distributed import Client, LocalCluster

from suremeans import KMeans

X = reference.blobs(np.random.default_rng(0), 150_000, 6, 40, dtype=np.float32)
X = X[X[:, 0].argsort()]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "8s"}),  # spent on a dead worker
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    with client.as_current():
        yield client


def uniform():
    return da.random.default_rng(0).random((200_000, 6), np.float32, chunks=(20_000, 6))


def test_a_fit_matches_the_resident_one_and_is_lazy(on_cluster):
    rows = da.from_array(X, chunks=(17_000, 4))
    model = KMeans(12, random_state=0).fit(rows)
    assert model.inertia_ < 1.01 * KMeans(12, random_state=0).fit(X).inertia_
    lazy = model.labels_, model.predict(rows), model.transform(rows)
    assert all(isinstance(result, da.Array) for result in lazy)
    labels, predicted, distances = da.compute(*lazy)
    reference.assert_nearest(X, model.cluster_centers_, labels)
    np.testing.assert_array_equal(predicted, labels)
    np.testing.assert_allclose(distances, model.transform(X), rtol=1e-6)
    assert -model.score(rows) == model.inertia_
    assert model.inertia_ == pytest.approx(reference.cost(X, model.cluster_centers_))


def test_a_killed_worker_does_not_change_the_answer(on_cluster):
    expected = KMeans(12, random_state=0, tol=0).fit(uniform())
    victim = min(on_cluster.run(os.getpid).values())

    def kill(event):
        if event.stage == "lloyd" and event.iteration == 1:
            os.kill(victim, signal.SIGKILL)

    model = KMeans(12, random_state=0, tol=0, callback=kill).fit(uniform())
    assert victim not in on_cluster.run(os.getpid).values()
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.inertia_ == expected.inertia_


def test_a_frame_with_weights_and_empty_partitions():
    frame = pd.DataFrame(X[::20], columns=list("abcdef")).assign(w=lambda f: f.index % 3)
    frame["f"] = frame["f"].round().astype("Int64")
    kept, lazy = frame[frame.a > 0], dd.from_pandas(frame, npartitions=12)
    lazy = lazy[lazy.a > 0]
    options = {"init": X[-4:], "tol": 0}
    model = KMeans(4, **options).fit(lazy.drop(columns="w"), sample_weight=lazy.w)
    expected = KMeans(4, **options).fit(kept.drop(columns="w"), sample_weight=kept.w)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert model.feature_names_in_.tolist() == list("abcdef")
    labelled = lazy.assign(cluster=model.predict(lazy.drop(columns="w")))
    np.testing.assert_array_equal(labelled.cluster.compute(), expected.labels_)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(lazy[list("bacdef")])


def test_weights_stay_with_their_rows_after_a_merge(on_cluster):
    frame = pd.DataFrame(X[::500, :2], columns=["a", "b"]).reset_index()
    weights = frame.assign(w=np.exp(frame.a.rank() / 50))[["index", "w"]]
    lazy = dd.from_pandas(frame, 4).merge(dd.from_pandas(weights, 3), on="index")
    model = KMeans(1).fit(lazy[["a", "b"]], sample_weight=lazy.w)
    expected = np.average(X[::500, :2], 0, weights.w)
    np.testing.assert_allclose(model.cluster_centers_[0], expected, rtol=1e-5)


def test_cosine_with_a_series_of_weights():
    rows, weights = X[::50], pd.Series(np.arange(3000) % 3)
    model = KMeans(4, init=rows[:4], tol=0, metric="cosine")
    expected = model.fit(rows, sample_weight=weights).inertia_
    found = model.fit(da.from_array(rows, chunks=1000), sample_weight=weights).inertia_
    assert found == pytest.approx(expected)


def test_bad_input_is_named(on_cluster):
    rows = X[:9000].copy()
    rows[7654, 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7654, column 2"):
        KMeans(3).fit(da.from_array(rows, chunks=1000))
    good = da.from_array(X[:9000], chunks=1000)
    with pytest.raises(ValueError, match="negative value at row 5000"):
        KMeans(3).fit(good, sample_weight=np.where(np.arange(9000) == 5000, -1, 1))
    with pytest.raises(ValueError, match="non-zero"):
        KMeans(3, init=X[:3]).fit(good, sample_weight=0)
    with pytest.raises(ValueError, match="Column 'b' holds"):
        KMeans(1).fit(dd.from_pandas(pd.DataFrame({"a": [1], "b": ["x"]})))
    with pytest.raises(ValueError, match="n_samples=0"):
        KMeans(3).fit(good[good[:, 0] > 1e9])
