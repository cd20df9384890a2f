"""The public calls with `device`, and with rows that lie on a GPU.

Without a GPU the kernels run in Triton's interpreter, and `Pretend` stands for a CUDA tensor.
"""

import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import suremeans
from suremeans import KMeans, MiniBatchKMeans, Model, fit_many
from suremeans.cli.main import main
from suremeans.util.threads import Threads

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from suremeans.backends.gpu import transfer  # noqa: E402
from suremeans.backends.streamed import points as streamed  # noqa: E402
from suremeans.inputs import on_gpu  # noqa: E402

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a real GPU")
PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
K = 3
X = reference.blobs(np.random.default_rng(0), 90, 4, K, spread=0.3, dtype=np.float32)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X)).astype(np.float64)
CENTERS = X[:K].copy()
ONE_STEP = {"init": CENTERS, "max_iter": 1}
QUICK = {"effort": "textbook", "max_iter": 2, "random_state": 0}


class Pretend(torch.Tensor):
    """Claims to be on a GPU, and so refuses NumPy. What is made from it is a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def __array__(self, *args, **kwargs):
        raise TypeError("can't convert cuda:0 device type tensor to numpy.")

    def detach(self):
        return super().detach().as_subclass(Pretend)

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def contiguous(self):
        return self.cpu().contiguous()


def cuda(values, dtype=None):
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor.cuda() if HAS_GPU else tensor.as_subclass(Pretend)


def view(tensor, index):
    return tensor[index] if HAS_GPU else tensor[index].as_subclass(Pretend)


def host(tensor):
    """The values of a result, which must be a tensor on the GPU."""
    assert isinstance(tensor, torch.Tensor)
    assert tensor.is_cuda == HAS_GPU
    return tensor.cpu().numpy()


def assert_fitted(model, labels, rows=X, weights=1.0):
    assert type(model.cluster_centers_) is np.ndarray
    assert labels.dtype == np.int32
    reference.assert_nearest(rows, model.cluster_centers_, labels)
    cost = reference.cost(rows, model.cluster_centers_, weights)
    assert model.inertia_ == pytest.approx(cost, rel=1e-9)


def assert_one_step(model, rows=X, weights=None):
    labels = reference.squared_distances(rows, CENTERS).argmin(axis=1)
    means = reference.means(rows, labels, CENTERS.astype(np.float64), weights)
    np.testing.assert_allclose(model.cluster_centers_, means, rtol=1e-6)


@pytest.fixture
def uploads(monkeypatch):
    """The shapes of the tensors that are filled on the device."""
    shapes, joined = [], transfer.joined

    def spy(blocks, shape, *rest):
        shapes.append(tuple(shape))
        return joined(blocks, shape, *rest)

    monkeypatch.setattr(transfer, "joined", spy)
    return shapes


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(on_gpu, "free_bytes", lambda device: 0)


@pytest.fixture
def downloads(monkeypatch):
    """The numbers of rows that the host reads from tensors."""
    counts, read = [], on_gpu._read

    def spy(tensor, rows):
        counts.append(len(values := read(tensor, rows)))
        return values

    monkeypatch.setattr(on_gpu, "_read", spy)
    return counts


@pytest.fixture
def given():
    """An estimator with known centres, which took no fit."""
    model = KMeans(K)
    model.cluster_centers_ = CENTERS
    return model


# Rows on a GPU


def test_a_tensor_is_fitted_where_it_lies(uploads, downloads, monkeypatch):
    rows, seen, points_of = cuda(X), [], on_gpu.points_of

    def spy(tensor, *args, **kwargs):
        seen.append(tensor.data_ptr())
        return points_of(tensor, *args, **kwargs)

    monkeypatch.setattr(on_gpu, "points_of", spy)
    model = KMeans(K, random_state=0, effort=1).fit(rows, sample_weight=cuda(WEIGHTS))
    assert (seen, uploads, downloads) == ([rows.data_ptr()], [], [])
    assert model.cluster_centers_.dtype == np.float32
    assert_fitted(model, host(model.labels_), weights=WEIGHTS)
    np.testing.assert_array_equal(host(model.predict(rows)), host(model.labels_))
    assert model.score(rows, sample_weight=WEIGHTS) == pytest.approx(-model.inertia_)
    distances = np.sqrt(reference.squared_distances(X, model.cluster_centers_))
    np.testing.assert_allclose(host(model.transform(rows)), distances, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "center_type"),
    [
        ("float16", "f4"),
        ("bfloat16", "f4"),
        ("float64", "f8"),
        ("int8", "f8"),
        ("int64", "f8"),
        ("bool", "f8"),
    ],
)
def test_tensors_of_each_type(kind, center_type):
    values = torch.as_tensor(X > 0 if kind == "bool" else 4 * X).to(getattr(torch, kind))
    exact = values.double().numpy()
    model = KMeans(2, init=cuda(np.unique(exact, axis=0)[:2]), max_iter=1).fit(cuda(values))
    assert model.cluster_centers_.dtype == center_type
    assert_fitted(model, host(model.labels_), exact)


def test_strided_tensors_and_those_that_require_grad(given):
    rows = cuda(np.repeat(X, 2, axis=1)).requires_grad_()
    reference.assert_nearest(X, CENTERS, host(given.predict(view(rows, np.s_[:, ::2]))))


def test_a_list_of_tensors_is_joined_on_the_gpu(given, downloads):
    parts = [cuda(X[:30]), cuda(X[:0]), cuda(X[30:], torch.float64)]
    reference.assert_nearest(X, CENTERS, host(given.predict(parts)))
    assert not downloads
    with pytest.raises(ValueError, match="only arrays on a GPU, or only arrays on the host"):
        given.predict([X, cuda(X)])


def test_the_cpu_works_on_a_copy_and_hands_results_back():
    model = KMeans(K, device="cpu", **QUICK).fit(cuda(X), sample_weight=cuda(WEIGHTS))
    expected = KMeans(K, **QUICK).fit(X, sample_weight=WEIGHTS)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(host(model.labels_), expected.labels_)


def test_a_callable_init_gets_the_tensor():
    rows = cuda(X)
    model = KMeans(K, init=lambda X, k, random_state: X[:k], n_init=1, max_iter=1).fit(rows)
    assert_one_step(model)


def test_set_output_gives_a_frame(given):
    pd = pytest.importorskip("pandas")
    frame = given.set_output(transform="pandas").transform(cuda(X))
    assert isinstance(frame, pd.DataFrame)
    np.testing.assert_allclose(frame**2, reference.squared_distances(X, CENTERS), rtol=1e-5)


def test_a_pickle_needs_neither_a_gpu_nor_torch():
    model = KMeans(K, init=cuda(CENTERS), max_iter=1, device=torch.device("cuda")).fit(cuda(X))
    stored = pickle.dumps(model)
    assert b"torch" not in stored
    again = pickle.loads(stored)
    np.testing.assert_array_equal(again.labels_, host(model.labels_))
    assert again.device == "cuda"
    np.testing.assert_array_equal(again.set_params(device="cpu").predict(X), again.labels_)


def test_the_seeding_alone():
    centers, ids = suremeans.kmeans_plusplus(cuda(X), K, random_state=0)
    np.testing.assert_array_equal(centers, X[ids])
    assert len(set(ids.tolist())) == K


def test_choosing_k():
    choice = suremeans.choose_k(cuda(X), [2, 3], effort="textbook")
    assert choice.k == K
    reference.assert_nearest(X, choice.centers, host(choice.labels))


class Foreign:
    """Another library's array on a GPU, as far as DLPack shows it."""

    def __init__(self, tensor):
        self.tensor, self.shape, self.ndim = tensor, tuple(tensor.shape), tensor.ndim

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Foreign)


def test_any_dlpack_array_gets_its_own_kind_back(given, monkeypatch, uploads):
    if not HAS_GPU:  # PyTorch would ask for a CUDA stream
        monkeypatch.setattr(torch, "from_dlpack", lambda array: array.tensor)
    rows = Foreign(cuda(X))
    reference.assert_nearest(X, CENTERS, host(given.predict(rows).tensor))
    cost = reference.cost(X, CENTERS, WEIGHTS)
    assert given.score(rows, sample_weight=Foreign(cuda(WEIGHTS))) == pytest.approx(-cost)
    assert not uploads


@needs_gpu
def test_cupy_arrays():
    cp = pytest.importorskip("cupy")
    rows = cp.asarray(X)
    model = KMeans(K, init=rows[:K], max_iter=1).fit(rows, sample_weight=cp.asarray(WEIGHTS))
    assert isinstance(model.labels_, cp.ndarray)
    assert_one_step(model, weights=WEIGHTS)
    assert_fitted(model, model.labels_.get(), weights=WEIGHTS)
    assert isinstance(model.transform(rows), cp.ndarray)
    labels = model.labels_.get()
    np.testing.assert_array_equal(model.predict(rows[::-1]).get(), labels[::-1])
    np.testing.assert_array_equal(model.predict(cp.asfortranarray(rows)).get(), labels)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, labels)
    np.testing.assert_array_equal(model.set_params(device="cpu").predict(rows).get(), labels)
    saved = Model.from_centers(cp.asarray(model.cluster_centers_))
    np.testing.assert_array_equal(saved.predict(rows).get(), labels)
    fits = fit_many(rows.reshape(2, -1, 4), K, **QUICK)
    assert isinstance(fits.labels, cp.ndarray)
    reference.assert_nearest(X[45:], fits.centers[1], fits.labels[1].get())


@needs_gpu
def test_cupy_on_its_own_stream_in_managed_memory_and_sparse(given):
    cp = pytest.importorskip("cupy")
    with cp.cuda.Stream(non_blocking=True):
        reference.assert_nearest(X, CENTERS, given.predict(cp.asarray(X)).get())
    with cp.cuda.using_allocator(cp.cuda.malloc_managed):
        managed = cp.asarray(X)
    reference.assert_nearest(X, CENTERS, given.predict(managed).get())
    matrices = pytest.importorskip("cupyx.scipy.sparse")
    with pytest.raises(ValueError, match="no sparse rows"):
        given.predict(matrices.csr_matrix(sparse.csr_matrix(X)))


@needs_gpu
def test_a_large_upload_arrives_whole():
    rows = np.random.default_rng(0).random((1_500_000, 16), np.float32)
    for layout in rows, np.asfortranarray(rows), torch.from_numpy(rows):
        sent = transfer.uploaded(layout, torch.device("cuda"), Threads())
        np.testing.assert_array_equal(sent.cpu().numpy(), rows)


# Rows on the host


def test_an_array_is_uploaded_once(uploads):
    centers, labels, cost = suremeans.k_means(X, K, sample_weight=WEIGHTS, device="cuda", **QUICK)
    assert uploads == [X.shape]
    assert type(labels) is np.ndarray
    reference.assert_nearest(X, centers, labels)
    assert cost == pytest.approx(reference.cost(X, centers, WEIGHTS))


def read_only(rows):
    rows = rows.copy()
    rows.flags.writeable = False
    return rows


@pytest.mark.parametrize(
    "stored",
    [
        np.asfortranarray,
        read_only,
        lambda rows: rows[::-1],
        lambda rows: rows.astype(">f8"),
        lambda rows: rows.astype(np.float16),
        lambda rows: (rows * 1e7).astype(np.int64) + 1,
        lambda rows: abs(rows * 30).astype(np.uint8),
        lambda rows: abs(rows * 5000).astype(np.uint16),
        lambda rows: rows > 0,
    ],
)
def test_every_type_and_layout_arrives_exactly(stored, monkeypatch):
    monkeypatch.setattr(transfer, "RUN_BYTES", 100)
    sent = transfer.uploaded(rows := stored(X), transfer.open_device("cuda"), Threads())
    assert sent.is_contiguous()
    np.testing.assert_array_equal(sent.double().cpu().numpy(), rows.astype(np.float64))


def test_frames_lists_and_files_become_one_tensor(given, uploads, tmp_path):
    pd = pytest.importorskip("pandas")
    for number, part in enumerate(parts := [X[:50], X[50:]]):
        np.save(tmp_path / f"{number}.npy", part)
    given.set_params(device="cuda")
    for rows in pd.DataFrame(X), X.tolist(), parts, str(tmp_path / "*.npy"):
        reference.assert_nearest(X, CENTERS, labels := given.predict(rows))
        assert type(labels) is np.ndarray
    assert uploads == [X.shape] * 4
    frame = pd.DataFrame(X, columns=list("abcd"))
    assert KMeans(K, device="cuda", **ONE_STEP).fit(frame).feature_names_in_[0] == "a"


def test_a_cpu_tensor_gets_tensors_only_from_a_gpu(given):
    assert type(given.predict(torch.as_tensor(X))) is np.ndarray
    rows = torch.as_tensor(X).bfloat16()
    model = KMeans(K, device="cuda", **ONE_STEP).fit(rows)
    assert model.labels_.device.type == "cpu"
    assert model.cluster_centers_.dtype == np.float32
    assert_fitted(model, model.labels_.numpy(), rows.double().numpy())


# Streams


def test_what_does_not_fit_is_streamed(no_room, uploads):
    model = KMeans(K, device="cuda", **ONE_STEP).fit([X[:50], X[50:]], sample_weight=WEIGHTS)
    assert set(uploads) == {(50, 4), (40, 4)}
    assert_one_step(model, weights=WEIGHTS)
    assert_fitted(model, model.labels_, weights=WEIGHTS)
    distances = reference.squared_distances(X, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(X) ** 2, distances, rtol=1e-5)


def test_a_memory_limit_streams_and_the_summary_is_fitted_on_the_gpu(monkeypatch):
    monkeypatch.setattr(on_gpu, "needed_bytes", lambda n, d, k: 1 << 30)
    summaries, summary = [], streamed.StreamedPoints.summary

    def spy(*args):
        summaries.append(summary(*args))
        return summaries[-1]

    monkeypatch.setattr(streamed.StreamedPoints, "summary", spy)
    rows = torch.as_tensor(X).bfloat16()
    model = KMeans(K, device="cuda", memory_limit="64M", **QUICK).fit(rows)
    assert [points.is_on_device for points in summaries] == [True]
    assert_fitted(model, model.labels_.numpy(), rows.double().numpy())
    with pytest.raises(ValueError, match="too low for rows that are on the GPU already"):
        model.fit(cuda(X))


def test_a_stream_under_cosine_restarts_an_empty_cluster(no_room):
    rows, start = np.vstack([X, np.zeros((1, 4), np.float32)]), CENTERS[[0, 0, 1]]
    models = [
        KMeans(K, init=start, max_iter=1, metric="cosine", device=device).fit(
            [rows[:50], rows[50:]]
        )
        for device in ("cuda", "cpu")
    ]
    np.testing.assert_allclose(*(model.cluster_centers_ for model in models), atol=1e-6)
    np.testing.assert_array_equal(*(model.labels_ for model in models))
    assert models[0].inertia_ == pytest.approx(models[1].inertia_, rel=1e-5)


def test_dask_workers_use_their_gpus(uploads):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    with dask.config.set(scheduler="synchronous"):
        model = KMeans(K, device="cuda", **ONE_STEP).fit(da.from_array(X, chunks=(45, 4)))
        assert set(uploads) == {(45, 4)}
        assert_one_step(model)
        assert_fitted(model, pickle.loads(pickle.dumps(model)).labels_.compute())


def test_a_dask_driver_needs_no_gpu(monkeypatch, uploads):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    monkeypatch.setattr("suremeans.backends.streamed.dask._has_gpu", lambda gpu: False)
    with dask.config.set(scheduler="synchronous"):
        with pytest.warns(UserWarning, match="fits the summary of the rows on its CPU"):
            model = KMeans(K, device="cuda", **QUICK).fit(da.from_array(X, chunks=(45, 4)))
        assert set(uploads) == {(45, 4)}
        assert_fitted(model, model.labels_.compute())


# Models, tables and commands


def test_a_model_leaves_the_rows_on_the_gpu(downloads):
    found = (model := Model.from_centers(CENTERS)).assign(cuda(X))
    squared = reference.squared_distances(X, CENTERS)
    reference.assert_nearest(X, CENTERS, host(found.labels))
    np.testing.assert_allclose(host(found.distances) ** 2, squared.min(axis=1))
    assert found.cost == pytest.approx(squared.min(axis=1).sum())
    np.testing.assert_allclose(host(model.transform(cuda(X))) ** 2, squared)
    assert not downloads


def test_a_loaded_model_keeps_its_device_to_itself(tmp_path, uploads):
    Model.from_centers(CENTERS).save(path := tmp_path / "m")
    model = suremeans.load(path, device="cuda")
    reference.assert_nearest(X, CENTERS, model.predict(X))
    model.predict(X, device="cpu")
    assert uploads == [X.shape]
    model.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()
    assert pickle.loads(pickle.dumps(model)).device is None


def test_a_table_of_a_tensor(downloads, monkeypatch):
    pytest.importorskip("polars")
    monkeypatch.setattr("suremeans.inputs.tables.baseline._MOST_ROWS", 64)
    found = suremeans.fit_table(cuda(X), K, effort="textbook")
    labels, centers = host(found.labels), found.model.cluster_centers_
    reference.assert_nearest(X, centers, labels)
    np.testing.assert_allclose(found.centers, reference.means(X, labels, centers.astype(float)))
    with pytest.warns(UserWarning, match="has moved since training|much further"):
        found.model.predict(cuda(X * 1000))
    assert downloads == [64, 64]  # the samples of the columns


def test_a_scaled_and_aligned_table_of_a_tensor():
    old = pytest.importorskip("polars") and suremeans.fit_table(X, K, scale="standard")
    new = suremeans.fit_table(cuda(X), scale="standard", align_to=old.model, effort="textbook")
    np.testing.assert_array_equal(host(new.labels), old.labels)
    np.testing.assert_allclose(new.centers, old.centers)
    np.testing.assert_array_equal(host(old.model.predict(cuda(X))), old.labels)


def test_the_commands(tmp_path, monkeypatch, capsys, uploads):
    pytest.importorskip("polars")
    monkeypatch.chdir(tmp_path)
    np.savetxt("rows.csv", X, delimiter=",", header="a,b,c,d", comments="")
    fit = "fit rows.csv -k 3 --effort textbook --json --device cuda --model m --out fitted.npy"
    for more in "", " --checkpoint journal":
        assert main((fit + more).split()) == 0
        cost = json.loads(capsys.readouterr().out)["cost"]
        assert cost == pytest.approx(suremeans.load("m").assign("rows.csv").cost)
    uploads.clear()
    assert main(["predict", "m", "rows.csv", "--device", "cuda", "--out", "labels.npy"]) == 0
    assert uploads == [X.shape]
    np.testing.assert_array_equal(np.load("labels.npy"), np.load("fitted.npy"))
    for more, cause in (" --certify", "only on the CPU"), (" --size-min 2", "no size limits"):
        assert main((fit + more).split()) == 1
        assert cause in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["predict", "m", "rows.csv", "--device", "gpu"])
    assert "expected cpu, cuda or cuda:N" in capsys.readouterr().err


# Many problems


def test_a_stack_of_problems(uploads):
    problems, weights = X.reshape(2, -1, 4), WEIGHTS.reshape(2, -1) * [[1], [1e30]]
    fits = fit_many(cuda(problems), K, sample_weight=cuda(weights), max_iter=3, random_state=0)
    assert not uploads
    assert (fits.centers.shape, fits.centers.dtype) == ((2, K, 4), np.float32)
    for at, labels in enumerate(host(fits.labels)):
        reference.assert_nearest(problems[at], fits.centers[at], labels)
        cost = reference.cost(problems[at], fits.centers[at], weights[at])
        assert fits.costs[at] == pytest.approx(cost)


def test_problems_are_grouped_by_shape_and_type(uploads):
    problems = [X[:40], X[:30].astype(float), X[40:80]]
    fits = fit_many(problems, K, init=[CENTERS] * 3, max_iter=1, device="cuda")
    assert uploads == [(2, 40, 4), (1, 30, 4)]
    expected = fit_many(problems, K, init=[CENTERS] * 3, max_iter=1)
    for at in range(3):
        assert fits.centers[at].dtype == expected.centers[at].dtype
        np.testing.assert_allclose(fits.centers[at], expected.centers[at], rtol=1e-6)
        np.testing.assert_array_equal(fits.labels[at], expected.labels[at])


def test_problems_go_up_as_they_fit(uploads, monkeypatch):
    monkeypatch.setattr("suremeans.api.stacks.free_bytes", lambda device: 0)
    problems = torch.as_tensor(X.reshape(2, -1, 4))
    fits = fit_many(problems, K, init=cuda(np.stack([CENTERS] * 2)), max_iter=1, device="cuda")
    assert uploads == [(1, 45, 4)] * 2
    reference.assert_nearest(X[45:], fits.centers[1], fits.labels[1].numpy())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_odd_problems_end_as_on_the_cpu(metric):
    zeros = np.zeros((2, 4), np.float32)
    problems = [X[:2], X[:0], X[2:4], zeros, np.vstack([zeros[:1], X[:1]])]
    options = {"sample_weight": [None, None, [0, 0], None, [2, 0]], "metric": metric, **QUICK}
    found = []
    for rows in list(map(cuda, problems)), problems:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            found.append((fit_many(rows, K, **options), [str(w.message) for w in caught]))
    (fits, messages), (expected, expected_messages) = found
    assert messages == expected_messages
    np.testing.assert_allclose(fits.costs, expected.costs, atol=1e-6)
    for at in range(len(problems)):
        own, theirs = fits.centers[at], expected.centers[at]
        np.testing.assert_allclose(own[host(fits.labels[at])], theirs[expected.labels[at]], 1e-6)
        assert reference.cost(own, theirs) < 1e-10


def test_a_fault_names_its_problem():
    spoilt = X[:30].copy()
    spoilt[7, 2] = np.nan
    with pytest.raises(ValueError, match="Problem 2: Input X contains NaN at row 7, column 2"):
        fit_many([X[:30], X[:40], spoilt], K, device="cuda", **QUICK)
    with pytest.raises(ValueError, match="Problem 1: sample_weight contains a negative value"):
        fit_many(cuda(X.reshape(2, -1, 4)), K, sample_weight=[None, cuda(-np.ones(45))])
    with pytest.raises(ValueError, match="Problem 0: The GPU back end takes no sparse rows"):
        fit_many([sparse.csr_array(X)], K, device="cuda")
    with pytest.raises(ValueError, match=r"not an array of shape \(90, 4\)"):
        fit_many(cuda(X), K)


def test_many_problems_on_the_cpu_get_their_labels_back():
    fits = fit_many(cuda(X.reshape(2, -1, 4)), K, device="cpu", **QUICK)
    expected = fit_many(X.reshape(2, -1, 4), K, **QUICK)
    np.testing.assert_array_equal(host(fits.labels), expected.labels)


# Errors


@pytest.mark.parametrize("is_streamed", [False, True])
def test_nan_is_placed_in_its_part(given, is_streamed, request):
    if is_streamed:
        request.getfixturevalue("no_room")
    spoilt = X.copy()
    spoilt[60, 1] = np.nan
    given.set_params(device="cuda")
    with pytest.raises(ValueError, match="Input X contains NaN at row 60, column 1"):
        given.predict(spoilt if is_streamed else cuda(spoilt))
    with pytest.raises(ValueError, match=r"X\[1\] contains NaN at row 10, column 1"):
        given.predict([spoilt[:50], spoilt[50:]])


def test_nan_in_the_centres_is_placed(given):
    given.cluster_centers_ = CENTERS.copy()
    given.cluster_centers_[1, 2] = np.nan
    for call in given.predict, given.transform, given.score:
        with pytest.raises(ValueError, match="contains NaN at row 1, column 2"):
            call(cuda(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KMeans(K, device="gpu").fit(X), "'device' parameter of KMeans must be"),
        (lambda: KMeans(K, device=torch.device("meta")).fit(X), "'device' parameter"),
        (lambda: KMeans(K, device="cuda").fit(sparse.csr_array(X)), "no sparse rows"),
        (lambda: KMeans(K, device="cuda").fit(torch.as_tensor(X).to_sparse()), "no sparse rows"),
        (lambda: KMeans(K, size_min=2).fit(cuda(X)), "no size limits"),
        (lambda: KMeans(K).fit(cuda(X[0])), "Expected 2D array, got 1D"),
        (lambda: KMeans(K).fit(cuda(X[:0])), r"0 sample\(s\) \(shape=\(0, 4\)\)"),
        (lambda: KMeans(K).fit(cuda(X[:2])), "n_samples=2 should be >= n_clusters=3"),
        (lambda: KMeans(K).fit(cuda(X + 1j)), "Complex data not supported"),
        (lambda: KMeans(K, metric="cosine").fit(cuda(0 * X)), "no direction to cluster by"),
        (lambda: KMeans(K).fit(cuda(X), sample_weight=cuda(WEIGHTS[1:])), "one per row"),
        (lambda: KMeans(K).fit(cuda(X), sample_weight=cuda(0 * WEIGHTS)), "one non-zero"),
        (lambda: KMeans(K).fit(cuda(X), sample_weight=cuda(np.nan + WEIGHTS)), "NaN at row 0"),
        (lambda: MiniBatchKMeans(K).fit(cuda(X)), "MiniBatchKMeans works only on the CPU"),
        (lambda: MiniBatchKMeans(K).partial_fit(cuda(X)), "MiniBatchKMeans works only on the CPU"),
        (lambda: suremeans.certify(cuda(X), CENTERS), "certify works only on the CPU"),
        (lambda: Model.from_centers(CENTERS).encode(cuda(X)), "encode works only on the CPU"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_missing_gpu_is_named(monkeypatch, capsys):
    monkeypatch.setattr("suremeans.backends.gpu.device.IS_INTERPRETED", False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="needs a GPU"):
        KMeans(K, device="cuda").fit(X)
    pytest.importorskip("polars")
    assert main(["fit", str(PENGUINS), "--device", "cuda"]) == 1
    assert "needs a GPU" in capsys.readouterr().err


def test_without_the_extra_the_cpu_works_and_a_gpu_names_it():
    script = """
import sys
sys.modules["torch"] = sys.modules["triton"] = None
from suremeans import Model
model = Model.from_centers([[0.0], [9]])
assert model.predict([[8]], device="cpu").tolist() == [1]
model.predict([[8]], device="cuda")
"""
    folder = Path(suremeans.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=folder
    )
    assert "from the extra suremeans[gpu]" in done.stderr
