"""Dask collections whose chunks are not what they declare, or whose rows come in no fixed order."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
import sparse as pydata
from scipy import sparse

from suremeans import KMeans, certify
from suremeans.backends.streamed.dask import computed

rng = np.random.default_rng(0)
X = rng.random((80, 20)) * (rng.random((80, 20)) < 0.5)
TABLE = pd.DataFrame({"key": rng.permutation(400), "x": rng.random(400), "y": rng.random(400)})
WEIGHTS = TABLE.assign(w=TABLE.x**4)[["key", "w"]].sample(frac=1, random_state=0, ignore_index=True)
XY = ["x", "y"]


def mean_of(rows, weights=None):
    model = KMeans(1, effort="textbook", random_state=0).fit(rows, sample_weight=weights)
    return model.cluster_centers_[0]


def merged():
    return dd.from_pandas(TABLE, 3).merge(dd.from_pandas(WEIGHTS, 3), on="key")


def partitions(*frames):
    """A frame that declares the columns and types of its first partition."""
    return dd.from_delayed(list(map(dask.delayed, frames)), frames[0][:0], verify_meta=False)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda frame: frame,
        lambda frame: frame.shuffle("y").repartition(npartitions=2),
        lambda frame: frame.assign(key=frame.key % 5).set_index("key"),
    ],
    ids=["merge", "shuffle", "set_index"],
)
def test_weights_stay_with_their_shuffled_rows(reorder):
    frame, rows, weights = reorder(merged()), TABLE[XY].to_numpy(), TABLE.x.to_numpy() ** 4
    model = KMeans(1, effort="textbook").fit(frame[XY], sample_weight=frame.w)
    centers = model.cluster_centers_
    np.testing.assert_allclose(centers[0], np.average(rows, 0, weights))
    cost = reference.cost(rows, centers, weights)
    assert -model.score(frame[XY], sample_weight=2 * frame.w) == pytest.approx(2 * cost)
    assert certify(frame[XY], centers, sample_weight=frame.w).cost == pytest.approx(cost)


def test_weights_that_cannot_be_matched_are_refused_and_the_advice_works():
    frame, expected = merged(), np.average(TABLE[XY], 0, TABLE.x**4)
    for weights in frame.w.compute().to_numpy(), frame.w.values:
        with pytest.raises(ValueError, match=r"cannot be matched.*persist\(\)"):
            mean_of(frame[XY].values, weights)
    both = frame[[*XY, "w"]].to_dask_array()
    np.testing.assert_allclose(mean_of(both[:, :2], both[:, 2]), expected)
    frame = frame.persist()
    np.testing.assert_allclose(mean_of(frame[XY], frame.w.compute()), expected)


def test_labels_in_no_fixed_order_warn_and_the_advice_works():
    model, frame = KMeans(3, random_state=0).fit(TABLE[XY]), merged()
    with pytest.warns(UserWarning, match=r"may not line up.*persist\(\)"):
        model.predict(frame[XY]).compute()
    frame = frame.persist()
    labelled = frame.assign(label=model.predict(frame[XY])).compute()
    np.testing.assert_array_equal(labelled.label, model.predict(labelled[XY]))


def test_weights_in_chunks_of_their_own():
    weights = np.arange(80.0)
    rows = da.from_array(X, ((0, 30, 0, 45, 5, 0), 20))
    series = dd.from_pandas(pd.Series(weights, dtype="Int64"), 3)
    for lazy in da.from_array(weights, ((7, 0, 23, 50),)), series:
        np.testing.assert_allclose(mean_of(rows, lazy), np.average(X, 0, weights))
    with pytest.raises(ValueError, match="one per row"):
        mean_of(rows, da.ones(79))
    with pytest.raises(ValueError, match="sample_weight contains NaN at row 9"):
        mean_of(rows, da.ma.masked_equal(da.from_array(weights), 9))


def test_a_frames_types_and_order_of_columns_are_only_a_guess():
    first = pd.DataFrame({"x": [0, 1], "y": [10, 20]}, dtype="i1")
    others = [
        pd.DataFrame(),
        pd.DataFrame({"y": [10.25, 900.5], "x": [0.1, 0.9]}),
        pd.DataFrame({"x": pd.array([3], "Int64"), "y": pd.array([2.5], object)}),
    ]
    rows = np.array([[0, 10], [1, 20], [0.1, 10.25], [0.9, 900.5], [3, 2.5]])
    frame = partitions(first, *others)
    np.testing.assert_array_equal(computed(frame)[0], rows)
    model = KMeans(2, random_state=0).fit(frame)
    assert model.inertia_ == pytest.approx(reference.cost(rows, model.cluster_centers_))
    stored = pickle.dumps(model)
    assert b"suremeans.backends" not in stored
    for labels in model.labels_, model.predict(frame), pickle.loads(stored).labels_:
        assert labels.compute().tolist() == [0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"y": ["tall"]}, "Column 'y' holds"),
        ({"y": pd.to_datetime(["2020-01-01"])}, "Column 'y' holds datetime"),
        ({"y": pd.array([None], "Int64")}, "NaN at row 1, column 1"),
        ({"y": [1], "z": [1]}, "Only some partitions of X have the column 'z'"),
    ],
)
def test_a_partition_that_is_not_numbers_is_refused(column, message):
    frames = pd.DataFrame({"x": [0], "y": [0]}), pd.DataFrame({"x": [1], **column})
    with pytest.raises(ValueError, match=message):
        mean_of(partitions(*frames))


@pytest.mark.parametrize("chunks", [(20, 20), (40, 7)])
@pytest.mark.parametrize(
    "kind", [sparse.csc_array, sparse.coo_matrix, pydata.COO.from_numpy, np.ma.masked_array]
)
def test_chunks_of_other_kinds(kind, chunks):
    rows = da.from_array(X, chunks).map_blocks(kind, meta=X[:0])
    np.testing.assert_allclose(mean_of(rows), X.mean(0))
    np.testing.assert_array_equal(sparse.csr_array(computed(rows)[0]).toarray(), X)


def test_chunks_side_by_side_keep_their_own_types():
    rows = da.from_array(X + 1, (40, 10))
    mixed = rows.map_blocks(
        lambda part, block_id: part if block_id[1] else part.astype(int), meta=np.eye(0, dtype=int)
    )
    np.testing.assert_allclose(mean_of(mixed), np.r_[np.ones(10), X[:, 10:].mean(0) + 1])


def test_chunks_of_unknown_and_of_false_sizes():
    rows = da.from_array(X, (30, 7))
    chosen = rows[rows[:, 0] > 0][:, da.arange(20, chunks=7) % 2 == 0]
    np.testing.assert_allclose(mean_of(chosen), X[X[:, 0] > 0, ::2].mean(0))
    with pytest.raises(ValueError, match=r"declares 20 columns.*shape \(80, 3\)"):
        mean_of(da.from_array(X).map_blocks(lambda part: part[:, :3]))


@pytest.mark.parametrize("chunks", [(40, 20), (40, 7)])
def test_a_masked_cell_is_missing(chunks):
    marked = X.copy()
    marked[57, 9] = -9999
    with pytest.raises(ValueError, match="NaN at row 57, column 9"):
        mean_of(da.ma.masked_equal(da.from_array(marked, chunks), -9999))
