"""Whole fits on the device, alone and in stacks."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import reference

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from suremeans import KMeans, fit_many  # noqa: E402
from suremeans.algorithms.search import on_device  # noqa: E402
from suremeans.algorithms.seeding import SEEDINGS  # noqa: E402
from suremeans.algorithms.settings import Settings  # noqa: E402
from suremeans.algorithms.solve import solve, solve_together  # noqa: E402
from suremeans.backends.gpu import build, mirror, passes, swaps  # noqa: E402
from suremeans.backends.gpu.device import open_device  # noqa: E402
from suremeans.backends.gpu.kernels.moves import REMOVED, STAYS  # noqa: E402
from suremeans.util.threads import Threads  # noqa: E402

DEVICE = open_device("cuda")


def on_gpu(array):
    return None if array is None else torch.as_tensor(array, device=DEVICE)


def fit(X, k, weights=None, metric="euclidean", seed=0, **options):
    points = build.points_of(on_gpu(X), on_gpu(weights), metric, Threads(1), on_host=True)
    found = solve(points, Settings(k, dtype=X.dtype, **options), np.random.RandomState(seed))
    rows = reference.directions(X) if metric == "cosine" else X
    squared = reference.squared_distances(rows, found.centers)
    own = squared[np.arange(len(X)), points.labels(found.centers)]
    np.testing.assert_allclose(own, squared.min(axis=1), rtol=1e-5 * (metric == "cosine") + 1e-13)
    return found


def planted(rng, n, d, k):
    """Groups far enough apart to be the optimum, and its cost."""
    labels = np.arange(n) % k
    X = (12 * rng.normal(size=(k, d)))[labels] + rng.normal(size=(n, d))
    order = rng.permutation(n)
    return X[order].astype(np.float32), reference.cost(X, reference.means(X, labels, X[:k]))


def test_swaps_find_planted_groups_that_steps_alone_miss(monkeypatch):
    X, best = planted(np.random.default_rng(0), 1000, 12, 25)
    assert fit(X, 25, effort=3).cost < 1.0001 * best
    monkeypatch.setattr(on_device, "_CAUTION", 0.0)
    assert fit(X, 25, effort=1).cost > 2 * best


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_near_cells_end_below_lloyd(metric, monkeypatch):
    monkeypatch.setitem(on_device.LEVELS, 2, on_device.LEVELS[2]._replace(cell=8))
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(1000, 24)) / np.arange(1, 25) ** 0.6 + 0.3).astype(np.float32)
    weights = rng.integers(3, size=len(X)).astype(float)
    lloyd = KMeans(100, metric=metric, effort="textbook", random_state=0)
    theirs = lloyd.fit(X, sample_weight=weights).inertia_ * (1 + (metric == "cosine"))
    assert fit(X, 100, weights, metric, effort=2).cost < 0.98 * theirs


def test_few_centres_are_selected_among_many(monkeypatch):
    """Small, distant groups, which a sample would miss."""
    monkeypatch.setattr(on_device, "_LEAST_OVERSAMPLED", 64)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 4))
    X[:3] += 300 * np.eye(4)[:3]
    expected = ((X[3:] - X[3:].mean(axis=0)) ** 2).sum()
    assert fit(X, 4).cost == pytest.approx(expected)


def test_groups_too_fine_for_float16_are_still_found():
    X, best = planted(np.random.default_rng(0), 300, 6, 6)
    X = np.vstack([X, X + np.float64(1e9)])
    assert fit(X, 12, effort=1).cost == pytest.approx(2 * best, rel=1e-5)


@pytest.mark.parametrize("effort", [1, 4, "textbook"])
def test_fewer_distinct_rows_than_centres_cost_nothing(effort):
    X = np.repeat(np.random.default_rng(0).normal(size=(3, 2)), 20, axis=0)
    assert fit(X, 5, effort=effort).cost == 0


def test_a_search_never_ends_above_its_given_centres():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    best = KMeans(40, effort=6, random_state=0).fit(X)
    assert fit(X, 40, init=best.cluster_centers_.copy, effort=1).cost <= best.inertia_ * (1 + 1e-12)


@pytest.mark.parametrize("name", SEEDINGS)
def test_every_seeding_covers_planted_groups(name):
    X, best = planted(np.random.default_rng(1), 120, 8, 3)
    weights = (np.arange(len(X)) % 10 > 0).astype(float)
    points = build.points_of(on_gpu(X), on_gpu(weights), "euclidean", Threads(1))
    ids = SEEDINGS[name](points, 3, np.random.RandomState(0))
    assert len(set(ids)) == 3
    assert weights[ids].all()
    assert name == "random" or reference.cost(X, X[ids]) < 4 * best


def test_a_seed_fixes_every_bit():
    n = 200_000 if DEVICE.type == "cuda" else 300
    X, k = np.random.default_rng(0).normal(size=(n, 8)), min(n // 30, 2000)
    points = [
        build.points_of(on_gpu(X), on_gpu(X[:, 0] ** 2), "euclidean", Threads(1)) for _ in "ab"
    ]
    first, again = (solve(p, Settings(k, effort=1), np.random.RandomState(3)) for p in points)
    np.testing.assert_array_equal(first.centers, again.centers)
    assert first.cost == again.cost


@pytest.mark.parametrize("effort", [1, "textbook"])
def test_a_stack_gives_what_its_problems_give_alone_in_shared_passes(effort, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.stack([reference.blobs(rng, 150, 5, spread=2) * scale for scale in (1, 1e-6, 1e6)])
    weights, settings = rng.random((3, 150)), Settings(6, "random", effort=effort)
    alone = [fit(X[at], 6, weights[at], seed=at, init="random", effort=effort) for at in range(3)]

    made, make = [], passes.Pass.__init__
    monkeypatch.setattr(passes.Pass, "__init__", lambda *given: made.append(make(*given)))
    stack = build.stack_of(on_gpu(X), on_gpu(weights), "euclidean", Threads(1), "abc")
    together = solve_together(
        stack, [replace(settings)] * 3, [*map(np.random.RandomState, range(3))]
    )
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_array_equal(one.centers, other.centers)
        assert one.descent.n_iter == other.descent.n_iter
    assert len(made) <= max(found.descent.n_iter for found in together) + 1


def test_an_outlier_does_not_send_the_search_to_the_host(monkeypatch):
    monkeypatch.delattr(on_device, "_selected")
    X = np.random.default_rng(0).normal(size=(400, 16)).astype(np.float32)
    X[7, 3] = 99_999
    assert fit(X, 20, effort=1).cost < 400 * 16


def test_swaps_pay_and_spare_each_others_neighbours():
    costs = [10, 10, 10, 900, 800, 700, 600, 10]
    removal_costs = [1, 2, 3, 5000, 5000, 5000, 5000, 4000]
    # Row i is drawn by cluster i. Cluster 1 needs cluster 0, in the first problem only.
    others = on_gpu(np.array([[1, 0, 7, 0, 0, 0, 0, 0], [1, 7, 7, 0, 0, 0, 0, 0]], np.int32))
    appraisal = np.array([costs, removal_costs, range(8)])[:, None].repeat(2, axis=1)
    roles, hosts = swaps.choose_swaps(on_gpu(appraisal), others, 0.35)
    out, stays = REMOVED.value, STAYS.value
    assert roles.tolist() == [
        [out, stays, out, 0, stays, 2, stays, stays],
        [out, out, out, 0, 1, 2, stays, stays],
    ]
    assert hosts.tolist() == [[3, 1, 5, 3, 4, 5, 6, 7], [3, 4, 5, 3, 4, 5, 6, 7]]


@pytest.mark.parametrize("tol", [0, 0.3])
def test_many_centres_are_handled_on_the_device_to_the_same_end(tol, monkeypatch):
    X = np.random.default_rng(0).normal(size=(2, 60, 3)).astype(np.float32)
    options = {"effort": "textbook", "init": "random", "tol": tol, "random_state": 0}
    few = fit_many(X, 4, device="cuda", **options)
    monkeypatch.setattr(mirror, "_FEW_VALUES", 0)
    many = fit_many(X, 4, device="cuda", **options)
    for field in "centers", "labels", "costs", "n_iter":
        np.testing.assert_array_equal(getattr(many, field), getattr(few, field))
    for rows, centers, labels in zip(X, many.centers, many.labels, strict=True):
        reference.assert_nearest(rows, centers, labels)


def test_queueing_the_next_pass_early_changes_nothing_and_wastes_one_at_most(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    start = np.vstack([X[:4], np.full((1, 3), 99, np.float32)])  # one cluster starts empty
    made, ends = mock.Mock(wraps=passes.Pass.__init__), []
    monkeypatch.setattr(passes.Pass, "__init__", lambda *arguments: made(*arguments))
    for products in 0, 1 << 33:
        monkeypatch.setattr("suremeans.backends.gpu.points._BRIEF_PASS", products)
        made.reset_mock()
        found = fit(X, 5, init=start.copy, effort="textbook", max_iter=6, tol=0)
        ends.append((found.centers.tolist(), found.cost, made.call_count))
    (*plain, needed), (*early, queued) = ends
    assert (early, queued) == (plain, needed + 1)
