"""The scikit-learn estimator that learns from batches."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, validate_parameter_constraints

from suremeans.algorithms.online.learner import Online
from suremeans.algorithms.online.sampled import BatchSchedule, descend, sampled_start
from suremeans.algorithms.solve import Effort, Settings, solve
from suremeans.algorithms.streamed import solve_streamed
from suremeans.api import starts
from suremeans.api.base import AT_LEAST_ONE, Clusterer, in_callers_units
from suremeans.api.kmeans import KMeans
from suremeans.backends.cpu import METRICS
from suremeans.backends.cpu.rows import NotFiniteError, numbered
from suremeans.backends.cpu.running import Passes, Prepared
from suremeans.backends.cpu.shard import TOO_LARGE, Shard
from suremeans.backends.streamed import block_tasks
from suremeans.backends.streamed.stream import Stream
from suremeans.inputs import checks, entry
from suremeans.inputs.matrices import center_type, require_loaded
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

_SHARED = "n_clusters", "init", "n_init", "max_iter", "tol", "verbose", "random_state"
_EFFORT = 2  # of the search, where that takes the place of batches


class _Found(NamedTuple):
    centers: Floats
    cost: float
    labels: Any
    weights: Floats  # of the clusters
    n_rows: int
    n_steps: int


class MiniBatchKMeans(Clusterer):
    """K-means from batches, with the interface of `sklearn.cluster.MiniBatchKMeans`.

    Each centre is the mean of the rows that it has been given. Clusters are also split, merged and
    started on far rows whenever that lowers the cost of all rows so far, so batches may come in
    any order. Every label is the truly nearest centre, the lowest index on a tie, and a seed gives
    the same bits on any number of threads.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters. The first batch needs at least as many rows.
    init : str, array-like or callable, default="k-means++"
        How to start, as for `KMeans`.
    max_iter : int, default=100
        `fit` draws at most this many times as many rows as X has.
    batch_size : int, default=1024
        The rows that `fit` draws for each step.
    verbose : int, default=0
        Print the cost of each step of `fit`.
    compute_labels : bool, default=True
        Whether to set `labels_`, and in `partial_fit` also `inertia_`.
    random_state : int, RandomState or None, default=None
        The source of randomness.
    tol : float, default=0.0
        If positive, `fit` stops when a step's squared moves of the centres add up to at most `tol`
        times the mean variance of the columns.
    max_no_improvement : int or None, default=10
        `fit` stops after this many steps without a new low in the smoothed cost.
    init_size : int or None, default=None
        The rows that are sampled for the start: by default three times `batch_size`, or three
        times `n_clusters` if that would be too few.
    n_init : "auto" or int, default="auto"
        The number of starts, of which the best is continued. "auto" is 3 for "random" or a
        callable, and otherwise 1.
    reassignment_ratio : float, default=0.01
        With 0, clusters are never split, merged or restarted. All other values act alike.
    n_threads : int or None, default=None
        The most threads to use, as for `KMeans`.
    metric : {"euclidean", "cosine"}, default="euclidean"
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 if the first rows were, and otherwise float64.
    labels_ : ndarray of shape (n_samples,)
        The nearest centre to each row of the last X.
    inertia_ : float
        The weighted sum of squared distances from those rows to their centres.
    n_iter_ : int
        The rows that `fit` drew, as a multiple of those in X, rounded up.
    n_steps_ : int
        The number of batches so far.
    n_features_in_ : int
        The number of columns in X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if they are all strings.

    Examples
    --------
    >>> from suremeans import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, random_state=0)
    >>> for batch in [[0, 0], [0, 2]], [[9, 0]], [[9, 2]]:
    ...     model = model.partial_fit(batch)
    >>> sorted(model.cluster_centers_.tolist())
    [[0.0, 1.0], [9.0, 1.0]]
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **{name: KMeans._parameter_constraints[name] for name in (*_SHARED, "n_threads", "metric")},
        "batch_size": [AT_LEAST_ONE],
        "compute_labels": ["boolean"],
        "max_no_improvement": [None, Interval(Integral, 0, None, closed="left")],
        "init_size": [None, AT_LEAST_ONE],
        "reassignment_ratio": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | Literal["auto"] = "auto",
        reassignment_ratio: float = 0.01,
        n_threads: int | None = None,
        metric: Literal["euclidean", "cosine"] = "euclidean",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.n_threads = n_threads
        self.metric = metric

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X afresh. X may be anything that `KMeans.fit` takes."""
        self._check_parameters()
        rng = check_random_state(self.random_state)
        if entry.is_streamed(X):
            found, unit = self._fit_streamed(X, sample_weight, rng)
            X = entry.stand_in(X, found.centers.shape[1])
        else:
            found, unit = self._fit_resident(X, sample_weight, rng)
        centers, cost, labels, weights, n, steps = found
        inertia = in_callers_units(cost, unit * METRICS[self.metric].metric.loss_unit)

        self._check_features(X, reset=True)
        self._online: Online | None = None  # built from the weights, if more batches come
        self._weights, self._mean_cost, self._unit = weights, cost / weights.sum(), unit
        self._rng, self.cluster_centers_, self.inertia_ = rng, centers, inertia
        self.n_steps_, self.n_iter_ = steps, math.ceil(steps * min(self._size, n) / n)
        self.labels_ = labels
        if not self.compute_labels:
            del self.labels_
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch. If the batch is refused, the model stays as it was."""
        is_first = not hasattr(self, "cluster_centers_")
        if is_first:
            self._check_parameters()
        shard, dtype, unit = self._as_shard(X, sample_weight)
        if is_first:
            rng = check_random_state(self.random_state)
            start = self._start(shard, self._settings(X, shard, dtype, rng), rng)
            online, held_unit = Online(start, rng), unit
        else:
            self._check_features(X, reset=False)
            online, held_unit = self._resumed(shard)
        if unit < held_unit:
            shard, unit = _lightened(shard, sample_weight, unit / held_unit), held_unit
        if online is getattr(self, "_online", None):
            centers, prepared = self._centers, self._prepared
        else:
            centers, prepared = shard.metric.project(online.means.copy()), Prepared()
        passes = Passes(shard, prepared)
        nearest = passes.nearest(centers)
        in_callers_units(nearest.cost, unit * shard.metric.loss_unit)
        if shard.rows.dtype.itemsize > online.means.itemsize:
            _require_single_range(nearest.squared_distances)

        if is_first:  # nothing can be refused from here on
            self._check_features(X, reset=True)
        if unit > held_unit:
            online.discount(held_unit / unit)
        online.learn(shard, nearest, may_revise=self.reassignment_ratio > 0)
        self._prepared: Prepared = prepared
        self._publish(online, unit, passes)
        return self

    def _publish(self, online: Online, unit: float, passes: Passes) -> None:
        """Set the fitted attributes after a batch."""
        metric = METRICS[self.metric].metric
        self._online, self._unit, self._mean_cost = online, unit, online.mean_cost
        self._centers: Floats = metric.project(online.means.copy())
        self.cluster_centers_ = self._centers.copy()
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        if self.compute_labels:
            nearest = passes.nearest(self._centers)
            self.labels_, self.inertia_ = nearest.labels, nearest.cost * unit * metric.loss_unit

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the index of the nearest centre to each row."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _as_shard(self, X: Any, sample_weight: Any) -> tuple[Shard, Any, float]:
        """The rows, the type of centres that suits them, and the unit of the weights."""
        require_loaded(X)
        threads = Threads(self.n_threads)
        rows, dtype = checks.as_rows(X, threads, self)
        weights, unit = checks.as_weights(sample_weight, rows.shape[0])
        return METRICS[self.metric](rows, weights, threads), dtype, unit

    def _fit_streamed(
        self, X: Any, sample_weight: Any, rng: np.random.RandomState
    ) -> tuple[_Found, float]:
        options = int(self.n_clusters), None, self.metric, self.n_threads
        stream, unit = entry.as_stream(X, sample_weight, *options)
        held, dtype = stream.for_passes(), center_type(stream.footprint.dtype)
        found, labels = solve_streamed(held, self._settings(X, held, dtype, rng), rng), None
        if self.compute_labels:
            labels = stream.per_row(partial(block_tasks.labels, found.centers), np.int32)
        n = held.shape[0]
        steps = math.ceil(found.descent.n_iter * n / min(self._size, n))
        return _Found(found.centers, found.cost, labels, found.descent.weights, n, steps), unit

    def _fit_resident(
        self, X: Any, sample_weight: Any, rng: np.random.RandomState
    ) -> tuple[_Found, float]:
        shard, dtype, unit = self._as_shard(X, sample_weight)
        settings, n = self._settings(X, shard, dtype, rng), shard.rows.shape[0]
        if n <= self._size:  # every batch would be all rows, which is Lloyd's algorithm
            found = solve(shard, settings, rng)
            centers, cost, labels = found.centers, found.cost, found.labels
            steps = found.descent.n_iter
        else:
            most, may_revise = self.max_iter * n // self._size, self.reassignment_ratio > 0
            schedule = BatchSchedule(
                self._size, most, self.tol, self.max_no_improvement, may_revise
            )
            say = print if self.verbose else lambda line: None
            start = self._start(shard, settings, rng)
            with _naming_bad_rows(shard):
                centers, nearest, steps = descend(shard, start, schedule, rng, say)
            cost, labels = nearest.cost, nearest.labels
        weights = np.bincount(labels, shard.weights if len(shard.weights) else None, len(centers))
        return _Found(centers, cost, labels, weights.astype(np.float64), n, steps), unit

    def _resumed(self, shard: Shard) -> tuple[Online, float]:
        """The state so far and the unit of its weights. Users may have changed the centres."""
        online, centers = getattr(self, "_online", None), np.asarray(self.cluster_centers_)
        if online and online.is_writable and np.array_equal(centers, self._centers):
            return online, self._unit
        k, dtype = len(centers), center_type(centers.dtype)
        centers = checks.as_centers(centers, k, shard.rows.shape[1], dtype)
        weights = online.weights if online else getattr(self, "_weights", np.zeros(k))
        rng = online.rng if online else getattr(self, "_rng", self.random_state)
        online = Online(centers, check_random_state(rng))
        if len(weights) == k and weights.any():
            online.assume(weights, self._mean_cost)
        return online, getattr(self, "_unit", 1.0)

    def _check_parameters(self) -> None:
        validate_parameter_constraints(self._parameter_constraints, vars(self), type(self).__name__)
        self._size, self._n_init = int(self.batch_size), starts.count_runs(self, 3, stacklevel=3)
        if self.init_size is not None and self.init_size < self.n_clusters:
            message = (
                f"init_size={self.init_size} should be larger than n_clusters={self.n_clusters}. "
                "Three times n_clusters is used instead."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _settings(
        self, X: Any, points: Shard | Stream, dtype: Any, rng: np.random.RandomState
    ) -> Settings:
        start, k = starts.as_start(self, X, points, dtype, rng), int(self.n_clusters)
        if isinstance(points, Shard):
            points.require_weight()
            size = self.init_size or 3 * self._size
            self._init_size = min(points.rows.shape[0], size if size >= k else 3 * k)
        searches = isinstance(start, str) and self.reassignment_ratio > 0
        effort: Effort = _EFFORT if searches else "textbook"
        return Settings(k, start, dtype, self._n_init, self.max_iter, self.tol, effort)

    def _start(self, shard: Shard, settings: Settings, rng: np.random.RandomState) -> Floats:
        with _naming_bad_rows(shard):
            return sampled_start(shard, settings, self._init_size, rng)


@contextlib.contextmanager
def _naming_bad_rows(shard: Shard) -> Iterator[None]:
    """A NaN that is found in a sample is reported with its place among all rows."""
    try:
        yield
    except NotFiniteError:
        shard.rows.require_finite(numbered(0, shard.rows.shape[0]))
        raise ValueError(TOO_LARGE) from None


def _lightened(shard: Shard, sample_weight: Any, factor: float) -> Shard:
    weights, _ = checks.as_weights(sample_weight, shard.rows.shape[0])
    weights = np.ones(shard.rows.shape[0]) if weights is None else weights
    return shard.alike(shard.rows, weights * factor)


def _require_single_range(squared_distances: Floats) -> None:
    if squared_distances.max() > 1e76:
        raise ValueError("X holds values too large for float32, the type of the first batch.")
