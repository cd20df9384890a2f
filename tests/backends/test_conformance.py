"""Every back end against the naive reference. A new one needs only a line in `BACK_ENDS`."""

from typing import NamedTuple

import numpy as np
import pytest
import reference
from scipy import sparse

from suremeans.algorithms.lloyd import lloyd
from suremeans.algorithms.settings import Settings
from suremeans.algorithms.solve import solve
from suremeans.backends.limits import Limits
from suremeans.backends.protocol import Step
from suremeans.inputs.entry import Resources, open_points

N, D, K = 900, 19, 7

# Each turns float32 rows into what a user would pass to get this back end.
RESIDENT = {
    "dense": lambda X: X,
    "dense float64": lambda X: X.astype(np.float64),
    "converted": lambda X: np.asfortranarray(X.astype(">f4")),
    "sparse": sparse.csr_array,
}
STREAMED = {
    "streamed": lambda X: np.split(X, [1, 300, 300, 650]),
    "streamed sparse": lambda X: [sparse.csr_array(part) for part in np.split(X, [400])],
    "dask": lambda X: pytest.importorskip("dask.array").from_array(X, chunks=(250, 7)),
    "dask gpu": lambda X: pytest.importorskip("dask.array").from_array(X, chunks=(500, 7)),
}
ON_DEVICE = {
    "gpu": lambda X: X,
    "gpu float64": lambda X: X.astype(np.float64),
}
BACK_ENDS = RESIDENT | STREAMED | ON_DEVICE


class Case(NamedTuple):
    points: object
    X: np.ndarray  # in float64, and of length one under the cosine
    weights: np.ndarray
    centers: np.ndarray

    def squared(self, centers=None):
        return reference.squared_distances(self.X, self.centers if centers is None else centers)


def close(found, expected):
    """To the rounding of a direction in float32."""
    np.testing.assert_allclose(np.asarray(found), expected, rtol=2e-5, atol=2e-6)


def resources_for(name):
    if "gpu" not in name:
        return Resources()
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    return Resources(device="cuda")


def opened(name, metric, X, weights):
    found = open_points(BACK_ENDS[name](X), weights, metric, resources_for(name), K, Settings(K))
    assert found.points.is_on_device == (name in ON_DEVICE)
    assert found.points.is_streamed == (name in STREAMED)
    return found


def make_case(name, metric, is_weighted):
    rng = np.random.default_rng(0)
    X = reference.blobs(rng, N, D, dtype=np.float32) * (rng.random((N, D)) < 0.7)
    X[-100:] = X[:100]
    weights = rng.random(N) * (rng.random(N) < 0.9) if is_weighted else None
    points, dtype, *_ = opened(name, metric, X, weights)
    centers = points.metric.project((X[:K] + rng.normal(size=(K, D))).astype(dtype))
    X = X.astype(np.float64)
    if metric == "cosine":
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Case(points, X, weights if is_weighted else np.ones(N), centers)


@pytest.fixture(params=[("euclidean", False), ("euclidean", True), ("cosine", True)], ids=str)
def variant(request):
    return request.param


@pytest.fixture(params=BACK_ENDS)
def case(request, variant):
    return make_case(request.param, *variant)


@pytest.fixture(params=RESIDENT)
def resident(request, variant):
    return make_case(request.param, *variant)


@pytest.fixture(params=RESIDENT | ON_DEVICE)
def seedable(request, variant):
    return make_case(request.param, *variant)


@pytest.fixture
def rng():
    return np.random.RandomState(0)


def test_labels_distances_and_cost(case):
    points, centers, squared = case.points, case.centers, case.squared()
    assert points.shape == (N, D)
    labels, own, cost = points.nearest(centers)
    np.testing.assert_array_equal(labels, squared.argmin(axis=1))
    np.testing.assert_array_equal(points.labels(centers), squared.argmin(axis=1))
    close(own, squared.min(axis=1))
    close([cost, points.cost(centers)], squared.min(axis=1) @ case.weights)
    seen = squared / 2 if points.metric.is_spherical else np.sqrt(squared)
    close(points.distances(centers, np.dtype(np.float64)), seen)


def test_a_tie_goes_to_the_lower_number(case):
    twice = np.vstack([case.centers[:3], case.centers[:3]])
    assert np.asarray(case.points.labels(twice)).max() == 2


def test_tallies_follow_centres_that_drift_jump_and_come_back(case):
    drifted = case.points.metric.project(case.centers + np.float32(0.01))
    for centers in case.centers, drifted, case.centers[::-1].copy(), case.centers[:3], case.centers:
        labels, tally = case.squared(centers).argmin(axis=1), case.points.tally(centers)
        close(tally.weights, np.bincount(labels, case.weights, len(centers)))
        close(tally.means(centers), reference.means(case.X, labels, centers, case.weights))
        close(case.points.cost(centers), reference.cost(case.X, centers, case.weights))


def test_renumbering(case):
    order, points = np.roll(np.arange(K), 2), case.points
    weights = points.tally(case.centers).weights
    centers = points.renumber(case.centers, order)
    np.testing.assert_array_equal(centers, case.centers[order])
    close(points.tally(centers).weights, weights[order])
    np.testing.assert_array_equal(points.labels(centers), case.squared(centers).argmin(axis=1))


def test_the_typical_distance_and_the_far_rows(case):
    squared = case.squared()
    own, labels = squared.min(axis=1), squared.argmin(axis=1)
    median = np.quantile(own, 0.5, weights=case.weights, method="inverted_cdf")
    assert median / 2 <= case.points.typical_squared_distance(case.centers) <= median
    counted = np.where(case.weights > 0, own, 0)
    furthest = [np.where(labels == j, counted, 0).argmax() for j in set(labels[counted > 0])]
    expected = sorted(furthest, key=lambda row: -own[row])[:3]
    close(case.points.far_rows(case.centers, 3), case.X[expected])


def test_lloyd_takes_the_naive_steps(case):
    expected = case.centers.astype(np.float64)
    for _ in range(3):
        labels = case.squared(expected).argmin(axis=1)
        assert len(set(labels[case.weights > 0])) == K
        expected = reference.means(case.X, labels, expected, case.weights)
        if case.points.metric.is_spherical:
            expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    close(lloyd(case.points, case.centers, 3, 0).centers, expected)


def test_a_whole_fit(case, rng):
    found = solve(case.points, Settings(5, dtype=case.centers.dtype), rng)
    labels = np.asarray(found.points.labels(found.centers))
    np.testing.assert_array_equal(labels, case.squared(found.centers).argmin(axis=1))
    close(found.cost, reference.cost(case.X, found.centers, case.weights))
    assert (np.diff(np.bincount(labels, case.weights)) <= 0).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("name", BACK_ENDS)
def test_nan_is_placed(name, metric, rng):
    X = np.ones((N, D), np.float32).cumsum(axis=0)
    X[700, 3] = np.nan
    row = {"streamed": 50, "streamed sparse": 300}.get(name, 700)  # within its part
    with pytest.raises(ValueError, match=f"NaN at row {row}, column 3"):
        solve(opened(name, metric, X, None).points, Settings(K, effort=1), rng)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "values",
    [[0, 1e-170, 1, 2], [0, 1e-100, 1e70, 2e70], [0, 5e-324, 1, 2], [-1.7e308, 0, 1, 1.7e308]],
    ids=str,
)
def test_rows_of_any_scale_are_told_apart(values, device):
    X = np.column_stack([values, np.ones(4)])
    points = open_points(X, None, "euclidean", resources_for(device), 4).points
    np.testing.assert_array_equal(points.labels(X[::-1].copy()), [3, 2, 1, 0])
    assert lloyd(points, X[[0, 0, 2, 3]], 5, 0).weights.tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("name", STREAMED | ON_DEVICE)
def test_summaries_are_unbiased(name, variant, rng):
    case = make_case(name, *variant)
    costs = [case.points.summary(200, rng).cost(case.centers) for _ in range(12)]
    assert np.mean(costs) == pytest.approx(case.points.cost(case.centers), rel=0.04)


def rows_and_weights(rows):
    ids = np.arange(rows.shape[0], dtype=np.uint32)
    return rows.take(ids), rows.weights_of(ids)


def test_draws(seedable, rng):
    points, X, weights, centers = seedable
    close(rows_and_weights(points)[0], X)
    ids = points.subsets.distinct(50, rng)
    assert len(set(ids)) == 50
    assert weights[ids].all()
    close(points.subsets.of(ids).cost(centers), reference.cost(X[ids], centers))


def test_subsets(resident, rng):
    points, X, weights, centers = resident
    samples = [points.subsets.sample(200, rng) for _ in range(12)]
    close(rows_and_weights(samples[0])[1].sum(), weights.sum())
    costs = [sample.cost(centers) for sample in samples]
    assert np.mean(costs) == pytest.approx(points.cost(centers), rel=0.04)
    if not points.is_sparse:
        merged = points.subsets.merged()
        assert merged.count == len(np.unique(X[weights > 0], axis=0))
        close(merged.cost(centers), points.cost(centers))


def test_a_sample_that_favours_far_rows_is_unbiased(resident, rng):
    points, X, weights, centers = resident
    if not points.is_sparse:
        samples = [points.subsets.favouring_far(200, rng) for _ in range(12)]
        costs = [sample.cost(centers) for sample in samples]
        assert np.mean(costs) == pytest.approx(reference.cost(X, centers, weights), rel=0.04)


def test_coverage(seedable, rng):
    points, X, weights, _ = seedable
    coverage = points.coverage(0.3)
    coverage.take_steps(coverage.draw(rng.random_sample(9)), rng.random_sample(9), 2, 3)
    coverage.take_by_chance(10, rng)
    assert weights[coverage.chosen].all()
    close(coverage.cost, reference.cost(X, X[coverage.chosen], weights))
    ids, held = coverage.pool()
    close(held, np.bincount(seedable.squared(X[ids]).argmin(axis=1), weights))
    assert not set(coverage.spares(N)) & set(coverage.chosen)


def test_weighing_a_swap(seedable):
    points, X, weights, _ = seedable
    chosen = np.arange(4, dtype=np.uint32)
    drawn, saving, losses = points.two_nearest(chosen).weigh_draw(0.6)
    before = reference.cost(X, X[chosen], weights)
    after = [reference.cost(X, X[np.where(chosen == j, drawn, chosen)], weights) for j in chosen]
    close(before - saving + losses, after)


def test_grouping(resident, rng):
    points, _, weights, centers = resident
    labels, grouping = (
        resident.squared().argmin(axis=1),
        points.grouping(points.nearest(centers), K),
    )
    np.testing.assert_array_equal(grouping.sizes, np.bincount(labels, minlength=K))
    close(grouping.weights, np.bincount(labels, weights, K))


def test_tries_know_their_cost_and_end_on_means(resident):
    points, X, weights, centers = resident
    breeder = points.breeder(K)
    parents = breeder.adopt(np.stack([centers, points.metric.project(centers[::-1] + 1)]))
    recipes = np.array([[0, -1, 0, 1], [0, 1, 2, 2], [-1, -1, 2 * K, 3]])
    members, costs, _ = breeder.brood(parents, recipes, np.inf)
    assert costs[0] < reference.cost(X, centers, weights)
    for found, cost in zip(breeder.centers(members), costs, strict=True):
        assert cost == pytest.approx(reference.cost(X, found, weights), rel=1e-4)
        means = reference.means(X, resident.squared(found).argmin(axis=1), found, weights)
        assert reference.cost(X, points.metric.project(means), weights) > (1 - 1e-3) * cost


def test_rough_clusters_know_their_costs(resident, rng):
    points, _, weights, centers = resident
    clusters = points.rough_clusters(K + 3, rng)
    clusters.start(centers)
    clusters.step(Step(points.count, stirred=0.3, momentum=1))
    clusters.open(3)
    clusters.step(Step(points.count))
    clusters.close(np.array([1]), clusters.appraise()[2])
    assert clusters.count == K + 2
    while clusters.step(Step(points.count)) > 1:
        pass
    means = points.metric.project(clusters.means(np.float64))
    squared = resident.squared(means)
    labels, (own, second) = squared.argmin(axis=1), np.sort(squared)[:, :2].T
    costs, removal_costs, _ = clusters.appraise()
    # Both count the moves of the means, which matter little in clusters of this size.
    assert costs.sum() == pytest.approx(own @ weights, rel=0.05)
    expected = np.bincount(labels, (second - own) * weights)
    assert np.abs(removal_costs - expected).sum() < 0.1 * expected.sum()


def test_size_limits(resident):
    points, _, weights, centers = resident
    limited = points.limited(Limits.checked(N, K, 120, 135), np.zeros(K), lambda: False)
    limited.settle(centers)
    labels, own, cost = limited.nearest(centers)
    assert 120 <= np.bincount(labels).min() <= np.bincount(labels).max() <= 135
    close(own, resident.squared()[np.arange(N), labels])
    close(cost, own @ weights)


def test_running_clusters_are_the_means_of_their_rows(resident):
    points, X, weights, centers = resident
    clusters = points.running_clusters(centers)
    batch = clusters.meet(points)
    labels = batch.nearest(centers).labels
    close([batch.cost, batch.weight], [reference.cost(X, centers, weights), weights.sum()])
    batch.absorb()
    close(clusters.means, reference.means(X, labels, centers, weights))
    close(clusters.weights, np.bincount(labels, weights, K))
