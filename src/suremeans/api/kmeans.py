"""The scikit-learn estimator."""

import warnings
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from suremeans.algorithms.settings import Effort, Settings
from suremeans.algorithms.solve import solve
from suremeans.api import starts
from suremeans.api.base import Clusterer, as_loss
from suremeans.api.display import print_ending, reporting
from suremeans.inputs.entry import open_points
from suremeans.inputs.options import check_options, options_of
from suremeans.progress import Listener


class KMeans(Clusterer):
    """K-means clustering, with the interface of `sklearn.cluster.KMeans`.

    Every label is the truly nearest centre, the lowest index on a tie, and a seed gives the same
    bits on any number of threads. X may be an array of any numeric type and layout, a sparse
    matrix or a data frame. It is never modified. It may also be a list of arrays, the names or
    patterns of files of numbers, or a Dask collection: those are read a block at a time.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : str, array-like or callable, default="k-means++"
        How to start: "k-means++" (greedy), "random", "vanilla", "local-search", "k-means||" or
        "oversample-lp"; an array of shape (n_clusters, n_features); or
        ``init(X, n_clusters, random_state)`` returning one. Given centres keep their numbering
        unless `effort` is a level. Otherwise clusters are numbered by falling weight.
    n_init : "auto" or int, default="auto"
        The number of runs, each with the full effort, of which the best is kept. "auto" is 10 for
        "random" or a callable, and otherwise 1.
    max_iter : int, default=300
        The most Lloyd iterations in one run. Below 20, it shortens the search in proportion.
    tol : float, default=1e-4
        Lloyd stops when the centres' squared moves add up to at most `tol` times the median
        squared distance, per feature, from a row to its centre; after a search, when a step would
        gain about that share of the cost. With 0 it runs until no centre moves.
    verbose : int, default=0
        Show a progress bar in a terminal or notebook, and otherwise print each iteration's cost.
    random_state : int, RandomState or None, default=None
        The source of randomness for the start.
    copy_x : bool, default=True
        Has no effect: X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: there is one algorithm, and it always prunes.
    n_threads : int or None, default=None
        The most threads to use. By default, the least that CPU affinity, the container's quota,
        ``OMP_NUM_THREADS``, ``NUMBA_NUM_THREADS``, threadpoolctl and a PyTorch worker allow.
    effort : "auto", "textbook" or int from 1 to 9, default="auto"
        How hard to search. Each level has a few times the budget of the one before. "textbook" is
        the seeding followed by Lloyd and nothing else. "auto" is 4, or "textbook" if `init` gives
        the centres. At any level, one column is solved exactly.
    time_limit : float or None, default=None
        Seconds after which the search and Lloyd stop with the best solution so far. The start and
        the labelling of all rows are always completed.
    callback : callable or None, default=None
        Called with a `suremeans.progress.Progress` at each step of the fit.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", centres have length one, a distance is one minus the cosine, and `inertia_`
        is the weighted sum of those. A zero row is at distance 1 from every centre, gets label 0,
        and moves no centre.
    size_min, size_max : int or None, default=None
        The fewest and the most training rows in a cluster. `labels_` meets the limits, so a row
        may not have its nearest centre. `predict` always gives the nearest.
    memory_limit : int, str or None, default=None
        The most that the fit may allocate, in bytes or as text such as "2G". Rows that need more
        are streamed. The default is no limit for rows in memory, and "2G" for all others. It does
        not cover loading or compiling the kernels, nor converting X to CSR or to numbers.
    device : str, torch.device or None, default=None
        Where to work: "cpu", "cuda" or "cuda:N". By default the work goes where X is, so a CUDA
        tensor or a CuPy array stays on its GPU. Rows from the host are uploaded once, or streamed
        if they exceed the GPU's free memory or `memory_limit`. Labels and distances come back in
        the kind and place of X. A GPU needs the gpu extra, and takes no sparse rows or size limits.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 if X is, or if a GPU works on 16-bit tensors, and otherwise float64.
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest centre, equal to ``predict(X)``, unless size limits bind. It is a lazy
        array if X is Dask's. See also `device`.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter_ : int
        The number of Lloyd iterations in the best run.
    stop_reason_ : {"converged", "tol", "max_iter", "effort", "time_limit", "optimal"}
        Why the fit ended. "effort" means that the level allows no more Lloyd iterations, though
        `tol` may not be met. "optimal" is for one column.
    cost_history_ : ndarray of shape (n_events, 2)
        Seconds and cost at steps of the search, which may be estimates, and at the end of each
        run. With `verbose` or `callback`, also at each Lloyd iteration.
    n_features_in_ : int
        The number of columns in X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if they are all strings.

    Examples
    --------
    >>> from suremeans import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [0, 4], [9, 0], [9, 2]])
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[0.0, 2.0], [9.0, 1.0]], 10.0)
    """

    __module__ = "suremeans"  # the path that pickles name

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: Literal["lloyd", "elkan"] = "lloyd",
        n_threads: int | None = None,
        effort: Effort = "auto",
        time_limit: float | None = None,
        callback: Listener | None = None,
        metric: Literal["euclidean", "cosine"] = "euclidean",
        size_min: int | None = None,
        size_max: int | None = None,
        memory_limit: float | str | None = None,
        device: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.n_threads = n_threads
        self.effort = effort
        self.time_limit = time_limit
        self.callback = callback
        self.metric = metric
        self.size_min = size_min
        self.size_max = size_max
        self.memory_limit = memory_limit
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array, tensor, sparse matrix or data frame; a list of those; one or more file names
            or patterns; or a Dask collection.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight zero pulls on no centre.

        Returns
        -------
        self
        """
        check_options(type(self).__name__, options_of(self, KMeans))
        self._n_init = starts.count_runs(self, 10, stacklevel=2)
        if self.algorithm == "elkan" and self.n_clusters == 1:
            message = (
                "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)

        is_given = not (isinstance(self.init, str) or callable(self.init))
        is_fixed = is_given and isinstance(self.effort, str)  # seeding a generator is slow
        rng, k = check_random_state(None if is_fixed else self.random_state), int(self.n_clusters)
        search = self._n_init, self.max_iter, self.tol, self.effort, self.time_limit
        settings = Settings(k, self.init, None, *search, self.size_min, self.size_max)
        opened = open_points(X, sample_weight, self.metric, self._resources, k, settings)
        start, unit = starts.as_start(self.init, k, X, opened, rng), opened.loss_unit
        with reporting(self.verbose, self.callback, unit) as listener:
            settings = replace(settings, init=start, dtype=opened.dtype)
            found = solve(opened.points, settings, rng, listener)
            labels = opened.place.restored(found.points.labels(found.centers))
        if self.verbose:
            print_ending(found.descent)
        inertia, weights = as_loss(found.cost, unit), found.descent.weights

        self._record_columns(opened)
        self.cluster_centers_, self.inertia_ = found.centers, inertia
        self._set_labels(labels, X)
        self.n_iter_, self.stop_reason_ = found.descent.n_iter, found.descent.stop_reason
        self._mean_cost = found.cost / weights.sum()
        history = [(e.seconds, e.cost * unit) for e in found.history if e.stage != "start"]
        self.cost_history_ = np.array(history)
        if not weights.all():
            warnings.warn(
                f"Number of distinct clusters ({np.count_nonzero(weights)}) found smaller than "
                f"n_clusters ({k}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self
