"""What must hold for every public call, on random problems of every kind.

SUREMEANS_SEEDS=1000:2000 runs that range of seeds in place of the usual few. Seeds from 1,000,000
draw large problems. A test's name, as in test_kmeans[1234-0], is all that it takes to repeat it.
"""

import faulthandler
import os
import pickle
import re
import shutil
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import reference
from cases import IN_MEMORY, SOURCES, TABLES, Case
from sklearn.exceptions import ConvergenceWarning
from truth import Truth

import suremeans
from suremeans import Certificate, KMeans, MiniBatchKMeans, Model
from suremeans.algorithms.seeding import SEEDINGS
from suremeans.algorithms.settings import Settings
from suremeans.api.quantize import quantize
from suremeans.backends.memory import TooLittleMemoryError

SEEDS = range(*map(int, os.environ.get("SUREMEANS_SEEDS", "0:10").split(":")))
HANG_SECONDS = 600  # far more than compiling takes on a busy machine


@pytest.fixture(scope="module", params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture
def case(seed, request, tmp_path):
    """Each test draws its own problem. A hang ends the process, since a kernel ignores signals."""
    case = Case(seed, request.node.name, tmp_path)
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=2)
    yield case
    faulthandler.cancel_dump_traceback_later()
    print(case.drawn)
    case.assert_unchanged()
    shutil.rmtree(tmp_path, ignore_errors=True)  # a long campaign would fill the disk


@contextmanager
def convergence_warnings():
    """Lists these warnings. Any other is an error, as everywhere in the tests."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        yield caught


@contextmanager
def allowing_refusal(pattern):
    try:
        yield
    except ValueError as error:
        if not re.search(pattern, str(error)):
            raise


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one, other)


def outcome(model):
    return model.cluster_centers_, model.labels_, model.inertia_


def common_options(case):
    return {"metric": case.metric, "random_state": int(case.rng.integers(2**32)), "n_threads": 1}


def threaded(case, options):
    return options | {"n_threads": case.pick("threads", [2, 3, 8])}


def start(case):
    """The linear program would take most of the time on more than a few clusters."""
    names = [name for name in SEEDINGS if name != "oversample-lp" or case.k < 10]
    init = case.pick("init", ["k-means++"] * 4 + ["given"] * 2 + names)
    return case.centers() if init == "given" else init


def fit_options(case):
    return common_options(case) | {
        "init": (init := start(case)),
        "n_init": case.pick("n_init", [1, 1, 1, 2]) if isinstance(init, str) else 1,
        "effort": case.pick("effort", ["auto", "auto", 1, 2, 3, 5, "textbook"]),
        "callback": case.pick("callback", [None, None, id]),
        "max_iter": case.pick("max_iter", [1, 5, 300, 300]),
        "tol": case.pick("tol", [0, 1e-4]),
    }


def fitted(case, options):
    """A memory limit is raised until it is accepted, which leaves the blocks small."""
    while True:
        try:
            return KMeans(case.k, **options).fit(case.X, sample_weight=case.sample_weight)
        except TooLittleMemoryError:
            options["memory_limit"] *= 2


@pytest.mark.parametrize("draw", range(3))
def test_kmeans(case, draw):
    case.draw()
    options = fit_options(case) | {"memory_limit": case.pick("memory", [None, None, 1 << 20])}
    with convergence_warnings() as caught:
        model = fitted(case, options)
    centers, labels = model.cluster_centers_, np.asarray(model.labels_)
    Truth(case, centers).assert_solution(labels, model.inertia_)
    np.testing.assert_array_equal(model.predict(case.X), labels)

    has_direction = case.values.any(axis=1) | (case.metric != "cosine")
    masses = np.bincount(labels, case.weights * has_direction, case.k)
    assert len(caught) == (not masses.all())
    if isinstance(options["init"], str):
        assert (np.diff(masses) <= 1e-9 * masses[:-1]).all()
    if case.metric == "cosine":
        np.testing.assert_allclose(np.linalg.norm(centers, axis=1), 1, rtol=1e-5)
    else:
        distinct = case.count_distinct()
        assert np.count_nonzero(masses) == min(case.k, distinct)
        assert (model.inertia_ == 0) == (distinct <= case.k)
        if model.stop_reason_ == "converged":
            means = reference.means(case.values, labels, centers, case.weights)
            rounding = 1e-12 * np.abs(case.values).max() + 1e-44 * (centers.dtype == "f4")
            np.testing.assert_allclose(centers, means, 2 * np.finfo(centers.dtype).eps, rounding)

    with convergence_warnings():
        again = threaded(case, options) | {"sample_weight": case.sample_weight}
        assert_same(suremeans.k_means(case.X, case.k, **again), outcome(model))


def test_size_limits(case):
    case.draw([source for source in SOURCES if source != "dask"], most=100_000)
    slack = case.pick("slack", [0, 0, 0.02, 0.3])
    least, most = int(case.n // case.k * (1 - slack)), int(-(-case.n // case.k) * (1 + slack))
    least, most = case.pick("limits", [(least, most), (0, most), (least, case.n)])
    options = fit_options(case) | {"size_min": least, "size_max": most}
    options["effort"] = case.pick("lower effort", [1, 2, "textbook"])
    with convergence_warnings():
        model = fitted(case, options)
        assert_same(outcome(fitted(case, threaded(case, options))), outcome(model))
    truth = Truth(case, model.cluster_centers_)
    truth.assert_cheapest(model.labels_, least, most)
    truth.assert_cost(model.inertia_, model.labels_)


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_new_rows(case):
    """The centres need not have the type of the rows."""
    case.draw()
    model = KMeans(case.k, metric=case.metric, n_threads=case.pick("threads", [1, 3]))
    model.cluster_centers_ = centers = case.centers()
    truth = Truth(case, with_directions(case, centers))
    truth.assert_nearest(labels := np.asarray(model.predict(case.X)))
    firsts = np.unique(centers + 0.0, axis=0, return_index=True)[1]
    assert np.isin(labels, firsts).all()  # a tie goes to the lowest index
    truth.assert_cost(-model.score(case.X, sample_weight=case.sample_weight), labels)
    if truth.high.max() < float(np.finfo("f4").max) ** 2 or centers.dtype == "f8":
        truth.assert_distances(model.transform(case.X))


def with_directions(case, centers):
    """Under cosine, a zero centre stands for the diagonal."""
    return centers + (~centers.any(axis=1, keepdims=True) & (case.metric == "cosine"))


def test_saved_model(case):
    case.draw([source for source in SOURCES if source != "embeddings"])
    names = [f"x{j}" for j in range(case.d)] if case.source in TABLES else None
    centers = case.centers()
    Model.from_centers(centers, names, metric=case.metric).save(path := case.path(".model"))
    model = pickle.loads(pickle.dumps(suremeans.load(path)))
    truth = Truth(case, with_directions(case, centers), weights=np.ones(case.n))
    found = model.assign(case.X, n_threads=case.pick("threads", [1, 3]))
    truth.assert_solution(found.labels, found.cost)
    truth.assert_distances(found.distances, found.labels)
    truth.assert_distances(model.transform(case.X))


def batch_options(case):
    return common_options(case) | {
        "init": start(case),
        "n_init": 1,
        "batch_size": case.pick("batch_size", [7, 100, 1024]),
        "max_iter": case.pick("max_iter", [1, 3]),
        "reassignment_ratio": case.pick("reassignment_ratio", [0, 0.01, 0.01]),
    }


def test_minibatch(case):
    options = batch_options(case.draw())
    model, again = (
        MiniBatchKMeans(case.k, **each).fit(case.X, sample_weight=case.sample_weight)
        for each in (options, threaded(case, options))
    )
    Truth(case, model.cluster_centers_).assert_solution(model.labels_, model.inertia_)
    assert_same(outcome(again), outcome(model))
    model.save(path := case.path(".model"))
    np.testing.assert_array_equal(suremeans.load(path).cluster_centers_, model.cluster_centers_)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_partial_fit(case):
    """After all rows come runs of them, stored in other ways. One model is pickled in between."""
    options = batch_options(case.draw(most=200_000))
    models = [MiniBatchKMeans(case.k, **each) for each in (options, threaded(case, options))]
    rows, X, weights = slice(None), case.X, case.sample_weight
    for _ in range(5):
        model, again = (each.partial_fit(X, sample_weight=weights) for each in models)
        truth = Truth(case, model.cluster_centers_, case.values[rows], case.weights[rows])
        truth.assert_solution(model.labels_, model.inertia_)
        assert_same(outcome(again), outcome(model))
        models = [model, pickle.loads(pickle.dumps(again))]
        row = case.rng.choice(np.flatnonzero(case.weights))
        rows = slice(row, row + case.pick("rows", [1, 30, 3000]))
        X = case.handed(case.array[rows], case.pick("source", IN_MEMORY))
        weights = case.view(case.weights[rows])


def test_no_time(case):
    case.draw()
    with convergence_warnings():
        model = fitted(case, fit_options(case) | {"time_limit": 0})
    Truth(case, model.cluster_centers_).assert_solution(model.labels_, model.inertia_)


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_a_value_that_is_not_finite_is_found(case):
    case.draw([source for source in SOURCES if source != "csv"])
    centers, row, column = case.centers(), case.rng.integers(case.n), case.rng.integers(case.d)
    array = case.array if case.array.dtype.kind == "f" else case.array.astype("f4")
    array[row, column] = case.pick("value", [np.nan, np.inf, -np.inf])
    X, weighted = case.handed(array, case.source), {"sample_weight": case.sample_weight}
    model = KMeans(case.k, **fit_options(case))
    model.cluster_centers_ = centers.astype("f8")  # so that no distance overflows first
    batches = MiniBatchKMeans(case.k, **batch_options(case))
    calls = {
        "fit": lambda: model.fit(X, **weighted),
        "predict": lambda: np.asarray(model.predict(X)),
        "transform": lambda: np.asarray(model.transform(X)),
        "score": lambda: model.score(X, **weighted),
        "batches": lambda: batches.fit(X, **weighted),
        "partial_fit": lambda: batches.partial_fit(X, **weighted),
        "kmeans_plusplus": lambda: suremeans.kmeans_plusplus(X, case.k, **weighted),
        "fit_many": lambda: suremeans.fit_many([X], case.k, metric=case.metric),
        "choose_k": lambda: suremeans.choose_k(X, [1, 2], metric=case.metric, **weighted),
        "certify": lambda: suremeans.certify(X, centers, **weighted),
    }
    with pytest.raises(ValueError, match=rf"(NaN|infinity) at row \d+, column {column} "):
        case.pick("call", calls)()


def test_squares_beyond_float64_are_refused_or_do_no_harm(case):
    case.draw(IN_MEMORY, ["euclidean"], most=100_000)
    values = np.ldexp(case.values, -np.frexp(np.abs(case.values).max())[1])
    exponent = case.pick("exponent", [-1000, -540, -500, -440, 490, 505, 512, 520, 1023])
    X = case.handed(scaled := np.ldexp(values, exponent), case.source)
    options = common_options(case) | {
        "init": case.pick("init", ["k-means++", "random", "k-means||"])
    }
    calls = {
        "search": KMeans(case.k, n_init=1, **options).fit,
        "textbook": KMeans(case.k, n_init=1, effort="textbook", **options).fit,
        "limits": KMeans(case.k, n_init=1, effort=1, size_min=case.n // case.k, **options).fit,
        "batches": MiniBatchKMeans(case.k, batch_size=100, max_iter=3, **options).fit,
        "partial_fit": MiniBatchKMeans(case.k, **options).partial_fit,
    }
    call = case.pick("call", list(calls))
    with convergence_warnings(), allowing_refusal("overflow|underflow"):
        model = calls[call](X, sample_weight=case.sample_weight)
        assert model.inertia_ >= 0
        truth = Truth(case, *(np.ldexp(A, -exponent) for A in (model.cluster_centers_, scaled)))
        if case.source != "sparse":  # which has no way to compare two squares that are out of range
            truth.assert_nearest(model.predict(X) if call == "limits" else model.labels_)


def test_kmeans_plusplus(case):
    case.draw(metrics=["euclidean"])
    options = {"random_state": 0, "n_threads": 1, "sample_weight": case.sample_weight}
    options["n_local_trials"] = case.pick("trials", [None, 1, 9])
    centers, rows = suremeans.kmeans_plusplus(case.X, case.k, **options)
    np.testing.assert_array_equal(centers, case.values[rows])
    distinct = case.count_distinct()
    assert len(np.unique(centers + 0.0, axis=0)) >= min(case.k, distinct)
    assert case.weights[rows[:distinct]].all()
    again = suremeans.kmeans_plusplus(case.X, case.k, **threaded(case, options))
    assert_same(again, (centers, rows))


def test_fit_many(case):
    """Beside all rows there are a few of them, which may be too few or have no weight."""
    case.draw(most=300_000)
    some = slice(case.pick("rows", [0, 1, case.k - 1, case.k, 100]))
    problems = [case.X, case.view(case.array[some]), case.X]
    values = [case.values, case.values[some], case.values]
    weights = [case.weights, case.weights[some], np.full(case.n, case.pick("each", [0.0, 1.0]))]
    options = common_options(case) | {"sample_weight": list(map(case.view, weights))}
    options["init"] = init if isinstance(init := start(case), str) else [init] * 3
    with convergence_warnings():
        fits = suremeans.fit_many(problems, case.k, **options)
        again = suremeans.fit_many(problems, case.k, **threaded(case, options))
    for at, centers in enumerate(fits.centers):
        assert centers.shape == (case.k, case.d)
        truth = Truth(case, centers, values[at], weights[at])
        truth.assert_solution(fits.labels[at], fits.costs[at])
    assert_same([*again.centers, *again.labels], [*fits.centers, *fits.labels])


def test_choose_k(case):
    case.draw(most=300_000)
    ks = range(1, case.pick("most k", [2, 5, 12]))
    options = common_options(case) | {"sample_weight": case.sample_weight}
    choice = suremeans.choose_k(case.X, ks, **options)
    truth = Truth(case, choice.centers)
    truth.assert_nearest(choice.labels)
    assert len(choice.centers) == choice.k
    assert (np.diff(choice.costs) <= 0).all()
    assert np.isfinite([choice.costs, choice.elbows, choice.silhouettes]).all()
    if case.source in ["array", "view", "sparse", "pandas", "polars"]:  # a stream's are estimates
        truth.assert_cost(choice.costs[choice.ks == choice.k].item(), choice.labels)
    again = suremeans.choose_k(case.X, ks, **threaded(case, options))
    assert_same((again.centers, again.costs), (choice.centers, choice.costs))


def test_certify(case):
    case.draw(metrics=["euclidean"], most=5000)
    centers, weights = case.centers(), case.sample_weight
    certificate = suremeans.certify(case.X, centers, sample_weight=weights, time_limit=0.05)
    Truth(case, centers).assert_cost(certificate.cost)
    with convergence_warnings():
        good = KMeans(case.k, random_state=0).fit(case.values, sample_weight=weights)
    assert 0 <= certificate.lower_bound <= min(good.inertia_ * (1 + 1e-11), certificate.cost)
    certificate.save(path := case.path(".npz"))
    assert Certificate.load(path).verify(case.X, weights, n_threads=case.pick("threads", [1, 3]))


def test_fit_table(case):
    """Whatever is made of the columns, the results are those of the rows as they are encoded."""
    case.draw(most=100_000)
    options = {"metric": case.metric, "effort": 2, "n_threads": 1}
    if case.source not in ("sparse", "parts"):
        options["scale"] = case.pick("scaling", [None, "standard", "robust", "minmax", "none"])
    found = None
    with allowing_refusal("no (column|direction) to cluster by"):
        found = suremeans.fit_table(case.X, case.k, **options)
    if found is None:
        return
    values = reference.dense(found.model.encode(case.X).X)
    truth = Truth(case, found.model.cluster_centers_, values, np.ones(case.n))
    truth.assert_solution(found.labels, found.cost)
    truth.assert_distances(found.distances, found.labels)
    np.testing.assert_array_equal(found.model.assign(case.X).labels, found.labels)
    again = suremeans.fit_table(case.X, case.k, **threaded(case, options))
    assert_same((again.labels, again.cost), (found.labels, found.cost))


def test_quantize(case):
    rng, k = case.rng, case.pick("k", [3, 4, 17, 256])
    colors = rng.integers(
        case.pick("levels", [2, 16, 256]), size=(case.pick("colours", [1, 9, 999]), 4)
    )
    colors[:, 3] = rng.choice(case.pick("alphas", [[255], [0, 255], [0, 1, 99, 255]]), len(colors))
    shape = case.pick("height", [1, 7, 65]), case.pick("width", [1, 9, 130])
    pixels = case.lend(colors.astype("u1")[rng.integers(len(colors), size=shape)])
    found = quantize(pixels, Settings(k, dtype=np.float32), 0, None)
    assert len(found.palette) <= k
    before, after = pixels.reshape(-1, 4), found.palette[found.indices].reshape(-1, 4)
    assert_same((after[:, 3] == 0, after[:, 3] == 255), (before[:, 3] == 0, before[:, 3] == 255))
    if len(np.unique(before, axis=0)) <= k:
        np.testing.assert_array_equal(after, before)
    elif (before[:, 3] == 255).all():
        reference.assert_nearest(before, found.palette, found.indices.ravel())
        assert found.error**2 == pytest.approx(
            reference.cost(before, found.palette) / before[:, :3].size
        )
