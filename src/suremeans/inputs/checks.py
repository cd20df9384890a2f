"""The weights and the centres that users pass."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suremeans.backends.cpu.metric import Euclidean
from suremeans.backends.streamed.sources import require_one_each, require_valid_weights
from suremeans.inputs.matrices import as_matrix
from suremeans.util.arrays import BLOCK_BYTES
from suremeans.util.errors import NotFiniteError
from suremeans.util.tensors import on_host
from suremeans.util.threads import Threads, spans
from suremeans.util.types import Floats


def checked_weights(sample_weight: Any, n: int) -> tuple[NDArray[Any], float]:
    """n weights as they are stored, and a power of two in units of which no sum overflows."""
    weights = as_line(sample_weight, n)
    require_valid_weights(weights)
    return weights, unit_of(float(weights.max()))


def as_line(sample_weight: Any, n: int) -> NDArray[Any]:
    """n numbers as they are stored, whose values are not checked."""
    weights = np.asarray(on_host(sample_weight))
    if weights.dtype.kind not in "biuf":
        weights = as_matrix(weights.reshape(1, -1)).reshape(weights.shape)
    if weights.ndim == 0:
        weights = np.broadcast_to(weights, n)
    require_one_each(weights.shape, n)
    return weights


def unit_of(heaviest: float) -> float:
    if heaviest == 0:
        raise ValueError(Euclidean.weightless)
    return 1.0 if 1e-9 < heaviest < 1e18 else 2.0 ** (math.frexp(heaviest)[1] - 1)


def as_weights(sample_weight: Any, n: int, least_unit: float = 0) -> tuple[Floats | None, float]:
    """Those weights in float64 and in that unit, or None for one each; and the unit."""
    if sample_weight is None and least_unit <= 1:
        return None, 1.0
    weights, unit = checked_weights(1 if sample_weight is None else sample_weight, n)
    weights, unit = np.ascontiguousarray(weights, np.float64), max(unit, least_unit)
    return weights if unit == 1 else weights / unit, unit


def as_centers(
    centers: Any,
    k: int | None,
    d: int,
    dtype: Any,
    name: str = "init",
    threads: Threads | None = None,
) -> Floats:
    """Centres as the kernels take them, which may be the caller's own array."""
    centers = as_matrix(on_host(centers))
    centers = centers if isinstance(centers, np.ndarray) else centers.toarray()
    if centers.shape != (k or len(centers), d):
        what = f"features of the data {d}" if k in (None, len(centers)) else f"clusters {k}"
        raise ValueError(
            f"The shape of the {'initial ' * (name == 'init')}centers {centers.shape} does not "
            f"match the number of {what}."
        )
    if not _are_finite(centers, threads):
        row, column = np.argwhere(~np.isfinite(centers))[0]
        raise NotFiniteError(f"Input {name}", row, column, centers[row, column])
    if not (centers.dtype == dtype and centers.flags.carray):
        if max(float(centers.max()), -float(centers.min())) > float(np.finfo(dtype).max):
            raise ValueError(f"Input {name} holds values too large for {np.dtype(dtype)}.")
        centers = np.array(centers, dtype, order="C")
    checked: Floats = centers
    return checked


def _are_finite(centers: Floats, threads: Threads | None) -> bool:
    """One thread would take about as long over large centres as a GPU takes to label the rows."""
    if threads is None or centers.nbytes <= BLOCK_BYTES:
        return bool(np.isfinite(centers).all())
    parts = spans(len(centers), 0.1 * centers[0].nbytes)
    return all(threads.map(lambda start, stop: np.isfinite(centers[start:stop]).all(), parts))


def require_enough_rows(n: int, k: int) -> None:
    if n < k:
        raise ValueError(f"n_samples={n} should be >= n_clusters={k}.")
