import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist

from suremeans import KMeans


def uneven(n=240, d=5, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.choice(4, n, p=[0.7, 0.2, 0.07, 0.03])
    return 10 * rng.normal(size=(4, d))[groups] + rng.normal(size=(n, d))


def least_cost(costs, least, most):
    n, k = costs.shape
    per_row, per_cluster = (
        sparse.kron(sparse.eye(n), np.ones((1, k))),
        sparse.hstack([sparse.eye(k)] * n),
    )
    limits = sparse.vstack([per_cluster, -per_cluster]), np.repeat([most, -least], k)
    return linprog(costs.ravel(), *limits, per_row, np.ones(n)).fun


def check(X, k, least, most, weights=None, **options):
    """The labels meet the limits, cost what is reported, and are the best for the centres."""
    model = KMeans(k, size_min=least, size_max=most, random_state=0, **options)
    model.fit(X, sample_weight=weights)
    X = X.toarray() if sparse.issparse(X) else X
    least, most = least or 0, most or len(X)
    sizes = np.bincount(model.labels_, minlength=k)
    assert least <= sizes.min() <= sizes.max() <= most
    costs = cdist(X, model.cluster_centers_, options.get("metric", "sqeuclidean"))
    costs *= 1 if weights is None else weights[:, None]
    assert model.inertia_ == pytest.approx(costs[np.arange(len(X)), model.labels_].sum())
    assert model.inertia_ == pytest.approx(least_cost(costs, least, most), rel=1e-7, abs=1e-9)
    return model


@pytest.mark.parametrize("limits", [(20, 20), (None, 20), (19, None), (None, 26), (12, 30)])
@pytest.mark.parametrize(
    "options", [{}, {"effort": 1}, {"effort": "textbook", "max_iter": 1}, {"metric": "cosine"}]
)
def test_labels_are_the_cheapest_within_the_limits(limits, options):
    model = check(uneven(), 12, *limits, **options)
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("seed", range(12))
def test_ties_duplicates_and_weights_of_zero(seed):
    rng = np.random.default_rng(seed)
    X, k = rng.integers(3, size=(150, 1 + seed % 3)) ** 3.0, rng.integers(2, 30)
    weights = rng.integers(4, size=150) ** 2.0 if seed % 2 else None
    check(X, k, 150 // k - seed // 6, -(-150 // k) + seed // 6, weights, effort=2)


def test_sparse_rows():
    X = uneven(d=9)
    check(sparse.csr_matrix(X * (X > 0)), 10, 20, 26, n_init=2)


def test_one_column_is_optimal_only_without_limits():
    X = uneven(d=1)
    model = check(X, 8, 30, 30)
    assert model.inertia_ == pytest.approx(30 * np.sort(X[:, 0]).reshape(8, 30).var(axis=1).sum())
    assert model.stop_reason_ != "optimal"
    assert KMeans(8, size_max=239).fit(X).stop_reason_ == "optimal"


def test_given_centres_keep_their_numbers_and_end_on_the_means():
    X = np.array([[0.0, 0], [1, 0], [2, 0], [3, 0], [4, 0], [20, 0]])
    model = check(X, 2, 2, None, init=X[[5, 0]], tol=0)
    assert model.labels_.tolist() == [1, 1, 1, 1, 0, 0]
    assert model.cluster_centers_.tolist() == [[12, 0], [1.5, 0]]
    assert model.predict(X).tolist() == [1, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("effort", ["auto", "textbook"])
def test_limits_that_do_not_bind_change_nothing(effort):
    free = KMeans(6, effort=effort, random_state=0).fit(uneven())
    sizes = np.bincount(free.labels_)
    model = check(uneven(), 6, sizes.min(), sizes.max(), effort=effort)
    assert np.array_equal(model.cluster_centers_, free.cluster_centers_)


def test_limits_hold_when_there_is_no_time():
    model = KMeans(12, size_max=20, time_limit=0).fit(uneven())
    assert (np.bincount(model.labels_) == 20).all()
    assert model.stop_reason_ == "time_limit"


def test_threads_do_not_change_a_sampled_fit():
    one, two = (
        KMeans(8, size_max=520, random_state=0, n_threads=count).fit(uneven(4000))
        for count in (1, 2)
    )
    assert np.bincount(one.labels_).max() == 520
    assert np.array_equal(one.labels_, two.labels_)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"size_min": 35}, "at most 34"),
        ({"size_max": 34}, "at least 35"),
        ({"size_min": 30, "size_max": 20}, "above size_max"),
    ],
)
def test_impossible_limits(limits, message):
    with pytest.raises(ValueError, match=message):
        KMeans(7, **limits).fit(uneven())


@pytest.mark.parametrize("limits", [(10, 10), (None, 11), (9, None)])
def test_many_distant_groups(limits):
    """Lists miss far clusters, so prices overshoot and rows crowd into the cheap ones."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 13)
    X = 30 * rng.normal(size=(12, 6))[rng.choice(12, 500, p=shares / shares.sum())]
    check(X + rng.normal(size=X.shape), 50, *limits, effort=2)


def test_the_default_costs_less_than_ten_textbook_runs():
    X, limits = np.random.default_rng(0).lognormal(size=(1500, 4)), {"size_min": 60, "size_max": 90}
    restarted = KMeans(20, effort="textbook", n_init=10, random_state=0, **limits).fit(X)
    assert KMeans(20, random_state=0, **limits).fit(X).inertia_ < restarted.inertia_


def islands(seed, gap):
    """Four groups that lie far apart, with weights of which a quarter are zero."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(4, 240, p=[0.3, 0.27, 0.23, 0.2])
    X = gap * rng.normal(size=(4, 3))[groups] + rng.normal(size=(240, 3))
    return X, rng.integers(4, size=240) * 1.0


def least_assignment(X, weights, model, most):
    """The least cost, for costs that are too uneven for a linear program."""
    costs = (cdist(X, model.cluster_centers_, "sqeuclidean") * weights[:, None]).repeat(most, 1)
    return costs[linear_sum_assignment(costs.clip(0, 2 * model.inertia_))].sum()


@pytest.mark.parametrize("seed", range(3))
def test_weightless_rows_with_far_to_go_displace_no_others(seed):
    X, weights = islands(seed, 1e12)
    model = KMeans(12, size_max=21, effort=2, random_state=0).fit(X, sample_weight=weights)
    assert np.bincount(model.labels_).max() == 21
    least = least_assignment(X, weights, model, 21)
    assert model.inertia_ == pytest.approx(least, rel=1e-10)


@pytest.mark.parametrize("gap", [1e3, 1e12])
def test_a_weightless_row_passes_over_no_cluster_that_has_room(gap):
    X, weights = islands(0, gap)
    model = KMeans(12, size_max=24, effort=2, random_state=0).fit(X, sample_weight=weights)
    distances = cdist(X, model.cluster_centers_)
    with_room = distances[:, np.bincount(model.labels_) < 24].min(axis=1)
    assert (distances[np.arange(240), model.labels_] <= with_room * (1 + 1e-9)).all()


@pytest.mark.parametrize("limits", [(20, 20), (None, 20), (20, None)])
def test_distant_groups_that_just_fill_their_clusters(limits):
    """A poor start sends rows far, at prices in whose rounding a move within a group is lost."""
    rng = np.random.default_rng(1)
    X = 1e9 * rng.normal(size=(4, 3)).repeat(60, axis=0) + rng.normal(size=(240, 3))
    options = {"size_min": limits[0], "size_max": limits[1], "init": "random", "n_init": 1}
    model = KMeans(12, effort="textbook", random_state=1, **options).fit(X)
    assert model.inertia_ == pytest.approx(least_assignment(X, np.ones(240), model, 20), rel=1e-10)


def test_values_near_the_largest_float32():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)
    X[:150] = 0.9 + X[:150] / 10
    small, large = (KMeans(2, size_max=100, random_state=0).fit(X * x) for x in (1.9, 1.9 * 2**127))
    assert (np.bincount(large.labels_) == 100).all()
    assert large.inertia_ == pytest.approx(small.inertia_ * 4.0**127, rel=0.01)
