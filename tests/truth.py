"""Holds the results for one of `cases.Case` to the naive reference, under either metric."""

import numpy as np
import reference


class Truth:
    """Each row's loss at each centre lies between `low` and `high`, which differ by rounding."""

    def __init__(self, case, centers, values=None, weights=None):
        X = case.values if values is None else values
        self.weights = case.weights if weights is None else weights
        self.is_cosine, self._d, slack = case.metric == "cosine", X.shape[1], 0
        assert centers.shape[1:] == X.shape[1:]
        assert np.isfinite(centers).all()
        if self.is_cosine:  # directions are rounded to the narrower of the two types
            is_narrow = centers.dtype == "f4" or np.can_cast(case.array.dtype, "f4")
            slack = np.finfo("f4" if is_narrow else "f8").eps * (8 + X.shape[1] ** 0.5)
            X, centers = reference.directions(X), reference.directions(centers)
        distances = np.sqrt(squared := reference.squared_distances(X, centers))
        # Between small whole numbers and halves, even the reference's ties are exact.
        is_exact = all((np.abs(A) < 1e3).all() and not (A % 0.5).any() for A in (centers, X))
        self.exact_labels = squared.argmin(axis=1) if is_exact and not self.is_cosine else None
        self.low = (distances * (1 - 1e-13) - slack).clip(0) ** 2 / (1 + self.is_cosine)
        self.high = (distances * (1 + 1e-13) + slack) ** 2 / (1 + self.is_cosine)
        if self.is_cosine:
            self.low[~X.any(axis=1)] = self.high[~X.any(axis=1)] = 1

    def own(self, labels):
        labels = np.asarray(labels)
        assert labels.shape == self.low.shape[:1]
        assert (labels >= 0).all()
        return (losses[np.arange(len(labels)), labels] for losses in (self.low, self.high))

    def assert_nearest(self, labels):
        low, _ = self.own(labels)
        assert np.flatnonzero(low > self.high.min(axis=1)).tolist() == []
        if self.exact_labels is not None:
            np.testing.assert_array_equal(labels, self.exact_labels)

    def assert_cost(self, cost, labels=None):
        low, high = self.own(self.high.argmin(axis=1) if labels is None else labels)
        assert low @ self.weights * (1 - 1e-11) <= cost <= high @ self.weights * (1 + 1e-11)

    def assert_solution(self, labels, cost):
        self.assert_nearest(labels)
        self.assert_cost(cost, labels)

    def assert_cheapest(self, labels, least, most):
        sizes = np.bincount(labels, minlength=self.low.shape[1])
        assert least <= sizes.min() <= sizes.max() <= most
        low, high = (losses * self.weights[:, None] for losses in (self.low, self.high))
        assert not reference.can_be_cheapened(low, high, labels, least, most)

    def assert_distances(self, distances, labels=None):
        """To every centre, or to each row's own."""
        distances = np.asarray(distances)
        bounds = (self.low, self.high) if labels is None else self.own(labels)
        low, high = bounds if self.is_cosine else map(np.sqrt, bounds)
        # In float32, each column's square adds its own rounding.
        rounding, tiny = (1e-7 * (self._d + 16), 1e-44) if distances.dtype == "f4" else (1e-9, 0)
        assert distances.shape == low.shape
        assert (low * (1 - rounding) - tiny <= distances).all()
        assert (distances <= high * (1 + rounding) + tiny).all()
