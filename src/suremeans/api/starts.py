"""What `init` and `n_init` mean, for both estimators."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from suremeans.backends.cpu.rows import numbered
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.streamed.stream import Stream
from suremeans.inputs import checks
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
    model: Any, X: Any, points: Shard | Stream, dtype: Any, rng: np.random.RandomState
) -> str | Callable[[], Floats]:
    """The name of a seeding, or a source of checked centres. `points` are the rows of X."""
    init, k = model.init, model.n_clusters
    n, d = points.shape if isinstance(points, Stream) else points.rows.shape
    checks.require_enough_rows(n, k)
    if isinstance(init, str):
        return init
    if not callable(init):
        return lambda: checks.as_centers(init, k, d, dtype)
    if isinstance(points, Stream):
        raise ValueError("A callable init needs all rows in memory. Pass its centres instead.")
    points.rows.require_finite(numbered(0, n))
    matrix = checks.as_checked(X, model)
    return lambda: checks.as_centers(init(matrix, k, random_state=rng), k, d, dtype)
