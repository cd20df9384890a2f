"""The instance of Brunsch and Röglin, "A Bad Instance for k-means++", Section 2.1."""

import math
from typing import Literal

import numpy as np
from scipy import linalg, sparse

from suremeans.lab import checks
from suremeans.lab.instance import Instance
from suremeans.util.types import Floats


def simplex(
    k: int,
    delta_squared: float,
    m: int | None = None,
    *,
    form: Literal["sparse", "dense", "least"] = "sparse",
) -> Instance:
    """k clusters of m points, at squared distance 1 within a cluster and Δ² across clusters.

    Parameters
    ----------
    k : int
    delta_squared : float
        At least 1. `schedule` gives the paper's choice, and `hardest_delta_squared` the worst one
        at this k. A very large value gives Arthur and Vassilvitskii's lower-bound instance.
    m : int, default=k
    form : {"sparse", "dense", "least"}
        A CSR matrix with km + k columns and two entries a row; the same as an array; or an array
        with km − 1 columns, the fewest possible.

    Returns
    -------
    Instance

    Examples
    --------
    >>> from suremeans.lab import simplex
    >>> instance = simplex(4, delta_squared=9)
    >>> instance.X.shape, instance.optimum
    ((16, 20), 6.0)
    """
    k, delta_squared, m = checks.simplex_shape(k, delta_squared, m)
    name = f"simplex(k={k}, delta_squared={delta_squared:.12g}{'' if m == k else f', m={m}'})"
    if form not in ("sparse", "dense", "least"):
        raise ValueError(f"form must be 'sparse', 'dense' or 'least', not {form!r}.")
    n = k * m
    if form == "sparse":
        checks.require_room(name, n, 8, " Use a smaller m.")
    else:
        checks.require_room(f"The dense form of {name}", n, n + k, " Use the sparse form.")
    labels = np.repeat(np.arange(k, dtype=np.int32), m)
    if form == "least":
        X = _least_coordinates(k, delta_squared, m)
    else:
        values = np.tile([math.sqrt(0.5), math.sqrt((delta_squared - 1) / 2)], n)
        columns = np.column_stack([np.arange(n, dtype=np.int32), n + labels]).ravel()
        X = sparse.csr_array(
            (values, columns, np.arange(0, 2 * n + 1, 2, dtype=np.int32)), (n, n + k)
        )
    instance = Instance(name, X, np.ones(n), k, k * (m - 1) / 2, True, labels)
    return instance.dense() if form == "dense" else instance


def _least_coordinates(k: int, delta_squared: float, m: int) -> Floats:
    """A simplex of centres, and a unit simplex around each in dimensions of its own."""
    X: Floats = linalg.block_diag(np.empty((0, k - 1)), *[_regular(m, 1)] * k)
    X[:, : k - 1] = np.repeat(_regular(k, delta_squared - (m - 1) / m), m, axis=0)
    return X


def _regular(vertices: int, squared_side: float) -> Floats:
    return np.asarray(linalg.helmert(vertices).T * math.sqrt(squared_side / 2))
