"""Every way of storing the same numbers gives the same fit, and bad input names its fault."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from suremeans import KMeans, kmeans_plusplus

NAMES = [f"x{column}" for column in range(19)]


def small_integers(n):
    rng = np.random.default_rng(0)
    return np.maximum(reference.blobs(rng, n, 19) * 4, 0).round()


def unaligned(X):
    return np.frombuffer(b" " + X.tobytes(), offset=1).reshape(X.shape)


def wide_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


def unsorted(X):
    matrix = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((matrix.data, X.shape[1] - 1 - matrix.indices, matrix.indptr), X.shape)


def repeated_entries(X):
    matrix = unsorted(X)
    parts = np.repeat(matrix.data / 2, 2), np.repeat(matrix.indices, 2), matrix.indptr * 2
    return sparse.csr_array(parts, X.shape)


def mixed_pandas(X):
    return pd.DataFrame(X, columns=NAMES).astype(
        {"x0": "i8", "x1": "f4", "x2": "Int64", "x3": "u1"}
    )


def chunked_polars(X):
    frame = pl.DataFrame(X, schema=NAMES).cast({"x0": pl.Int64})
    return pl.concat([frame[:77], frame[77:200], frame[200:]], rechunk=False)


STORAGES = {
    "float16": lambda X: X.astype("f2"),
    "int64": lambda X: X.astype("i8"),
    "uint8": lambda X: X.astype("u1"),
    "big-endian": lambda X: X.astype(">f8"),
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: np.asfortranarray(X[::-1])[::-1],
    "unaligned": unaligned,
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "pandas": mixed_pandas,
    "polars": chunked_polars,
    "CSR matrix": sparse.csr_matrix,
    "CSC": sparse.csc_array,
    "integer CSR": lambda X: sparse.csr_array(X.astype("i8")),
    "64-bit indices": wide_indices,
    "unsorted": unsorted,
    "repeated entries": repeated_entries,
}


def contents(X):
    parts = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (np.asarray(X, float),)
    return [part.tobytes() for part in parts]


@pytest.mark.parametrize("name", STORAGES)
@pytest.mark.parametrize("n", [300, 15_000])
def test_storage_changes_nothing_and_is_not_changed(name, n):
    plain = small_integers(n)
    X = STORAGES[name](plain)
    before, options = contents(X), {"init": plain[:5], "max_iter": 5}
    expected, model = KMeans(5, **options).fit(plain), KMeans(5, **options).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(model.predict(X), expected.labels_, strict=True)
    np.testing.assert_allclose(model.transform(X), expected.transform(plain), rtol=1e-10)
    assert model.score(X) == pytest.approx(-expected.inertia_, rel=1e-12)
    seeds = [kmeans_plusplus(rows, 9, random_state=0) for rows in (X, plain)]
    np.testing.assert_array_equal(seeds[0][0], seeds[1][0], strict=True)
    assert contents(X) == before


def test_bool_and_memory_maps(tmp_path):
    X = small_integers(20_000) > 3
    np.save(tmp_path / "rows.npy", X.astype(np.float32))
    for rows, dtype in [(X, "f8"), (np.load(tmp_path / "rows.npy", mmap_mode="r"), "f4")]:
        model = KMeans(5, random_state=0).fit(rows)
        assert model.cluster_centers_.dtype == model.transform(rows).dtype == dtype
        reference.assert_consistent(model, rows)


@pytest.mark.parametrize("name", ["uint8", "Fortran", "pandas", "polars", "repeated entries"])
def test_the_data_is_never_copied_whole(name):
    plain = small_integers(150_000)
    X = STORAGES[name](plain)
    model = KMeans(5, random_state=0, effort=1, max_iter=2, n_threads=1).fit(X)
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < plain.nbytes / 2


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("row", [0, 7654])
def test_a_non_finite_value_is_named_with_its_place(store, value, word, row):
    X = small_integers(9000)
    fitted = KMeans(3, random_state=0).fit(store(X))
    X[row, 11] = X[8999, 2] = value
    fits = [KMeans(3, init=init).fit for init in ("k-means++", "random", X[1:4])]
    for call in [
        *fits,
        fitted.predict,
        fitted.transform,
        fitted.score,
        lambda X: kmeans_plusplus(X, 1),
    ]:
        with pytest.raises(ValueError, match=f"{word} at row {row}, column 11"):
            call(store(X))


@pytest.mark.parametrize("n", [10, 9000])
def test_missing_cells_and_masks_count_as_nan(n):
    X = small_integers(n)
    gap = np.zeros(X.shape, bool)
    gap[7, 2] = True
    frames = mixed_pandas(X).mask(gap), pl.DataFrame(np.where(gap, np.nan, X)).fill_nan(None)
    for rows in [*frames, np.ma.array(X, mask=gap)]:
        with pytest.raises(ValueError, match="NaN at row 7, column 2"):
            KMeans(3).fit(rows)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "negative value at row 1"),
        ([1, 1, np.nan], "NaN at row 2"),
        ([np.inf, 1, 1], "infinity at row 0"),
        ([0, 0, 0], "at least one non-zero"),
        ([1, 1], r"expected \(3,\)"),
        ([[1], [1], [1]], r"expected \(3,\)"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(np.eye(3), sample_weight=weights)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(9), "Expected 2D array"),
        (np.ones((3, 3, 3)), "got 3D"),
        (np.ones((0, 3)), "0 sample"),
        (np.ones((9, 0)), "0 feature"),
        (np.ones((1, 3)), "n_samples=1 should be >= n_clusters=2"),
        (np.ones((9, 2), complex), "Complex"),
        ([["a", "b"], ["c", "d"]], "string"),
        ([[1.0, 2.0], [3.0]], "inhomogeneous"),
        ([[1.0, 2.0], [3.0, None]], "NaN"),
        (pd.DataFrame({"a": [1.0, 2.0], "b": ["c", "d"]}), "string"),
        (sparse.csr_array((9, 0)), "0 feature"),
    ],
)
def test_bad_shapes_and_types(X, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(X)


def test_a_corrupt_sparse_matrix_is_refused():
    X = sparse.csr_array(np.eye(4))
    X.indices[2] = 4
    with pytest.raises(ValueError, match="malformed"):
        KMeans(2).fit(X)


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = KMeans(2, random_state=0).fit(np.eye(3))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((4, 5), np.nan))
    np.testing.assert_array_equal(model.predict(np.eye(3)), model.labels_)


def test_feature_names_pipelines_searches_and_pickles():
    frame = pd.DataFrame(small_integers(200), columns=NAMES)
    model = KMeans(3, random_state=0).set_output(transform="pandas").fit(frame)
    assert list(model.feature_names_in_) == NAMES
    copy = pickle.loads(pickle.dumps(model))
    assert list(copy.transform(frame).columns) == ["kmeans0", "kmeans1", "kmeans2"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[NAMES[::-1]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(frame.to_numpy())
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 5]}, cv=2).fit(frame)
    assert search.best_params_ == {"kmeans__n_clusters": 5}
