"""Choosing the number of clusters."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from suremeans.algorithms.k_sweep import DEFAULT_KS, Choice, checked_ks, sweep
from suremeans.algorithms.settings import Effort, Settings
from suremeans.inputs.entry import Resources, open_points
from suremeans.inputs.options import check_options
from suremeans.util.threads import Threads


def choose_k(
    X: Any,
    ks: Iterable[int] = DEFAULT_KS,
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    effort: Effort = 1,
    time_limit: float | None = None,
    random_state: int | np.random.RandomState | None = 0,
    n_threads: int | None = None,
    device: Any = None,
) -> Choice:
    """Try several numbers of clusters, and choose one.

    Parameters
    ----------
    X, sample_weight, metric, time_limit, random_state, n_threads, device
        As for `KMeans` and its `fit`. X is not scaled; `fit_table` chooses k for a table.
    ks : iterable of int, default=range(2, 11)
        Those above the number of rows are left out.
    effort : "auto", "textbook" or int from 1 to 9, default=1
        It is spent on the chosen k alone.

    Returns
    -------
    Choice
        With `k`, `clear`, `verdict`, the evidence and the clustering. The costs are estimates if
        X is streamed, or if `time_limit` leaves time only for a sample.

    Examples
    --------
    >>> from suremeans import choose_k
    >>> X = [[10 * group + row / 20, 0] for group in range(3) for row in range(20)]
    >>> choose_k(X).k
    3
    """
    check_options("choose_k", locals())
    ks, rng = checked_ks(ks), check_random_state(random_state)
    settings = Settings(ks[0], effort=effort, time_limit=time_limit)
    resources = Resources(Threads(n_threads), device=device)
    opened = open_points(X, sample_weight, metric, resources, ks[-1], settings)
    found, choice = sweep(opened.points, ks, replace(settings, dtype=opened.dtype), rng)
    labels = opened.place.restored(found.points.labels(found.centers))
    return replace(choice, costs=choice.costs * opened.weight_unit, labels=labels)
