"""The search as users meet it."""

import itertools
import sys

import numpy as np
import pytest
import reference
from scipy import sparse
from sklearn.datasets import load_digits, load_iris

from suremeans import KMeans, kmeans_plusplus, lab, progress

# Proved optimal by Aloise, Hansen and Liberti (2012).
IRIS_OPTIMA = {2: 152.348, 3: 78.8514, 4: 57.2285, 5: 46.4462}


@pytest.mark.parametrize("k", IRIS_OPTIMA)
def test_the_default_finds_the_optimum_of_iris(k):
    for seed in range(5):
        model = KMeans(k, random_state=seed).fit(load_iris().data)
        assert model.inertia_ == pytest.approx(IRIS_OPTIMA[k], rel=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: lab.simplex(16, 4),
        lambda: lab.simplex(12, 4).perturbed(1e-6),
        lambda: lab.hub(64),
        lambda: lab.trap(64, 4),
        lambda: lab.trap(64, 4).perturbed(1e-6),
    ],
)
def test_the_default_finds_the_optimum_of_hard_instances(build):
    instance = build()
    for seed in range(10):
        model = KMeans(instance.k, random_state=seed).fit(
            instance.X, sample_weight=instance.weights
        )
        assert instance.ratio(model.cluster_centers_) < 1.001


@pytest.mark.parametrize(("d", "k", "each"), [(2, 100, 300), (19, 60, 40), (70, 150, 60)])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_default_finds_every_planted_cluster(d, k, each, init):
    rng = np.random.default_rng(0)
    planted = rng.normal(size=(k, d)) * 2 if d > 2 else 7.0 * np.argwhere(np.ones((10, 10)))
    X = planted.repeat(each, axis=0) + rng.normal(size=(k * each, d))
    model = KMeans(k, init=init, n_init=1, random_state=0).fit(X)
    assert len(set(model.predict(planted))) == k
    assert (np.bincount(model.labels_) > each * 0.8).all()


@pytest.mark.parametrize("effort", [2, 4])
def test_thousands_of_centres_start_in_two_levels(effort):
    rng = np.random.default_rng(0)
    X, weights = rng.random((20_000, 3)).astype(np.float32), rng.integers(3, size=20_000)
    fits = [KMeans(2048, effort=effort, random_state=0, n_threads=n) for n in (1, 3)]
    costs = {model.fit(X, sample_weight=weights).inertia_ for model in fits}
    assert len(costs) == 1
    assert len(set(fits[0].labels_)) == 2048
    textbook = KMeans(2048, effort="textbook", random_state=0).fit(X, sample_weight=weights)
    assert costs.pop() < textbook.inertia_


def test_more_effort_costs_less():
    X = load_digits().data

    def mean_cost(effort):
        return np.mean(
            [KMeans(40, effort=effort, random_state=s).fit(X).inertia_ for s in range(3)]
        )

    assert mean_cost(6) < mean_cost(4) < min(mean_cost(1), mean_cost("textbook"))


@pytest.mark.parametrize("effort", [1, 2, 4])
@pytest.mark.parametrize(("n", "d", "k"), [(60_000, 2, 8), (30_000, 70, 80)])
def test_a_small_distant_cluster_is_not_lost(effort, n, d, k):
    X = np.random.default_rng(0).normal(size=(n, d)).astype(np.float32)
    X[1234:1237] += 300
    model = KMeans(k, effort=effort, random_state=0).fit(X)
    assert np.isin(model.labels_, model.labels_[1234:1237]).sum() == 3
    reference.assert_consistent(model, X)


@pytest.mark.parametrize(("n", "d", "k"), [(40_000, 2, 20), (3000, 19, 30), (8000, 70, 80)])
def test_lloyd_has_little_left_to_do(n, d, k):
    X = np.random.default_rng(0).normal(size=(n, d)) * np.logspace(0, -1, d)
    model = KMeans(k, random_state=0).fit(X)
    assert KMeans(k, init=model.cluster_centers_, tol=0).fit(X).inertia_ > 0.999 * model.inertia_


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [[1e11, 0, -1e11], [1.7e12]])
def test_the_search_helps_or_stands_aside_on_awkward_data(store, offset):
    rng = np.random.default_rng(0)
    X = reference.blobs(rng, 2000, 19, k=12) + rng.choice(offset, (2000, 1))

    def mean_cost(effort):
        fits = (KMeans(36, effort=effort, random_state=s).fit(store(X)) for s in range(3))
        return np.mean([model.inertia_ for model in fits])

    assert mean_cost("auto") <= 1.1 * mean_cost("textbook")


def test_textbook_is_the_seeding_followed_by_lloyd():
    X = load_digits().data
    seeds, _ = kmeans_plusplus(X, 10, random_state=3)
    expected = KMeans(10, init=seeds).fit(X)
    model = KMeans(10, effort="textbook", random_state=3).fit(X)
    assert (model.inertia_, model.n_iter_) == (expected.inertia_, expected.n_iter_)


def test_a_level_searches_from_given_centres():
    X = load_iris().data
    assert KMeans(3, init=X[:3]).fit(X).inertia_ > IRIS_OPTIMA[3] + 1e-3
    assert KMeans(3, init=X[:3], effort=4).fit(X).inertia_ == pytest.approx(IRIS_OPTIMA[3])


@pytest.mark.parametrize("effort", [9, "textbook"])
@pytest.mark.parametrize("limit", [0, 8])
def test_a_time_limit_returns_a_consistent_answer(monkeypatch, effort, limit):
    ticks = itertools.count()
    monkeypatch.setattr(progress, "monotonic", lambda: next(ticks))
    X = load_digits().data
    model = KMeans(30, effort=effort, time_limit=limit, n_init=5, tol=0, random_state=0).fit(X)
    assert model.stop_reason_ == "time_limit"
    assert next(ticks) < limit + 20
    assert len(set(model.labels_)) == 30
    reference.assert_consistent(model, X)


def test_the_callback_and_the_history_tell_the_same_story():
    X, events = load_digits().data, []
    model = KMeans(10, n_init=2, random_state=0, callback=events.append).fit(X, sample_weight=1e30)
    assert [stage for stage, _ in itertools.groupby(e.stage for e in events)] == 2 * [
        "start",
        "search",
        "lloyd",
        "done",
    ]
    assert [e.fraction for e in events] == sorted(e.fraction for e in events)
    assert events[-1].fraction == 1
    assert model.cost_history_.tolist() == [
        [e.seconds, e.cost] for e in events if e.stage != "start"
    ]
    assert min(e.cost for e in events if e.stage == "done") == model.inertia_
    assert (
        KMeans(10, n_init=2, random_state=0).fit(X, sample_weight=1e30).inertia_ == model.inertia_
    )


def test_a_terminal_gets_a_bar_instead_of_lines(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    KMeans(3, verbose=1, random_state=0).fit(load_iris().data)
    shown = capsys.readouterr()
    assert "k-means   0%|" in shown.err
    assert "Iteration" not in shown.out


@pytest.mark.parametrize("effort", [0, 10, 2.5, "fast"])
def test_a_bad_effort_is_named(effort):
    with pytest.raises(ValueError, match="'effort' parameter"):
        KMeans(2, effort=effort).fit(np.eye(3))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_batches_leave_large_clusters_better_than_lloyd_does(is_weighted):
    rng = np.random.default_rng(0)
    X = reference.blobs(rng, 40_000, 19, k=40, spread=3, dtype=np.float32)
    weights = rng.integers(4, size=len(X)) ** 3 if is_weighted else None

    def costs(effort, **options):
        fits = (KMeans(25, effort=effort, random_state=s, **options) for s in range(3))
        return [model.fit(X, sample_weight=weights).inertia_ for model in fits]

    assert np.mean(costs(4)) < np.mean(costs("textbook"))
    assert costs(3, n_threads=1) == costs(3, n_threads=3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_unused_columns_of_sparse_rows_do_not_change_the_cost(metric):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(reference.blobs(rng, 300, 19, k=8) * (rng.random((300, 1)) < 0.95))
    wide = sparse.csr_array((X.data, X.indices * 1000, X.indptr), (300, 19_000))
    narrow, model = (KMeans(8, metric=metric, random_state=0).fit(rows) for rows in (X, wide))
    assert model.inertia_ == pytest.approx(narrow.inertia_)
    np.testing.assert_allclose(model.cluster_centers_[:, ::1000], narrow.cluster_centers_)


@pytest.mark.parametrize("effort", [1, 4])
def test_groups_that_a_sample_misses_get_centres(effort):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(27, 19))[rng.integers(27, size=40_000)] * 4 + rng.normal(size=(40_000, 19))
    X[rng.choice(len(X), 15, replace=False)] = 14 * rng.normal(size=(3, 19)).repeat(5, axis=0)
    for seed in range(6):
        labels = KMeans(30, effort=effort, random_state=seed).fit(X).labels_
        assert np.bincount(labels)[-3:].tolist() == [5, 5, 5]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_cost_that_is_lost_in_rounding_ends_the_search(metric):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = (rng.normal(size=(40, 19)) + 5 * rng.integers(3, size=(40, 1))).repeat(425, axis=0)
        weights = np.where(rng.random(len(X)) < 3e-4, 1e12, 1e-6)
        model = KMeans(30, metric=metric, effort=5, random_state=seed, time_limit=15)
        assert model.fit(X, sample_weight=weights).stop_reason_ != "time_limit"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("metric", "decades"), [("euclidean", 6), ("euclidean", 10), ("cosine", 8)]
)
def test_very_uneven_weights_do_not_mislead_the_search(metric, decades, dtype):
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.integers(1, 100, (1000, 2 if metric == "euclidean" else 3)).astype(dtype)
        weights = 10 ** rng.uniform(-decades, decades, len(X))
        models = (KMeans(250, effort=e, metric=metric, random_state=seed) for e in (4, "textbook"))
        searched, plain = (model.fit(X, sample_weight=weights).inertia_ for model in models)
        ratios.append(searched / plain)
    assert max(ratios) < 1.1
    assert np.mean(ratios) < 1.02


def unequal_groups():
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 1.5, 50)
    middles = 2 * rng.normal(size=(50, 64))[rng.choice(50, 10_000, p=shares / shares.sum())]
    return (middles + rng.normal(size=middles.shape)).astype(np.float32)


@pytest.mark.parametrize("parts", [1, 4], ids=["resident", "streamed"])
def test_no_fit_ends_above_its_given_centres(parts):
    X = unequal_groups()
    start = KMeans(50, effort=5, random_state=0).fit(X)
    for effort in 1, 2, 3, 4:
        model = KMeans(50, init=start.cluster_centers_, effort=effort, random_state=0)
        model.set_params(memory_limit="6M" if parts > 1 else None)
        assert model.fit(np.split(X, parts) if parts > 1 else X).inertia_ <= start.inertia_
        assert (np.diff(np.bincount(model.labels_)) <= 0).all()


@pytest.mark.parametrize("max_iter", [1, 20])
def test_few_iterations_do_no_worse_than_the_textbook(max_iter):
    wide = np.random.default_rng(0).normal(size=(8000, 200)).astype(np.float32)
    for X, k in (unequal_groups(), 50), (wide, 200):
        searched, plain = (
            sum(
                KMeans(k, effort=e, max_iter=max_iter, random_state=s).fit(X).inertia_
                for s in (0, 1, 2)
            )
            for e in ("auto", "textbook")
        )
        assert searched < plain


def test_a_level_that_skips_the_descent_says_so():
    X = np.random.default_rng(0).normal(size=(60_000, 30)).astype(np.float32)
    quick, usual = (KMeans(40, effort=effort, random_state=0).fit(X) for effort in (1, 4))
    assert (quick.stop_reason_, quick.n_iter_) == ("effort", 1)
    assert usual.stop_reason_ == "tol"
    means = reference.means(X, usual.labels_, usual.cluster_centers_)
    assert reference.cost(X, means) > (1 - 1e-3) * usual.inertia_
