"""Arrays that are read a slice at a time, and parts without rows."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
import xarray
import zarr
from scipy import sparse

import suremeans
from suremeans import KMeans

X = reference.blobs(np.random.default_rng(0), 60_000, 64, dtype=np.float32)


class OnlySlices:
    def __init__(self, rows, convert=np.array):
        self._rows, self.shape, self._convert = rows, rows.shape, convert

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        return self._convert(self._rows[rows])


@pytest.fixture(params=["hdf5", "zarr", "arrow", "only slices"])
def stored(request, tmp_path):
    if request.param == "hdf5":
        with pytest.importorskip("h5py").File(tmp_path / "x.h5", "w") as file:
            yield file.create_dataset("x", data=X)
    else:
        yield {
            "zarr": lambda: zarr.create_array(tmp_path / "x", data=X, chunks=(2000, 64)),
            "arrow": lambda: pa.table(list(X.T), list(map(str, range(64)))),
            "only slices": lambda: OnlySlices(X),
        }[request.param]()


def test_the_memory_limit_holds(stored):
    model = KMeans(4, memory_limit="8M", effort=1, max_iter=1, random_state=0)
    model.fit(stored).predict(stored)  # loads the kernels
    tracemalloc.start()
    labels = model.fit(stored).predict(stored)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20 < X.nbytes
    reference.assert_nearest(X, model.cluster_centers_, labels)
    np.testing.assert_array_equal(labels, model.labels_)


@pytest.mark.parametrize(
    "wrap",
    [
        OnlySlices,
        xarray.DataArray,
        lambda rows: xarray.DataArray(da.from_array(rows, 1000)),
        lambda rows: pl.Series("vectors", rows),
        lambda rows: pl.Series("vectors", rows).arr.to_list(),
        lambda rows: pd.Series(list(rows), index=range(5, 5 + len(rows))),
    ],
)
def test_small_ones_give_the_fit_of_the_array(wrap):
    rows = X[:3000]
    expected, model = (KMeans(4, random_state=0).fit(given) for given in (rows, wrap(rows)))
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(model.predict(wrap(rows)), expected.labels_)
    one, other = (suremeans.fit_table(given, 4, scale="standard") for given in (rows, wrap(rows)))
    assert one.centers == other.centers
    np.testing.assert_array_equal(one.model.baseline.summaries, other.model.baseline.summaries)


class Chunked(OnlySlices):
    chunks, decoded = (25_000, 64), 0

    def __getitem__(self, rows):
        self.decoded += (rows.stop - 1) // 25_000 - rows.start // 25_000 + 1
        return super().__getitem__(rows)


def test_a_pass_does_not_decode_a_chunk_again_and_again():
    found = suremeans.fit_table(stored := Chunked(X), 2, effort=1)
    assert stored.decoded < 20  # of three chunks, for the fit, the means and the baseline
    expected = suremeans.fit_table(X, 2, effort=1)
    assert found.centers == expected.centers
    np.testing.assert_array_equal(found.model.baseline.summaries, expected.model.baseline.summaries)


def test_the_table_job_has_the_default_limit(monkeypatch):
    monkeypatch.setattr("suremeans.inputs.data.DEFAULT_LIMIT", 8 << 20)
    suremeans.fit_table(OnlySlices(X[:30_000]), 2, effort=1)  # loads the kernels
    tracemalloc.start()
    found = suremeans.fit_table(OnlySlices(X), 2, effort=1)
    labels = found.model.predict(OnlySlices(X))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20 < X.nbytes
    np.testing.assert_array_equal(labels, found.labels)
    np.testing.assert_allclose(found.centers[1], X[labels == 1].mean(axis=0, dtype=float))


def test_arrow_tables_go_by_their_names():
    table = pa.table({"a": [1, 2, 3], "b": [10.5, 20.5, 30.5]})
    model = KMeans(1).fit([table, table.select(["b", "a"])])
    assert model.cluster_centers_.tolist() == [[2, 20.5]]


def test_slices_may_be_sparse():
    rows = X[:500].clip(0)
    stored = OnlySlices(rows, sparse.csr_array)
    model = KMeans(3, random_state=0).fit(stored)
    reference.assert_nearest(rows, model.cluster_centers_, model.predict(stored))


def test_a_missing_value_is_placed():
    rows = X[:3000].copy()
    rows[2900, 7] = np.nan
    with pytest.raises(ValueError, match="row 2900, column 7"):
        KMeans(3).fit(OnlySlices(rows, np.ma.masked_invalid))


@pytest.mark.parametrize("suffix", ["npy", "parquet", "csv"])
def test_empty_parts_are_passed_over(tmp_path, suffix):
    rows = X[:100, :3].astype(float)
    for name, part in ("a", rows[:0]), ("b", rows), ("c", rows[:0, :2]):
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "npy":
            np.save(path, part)
        else:
            getattr(pl.DataFrame(part, orient="row"), f"write_{suffix}")(path)
    (tmp_path / "_SUCCESS").touch()
    model = KMeans(1).fit(str(tmp_path / "*"))
    np.testing.assert_allclose(model.cluster_centers_[0], rows.mean(axis=0))
    with pytest.raises(ValueError, match="no rows"):
        KMeans(1).fit(str(tmp_path / f"[ac].{suffix}"))


def test_a_skipped_row_is_never_silent(tmp_path):
    rows = "".join(f"{j % 7},{j % 5}.5\n" for j in range(30))
    (path := tmp_path / "t.csv").write_text(f"a,b\n{rows}\nSource: a survey,\n")
    with pytest.warns(UserWarning, match="skipped 1 row at the end: row 33"):
        model = KMeans(2).fit(path)
    model.save(tmp_path / "m")
    with pytest.warns(UserWarning, match="skipped 1 row at the end: row 33"):
        np.testing.assert_array_equal(suremeans.load(tmp_path / "m").predict(path), model.labels_)
