import numpy as np
import pytest
import reference
from scipy import sparse

from suremeans.algorithms.search import stand_ins
from suremeans.algorithms.search.proposals import Appraisal, Proposer
from suremeans.backends.cpu.build import shard_of
from suremeans.util.threads import Threads


def euclidean_cost_of(X, labels, weights):
    means = reference.means(X, labels, np.zeros((labels.max() + 1, X.shape[1])), weights)
    return ((X - means[labels]) ** 2).sum(axis=1) @ weights


def spherical_cost_of(X, labels, weights):
    members = np.eye(labels.max() + 1)[labels].T * weights
    sums = members @ (X / np.linalg.norm(X, axis=1, keepdims=True))
    return 2 * (weights.sum() - np.linalg.norm(sums, axis=1).sum())


each_metric = pytest.mark.parametrize(
    ("metric", "cost_of"), [("euclidean", euclidean_cost_of), ("cosine", spherical_cost_of)]
)


@each_metric
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_running_cost_follows_sweeps_swaps_and_undoing(is_sparse, metric, cost_of):
    rng = np.random.default_rng(0)
    X, weights = reference.blobs(rng, 500, 19), rng.random(500) * (rng.random(500) < 0.9)
    rows = shard_of(sparse.csr_array(X) if is_sparse else X, weights, metric)
    partition = rows.partition(X[:20].copy(), np.ones(20), [].append)
    proposer = Proposer(20, np.random.RandomState(0))
    for step in range(12):
        partition.keep()
        before = partition.labels
        partition.swap(*proposer.propose(Appraisal(*partition.appraise()), 1 + step % 4, step))
        partition.sweep(heat=0.2)
        assert partition.sweep() >= 0
        assert (partition.labels != before).any()
        if step % 2:
            partition.undo()
            np.testing.assert_array_equal(partition.labels, before)
        assert partition.cost == pytest.approx(cost_of(X, partition.labels, weights), rel=1e-9)


def test_cells_keep_the_weight_the_mean_and_the_cost():
    rng = np.random.default_rng(0)
    X, weights = reference.blobs(rng, 9000, 2), rng.random(9000)
    shard = shard_of(X, weights)
    cells, hidden = stand_ins.cells(shard, 300, X.dtype, np.random.RandomState(0))
    means = cells.rows.take(np.arange(cells.count, dtype=np.uint32))
    assert 250 < cells.count < 400
    assert cells.weights.sum() == pytest.approx(weights.sum())
    assert reference.cost(means, X[:1], cells.weights) + hidden == pytest.approx(
        reference.cost(X, X[:1], weights)
    )


@each_metric
def test_a_sweep_shared_between_threads_keeps_the_running_cost(metric, cost_of):
    X = np.random.default_rng(0).normal(size=(40_000, 19))
    costs = set()
    for threads in (1, 3):
        rows = shard_of(X, None, metric, Threads(threads))
        partition = rows.partition(X[:5].copy(), np.ones(5), [].append)
        assert partition.sweep() > 0
        partition.sweep(heat=0.1)
        assert partition.cost == pytest.approx(
            cost_of(X, partition.labels, np.ones(40_000)), rel=1e-9
        )
        costs.add(partition.cost)
    assert len(costs) == 1
