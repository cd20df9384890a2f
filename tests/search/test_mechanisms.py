"""Each part of the search, on rows where the fit would be poor without it."""

import numpy as np
import pytest
import reference
import sklearn.cluster
from scipy import sparse
from sklearn.datasets import load_digits, load_sample_image

from suremeans import KMeans, lab
from suremeans.algorithms.search import stand_ins
from suremeans.algorithms.search.levels import LEVELS
from suremeans.algorithms.search.plan import Problem, Spread, most_copied, plan, spreads_of
from suremeans.backends.cpu import breeder
from suremeans.backends.cpu.build import shard_of
from suremeans.backends.cpu.rough import ShardRoughClusters
from suremeans.backends.protocol import Timings


def groups(seed, n, d, count, spread):
    rng = np.random.default_rng(seed)
    middles, truth = spread * rng.normal(size=(count, d)), rng.integers(count, size=n)
    return (middles[truth] + rng.normal(size=(n, d))).astype(np.float32), truth


def best_merger(X, truth, k):
    """The least cost of any clustering that keeps each group whole, by trying them all."""
    count, X = truth.max() + 1, X.astype(np.float64)
    sizes, sums = np.bincount(truth), np.eye(count)[truth].T @ X
    homes = np.eye(k)[np.indices([k] * (count - 1) + [1]).reshape(count, -1).T]
    lengths = np.square(np.einsum("cgk,gd->ckd", homes, sums)).sum(axis=2)
    return np.square(X).sum() - (lengths / (sizes @ homes).clip(1)).sum(axis=1).max()


@pytest.mark.parametrize(("n", "d", "spread"), [(1500, 10, 10), (12_000, 20, 10), (3000, 300, 1)])
def test_more_groups_than_centres_are_merged_in_nearly_the_best_way(n, d, spread):
    for seed in range(4):
        X, truth = groups(seed, n, d, 8, spread)
        assert KMeans(3, random_state=seed).fit(X).inertia_ < 1.005 * best_merger(X, truth, 3)


def test_crossing_beats_a_hundred_restarts():
    X = np.random.default_rng(0).random((1000, 2))
    restarts = sklearn.cluster.KMeans(50, n_init=100, random_state=0).fit(X)
    assert KMeans(50, random_state=0).fit(X).inertia_ < 0.98 * restarts.inertia_


def test_long_tries_return_to_python_one_by_one_with_the_same_result(monkeypatch):
    X, spans, breed = groups(0, 3000, 10, 30, 2)[0], [], breeder.breed
    expected = KMeans(20, random_state=0, n_threads=3).fit(X).cluster_centers_
    monkeypatch.setattr(breeder, "_LONG_PASS", 0)
    monkeypatch.setattr(breeder, "breed", lambda *given: spans.append(given[0]) or breed(*given))
    found = KMeans(20, random_state=0, n_threads=3).fit(X).cluster_centers_
    np.testing.assert_array_equal(found, expected)
    assert {span.stop - span.start for span in spans} == {1}


def test_tries_see_fine_clusters_far_from_the_origin():
    X, truth = groups(0, 600, 3, 12, 30)
    X = X.astype(np.float64) + 1e10 * (truth[:, None] % 2)
    model = KMeans(12, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(reference.cost(X, reference.means(X, truth, X[:12])))


def patches(count):
    windows = np.lib.stride_tricks.sliding_window_view(load_sample_image("china.jpg"), (6, 6, 3))
    corners = np.random.default_rng(0).integers([420, 630], size=(count, 2))
    return windows[*corners.T].reshape(count, -1).astype(np.float32)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rough_clusters_beat_converged_lloyd_on_wide_rows(metric):
    X = patches(12_000)
    fits = [KMeans(200, metric=metric, random_state=0, n_threads=n).fit(X) for n in (1, 3)]
    np.testing.assert_array_equal(*(model.cluster_centers_ for model in fits))
    textbook = KMeans(200, metric=metric, effort="textbook", random_state=0).fit(X)
    assert fits[0].inertia_ < 0.985 * textbook.inertia_


def test_rough_clusters_of_sparse_rows_beat_converged_lloyd():
    X = sparse.csr_array(np.tile(load_digits().data, 30))
    fits = [KMeans(40, random_state=0, n_threads=n).fit(X) for n in (1, 3)]
    assert fits[0].inertia_ == fits[1].inertia_
    assert fits[0].inertia_ < 0.99 * KMeans(40, effort="textbook", random_state=0).fit(X).inertia_


@pytest.mark.parametrize("build", [lambda: lab.simplex(64, 4), lambda: lab.trap(256, 4)])
def test_a_group_keeps_one_of_its_extra_centres(build):
    instance = build()
    for seed in range(5):
        model = KMeans(instance.k, random_state=seed).fit(instance.X)
        assert instance.ratio(model.cluster_centers_) < 1.001


@pytest.mark.parametrize("k", [4, 40])
def test_far_rows_that_add_little_to_a_cluster_get_a_centre(k):
    X = np.random.default_rng(0).normal(size=(40_000, 70)).astype(np.float32)
    X[20_001:20_004] += np.sqrt(0.3 * len(X) / k / 3)
    for seed in range(3):
        assert np.bincount(KMeans(k, random_state=seed).fit(X).labels_)[-1] == 3


@pytest.mark.parametrize("effort", [1, 4])
def test_small_groups_are_not_left_inside_large_ones(effort):
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 2, 100)
    truth = np.r_[0:100, rng.choice(100, 60_000, p=shares / shares.sum())]
    X = (1.5 * rng.normal(size=(100, 128))[truth] + rng.normal(size=(60_100, 128))).astype("f4")
    planted = np.square(X - reference.means(X, truth, X[:100])[truth], dtype=float).sum()
    costs = [KMeans(100, effort=effort, random_state=seed).fit(X).inertia_ for seed in range(3)]
    assert np.mean(costs) < 1.015 * planted


def test_the_lowest_level_passes_over_slight_faults(monkeypatch):
    steps, step = [], ShardRoughClusters.step
    monkeypatch.setattr(ShardRoughClusters, "step", lambda *given: steps.append(1) or step(*given))
    X, counts = patches(12_000), []
    for fault in LEVELS[1].fault, 0:
        monkeypatch.setitem(LEVELS, 1, LEVELS[1]._replace(fault=fault))
        KMeans(200, effort=1, random_state=0).fit(X)
        counts.append(len(steps) - sum(counts))
    assert counts[0] < 0.7 * counts[1]


def test_bytes_give_way_to_floats_where_they_would_blur_the_clusters():
    X, truth = groups(0, 6000, 100, 60, 1)
    X += 500 * (truth[:, None] % 2 - 0.5).astype(np.float32)
    planted = reference.cost(X, reference.means(X, truth, X[:60]))
    assert KMeans(60, random_state=0).fit(X).inertia_ < 1.001 * planted


def test_many_centres_in_few_columns_are_searched_on_cells():
    X = np.random.default_rng(0).lognormal(size=(120_000, 2)).astype(np.float32)
    fits = [KMeans(400, effort=e, random_state=0).fit(X) for e in (4, "textbook")]
    assert fits[0].inertia_ < 0.99 * fits[1].inertia_
    reference.assert_nearest(X[::50], fits[0].cluster_centers_, fits[0].labels_[::50])


def test_cells_keep_the_weight_the_mean_and_the_cost():
    rng = np.random.default_rng(0)
    X, weights = reference.blobs(rng, 9000, 2), rng.random(9000)
    cells, hidden = shard_of(X, weights).cells(X[:17], 300, np.random.RandomState(0))
    means = cells.take(np.arange(cells.count, dtype=np.uint32))
    assert 250 < cells.count < 400
    assert cells.weights.sum() == pytest.approx(weights.sum())
    expected = reference.cost(X, X[:1], weights)
    assert reference.cost(means, X[:1], cells.weights) + hidden == pytest.approx(expected)


def test_a_coarse_cell_with_hardly_any_cost_gets_few_seeds():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    X[:10_000] = 1e-158 * X[:10_000]
    X[10_000:] += 50
    coarse = np.array([[0.0, 0], [50, 50]])
    cells, _ = shard_of(X).cells(coarse, 300, np.random.RandomState(0))
    assert cells.count < 400


def test_a_sketch_tells_how_rows_spread():
    rng = np.random.default_rng(0)
    kinds = {
        Spread.GROUPED: groups(0, 5000, 30, 10, 10)[0],
        Spread.COMPRESSIBLE: rng.random((5000, 3)) @ rng.random((3, 30)),
        Spread.DIFFUSE: rng.random((5000, 30)),
    }
    for spread, X in kinds.items():
        assert (
            stand_ins.sketch(shard_of(X), 4, 900, X.dtype, np.random.RandomState(0)).spread
            == spread
        )


def test_every_plan_ends_in_a_stage_that_suits_its_rows():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        d, k = (int(10 ** rng.uniform(0.31, 4)) for _ in range(2))
        n, stored = k + int(10 ** rng.uniform(0, 7)), rng.choice([d, d / 50])
        visit, level = 5 + k * d / 32, LEVELS[rng.integers(1, 10)]
        timings = Timings(visit / 3, visit, n * visit, n * visit)
        stages = plan(Problem(n, d, k, stored, rng.choice(spreads_of(d, k)), timings), level)
        assert stages.stand_ins or stages.on_rows or stages.has_rough_steps
        assert not stages.stand_ins or (k < stages.stand_ins <= n / 3 and stored == d)
        assert not stages.on_rows or n * d <= most_copied(n * stored, k, level)


def with_outliers(X, count, factor):
    return X * np.where(np.arange(len(X)) < count, factor, 1)[:, None]


SPOILT = {
    "outliers that bytes blur": lambda X: with_outliers(X, 5, 1e3),
    "outliers beyond float32": lambda X: with_outliers(X, 5, 1e60),
    "tiny rows among zeros": lambda X: with_outliers(X, 3400, 0) * 1e-25,
    "huge sparse rows": lambda X: sparse.csr_array(X * np.float64(1e50)),
}


@pytest.mark.parametrize("name", SPOILT)
def test_rounding_does_not_mislead_the_rough_steps(name):
    X = SPOILT[name](groups(0, 4000, 200, 60, 10)[0])
    searched, plain = (KMeans(65, effort=e, random_state=0).fit(X) for e in (4, "textbook"))
    assert searched.inertia_ < 1.02 * plain.inertia_


def test_outliers_leave_cells_for_the_other_rows():
    X = with_outliers(groups(0, 60_000, 8, 100, 10)[0], 60, 1e4)
    quick, usual = (KMeans(160, effort=e, random_state=0).fit(X).inertia_ for e in (1, 4))
    assert quick < 1.1 * usual
