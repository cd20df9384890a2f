import threading

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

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
    with pytest.raises(ValueError, match="Problem 1: n_samples=2"):
        fit_many([problems[0], problems[1, :2]], 4)
    with pytest.raises(ValueError, match="n_problems"):
        fit_many(problems[0], 4)
    with pytest.warns(ConvergenceWarning, match="problem 1"):
        fit_many([problems[0], problems[1] * 0], 4)
    problems[2, 9, 5] = np.nan
    with pytest.raises(ValueError, match=r"Problem 2: .*NaN at row 9, column 5"):
        fit_many(problems, 4)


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
