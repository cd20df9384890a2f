"""The function forms of the estimator and its seeding."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import validate_parameter_constraints

from suremeans.algorithms.seeding.d_squared import d_squared
from suremeans.api.base import AT_LEAST_ONE
from suremeans.api.kmeans import KMeans
from suremeans.backends.cpu.shard import Shard
from suremeans.inputs import checks
from suremeans.inputs.matrices import require_loaded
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
    """Cluster the rows of X. The parameters are those of `KMeans` and its `fit`.

    `options` are those that scikit-learn lacks, such as `metric`, `effort` and `size_max`.

    Returns
    -------
    centers, labels, inertia
        Followed by the number of iterations if `return_n_iter` is true.
    """
    validate_parameter_constraints(
        {"return_n_iter": ["boolean"]}, {"return_n_iter": return_n_iter}, "k_means"
    )
    model = KMeans(
        n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
        random_state=random_state,
        copy_x=copy_x,
        algorithm=algorithm,
        **options,
    ).fit(X, sample_weight=sample_weight)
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
) -> tuple[Floats, Integers]:
    """Choose starting centres among the rows of X by k-means++.

    Parameters
    ----------
    X, n_clusters, sample_weight, random_state, n_threads
        As for `KMeans` and its `fit`, but X must be in memory.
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
    given = {
        "n_clusters": n_clusters,
        "random_state": random_state,
        "n_local_trials": n_local_trials,
        "n_threads": n_threads,
    }
    constraints = KMeans._parameter_constraints | {"n_local_trials": [AT_LEAST_ONE, None]}
    validate_parameter_constraints(constraints, given, "kmeans_plusplus")
    require_loaded(X)
    threads = Threads(n_threads)
    rows, dtype = checks.as_rows(X, threads, "kmeans_plusplus")
    n = rows.shape[0]
    checks.require_enough_rows(n, n_clusters)
    if x_squared_norms is not None and len(x_squared_norms) != n:
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to "
            f"the length of n_samples {n}."
        )
    shard = Shard(rows, checks.as_weights(sample_weight, n)[0], threads, reused=True)
    seeds = d_squared(shard, int(n_clusters), check_random_state(random_state), n_local_trials)
    return rows.take(seeds).astype(dtype, copy=False), seeds.astype(int)
