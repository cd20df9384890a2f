"""The cosine metric, against plain NumPy on a normalised copy."""

import tracemalloc

import numpy as np
import pytest
import reference
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from suremeans import KMeans
from suremeans.algorithms.seeding import SEEDINGS
from suremeans.backends.cpu.build import METRICS

STORES = {"dense": np.asarray, "sparse": sparse.csr_array}
each_store = pytest.mark.parametrize("store", STORES.values(), ids=STORES)


def cosine(k, **options):
    return KMeans(k, metric="cosine", random_state=0, **options)


def directions(n, d=19, seed=0):
    rng = np.random.default_rng(seed)
    return reference.blobs(rng, n, d, spread=2) * rng.lognormal(size=(n, 1))


def unit(X):
    X = reference.dense(X)
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def assert_consistent(model, X, weights=None, error=1e-12):
    centers, labels = model.cluster_centers_, model.labels_
    np.testing.assert_allclose(np.linalg.norm(centers, axis=1), 1, rtol=error)
    distances = 1 - unit(X) @ centers.T
    least = distances.min(axis=1)
    np.testing.assert_allclose(distances[np.arange(len(labels)), labels], least, atol=error)
    np.testing.assert_allclose(model.transform(X), distances, atol=error)
    np.testing.assert_array_equal(model.predict(X), labels)
    np.testing.assert_array_equal(model.predict(X[3::7]), labels[3::7])
    loss = least.sum() if weights is None else least @ weights
    assert model.inertia_ == pytest.approx(loss, rel=error, abs=error * len(labels))
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_, rel=1e-12)


@each_store
@pytest.mark.parametrize("init", SEEDINGS)
@pytest.mark.parametrize("effort", ["textbook", "auto"])
def test_a_converged_centre_is_the_direction_of_its_rows(store, init, effort):
    X, weights = directions(700), np.random.default_rng(1).integers(4, size=700) / 3
    X[::50] = 0
    model = cosine(7, init=init, n_init=1, effort=effort, tol=0)
    model.fit(store(X), sample_weight=weights)
    assert_consistent(model, store(X), weights)
    sums = (np.eye(7)[model.labels_].T * weights) @ unit(X)
    np.testing.assert_allclose(model.cluster_centers_, unit(sums), atol=1e-12)
    assert not model.labels_[::50].any()
    assert (model.transform(store(X))[::50] == 1).all()


@pytest.mark.parametrize(
    "convert",
    [
        np.float32,
        np.float16,
        np.int8,
        np.asfortranarray,
        lambda X: unit(X).astype(np.float32),
        lambda X: sparse.csr_array(X.astype(np.int64)),
        lambda X: sparse.csr_array(unit(X).astype(np.float32)),
    ],
)
def test_types_and_layouts(convert):
    X = convert(directions(16_000).clip(-99, 99))
    assert_consistent(cosine(9).fit(X), X, error=2e-6)


@pytest.mark.parametrize(("n", "d", "k"), [(40_000, 3, 6), (3000, 130, 70), (8200, 20, 2048)])
def test_cells_byte_screens_and_two_levels(n, d, k):
    X = directions(n, d).astype(np.float32)
    X[::999] = 0
    one, three = (cosine(k, n_threads=count, effort=3).fit(X) for count in (1, 3))
    np.testing.assert_array_equal(one.cluster_centers_, three.cluster_centers_)
    assert_consistent(one, X, error=2e-6)


@each_store
def test_zero_rows_add_their_weight_and_move_nothing(store):
    X = directions(300)
    padded, weights = np.r_[np.zeros((900, 19)), X], np.r_[np.full(900, 2.0), np.ones(300)]
    plain = cosine(4, init=X[:4]).fit(store(X))
    model = cosine(4, init=X[:4]).fit(store(padded), sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, plain.cluster_centers_, atol=1e-15)
    assert model.inertia_ == pytest.approx(plain.inertia_ + 1800)
    assert weights[0] == 2
    assert model.score(store(padded[:5])) == -5


@each_store
@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 124), (np.float64, 1020)])
def test_the_length_of_a_row_does_not_matter(store, dtype, reach):
    rng = np.random.default_rng(0)
    X = rng.integers(-7, 8, (400, 19)).astype(dtype)
    powers = np.linspace(-reach - 20, reach, 400).astype(int)[:, None]  # the least are subnormal
    plain, model = (cosine(5, init=X[:5]).fit(store(Y)) for Y in (X, np.ldexp(X, powers)))
    np.testing.assert_array_equal(model.labels_, plain.labels_)
    assert model.inertia_ == pytest.approx(plain.inertia_, rel=10 * float(np.finfo(dtype).eps))


@each_store
def test_transform_is_accurate_near_a_centre(store):
    model = cosine(2, init=np.eye(2)).fit(np.eye(2))
    distances = model.transform(store(np.array([[5, 5e-10], [3, 0], [-2, 0]])))
    np.testing.assert_allclose(distances[:, 0], [5e-21, 0, 2], rtol=1e-9)


@each_store
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_non_finite_value_is_named_with_its_place(store, value, word):
    X = directions(9000)
    fitted = cosine(3, effort=1).fit(X)
    X[7654], X[8999, 2] = 0, np.nan
    X[7654, 11] = value
    for call in cosine(3).fit, fitted.predict, fitted.transform, fitted.score:
        with pytest.raises(ValueError, match=f"{word} at row 7654, column 11"):
            call(store(X))


@each_store
def test_a_mean_of_zero_and_a_start_of_zero_become_directions(store):
    X = np.r_[np.eye(4), -np.eye(4)]
    model = cosine(1).fit(store(X))
    assert_consistent(model, store(X))
    assert model.inertia_ == pytest.approx(8)
    X = store(directions(99))
    assert_consistent(cosine(3, init=np.zeros((3, 19))).fit(X), X)


@each_store
@pytest.mark.parametrize("d", [1, 3])
def test_only_zero_rows_are_refused(store, d):
    for options in {}, {"init": np.ones((2, d))}, {"init": "random", "effort": "textbook"}:
        with pytest.raises(ValueError, match="no direction"):
            cosine(2, **options).fit(store(np.zeros((9, d))))


@each_store
def test_one_column(store):
    X = store(np.array([[49.0], [-1e-9], [0], [-3], [-7], [0.1], [-5]]))
    for k, centers, loss in (1, [-1], 5), (2, [-1, 1], 1):
        model = cosine(k).fit(X)
        assert (model.cluster_centers_.ravel().tolist(), model.inertia_) == (centers, loss)
        assert_consistent(model, X)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_fewer_directions_than_clusters(dtype):
    X = (2 ** np.arange(6)[:, None, None] * [[1, 2, 4], [7, 3, 0]]).reshape(-1, 3).astype(dtype)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = cosine(5).fit(X)
    assert model.n_iter_ < 5
    assert_consistent(model, X, error=2e-7)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_directions_that_differ_only_by_rounding(dtype):
    X = (np.arange(1, 35)[:, None, None] * [[1, 2, 4], [7, 3, 0]]).reshape(-1, 3).astype(dtype)
    for k in 3, 9, 40:
        model = cosine(k).fit(X)
        assert model.n_iter_ < 20
        assert_consistent(model, X, error=5e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_has_the_same_bits_whatever_comes_with_it(dtype):
    X = directions(600).astype(dtype)
    X[:300] = unit(X[:300])
    model = cosine(5).fit(X)
    together = model.transform(X)
    np.testing.assert_array_equal(model.transform(X[:300]), together[:300])
    np.testing.assert_array_equal(model.transform(np.r_[X, 0 * X[:1]])[:-1], together)


def test_a_list_of_arrays_with_blocks_of_zeros():
    X = np.r_[np.zeros((500, 19)), directions(3000), np.zeros((500, 19))]
    parts = np.split(X, [500, 2000, 3500])
    whole, model = (cosine(5, init=X[500:505], tol=0).fit(rows) for rows in (X, parts))
    np.testing.assert_allclose(model.cluster_centers_, whole.cluster_centers_, atol=1e-14)
    np.testing.assert_array_equal(model.transform(parts), model.transform(X))
    assert_consistent(model, X)
    assert_consistent(cosine(5).fit(parts), X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 19, 300_001])
def test_projecting_twice_changes_nothing(dtype, d):
    project = METRICS["cosine"].project
    centers = np.r_[directions(3, d), np.zeros((1, d)), np.full((1, d), 0.1)].astype(dtype)
    once = project(centers)
    assert project(once) is once
    np.testing.assert_allclose(once[:3], unit(centers[:3]), rtol=1e3 * np.finfo(dtype).eps)


@each_store
def test_no_normalised_copy_is_made(store):
    X = store(directions(40_000, 64))
    model = cosine(5, effort=1, max_iter=2, n_threads=1).fit(X)
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 64 * 8 / 2
