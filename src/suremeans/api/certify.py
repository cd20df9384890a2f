"""`certify`: the checks of the caller's input, in front of the proofs."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from sklearn.utils import check_array

from suremeans.certificates.certificate import Certificate
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.prove import DEFAULT_SECONDS, prove
from suremeans.inputs import checks


def certify(
    X: Any, centers: Any, *, sample_weight: Any = None, time_limit: float = DEFAULT_SECONDS
) -> Certificate:
    """Prove how far the cost of some centres can be from the least possible.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
    centers : array-like of shape (n_clusters, n_features)
        From any source. The bound is valid however poor they are.
    sample_weight : array-like of shape (n_samples,), default=None
    time_limit : float, default=10.0
        Seconds, compiling aside. The call ends sooner if the gap closes or stops narrowing.

    Returns
    -------
    Certificate
        With `cost`, `lower_bound`, `gap` (cost / lower_bound − 1) and `method`.

    Examples
    --------
    >>> certificate = certify([[0], [1], [9]], [[0], [9]])
    >>> certificate.cost, round(certificate.lower_bound, 6), round(certificate.gap, 6)
    (1.0, 0.5, 1.0)
    """
    is_number = isinstance(time_limit, numbers.Real) and not isinstance(time_limit, bool)
    if not (is_number and 0 < time_limit < math.inf):
        raise ValueError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
    deadline = Deadline.after(float(time_limit))
    if np.ma.is_masked(X):
        raise ValueError("X has masked values. Fill or drop them before certifying.")
    X = checks.as_checked(X, "certify")
    centers = check_array(centers, dtype=np.float64, input_name="centers")
    weights, unit = checks.as_weights(sample_weight, X.shape[0])
    return prove(X, centers, None if weights is None else weights * unit, deadline)
