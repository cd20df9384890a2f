"""The function forms of the estimator and its seeding."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from suremeans.algorithms.seeding.d_squared import d_squared
from suremeans.api.kmeans import KMeans
from suremeans.inputs.checks import require_enough_rows
from suremeans.inputs.entry import Resources, open_whole
from suremeans.inputs.options import check_options
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Any = "k-means++",
    n_init: Any = "auto",
    max_iter: int = 300,
    verbose: bool = False,
    tol: float = 1e-4,
    random_state: int | np.random.RandomState | None = None,
    copy_x: bool = True,
    algorithm: Any = "lloyd",
    return_n_iter: bool = False,
    **options: Any,
) -> tuple[Any, ...]:
    """Cluster the rows of X.

    Parameters
    ----------
    X, n_clusters, sample_weight, init, n_init, max_iter, verbose, tol, random_state, copy_x
        As for `KMeans` and its `fit`.
    algorithm, **options
        The same. `options` are those that scikit-learn lacks, such as `metric` and `device`.
    return_n_iter : bool, default=False

    Returns
    -------
    centers, labels, inertia
        Followed by the number of iterations if `return_n_iter` is true.

    Examples
    --------
    >>> from suremeans import k_means
    >>> centers, labels, inertia = k_means([[0], [2], [9]], 2)
    >>> centers.tolist(), labels.tolist(), inertia
    ([[1.0], [9.0]], [0, 0, 1], 2.0)
    """
    check_options("k_means", {"return_n_iter": return_n_iter})
    options |= {"init": init, "n_init": n_init, "max_iter": max_iter, "tol": tol, "copy_x": copy_x}
    options |= {"verbose": verbose, "random_state": random_state, "algorithm": algorithm}
    model = KMeans(n_clusters, **options).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: int | np.random.RandomState | None = None,
    n_local_trials: int | None = None,
    n_threads: int | None = None,
    device: Any = None,
) -> tuple[Floats, Integers]:
    """Choose starting centres among the rows of X by k-means++.

    Parameters
    ----------
    X, n_clusters, sample_weight, random_state, n_threads, device
        As for `KMeans` and its `fit`, but X is loaded whole.
    x_squared_norms : array-like of shape (n_samples,), default=None
        Has no effect: distances come from differences.
    n_local_trials : int, default=None
        The draws for each centre, of which the one that lowers the cost most is kept. The default
        is 2 + ⌊ln n_clusters⌋; 1 is the original k-means++.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
        The row of X that each centre is.
    """
    check_options("kmeans_plusplus", locals())
    opened = open_whole(X, sample_weight, "euclidean", Resources(Threads(n_threads), device=device))
    rows, n = opened.points, opened.points.shape[0]
    require_enough_rows(n, n_clusters)
    if x_squared_norms is not None and len(x_squared_norms) != n:
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to "
            f"the length of n_samples {n}."
        )
    seeds = d_squared(rows, int(n_clusters), check_random_state(random_state), n_local_trials)
    return rows.take(seeds).astype(opened.dtype, copy=False), seeds.astype(int)
