"""Lloyd's algorithm: assign each row to its nearest centre, move each centre to its rows' mean.

The labels returned always belong to the centres returned. It departs from the textbook in two ways.
An empty cluster restarts on a far row. And `tol` is measured against the median squared distance
from a row to its centre, which no outlier can inflate.

The descent is a generator that yields centres before it asks about them, so that the descents of
many problems can share their passes.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from suremeans.backends.protocol import Clusters, Points
from suremeans.progress import StopReason
from suremeans.util.errors import TOO_LARGE
from suremeans.util.types import Floats

type Steps[Result] = Generator[Floats, None, Result]


@dataclass(frozen=True)
class Descent:
    centers: Floats
    weights: Floats  # of the clusters
    n_iter: int
    stop_reason: StopReason
    shift: float  # the sum of the centres' squared moves in the last iteration
    tolerance: float  # the shift that would have been small enough


def completed[Result](steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: Result = end.value
        return result


def lloyd(points: Points, centers: Floats, max_iter: int, tol: float) -> Descent:
    return completed(descending(points, centers, max_iter, tol))


def descending(
    points: Points,
    centers: Floats,
    max_iter: int,
    tol: float,
    on_iteration: Callable[[Floats], bool | None] | None = None,
    *,
    searched: bool = False,
    hurries: bool = True,
) -> Steps[Descent]:
    """Descend from these centres. `on_iteration` sees each set of them, and may answer "stop".

    Centres that a search has found are nearly final, so a move within `tol` is not made at all,
    and if it `hurries`, momentum carries their slow drift along. Otherwise the cost never rises.
    """
    centers, tally = yield from assign(points, points.metric.project(centers))
    if not tally.weights.any():
        raise ValueError(points.metric.weightless)
    shift, tolerance, momentum = math.inf, math.inf if tol else 0.0, _Momentum()
    for n_iter in range(1, max_iter + 1):
        if on_iteration and on_iteration(centers):
            return Descent(centers, tally.weights, n_iter, "time_limit", shift, tolerance)
        means = points.metric.project(tally.means(centers))
        shift = points.metric.shift(centers, means)
        if shift == 0:
            return Descent(centers, tally.weights, n_iter, "converged", shift, tolerance)
        if not math.isfinite(shift) and not np.isfinite(means).all():
            raise ValueError(TOO_LARGE)
        if not searched:
            centers, tally = yield from assign(points, means)
        # The median costs a pass, so it is measured again only when the old one would stop us.
        if shift <= tolerance and (searched or centers is means):
            tolerance = tol * points.typical_squared_distance(centers) / centers.shape[1]
            if shift <= tolerance:
                return Descent(centers, tally.weights, n_iter, "tol", shift, tolerance)
        if searched:
            # The last iteration allowed ends on the means.
            is_plain = n_iter == max_iter or not hurries
            ahead = means if is_plain else momentum.carry(centers, means, tally.weights)
            centers, tally = yield from assign(points, points.metric.project(ahead))
    return Descent(centers, tally.weights, max_iter, "max_iter", shift, tolerance)


class _Momentum:
    """Nesterov's acceleration, restarted whenever it has carried the centres too far."""

    def __init__(self) -> None:
        self._means: Floats | None = None
        self._run = 0

    def carry(self, centers: Floats, means: Floats, weights: Floats) -> Floats:
        before, self._means = self._means, means
        if before is None:
            return means
        with np.errstate(all="ignore"):
            velocity = means - before
            is_downhill = (np.einsum("ij,ij->i", means - centers, velocity) * weights).sum() > 0
            self._run = self._run + 1 if is_downhill else 0
            ahead: Floats = means + velocity * min(self._run / (self._run + 2), 0.9)
        return ahead if np.isfinite(ahead).all() else means


def assign(points: Points, centers: Floats) -> Steps[tuple[Floats, Clusters]]:
    """Tally the clusters, moving empty ones onto rows until none is empty or the cost is zero.

    A moved centre lies on a row that no other centre does, so it cannot empty again.
    """
    yield centers
    while not (weights := (tally := points.tally(centers)).weights).all():
        empty = np.flatnonzero(weights == 0)
        rows = points.far_rows(centers, len(empty))
        if len(rows) == 0:
            break
        centers = centers.copy()
        centers[empty[: len(rows)]] = points.metric.project(rows.astype(centers.dtype))
        yield centers
    return centers, tally
