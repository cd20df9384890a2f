"""K-means written naively in float64, for the real thing to be checked against."""

import numpy as np
from scipy import sparse


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def squared_distances(X, centers):
    X = dense(X)
    return np.column_stack([((X - center) ** 2).sum(axis=1) for center in dense(centers)])


def cost(X, centers, weights=1.0):
    return (squared_distances(X, centers).min(axis=1) * weights).sum()


def means(X, labels, centers, weights=None):
    X, result = dense(X).astype(np.longdouble), np.array(centers)
    weights = np.ones(len(X)) if weights is None else weights
    for j in np.unique(labels[weights > 0]):
        members = (labels == j) & (weights > 0)
        anchor = X[members][0]
        result[j] = anchor + np.average(X[members] - anchor, axis=0, weights=weights[members])
    return result


def assert_nearest(X, centers, labels):
    """Labels may differ from the reference only where its own rounding decides."""
    distances = squared_distances(X, centers)
    own = distances[np.arange(len(labels)), labels]
    np.testing.assert_allclose(own, distances.min(axis=1), rtol=1e-13, atol=0)


def assert_consistent(model, X, weights=1.0):
    assert_nearest(X, model.cluster_centers_, model.labels_)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    expected = cost(X, model.cluster_centers_, weights)
    np.testing.assert_allclose(model.inertia_, expected, rtol=1e-11, atol=0)


def blobs(rng, n, d, k=5, spread=1.0, dtype=np.float64):
    centers = rng.normal(size=(k, d)) * 3
    return (centers[rng.integers(k, size=n)] + spread * rng.normal(size=(n, d))).astype(dtype)


def directions(X):
    """Rows scaled to length one. Zero rows stay as they are."""
    X = dense(X)
    largest = np.abs(X).max(axis=1, keepdims=True)
    X = X / np.where(largest > 0, largest, 1)
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)


def can_be_cheapened(low, high, labels, least, most):
    """Whether other labels within the size limits surely cost less.

    A row's cost in each cluster lies between `low` and `high`. Labels are the cheapest unless some
    cycle of moves gains. An extra node closes each chain from a cluster that can spare a row to one
    that has room.
    """
    k, own = low.shape[1], low[np.arange(len(labels)), labels]
    sizes, moves = np.bincount(labels, minlength=k), np.full((k + 1, k + 1), np.inf)
    np.minimum.at(moves[:k, :k], labels, high - own[:, None] + 1e-10 * own.sum())
    moves[k, :k][sizes > least], moves[:k, k][sizes < most] = 0, 0
    for via in range(k + 1):
        moves = np.minimum(moves, moves[:, via, None] + moves[via])
        if (moves.diagonal() < 0).any():
            return True
    return False
