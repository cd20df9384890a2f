"""`certify`: the checks of the caller's input, in front of the proofs."""

import math
import numbers
from typing import Any

import numpy as np

from suremeans.api.certificate import Certificate, load_table
from suremeans.certificates.check.data import fingerprint
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.prove import DEFAULT_SECONDS, prove
from suremeans.inputs.checks import as_centers, as_weights
from suremeans.inputs.devices import require_host
from suremeans.inputs.options import check_options
from suremeans.util.threads import Threads


def certify(
    X: Any,
    centers: Any,
    *,
    sample_weight: Any = None,
    time_limit: float = DEFAULT_SECONDS,
    n_threads: int | None = None,
) -> Certificate:
    """Prove how far the cost of some centres can be from the least possible.

    Parameters
    ----------
    X, sample_weight, n_threads
        As for `KMeans` and its `fit`, but X is loaded whole.
    centers : array-like of shape (n_clusters, n_features)
        From any source. The bound is valid however poor they are.
    time_limit : float, default=10.0
        Seconds, compiling aside. The call ends sooner if the gap closes or stops narrowing.

    Returns
    -------
    Certificate
        With `cost`, `lower_bound`, `gap` (cost / lower_bound − 1) and `method`.

    Examples
    --------
    >>> from suremeans import certify
    >>> certificate = certify([[0], [1], [9]], [[0], [9]])
    >>> certificate.cost, round(certificate.lower_bound, 6), round(certificate.gap, 6)
    (1.0, 0.5, 1.0)
    """
    is_number = isinstance(time_limit, numbers.Real) and not isinstance(time_limit, bool)
    if not (is_number and 0 < time_limit < math.inf):
        raise ValueError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
    check_options("certify", {"n_threads": n_threads})
    require_host(X, "certify")
    deadline, threads = Deadline.after(float(time_limit)), Threads(n_threads)
    table, sample_weight = load_table(X, sample_weight, threads)
    centers = as_centers(centers, None, table.shape[1], np.float64, "centers").copy()
    weights, unit = as_weights(sample_weight, table.shape[0])
    weights = None if weights is None else weights * unit
    digest = fingerprint(table, weights, threads)
    cost, (bound, method, multipliers) = prove(table, centers, weights, deadline, threads)
    return Certificate(cost, bound, method, len(centers), multipliers, centers, weights, digest)
