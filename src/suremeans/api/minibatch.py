"""The scikit-learn estimator that learns from batches."""

import math
import warnings
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import check_random_state

from suremeans.algorithms.online.learner import Learner
from suremeans.algorithms.online.sampled import BatchSchedule, descend, sampled_start
from suremeans.algorithms.settings import Effort, Settings
from suremeans.algorithms.solve import solve
from suremeans.api import starts
from suremeans.api.base import Clusterer, as_loss
from suremeans.backends.cpu.running import RunningSums
from suremeans.backends.protocol import Resident
from suremeans.inputs.checks import as_centers
from suremeans.inputs.devices import require_host
from suremeans.inputs.entry import Opened, open_points, open_resident
from suremeans.inputs.matrices import center_type
from suremeans.inputs.options import check_options, options_of
from suremeans.util.types import Floats

_EFFORT = 2  # of the search, where that takes the place of batches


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

    __module__ = "suremeans"  # the path that pickles name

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
        """Cluster the rows of X afresh.

        Parameters
        ----------
        X, y, sample_weight
            As for `KMeans.fit`.

        Returns
        -------
        self
        """
        require_host(X, type(self).__name__)
        settings, rng = self._checked_settings(), check_random_state(self.random_state)
        X = np.asarray(X) if isinstance(X, np.memmap) else X  # batches need no streaming
        opened = open_points(X, sample_weight, self.metric, self._resources, settings.k, settings)
        points, settings = opened.points, self._with_start(settings, X, opened, rng)
        assert not points.is_on_device
        n, size = points.shape[0], min(int(self.batch_size), points.shape[0])
        # A stream has no rows to draw from. And if a batch is all rows, a step is Lloyd's.
        if points.is_streamed or size == n:
            found = solve(points, settings, rng)
            centers, cost, weights = found.centers, found.cost, found.descent.weights
            labels = points.labels(centers) if self.compute_labels else None
            steps = math.ceil(found.descent.n_iter * n / size)
        else:
            most, may_revise = self.max_iter * n // size, self.reassignment_ratio > 0
            schedule = BatchSchedule(size, most, self.tol, self.max_no_improvement, may_revise)
            say = print if self.verbose else lambda line: None
            start = sampled_start(points, settings, self._init_size, rng)
            centers, nearest, steps = descend(points, start, schedule, rng, say)
            labels, cost = nearest.labels, nearest.cost
            weights = points.grouping(nearest, len(centers)).weights
        inertia = as_loss(cost, opened.loss_unit)

        self._record_columns(opened)
        self._learner: Learner | None = None  # built from the weights, if more batches come
        self._weights, self._mean_cost = weights, cost / float(weights.sum())
        self._rng, self._unit = rng, opened.weight_unit
        self.cluster_centers_, self.inertia_ = centers, inertia
        self.n_steps_, self.n_iter_ = steps, math.ceil(steps * size / n)
        self._set_labels(labels, X if self.compute_labels else None)
        if not self.compute_labels:
            del self.labels_
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch. If the batch is refused, the model stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As for `KMeans.fit`. The batch is loaded whole.

        Returns
        -------
        self
        """
        require_host(X, type(self).__name__)
        first = None if hasattr(self, "cluster_centers_") else self._checked_settings()
        held_unit = 0 if first else getattr(self, "_unit", 1.0)
        batch_of = X, sample_weight, self.metric, self._resources
        opened = open_resident(*batch_of, is_fit=bool(first), least_unit=held_unit)
        rows, project = opened.points, opened.points.metric.project
        if first:
            rng = check_random_state(self.random_state)
            settings = self._with_start(first, X, opened, rng)
            start = sampled_start(rows, settings, self._init_size, rng)
            learner = Learner(rows.running_clusters(start), rng)
        else:
            self._check_columns(opened)
            learner = self._resumed(rows)
        is_same = learner is getattr(self, "_learner", None)
        centers = self._centers if is_same else project(learner.clusters.means.copy())
        batch = learner.clusters.meet(rows)
        _, squared, cost = batch.nearest(centers)
        as_loss(cost, opened.loss_unit)
        if rows.precision.itemsize > centers.itemsize and squared.max() > 1e76:
            raise ValueError("X holds values too large for float32, the type of the first batch.")

        if first:  # nothing can be refused from here on
            self._record_columns(opened)
        elif opened.weight_unit > held_unit:
            learner.discount(held_unit / opened.weight_unit)
        learner.learn(batch, may_revise=self.reassignment_ratio > 0)
        self._learner, self._unit, self._mean_cost = learner, opened.weight_unit, learner.mean_cost
        self._centers: Floats = project(learner.clusters.means.copy())
        self.cluster_centers_ = self._centers.copy()
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        if self.compute_labels:
            labels, _, cost = batch.nearest(self._centers)
            self._set_labels(labels, None)
            self.inertia_ = cost * opened.loss_unit
        return self

    def _resumed(self, rows: Resident) -> Learner:
        """The learner so far, or a new one if there is none or the user has changed the centres."""
        learner: Learner | None = getattr(self, "_learner", None)
        centers = np.asarray(self.cluster_centers_)
        if learner and np.array_equal(centers, self._centers):
            return learner
        centers = as_centers(centers, None, rows.shape[1], center_type(centers.dtype))
        weights = learner.clusters.weights if learner else getattr(self, "_weights", np.zeros(0))
        rng = learner.rng if learner else getattr(self, "_rng", self.random_state)
        learner = Learner(rows.running_clusters(centers), check_random_state(rng))
        if len(weights) == len(centers) and weights.any():
            learner.assume(weights, self._mean_cost)
        return learner

    def _checked_settings(self) -> Settings:
        check_options(type(self).__name__, options_of(self, MiniBatchKMeans))
        self._n_init, k = starts.count_runs(self, 3, stacklevel=3), int(self.n_clusters)
        if self.init_size is not None and self.init_size < k:
            message = (
                f"init_size={self.init_size} should be larger than n_clusters={k}. "
                "Three times n_clusters is used instead."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        searches = isinstance(self.init, str) and self.reassignment_ratio > 0
        effort: Effort = _EFFORT if searches else "textbook"
        return Settings(k, self.init, None, self._n_init, self.max_iter, self.tol, effort)

    def _with_start(self, settings: Settings, X: Any, opened: Opened[Any], rng: Any) -> Settings:
        size, k = self.init_size or 3 * int(self.batch_size), settings.k
        self._init_size = min(opened.points.shape[0], size if size >= k else 3 * k)
        start = starts.as_start(self.init, k, X, opened, rng)
        return replace(settings, init=start, dtype=opened.dtype)

    def __getstate__(self) -> dict[str, Any]:
        """The learner is stored as numbers and arrays, so that no private class is named."""
        state = super().__getstate__()
        if learner := state.get("_learner"):
            state["_learner"] = vars(learner) | {"clusters": tuple(learner.clusters.halves)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.pop("_prepared", None)
        if old := state.pop("_online", None):  # as release 0.1.0 stored it
            fields = {name.lstrip("_"): value for name, value in vars(old).items()}
            state["_learner"] = {"clusters": fields.pop("halves"), **fields}
        if fields := state.get("_learner", {}):  # copied, since joblib can load read-only maps
            clusters = RunningSums(*map(np.array, fields["clusters"]))
            state["_learner"] = Learner(**fields | {"clusters": clusters})
        super().__setstate__(state)
