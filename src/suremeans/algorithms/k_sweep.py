"""Chooses k from one sweep that shares its work between neighbouring values.

The rows are clustered once, a little above the largest k. Each smaller k then starts from the one
above, with its two cheapest clusters merged (Ward's rule). Where rows are many, the sweep runs on
a weighted summary of them; the costs that it reports are still those of all the rows.

On data without clusters the cost falls as a power of k, so k·ln(cost(k − 1) / cost(k)) is level.
The *elbow* is that gain at k over the largest of the next three, and the highest elbow wins.
"""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from suremeans.algorithms.ending import Solution
from suremeans.algorithms.lloyd import lloyd
from suremeans.algorithms.search.stand_ins import sketch
from suremeans.algorithms.settings import Settings
from suremeans.algorithms.silhouette import silhouettes
from suremeans.algorithms.solve import solve, summary_of
from suremeans.backends.protocol import OnDevice, PerRow, Resident, Streamed
from suremeans.progress import Listener, Monitor
from suremeans.util.types import Floats, Integers

DEFAULT_KS = range(2, 11)
MOST_K = 1000  # in a sweep
_AHEAD = 3
# Evenly spread rows have elbows too: up to 2.1 in a cube, at k = 8, where the separation is low.
_SHARP, _BLUNT, _APART = 2.5, 1.8, 0.57
_SHARPEST = 99.0
SILHOUETTE_ROWS = 512
_SWEPT_ROWS = 1 << 17  # of a stream


@dataclass(frozen=True, eq=False)
class Choice:
    """The chosen k, its clustering, and the evidence.

    Attributes
    ----------
    k : int
    clear : bool
        False when no k stands out; `k` is then only the best of a weak field.
    ks, costs, elbows, silhouettes : ndarray
        One entry for each k tried. Costs never rise with k. The silhouette is the usual one, of
        the distances between rows, on a sample of up to 512.
    centers, labels : ndarray
        The clustering at `k`.
    rivals : tuple of int
        Other values of k that stand out.
    """

    __module__ = "suremeans"  # the path that pickles name

    k: int
    clear: bool
    ks: Integers
    costs: Floats
    elbows: Floats
    silhouettes: Floats
    centers: Floats
    labels: PerRow = None
    rivals: tuple[int, ...] = ()

    @property
    def verdict(self) -> str:
        """What the evidence says, in a sentence or two."""
        if not self.clear:
            return (
                f"The data has no clear k from {self.ks[0]} to {self.ks[-1]}. "
                f"k = {self.k} is used, but the evidence for it is weak."
            )
        rivals = ", ".join(map(str, self.rivals))
        also = f" Also worth a look: k = {rivals}." if rivals else ""
        return f"k = {self.k} stands out: further clusters gain much less.{also}"


def checked_ks(ks: Iterable[int], n: float = math.inf) -> list[int]:
    """In order, and without those above the number of rows."""
    values = set()
    for count, k in enumerate(ks):
        values.add(operator.index(k))
        if count and max(values) > MOST_K:
            raise ValueError(f"k can be chosen among values up to {MOST_K:,}.")
    if not values or min(values) < 1:
        raise ValueError("k must be at least 1.")
    if min(values) > n:
        raise ValueError(f"k = {min(values):,} is more than the number of rows, {n:,}.")
    return sorted(k for k in values if k <= n)


def sweep(
    points: Resident | Streamed | OnDevice,
    ks: Sequence[int],
    settings: Settings,
    rng: np.random.RandomState,
    listener: Listener | None = None,
) -> tuple[Solution, Choice]:
    """The fit at the best of `ks`, and the evidence, which has no labels yet."""
    monitor = Monitor(1, settings.time_limit, listener)
    ks = checked_ks(ks, points.shape[0] if points.is_streamed else points.count)
    if points.is_streamed or points.is_on_device:  # k is chosen on a summary
        quick = replace(settings, effort=1)
        summary = summary_of(points, max(_SWEPT_ROWS, 256 * ks[-1]), quick, rng)
        own_rng = np.random.RandomState(rng.randint(2**31))  # its draws may depend on the clock
        choice = sweep(summary, ks, quick, own_rng, listener)[1]
        del summary
        final = replace(settings, k=choice.k, time_limit=monitor.seconds_left())
        best = solve(points, final, rng, listener)
        estimates = _around(
            choice.costs, choice.ks.tolist().index(choice.k), best.cost * points.metric.loss_unit
        )
        return best, replace(choice, costs=estimates, centers=best.centers)

    monitor.report("start", math.nan, 0)
    needed = sorted({j for k in ks for j in range(k - 1, k + _AHEAD + 1) if 0 < j <= points.count})
    rows = _affordable(points, needed, settings.time_limit, rng)
    centers, costs = {}, {}
    for k, found in _merge_downwards(rows, needed, replace(settings, time_limit=None), rng):
        centers[k], costs[k] = found, rows.cost(found)
        monitor.report("start", math.nan, len(costs) / len(needed))
    _keep_falling(rows, centers, costs)
    elbows = np.array([_elbow(costs, k, rows.count) for k in ks])
    sample = _sample(rows, rng)
    stands_out = elbows >= [
        _BLUNT if _separation(sample, centers[k]) >= _APART else _SHARP for k in ks
    ]
    k = _pick(ks, elbows, stands_out)

    final = replace(settings, k=k, init=lambda: centers[k], effort=settings.level or "textbook")
    best = solve(points, replace(final, time_limit=monitor.seconds_left()), rng, listener)
    centers[k] = best.centers
    if rows is points:
        later = {j: cost for j, cost in costs.items() if j > k} | {k: best.cost}
        _keep_falling(points, centers, later)
        costs |= later
    in_order = _around(np.array([costs[j] for j in ks]), ks.index(k), best.cost)
    evidence = (
        in_order * points.metric.loss_unit,
        elbows,
        silhouettes(sample, [centers[j] for j in ks]),
    )
    rivals = tuple(j for j in itertools.compress(ks, stands_out) if j != k)
    is_clear = bool(stands_out.any())
    return best, Choice(k, is_clear, np.array(ks), *evidence, best.centers, rivals=rivals)


def _around(costs: Floats, chosen: int, cost: float) -> Floats:
    """The true cost at the chosen place, and estimates that fall towards it and on from it."""
    before, after = np.maximum(costs[:chosen], cost), np.minimum(costs[chosen + 1 :], cost)
    return np.concatenate([before, [cost], after])


def _sample(rows: Resident, rng: np.random.RandomState) -> Resident:
    if rows.count > SILHOUETTE_ROWS:
        return rows.subsets.sample(SILHOUETTE_ROWS, rng)
    if rows.count == rows.shape[0]:
        return rows
    ids = np.flatnonzero(rows.weights_of(np.arange(rows.shape[0]))).astype(np.uint32)
    return rows.subsets.of(ids, rows.weights_of(ids))


def _affordable(
    points: Resident, ks: list[int], time_limit: float | None, rng: np.random.RandomState
) -> Resident:
    """Rows that can be swept in about half the time. A sweep that stopped would lack small k.

    The time is that of a model machine, so that a resumed fit chooses the same k.
    """
    if time_limit is None:
        return points
    share = 0.5e9 * time_limit / sum(points.timings(k).whole_step for k in ks)
    size = int(max(min(share, 1) * points.count, 16 * ks[-1], 4 * SILHOUETTE_ROWS))
    sample = points.subsets.sample(size, rng) if size < points.count / 2 else points
    return sample if sample.count >= ks[-1] else points


def _pick(ks: Sequence[int], elbows: Floats, stands_out: NDArray[np.bool]) -> int:
    if stands_out.any():
        return ks[int((elbows * stands_out).argmax())]
    # Small differences are noise, and fewer clusters are easier to explain.
    return 1 if ks[0] == 1 else ks[int((elbows >= 0.8 * elbows.max()).argmax())]


def _merge_downwards(
    points: Resident, ks: list[int], settings: Settings, rng: np.random.RandomState
) -> Iterator[tuple[int, Floats]]:
    top, rows = ks[-1], points
    size = int(max(top, 24) * 16 * math.sqrt(points.shape[1] / 2))
    # These are only starts, so even rows that a search would not compress are made fewer.
    if points.count >= 4 * size:
        if points.is_sparse:
            rows = points.subsets.sample(size, rng)
        else:
            rows = points.cells(sketch(points, top, size, settings.dtype, rng).coarse, size, rng)[0]
    if rows.count < top:
        rows = points
    descent = solve(rows, replace(settings, k=top, effort=1), rng).descent
    yield top, descent.centers
    for k in ks[-2::-1]:
        merged = rows.metric.project(_merged(descent.centers, descent.weights, k))
        descent = lloyd(rows, merged, max_iter=3, tol=0)
        yield k, descent.centers


def _merged(centers: Floats, weights: Floats, k: int) -> Floats:
    """k centres, by merging in turn the pair whose union raises the cost least."""
    means, lightness = centers.astype(np.float64), 1 / np.maximum(weights / weights.max(), 1e-100)
    shifted = means - means[0]
    products = shifted @ shifted.T
    squares = products.diagonal()
    rises = (squares + squares[:, None] - 2 * products) / (lightness + lightness[:, None])
    np.fill_diagonal(rises, np.inf)
    is_left = np.ones(len(means), bool)
    for later in reversed(range(len(means) - k)):
        kept, gone = divmod(int(rises.argmin()), len(means))
        share = lightness[kept] / (lightness[kept] + lightness[gone])
        means[kept] += (means[gone] - means[kept]) * share
        lightness[kept], is_left[gone] = lightness[gone] * share, False
        if later:
            new = np.square(means - means[kept]).sum(axis=1) / (lightness + lightness[kept])
            rises[kept] = rises[:, kept] = np.where(is_left, new, np.inf)
            rises[gone] = rises[:, gone] = rises[kept, kept] = np.inf
    return means[is_left].astype(centers.dtype)


def _keep_falling(points: Resident, centers: dict[int, Floats], costs: dict[int, float]) -> None:
    """Where fewer centres did better, start from those; the spare ones move to far rows."""
    for fewer, k in itertools.pairwise(sorted(costs)):
        if costs[k] > costs[fewer]:
            padded = centers[fewer][np.arange(k) % fewer]
            centers[k] = lloyd(points, padded, 3, 0).centers
            costs[k] = points.cost(centers[k])
            if costs[k] > costs[fewer]:  # by rounding alone
                centers[k], costs[k] = padded, costs[fewer]


def _elbow(costs: dict[int, float], k: int, n: int) -> float:
    if k == 1 or costs[k - 1] == 0 or k + 1 >= n:
        return 0.0
    if costs[k] == 0:
        return _SHARPEST

    def gain(j: int) -> float:
        return j * math.log(costs[j - 1] / costs[j])

    ahead = max((gain(j) for j in range(k + 1, k + _AHEAD + 1) if costs.get(j)), default=math.inf)
    luck = 2 * k / n  # about what a few rows give by chance
    return min(_SHARPEST, gain(k) / (ahead + luck))


def _separation(sample: Resident, centers: Floats) -> float:
    """The mean of 1 − (a row's distance to the nearest centre) / (that to the next)."""
    if len(centers) == 1:
        return 0.0
    own, other = np.sort(sample.distances(centers, np.dtype(np.float64)))[:, :2].T
    if sample.metric.is_spherical:  # the thresholds are for straight lines, not their squares
        own, other = np.sqrt(own), np.sqrt(other)
    scores = (other - own) / np.maximum(other, 1e-300)
    return float(np.average(scores, weights=sample.weights_of(np.arange(len(scores)))))
