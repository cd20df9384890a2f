import re
import threading
from pathlib import Path

import faiss
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

import suremeans
from suremeans import fit_many
from suremeans.api import fit_many as many


def slices(n, count):
    X = np.random.default_rng(0).standard_normal((n, count * 8), np.float32)
    return X.reshape(n, count, 8).swapaxes(0, 1)


def test_ragged_weighted_problems_get_true_labels_and_costs():
    problems = [slices(n, 1)[0] for n in (40, 700, 20_000)]
    weights = [np.arange(len(X)) % 3 for X in problems]
    fits = fit_many(problems, 7, sample_weight=weights, random_state=0)
    for at, (X, weight) in enumerate(zip(problems, weights, strict=True)):
        squared = cdist(X, fits.centers[at], "sqeuclidean")
        assert (fits.labels[at] == squared.argmin(axis=1)).all()
        assert fits.costs[at] == pytest.approx(squared.min(axis=1) @ weight)


def test_threads_change_nothing_and_the_default_beats_25_lloyd_steps_on_256_rows_a_centre():
    problems = slices(20_000, 3)
    one, *others = (fit_many(problems, 40, random_state=0, n_threads=n) for n in (1, 2, 7))
    assert one.centers.shape == (3, 40, 8)
    assert all((other.centers == one.centers).all() for other in others)
    lloyd = KMeans(40, init="random", n_init=1, max_iter=25, random_state=0)
    assert one.costs.sum() < sum(-lloyd.fit(X[: 256 * 40]).score(X) for X in problems)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_cosine_problems_get_true_labels_and_costs(store):
    problems = slices(300, 2)
    fits = fit_many(list(map(store, problems)), 5, metric="cosine", random_state=0)
    for at, X in enumerate(problems):
        distances = cdist(X, fits.centers[at], "cosine")
        assert (fits.labels[at] == distances.argmin(axis=1)).all()
        assert fits.costs[at] == pytest.approx(distances.min(axis=1).sum(), rel=1e-5)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_given_centres_descend_as_in_scikit_learn(store):
    problems = slices(300, 2)
    fits = fit_many(list(map(store, problems)), 5, init=problems[:, :5], tol=0)
    for at, X in enumerate(problems):
        assert (fits.labels[at] == KMeans(5, init=X[:5], tol=0).fit(X).labels_).all()


def test_faults_name_the_problem():
    problems = slices(50, 3)
    for weights in np.zeros(49), -np.ones(50), np.full(50, np.nan):
        with pytest.raises(ValueError, match=r"Problem 1: .*weight"):
            fit_many(problems, 4, sample_weight=[None, weights, None])
    with pytest.raises(ValueError, match="n_problems"):
        fit_many(problems[0], 4)
    with pytest.warns(ConvergenceWarning, match="problem 1"):
        fit_many([problems[0], problems[1] * 0], 4)
    problems[2, 9, 5] = np.nan
    with pytest.raises(ValueError, match=r"Problem 2: .*NaN at row 9, column 5"):
        fit_many(problems, 4)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_problem_with_too_few_rows_gets_a_centre_on_each(store):
    X = slices(50, 1)[0]
    with pytest.warns(ConvergenceWarning, match="1 of 2 problems have fewer than 4 .* problem 1"):
        fits = fit_many([store(X), store(X[:2])], 4, random_state=0)
    assert fits.centers[1].shape == (4, 8)
    assert fits.centers[1][fits.labels[1]].tolist() == X[:2].tolist()
    assert fits.costs.tolist() == [fit_many([store(X)], 4, random_state=0).costs[0], 0]


def test_a_weightless_problem_is_clustered_at_equal_weights():
    problems = slices(50, 3)
    with pytest.warns(ConvergenceWarning, match="1 of 3 problems have no row that .* problem 1"):
        fits = fit_many(problems, 4, sample_weight=[None, np.zeros(50), None], random_state=0)
    unweighted = fit_many(problems, 4, random_state=0)
    assert (fits.centers == unweighted.centers).all()
    assert (fits.labels == unweighted.labels).all()
    assert (fits.costs == unweighted.costs * [1, 0, 1]).all()


@pytest.mark.parametrize(
    ("rows", "metric", "coordinate"), [(0, "euclidean", 0), (0, "cosine", 0.5), (6, "cosine", 0.5)]
)
def test_a_problem_with_nothing_to_cluster(rows, metric, coordinate):
    with pytest.warns(ConvergenceWarning, match="no row that counts"):
        fits = fit_many([np.eye(4), np.zeros((rows, 4))], 3, metric=metric)
    assert fits.centers[1].tolist() == [[coordinate] * 4] * 3
    assert fits.labels[1].tolist() == [0] * rows
    assert fits.costs[1] == rows


@pytest.mark.parametrize("dtype", [np.float16, np.uint8])
def test_the_product_quantiser_recipe_takes_narrow_types(dtype):
    page = (Path(__file__).parents[1] / "docs/faiss.md").read_text(encoding="utf-8")
    X = np.random.default_rng(0).uniform(0, 255, (300, 32)).astype(dtype)
    names = {"X": X, "faiss": faiss, "np": np, "suremeans": suremeans}
    exec(re.search(r"fits = suremeans.fit_many[^`]*", page)[0], names)
    error = np.square(names["pq"].reconstruct_n() - X).sum()
    assert error == pytest.approx(names["fits"].costs.sum(), rel=1e-4)


def test_an_interrupt_stops_the_other_threads_fit(monkeypatch):
    started, stopped = threading.Event(), threading.Event()

    def solve(shard, *_):
        if threading.current_thread() is threading.main_thread():
            started.wait(10)
            raise KeyboardInterrupt
        started.set()
        try:
            while True:
                shard.threads.each(stopped.wait, [0.001])
        finally:
            stopped.set()

    monkeypatch.setattr(many, "solve", solve)
    with pytest.raises(KeyboardInterrupt):
        fit_many(slices(20_000, 2), 40, n_threads=2)
    assert stopped.wait(10)
