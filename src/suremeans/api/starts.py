"""What `init` and `n_init` mean."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from suremeans.backends.cpu.rows import read_only, rows_of
from suremeans.backends.protocol import OnDevice, Resident, Streamed
from suremeans.inputs.checks import as_centers, require_enough_rows
from suremeans.inputs.entry import Opened, Resources, load_matrix
from suremeans.util.types import Floats


def count_runs(model: Any, when_random: int, stacklevel: int) -> int:
    """`when_random` is what "auto" means for a start that is left to chance."""
    if isinstance(model.init, str) or callable(model.init):
        if model.n_init != "auto":
            return int(model.n_init)
        return when_random if callable(model.init) or model.init == "random" else 1
    if model.n_init not in ("auto", 1):
        warnings.warn(
            "Explicit initial center position passed: performing only one init in "
            f"{type(model).__name__} instead of n_init={model.n_init}.",
            RuntimeWarning,
            stacklevel=stacklevel + 1,
        )
    return 1


def as_start(
    init: Any,
    k: int,
    X: Any,
    opened: Opened[Resident | Streamed | OnDevice],
    rng: np.random.RandomState,
) -> str | Callable[[], Floats]:
    """The name of a seeding, or a source of checked centres. X is what was opened."""
    points, (n, d) = opened.points, opened.points.shape
    require_enough_rows(n, k)
    if isinstance(init, str):
        return init
    if not callable(init):
        return as_centers(init, k, d, opened.dtype).copy
    if points.is_streamed:
        raise ValueError("A callable init needs all rows in memory. Pass its centres instead.")
    if opened.place.model is None:  # tensors are handed on as they came
        X = load_matrix(X, Resources(points.threads))
        rows_of(X, points.threads).require_finite()
        X = X if sparse.issparse(X) else read_only(X)
    return lambda: as_centers(init(X, k, random_state=rng), k, d, opened.dtype).copy()
