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
from suremeans.backends.cpu import sharing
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
    "frames and arrays": lambda: [X[:0], FRAME[:25], FRAME[25:40][list("cab")], X[40:]],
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
    monkeypatch.setattr(threads.os, "cpu_count", lambda: 8)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads._pool, "offer", lambda job, count: asked.append(count))
    monkeypatch.setattr(sharing, "_SHORTEST", 1)
    monkeypatch.setattr(sharing, "_LEAST_SHARED", 2)
    monkeypatch.setattr(sharing._crew, "call", asked.append)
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


def test_a_large_memory_map_is_streamed_unless_batches_are_drawn(monkeypatch):
    monkeypatch.setattr("suremeans.inputs.entry.fit_bytes", lambda *_: 1e12)
    batches = MiniBatchKMeans(3, init=lambda *_, **__: CENTERS, batch_size=9)
    assert batches.fit_predict(INPUTS["memory map"]()).tolist() == GROUP.tolist()
    monkeypatch.setattr("suremeans.inputs.entry.open_resident", None)
    for name in "KMeans", "choose_k":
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


def test_pickled_results_name_only_public_classes():
    table = suremeans.fit_table(INPUTS["dask frame"](), range(2, 5))
    results = table, table.model.assign(FRAME), suremeans.fit_many([X], 3)
    copies, names = named_in(results)
    assert all(name.removeprefix("suremeans.").isidentifier() for name in names)
    assert (copies[0].choice.k, copies[0].handling) == (3, table.handling)
    assert copies[1].labels.tolist() == copies[2].labels[0].tolist() == GROUP.tolist()


def test_a_pickle_keeps_lazy_labels_whatever_becomes_of_the_rows_and_centres():
    frame = INPUTS["dask frame"]()
    fit = KMeans(3, random_state=0).fit(frame)
    frame["cluster"] = 0
    fit.cluster_centers_ = fit.cluster_centers_[::-1]
    copy, names = named_in(named_in(fit)[0])
    assert names == {"suremeans.KMeans"}
    assert copy.labels_.chunks == ((20, 20, 20),)
    assert copy.labels_.compute().tolist() == GROUP.tolist()


def test_a_pickle_holds_no_rows_once_the_lazy_labels_are_replaced():
    fit = KMeans(3, random_state=0).fit(da.from_array(X))
    assert X.tobytes() in pickle.dumps(fit)
    fit.labels_ = fit.labels_.compute()
    assert X.tobytes() not in pickle.dumps(fit)
    assert named_in(fit)[0].labels_.tolist() == GROUP.tolist()
    del fit.labels_
    assert X.tobytes() not in pickle.dumps(fit)


@pytest.mark.parametrize("other", ["float64", "Float64"])
@pytest.mark.parametrize("kind", ["datetime64[s]", "datetime64[s, UTC]", "timedelta64[s]"])
def test_dates_are_not_taken_for_numbers(kind, other):
    frame = FRAME.astype(other).assign(when=pd.array(np.arange(60), kind))
    with pytest.raises(TypeError, match="'when' holds dates"):
        KMeans(3).fit(frame)


@pytest.mark.parametrize("copies", [1, 1000])
@pytest.mark.parametrize("kind", ["float32", "Float32", pd.SparseDtype("float32")])
def test_float32_columns_beside_a_flag_give_float32_centres(kind, copies):
    frame = pd.concat([FRAME.astype(kind).assign(flag=GROUP > 0)] * copies)
    assert KMeans(3, effort=1).fit(frame).cluster_centers_.dtype == np.float32


def test_a_column_may_have_the_name_of_an_attribute():
    frame = FRAME.rename(columns={"a": "column_names"})
    assert KMeans(3).fit(frame).feature_names_in_.tolist() == ["column_names", "b", "c"]
    mixed = frame.assign(note=[1, "x"] * 30)  # which polars cannot convert by itself
    assert suremeans.fit_table(mixed, 3, ignore="note").model.columns == list(frame)


def test_centres_that_are_too_large_for_the_rows_are_refused():
    with pytest.raises(ValueError, match="init holds values too large for float32"):
        KMeans(3, init=CENTERS * 1e100).fit(X.astype(np.float32))


def test_a_merged_dask_frame_keeps_its_rows_together():
    import dask.dataframe as dd

    rng = np.random.default_rng(0)
    left = pd.DataFrame({"key": rng.permutation(4000), "x": rng.integers(0, 2, 4000) * 10.0})
    right = pd.DataFrame({"key": left.key, "w": left.x / 10}).sample(frac=1, random_state=0)
    both = dd.from_pandas(left, 4).merge(dd.from_pandas(right.reset_index(drop=True), 4), on="key")
    rows, weights = both[["x"]], both.w  # only rows with x = 10 have weight
    seeds, _ = suremeans.kmeans_plusplus(rows, 2, sample_weight=weights, random_state=0)
    batch = suremeans.MiniBatchKMeans(1).partial_fit(rows, sample_weight=weights)
    assert (seeds.tolist(), batch.cluster_centers_.tolist()) == ([[10], [10]], [[10]])
    with pytest.warns(UserWarning, match="may not line up"):
        result = suremeans.fit_table(both[["x", "w"]], 2)
    assert result.cost == pytest.approx(0, abs=1e-20)
