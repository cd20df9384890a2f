"""What the scikit-learn estimators share: everything that is done with fitted centres."""

from __future__ import annotations

import math
import operator
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted, validate_data

from suremeans.api.model import Model
from suremeans.backends.cpu import METRICS
from suremeans.backends.cpu.shard import Shard, require_representable
from suremeans.backends.streamed import block_tasks
from suremeans.backends.streamed.stream import Stream
from suremeans.inputs import checks, entry
from suremeans.inputs.matrices import center_type
from suremeans.util.files import AnyPath
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

AT_LEAST_ONE = Interval(Integral, 1, None, closed="left")


class Clusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    metric = "euclidean"
    memory_limit: float | str | None = None
    n_threads: int | None
    cluster_centers_: Floats
    labels_: Any

    def _check_features(self, X: Any, *, reset: bool) -> None:
        """Record or compare the number and names of the columns."""
        labels, names = checks.column_labels(X), getattr(self, "feature_names_in_", None)
        if names is not None:
            if not reset and labels == names.tolist():
                return
        elif checks.is_plain_array(X) or checks.is_plain_csr(X) or _are_numbers(labels):
            if reset:
                self.n_features_in_ = X.shape[1]
            if self.n_features_in_ == X.shape[1]:
                return
        validate_data(self, X, reset=reset, skip_check_array=True)

    def _prepare(
        self, X: Any, sample_weight: Any = None
    ) -> tuple[Shard | Stream, Floats, Any, float]:
        """New rows, the centres for the kernels, the type of distances, and the unit of loss."""
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        centers, kind = np.asarray(self.cluster_centers_), METRICS[self.metric]  # users assign them
        points: Shard | Stream
        if entry.is_streamed(X):
            options = len(centers), self.memory_limit, self.metric, self.n_threads
            points, weight_unit = entry.as_stream(X, sample_weight, *options)
            d, dtype = points.shape[1], center_type(points.footprint.dtype)
            X = entry.stand_in(X, d)
        else:
            threads = Threads(self.n_threads)
            rows, dtype = checks.as_rows(X, threads, self)
            weights, weight_unit = checks.as_weights(sample_weight, rows.shape[0])
            points, d = kind(rows, weights, threads), rows.shape[1]
        self._check_features(X, reset=False)
        own_type = center_type(centers.dtype)
        # Dask's answers are computed later, so they need centres that the user cannot change.
        check = checks.as_centers if isinstance(points, Stream) else checks.checked_centers
        centers = kind.metric.project(check(centers, len(centers), d, own_type))
        return (
            points,
            centers,
            np.promote_types(dtype, own_type),
            weight_unit * kind.metric.loss_unit,
        )

    def predict(self, X: Any) -> Any:
        """The index of the nearest centre to each row."""
        points, centers, _, _ = self._prepare(X)
        if isinstance(points, Stream):
            return points.per_row(partial(block_tasks.labels, centers), np.int32)
        return points.labels(centers)

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre."""
        points, centers, dtype, _ = self._prepare(X)
        if isinstance(points, Stream):
            return points.per_row(
                partial(block_tasks.distances, centers, dtype), dtype, len(centers)
            )
        return points.distances(centers, dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the loss that `inertia_` measures, for these rows and their nearest centres."""
        points, centers, _, unit = self._prepare(X, sample_weight)
        if isinstance(points, Stream):
            cost = points.fold(partial(block_tasks.cost, centers), operator.add)
        else:
            cost = points.cost(centers)
        return -in_callers_units(cost, unit)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def save(self, path: AnyPath) -> None:
        """Write one file without pickle, for `suremeans.load` and `suremeans predict`."""
        check_is_fitted(self, "cluster_centers_")
        names = getattr(self, "feature_names_in_", None)
        typical = None
        if hasattr(self, "_mean_cost"):
            typical = float(METRICS[self.metric].metric.distances(self._mean_cost))
        Model.from_centers(np.asarray(self.cluster_centers_), names, typical, self.metric).save(
            path
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _are_numbers(labels: list[Any] | None) -> bool:
    return labels is not None and all(type(label) is int for label in labels)


def in_callers_units(cost: float, weight_unit: float) -> float:
    require_representable(cost)
    if not math.isfinite(cost * weight_unit):
        raise ValueError("The weighted cost overflows. Divide sample_weight by a constant.")
    return cost * weight_unit
