import numpy as np
import pytest
import reference
from scipy import sparse
from sklearn.metrics import silhouette_score

from suremeans import choose_k
from suremeans.backends.cpu.shard import Shard


def planted(k, sizes, seed=0):
    rng = np.random.default_rng(seed)
    places = np.column_stack(np.divmod(rng.permutation(49)[:k], 7)) + rng.uniform(0, 0.2, (k, 2))
    rows = places.repeat(sizes, axis=0)
    return rows + rng.normal(0, 0.08, rows.shape)


@pytest.mark.parametrize(
    ("k", "sizes"), [(3, 50), (15, 300), (31, 100), (6, [2000] * 2 + [100] * 4)]
)
def test_the_planted_k_is_found(k, sizes):
    X = planted(k, sizes)
    choice = choose_k(X, range(2, k + 12))
    assert (choice.k, choice.clear) == (k, True)
    assert (np.diff(choice.costs) <= 0).all()
    assert choice.costs[k - 2] == pytest.approx(reference.cost(X, choice.centers))
    reference.assert_nearest(X, choice.centers, choice.labels)


@pytest.mark.parametrize("d", [1, 2, 3, 10])
@pytest.mark.parametrize("law", ["random", "standard_normal"])
def test_data_without_clusters_has_no_clear_k(law, d):
    choice = choose_k(getattr(np.random.default_rng(d), law)((1500, d)), range(1, 11))
    assert (choice.clear, choice.k) == (False, 1)
    assert "no clear k" in choice.verdict


@pytest.mark.parametrize("seed", range(8))
def test_cost_never_rises_on_tiny_data_with_repeats(seed):
    X = np.random.default_rng(seed).integers(4, size=(14, 2))
    choice = choose_k(X, range(1, 30))
    assert choice.ks.tolist() == list(range(1, 15))
    assert (np.diff(choice.costs) <= 0).all()
    assert choice.costs[0] == pytest.approx(((X - X.mean(axis=0)) ** 2).sum())
    assert choice.costs[-1] == 0


def test_weights_sparse_rows_and_gaps_in_ks():
    X = np.vstack([planted(4, 60), np.full((30, 2), 500)])
    weights = np.repeat([3.0, 0], [240, 30])
    choice = choose_k(sparse.csr_array(X), [12, 2, 4], sample_weight=weights)
    assert (choice.k, choice.ks.tolist()) == (4, [2, 4, 12])
    assert choice.costs[1] == pytest.approx(reference.cost(X, choice.centers, weights))


@pytest.mark.parametrize("ks", [[], [0, 2], [50], range(2, 10**12)])
def test_bad_ks(ks):
    with pytest.raises(ValueError, match="k "):
        choose_k(np.eye(5), ks)


@pytest.mark.parametrize("options", [{"effort": 10}, {"effort": "deep"}, {"time_limit": -1}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}' parameter of choose_k must be"):
        choose_k(np.eye(5), **options)


def test_streamed_rows():
    X = planted(6, 500)
    choice = choose_k(np.split(X, 3), sample_weight=2, random_state=np.random.RandomState(0))
    assert (choice.k, choice.clear) == (6, True)
    assert choice.costs[4] == pytest.approx(2 * reference.cost(X, choice.centers))
    reference.assert_nearest(X, choice.centers, choice.labels)


def test_a_short_time_limit_sweeps_a_sample(monkeypatch):
    X, nearest, counts = planted(6, 10_000), Shard.nearest, []

    def counted(shard, centers):
        counts.append(shard.count)
        return nearest(shard, centers)

    monkeypatch.setattr(Shard, "nearest", counted)
    choice = choose_k(X, range(2, 30), time_limit=1e-3)
    assert (choice.k, choice.clear) == (6, True)
    assert counts.count(len(X)) < 6
    assert choice.costs[4] == pytest.approx(reference.cost(X, choice.centers), rel=0.1)
    reference.assert_nearest(X, choice.centers, choice.labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_the_silhouette_is_scikit_learns(store, metric):
    X = np.random.default_rng(0).normal(size=(200, 3))
    X[0] = 40  # alone in its cluster
    for k in 2, 5:
        choice = choose_k(store(X), [k], metric=metric)
        expected = silhouette_score(X, choice.labels, metric=metric)
        assert choice.silhouettes[0] == pytest.approx(expected, abs=1e-7)


def test_the_silhouette_of_a_sample_passes_over_weightless_rows():
    X, weights = np.random.default_rng(0).normal(size=(6000, 2)), np.arange(6000) % 2
    X[weights == 0] += 50
    for n in 6000, 800:
        choice = choose_k(X[:n], [3], sample_weight=weights[:n])
        expected = silhouette_score(X[1:n:2], choice.labels[1::2])
        assert choice.silhouettes[0] == pytest.approx(expected, abs=0.02 if n > 800 else 1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_the_chosen_cost_is_that_of_the_chosen_centres(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(150, 3)), 10 ** rng.uniform(-6, 6, 150)
    for given, options in (X, {}), ([X[:70], X[70:]], {}), (X, {"time_limit": 0}):
        choice = choose_k(given, range(28, 33), sample_weight=weights, **options)
        cost = np.square(X - choice.centers[choice.labels]).sum(axis=1) @ weights
        assert choice.costs[choice.ks == choice.k] == pytest.approx(cost, rel=1e-9)
        assert (np.diff(choice.costs) <= 0).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_silhouette_of_wide_sparse_rows(metric):
    X = np.random.default_rng(0).normal(size=(100, 3))
    wide = sparse.csr_array(X @ np.eye(300)[[5, 99, 299]])
    choice = choose_k(wide, [3], metric=metric)
    expected = silhouette_score(X, choice.labels, metric=metric)
    assert choice.silhouettes[0] == pytest.approx(expected, abs=1e-7)
