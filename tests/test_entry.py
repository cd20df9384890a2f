"""Whatever one public call accepts, the others accept, and all keep to `n_threads`."""

import io
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
from scipy import sparse

import suremeans
from suremeans import KMeans, MiniBatchKMeans
from suremeans.cli.main import main
from suremeans.util import threads

rng = np.random.default_rng(0)
GROUP = np.repeat(np.arange(3), [30, 20, 10])
CENTERS = np.array([[0, 0.0, 5], [40, 0, 0], [0, 40, 0]])
X = (CENTERS[GROUP] + rng.normal(size=(60, 3))).round(2)
FRAME = pd.DataFrame(X, columns=list("abc"))
COST = reference.cost(X, reference.means(X, GROUP, CENTERS))


def saved(name, save):
    save(name)
    return name


INPUTS = {
    "array": lambda: X,
    "objects": lambda: X.astype(object),
    "lists": X.tolist,
    "list of rows": lambda: list(X),
    "list of arrays": lambda: [X[:25], X[25:25], X[25:]],
    "list of frames": lambda: [FRAME[:25], FRAME[25:][list("cab")]],
    "sparse": lambda: sparse.coo_array(X),
    "list with sparse": lambda: [X[:25], sparse.csr_array(X[25:])],
    "pandas": lambda: FRAME,
    "nullable": lambda: FRAME.astype("Float64"),
    "polars": lambda: pl.from_pandas(FRAME),
    "arrow": lambda: pa.table(FRAME),
    "memory map": lambda: np.load(saved("x.npy", lambda name: np.save(name, X)), mmap_mode="r"),
    "npy": lambda: saved("x.npy", lambda name: np.save(name, X)),
    "npz": lambda: saved("x.npz", lambda name: sparse.save_npz(name, sparse.csr_array(X))),
    "csv": lambda: saved("x.csv", pl.from_pandas(FRAME).write_csv),
    "excel": lambda: saved("x.xlsx", pl.from_pandas(FRAME).write_excel),
    "parquet files": lambda: [
        saved(f"{at}.parquet", FRAME[at : at + 30].to_parquet) for at in (0, 30)
    ],
    "dask array": lambda: da.from_array(X, chunks=25),
    "dask frame": lambda: dd.from_pandas(FRAME, npartitions=3),
}


def model():
    return suremeans.Model.from_centers(CENTERS)


def seeded(data, **options):
    centers, _ = suremeans.kmeans_plusplus(data, 3, random_state=0, **options)
    return KMeans(3, init=centers, n_threads=1).fit(X).labels_


def certified(data, **options):
    certificate = suremeans.certify(data, CENTERS, time_limit=0.05, **options)
    assert certificate.verify(data, **options)
    return certificate.cost


def fitted(**options):
    return KMeans(3, init=CENTERS, n_threads=1).fit(X).set_params(**options)


LABELLERS = {
    "KMeans": lambda data, **options: KMeans(3, random_state=0, **options).fit(data).labels_,
    "size limits": lambda data, **options: KMeans(3, size_min=5, **options).fit_predict(data),
    "predict": lambda data, **options: fitted(**options).predict(data),
    "transform": lambda data, **options: fitted(**options).transform(data).argmin(axis=1),
    "batches": lambda data, **options: MiniBatchKMeans(3, random_state=0, **options).fit_predict(
        data
    ),
    "partial_fit": lambda data, **o: (
        MiniBatchKMeans(3, random_state=0, **o).partial_fit(data).labels_
    ),
    "k_means": lambda data, **options: suremeans.k_means(data, 3, random_state=0, **options)[1],
    "kmeans_plusplus": seeded,
    "fit_many": lambda data, **options: suremeans.fit_many([data], 3, **options).labels[0],
    "choose_k": lambda data, **options: suremeans.choose_k(data, range(2, 6), **options).labels,
    "fit_table": lambda data, **o: suremeans.fit_table(data, 3, scale="none", **o).labels,
    "Model.predict": lambda data, **options: model().predict(data, **options),
    "Model.transform": lambda data, **options: model().transform(data, **options).argmin(axis=1),
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("kind", INPUTS)
def test_every_call_takes_every_input(kind):
    data = INPUTS[kind]()
    for name, call in LABELLERS.items():
        if name == "size limits" and "dask" in kind:
            with pytest.raises(ValueError, match="Size limits need all rows at once"):
                call(data)
        else:
            assert pd.factorize(np.asarray(call(data)))[0].tolist() == GROUP.tolist(), name
    assert -fitted().score(data) == pytest.approx(COST)
    assert certified(data) == pytest.approx(reference.cost(X, CENTERS))
    np.testing.assert_allclose(reference.dense(model().encode(data).X), X)


@pytest.mark.parametrize("name", [*LABELLERS, "certify"])
@pytest.mark.parametrize("n_threads", [0, 1.0, "2"])
def test_every_call_checks_n_threads(name, n_threads):
    with pytest.raises(ValueError, match="'n_threads' parameter"):
        LABELLERS.get(name, certified)(X, n_threads=n_threads)


@pytest.fixture
def helpers(monkeypatch):
    """How many other threads each job asks for, on a machine of eight where any job is shared."""
    asked = []
    monkeypatch.setattr(threads, "_SHORTEST", 1)
    monkeypatch.setattr(threads, "_allowed_cpus", lambda: 8)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads._pool, "offer", lambda job, count: asked.append(count))
    for variable in "OMP_NUM_THREADS", "NUMBA_NUM_THREADS":
        monkeypatch.delenv(variable, raising=False)
    return asked


@pytest.mark.parametrize("name", [*LABELLERS, "certify"])
def test_every_call_keeps_to_n_threads(name, helpers):
    call, rows = LABELLERS.get(name, certified), np.tile(X, (5, 1))
    call(rows, n_threads=1)
    assert helpers == []
    call(rows, n_threads=2)
    assert set(helpers) == {1}


def test_the_commands_keep_to_threads(helpers):
    np.save("x.npy", np.tile(X, (5, 1)))
    for line in (
        "fit x.npy -k 2..4 --model m",
        "fit x.npy -k 3 --align-to m --certify",
        "predict m x.npy",
    ):
        for option, expected in ("--threads 1", 0), ("--threads 3", 2), ("", 7):
            helpers.clear()
            assert main(f"{line} {option}".split()) == 0
            assert min(expected, 3) <= max(helpers, default=0) <= expected


@pytest.mark.parametrize("effort", [4.0, 0, 10, "deep"])
def test_every_call_checks_effort_alike(effort):
    for name in "KMeans", "k_means", "fit_many", "choose_k", "fit_table":
        with pytest.raises(ValueError, match=r"'effort' parameter .* must be an int from 1 to 9"):
            LABELLERS[name](X, effort=effort)


def test_a_large_memory_map_is_streamed_by_every_fit(monkeypatch):
    monkeypatch.setattr("suremeans.inputs.entry.fit_bytes", lambda *_: 1e12)
    monkeypatch.setattr("suremeans.inputs.entry.open_resident", None)
    for name in "KMeans", "batches", "choose_k":
        assert LABELLERS[name](INPUTS["memory map"]()).tolist() == GROUP.tolist()


def named_in(value):
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    copy = Spy(io.BytesIO(pickle.dumps(value))).load()
    return copy, {name for name in found if name.startswith("suremeans")}


@pytest.mark.parametrize("kind", ["array", "pandas", "sparse", "list of arrays", "dask array"])
def test_a_pickled_estimator_names_only_its_public_class(kind):
    data = INPUTS[kind]()
    estimators = (
        KMeans(3).fit(data),
        MiniBatchKMeans(3).fit(data),
        MiniBatchKMeans(3).partial_fit(data),
    )
    for estimator in estimators:
        copy, names = named_in(estimator)
        assert names == {f"suremeans.{type(estimator).__name__}"}
        np.testing.assert_array_equal(copy.labels_, estimator.labels_)
        np.testing.assert_array_equal(copy.cluster_centers_, estimator.cluster_centers_)


def test_a_pickled_model_or_certificate_names_only_its_public_class():
    table = suremeans.fit_table(FRAME.assign(kind=np.array(list("xyz"))[GROUP]), 3)
    copy, names = named_in(table.model)
    assert names == {"suremeans.Model"}
    assert (copy.features, copy.reach) == (table.model.features, table.model.reach)
    assert pickle.loads(pickle.dumps(table)).labels.tolist() == GROUP.tolist()
    copy, names = named_in(suremeans.certify(X, CENTERS, time_limit=0.05))
    assert names == {"suremeans.Certificate"}
    assert copy.verify(X)
