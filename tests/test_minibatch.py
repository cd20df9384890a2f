"""MiniBatchKMeans on streams that are hard for running means, and on bad batches."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from suremeans import MiniBatchKMeans


def groups(k=12, each=200, d=6):
    """Rows in the order of their well-separated groups, and the cost of those groups."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(k, each, d))
    return (30 * rng.normal(size=(k, 1, d)) + noise).reshape(-1, d), noise.var(1).sum() * each


def shuffled(X):
    return np.random.default_rng(1).permutation(X)


def cost(X, model):
    return cdist(X, model.cluster_centers_, "sqeuclidean").min(axis=1).sum()


def streamed(X, k, size, model=None, **options):
    model = model or MiniBatchKMeans(k, random_state=0, **options)
    first = size if hasattr(model, "n_steps_") else max(k, size)
    model.partial_fit(X[:first])
    for start in range(first, X.shape[0], size):
        model.partial_fit(X[start : start + size])
    return model


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_without_reassignment_each_step_is_scikit_learns(storage):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(600, 21)), rng.random(600)
    options = {"init": X[:7], "reassignment_ratio": 0}
    ours, theirs = MiniBatchKMeans(7, **options), sklearn.cluster.MiniBatchKMeans(7, **options)
    for ids in np.split(np.arange(600), [50, 53, 300]):
        for model in ours, theirs:
            model.partial_fit(storage(X[ids]), sample_weight=weights[ids])
        assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
        assert_array_equal(ours.labels_, theirs.labels_)
        assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.n_steps_ == 4


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("k", "size"), [(12, 5), (12, 64), (12, 900), (60, 500)])
def test_sorted_batches_find_every_group(k, size, storage):
    X, best = groups(k)
    assert cost(X, streamed(storage(X), k, size)) < 1.1 * best


def test_a_first_batch_of_equal_rows_does_no_lasting_harm():
    X, best = groups()
    assert cost(X, streamed(np.r_[X[[0] * 64], shuffled(X)], 12, 64)) < 1.1 * best


def test_a_small_distant_group_gets_a_centre():
    X = np.random.default_rng(0).normal(size=(50_000, 6))
    X[45_000:45_002] += 1000
    for model in streamed(X, 5, 1000), MiniBatchKMeans(5, batch_size=64, random_state=0).fit(X):
        assert cost(X[45_000:45_002], model) < 100


def test_labels_are_exact_far_from_zero():
    X, best = groups()
    X = shuffled(X) + 1e9
    model = streamed(X, 12, 100)
    assert_array_equal(model.labels_, cdist(X[-100:], model.cluster_centers_).argmin(axis=1))
    assert model.inertia_ == pytest.approx(cost(X[-100:], model))
    assert cost(X, model) < 1.1 * best


def test_threads_do_not_change_the_bits():
    X, _ = groups(60, 200, 100)
    one, three = (streamed(X, 70, 4000, n_threads=count) for count in (1, 3))
    assert_array_equal(one.cluster_centers_, three.cluster_centers_)


def test_weights_keep_their_scale_across_batches():
    model = MiniBatchKMeans(1)
    for value, weight in (7, 1e-40), (0, 1e30), (4, 3e30), (9, 1), (8, 1e30):
        model.partial_fit([[value, 0.0]], sample_weight=[weight])
    assert_allclose(model.cluster_centers_, [[4, 0]])


@pytest.mark.parametrize(
    ("batch", "weights", "message"),
    [
        (np.r_[np.ones((3, 6)), np.full((1, 6), np.nan)], None, "NaN at row 3"),
        (np.ones((4, 5)), None, "5 features"),
        (np.full((4, 6), 1e200), None, "overflow"),
        (np.ones((2, 6)), [1, -1], "negative"),
    ],
)
def test_a_bad_batch_leaves_the_model_as_it_was(batch, weights, message):
    model = streamed(groups()[0], 12, 600)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(batch, sample_weight=weights)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_nan_in_the_first_rows_is_placed_and_nothing_is_fitted(method):
    X, _ = groups()
    X[2000:, 3] = np.nan
    model = MiniBatchKMeans(3, batch_size=50, random_state=0)
    with pytest.raises(ValueError, match="row 2000, column 3"):
        getattr(model, method)(X)
    assert not [name for name in vars(model) if name.endswith("_")]


def test_a_model_pickled_in_mid_stream_goes_on_alike(tmp_path):
    X, best = groups()
    model = streamed(X[:1200], 12, 100)
    joblib.dump(model, tmp_path / "model")
    copy, mapped = pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", "r")
    for each in model, copy, mapped:
        streamed(X[1200:], 12, 100, each)
    assert_array_equal(copy.cluster_centers_, model.cluster_centers_)
    assert cost(X, mapped) < 1.1 * best


def test_partial_fit_goes_on_from_fit_and_from_edited_centres():
    model = MiniBatchKMeans(1).fit([[0.0, 0], [2, 0]]).partial_fit([[4.0, 0]])
    assert_allclose(model.cluster_centers_, [[2, 0]])
    model.cluster_centers_[0, 1] = 4
    assert_allclose(model.partial_fit([[2.0, 0]]).cluster_centers_, [[2, 3]])


def test_frames_must_keep_their_columns():
    frame = pd.DataFrame(groups()[0], columns=list("abcdef"))
    model = streamed(frame, 12, 600)
    assert model.feature_names_in_.tolist() == list("abcdef")
    with pytest.raises(ValueError, match="feature names"):
        model.partial_fit(frame[list("bacdef")])


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_cosine_ignores_lengths_and_zero_rows(storage):
    X, _ = groups()
    X *= np.random.default_rng(0).lognormal(size=(len(X), 1))
    rows = storage(np.r_[X[:1200], np.zeros((100, 6)), X[1200:]])
    fitted = MiniBatchKMeans(12, metric="cosine", random_state=0).fit(rows)
    for model in fitted, streamed(rows, 12, 100, metric="cosine"):
        assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
        losses = cdist(X, model.cluster_centers_, "cosine").min(axis=1)
        assert losses.mean() < 0.002
    assert model.inertia_ == pytest.approx(losses[-100:].sum())


def test_fit_takes_a_list_of_arrays():
    X, best = groups()
    model = MiniBatchKMeans(12, random_state=0).fit(np.split(X, 3))
    assert model.inertia_ == pytest.approx(best)
    assert_array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sums_that_would_overflow_are_refused(method):
    X = np.full((40, 2), 1e308)
    with pytest.raises(ValueError, match="Divide X by a constant"):
        getattr(MiniBatchKMeans(2, init=X[:2], batch_size=10), method)(X)
