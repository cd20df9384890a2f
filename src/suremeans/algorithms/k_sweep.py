"""Chooses k from one sweep that shares its work between neighbouring values.

The rows are clustered once, a little above the largest k. Each smaller k then starts from the one
above, with its two cheapest clusters merged (Ward's rule). Where rows are many, the sweep runs on
a weighted summary of them; the costs that it reports are still those of all the rows.

On data without clusters the cost falls as a power of k, so k·ln(cost(k − 1) / cost(k)) is level.
The *elbow* is that gain at k over the largest of the next three, and the highest elbow wins.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suremeans.algorithms.lloyd import lloyd
from suremeans.algorithms.search.budget import renewal_nanoseconds
from suremeans.algorithms.solve import Effort, Outcome, Settings, solve
from suremeans.algorithms.streamed import solve_streamed
from suremeans.backends.cpu import METRICS, subsets
from suremeans.backends.cpu.rows import MOST_ROWS, rows_of
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.memory import FitOptions
from suremeans.backends.streamed import block_tasks
from suremeans.backends.streamed.checkpoint import Checkpoint
from suremeans.backends.streamed.stream import Stream
from suremeans.backends.streamed.summary import summarise
from suremeans.inputs.matrices import center_type
from suremeans.progress import Listener, Monitor
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers, Labels

MOST_K = 1000  # in a sweep
_AHEAD = 3
# Evenly spread rows have elbows too: up to 2.1 in a cube, at k = 8, where the silhouette is low.
_SHARP, _BLUNT, _APART = 2.5, 1.8, 0.57
_SHARPEST = 99.0
_SAMPLE = 512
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
        One entry for each k tried. Costs never rise with k. The silhouette compares the
        distances to the two nearest centres, on a sample of rows.
    centers, labels : ndarray
        The clustering at `k`.
    """

    k: int
    clear: bool
    ks: Integers
    costs: Floats
    elbows: Floats
    silhouettes: Floats
    centers: Floats
    labels: Labels

    @property
    def verdict(self) -> str:
        if not self.clear:
            return (
                f"The data has no clear k from {self.ks[0]} to {self.ks[-1]}. "
                f"k = {self.k} is used, but the evidence for it is weak."
            )
        rivals = [str(k) for k in self.ks[_stand_out(self.elbows, self.silhouettes)] if k != self.k]
        also = f" Also worth a look: k = {', '.join(rivals)}." if rivals else ""
        return f"k = {self.k} stands out: further clusters gain much less.{also}"


def choose_k(
    X: Any,
    ks: Iterable[int] = range(2, 11),
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    effort: Effort = 1,
    time_limit: float | None = None,
    random_state: int | np.random.RandomState | None = 0,
    n_threads: int | None = None,
) -> Choice:
    """Try each of `ks` on X, which is anything that `KMeans.fit` takes, and choose one.

    X is not scaled; `fit_table` chooses k for a table. `effort` is spent on the chosen k alone.
    The costs are estimates if X is streamed, or if `time_limit` leaves time only for a sample.
    """
    # These import scikit-learn, which the command does without.
    from sklearn.utils import check_random_state

    from suremeans.inputs import checks, entry

    check_search(metric, effort, time_limit)
    ks, rng = checked_ks(ks, MOST_ROWS), check_random_state(random_state)
    settings = partial(Settings, ks[0], "k-means++", effort=effort, time_limit=time_limit)
    if entry.is_streamed(X):
        stream, unit = entry.as_stream(X, sample_weight, ks[-1], None, metric, n_threads)
        held, dtype = stream.for_passes(), center_type(stream.footprint.dtype)
        ks = checked_ks(ks, held.shape[0])
        found, choice = sweep_streamed(held, ks, settings(dtype), rng)
        labels = stream.per_row(partial(block_tasks.labels, found.centers), np.int32)
        choice = replace(choice, centers=found.centers, labels=labels)
    else:
        threads = Threads(n_threads)
        rows, dtype = checks.as_rows(X, threads, "choose_k")
        weights, unit = checks.as_weights(sample_weight, rows.shape[0])
        shard = METRICS[metric](rows, weights, threads, reused=True)
        choice = sweep(shard, checked_ks(ks, shard.count), settings(dtype), rng)
    return replace(choice, costs=choice.costs * unit)


def check_search(metric: str, effort: Effort, time_limit: float | None) -> None:
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}, not {metric!r}.")
    if effort not in ("auto", "textbook", *range(1, 10)):
        raise ValueError(f'effort must be from 1 to 9, "textbook" or "auto", not {effort!r}.')
    if time_limit is not None and not time_limit >= 0:
        raise ValueError(f"time_limit must be a number of seconds, not {time_limit!r}.")


def checked_ks(ks: Iterable[int], n: int) -> list[int]:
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


def sweep_streamed(
    stream: Stream,
    ks: list[int],
    settings: Settings,
    rng: np.random.RandomState,
    listener: Listener | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Outcome, Choice]:
    """Choose k on a summary of the stream, and then fit all its rows."""
    monitor, footprint = (
        Monitor(1, settings.time_limit, None),
        stream.footprint.following(FitOptions(1)),
    )
    wanted = min(stream.shape[0], max(_SWEPT_ROWS, 256 * ks[-1]))
    X, weights = summarise(stream, footprint.summary_rows(wanted, stream.limit), rng.randint(2**31))
    threads, quick = Threads(stream.n_threads), replace(settings, effort=1)
    shard = METRICS[stream.metric.name](rows_of(X, threads), weights, threads, reused=True)
    own_rng = np.random.RandomState(rng.randint(2**31))  # its draws may depend on the clock
    choice = sweep(shard, checked_ks(ks, shard.count), quick, own_rng, listener)
    del X, weights, shard
    final = replace(settings, k=choice.k, time_limit=monitor.seconds_left())
    return solve_streamed(stream, final, rng, listener, checkpoint), choice


def sweep(
    shard: Shard,
    ks: Sequence[int],
    settings: Settings,
    rng: np.random.RandomState,
    listener: Listener | None = None,
) -> Choice:
    monitor = Monitor(1, settings.time_limit, listener)
    monitor.report("start", math.nan, 0)
    needed = sorted({j for k in ks for j in range(k - 1, k + _AHEAD + 1) if 0 < j <= shard.count})
    rows = _affordable(shard, needed, settings.time_limit, rng)
    centers, costs = {}, {}
    for k, found in _merge_downwards(rows, needed, replace(settings, time_limit=None), rng):
        centers[k], costs[k] = found, rows.nearest(found).cost
        monitor.report("start", math.nan, len(costs) / len(needed))
    _keep_falling(rows, centers, costs)
    elbows = np.array([_elbow(costs, k, rows.count) for k in ks])
    sample = rows if rows.count <= _SAMPLE else subsets.sample(rows, _SAMPLE, rng)
    silhouettes = np.array([_silhouette(sample, centers[k]) for k in ks])
    k, clear = _pick(ks, elbows, silhouettes)

    final = replace(settings, k=k, init=lambda: centers[k], effort=settings.level or "textbook")
    best = solve(shard, replace(final, time_limit=monitor.seconds_left()), rng, listener)
    if rows is shard:
        centers[k], costs[k] = best.centers, best.cost
        _keep_falling(shard, centers, costs)
    in_order = np.array([costs[j] for j in ks]) * shard.metric.loss_unit
    return Choice(k, clear, np.array(ks), in_order, elbows, silhouettes, best.centers, best.labels)


def _affordable(
    shard: Shard, ks: list[int], time_limit: float | None, rng: np.random.RandomState
) -> Shard:
    """Rows that can be swept in about half the time. A sweep that stopped would lack small k.

    The time is that of a model machine, so that a resumed fit chooses the same k.
    """
    if time_limit is None:
        return shard
    share = 0.5e9 * time_limit / sum(renewal_nanoseconds(shard, k) for k in ks)
    size = int(max(min(share, 1) * shard.count, 16 * ks[-1], 4 * _SAMPLE))
    sample = subsets.sample(shard, size, rng) if size < shard.count / 2 else shard
    return sample if sample.count >= ks[-1] else shard


def _pick(ks: Sequence[int], elbows: Floats, silhouettes: Floats) -> tuple[int, bool]:
    """The best k, and whether it is clear."""
    plausible = _stand_out(elbows, silhouettes)
    if plausible.any():
        return ks[int((elbows * plausible).argmax())], True
    # Small differences are noise, and fewer clusters are easier to explain.
    return 1 if ks[0] == 1 else ks[int((elbows >= 0.8 * elbows.max()).argmax())], False


def _stand_out(elbows: Floats, silhouettes: Floats) -> NDArray[np.bool]:
    return elbows >= np.where(silhouettes >= _APART, _BLUNT, _SHARP)


def _merge_downwards(
    shard: Shard, ks: list[int], settings: Settings, rng: np.random.RandomState
) -> Iterator[tuple[int, Floats]]:
    top, rows = ks[-1], shard
    size = int(max(top, 24) * 16 * math.sqrt(shard.rows.shape[1] / 2))
    if shard.count >= 4 * size:  # even rows that a search would not compress: these are only starts
        if shard.screens.is_sparse:
            rows = subsets.sample(shard, size, rng)
        else:
            rows = subsets.cells(shard, size, settings.dtype, rng)[0]
    if rows.count < top:
        rows = shard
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


def _keep_falling(shard: Shard, centers: dict[int, Floats], costs: dict[int, float]) -> None:
    """Where fewer centres did better, start from those; the spare ones move to far rows."""
    for fewer, k in itertools.pairwise(sorted(costs)):
        if costs[k] > costs[fewer]:
            padded = centers[fewer][np.arange(k) % fewer]
            centers[k] = lloyd(shard, padded, 3, 0).centers
            costs[k] = shard.nearest(centers[k]).cost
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


def _silhouette(sample: Shard, centers: Floats) -> float:
    if len(centers) == 1:
        return 0.0
    own, other = np.sort(sample.distances(centers, np.dtype(np.float64)))[:, :2].T
    if sample.metric.name == "cosine":  # the thresholds are for straight lines, not their squares
        own, other = np.sqrt(own), np.sqrt(other)
    scores = (other - own) / np.maximum(other, 1e-300)
    return float(np.average(scores, weights=sample.weights if len(sample.weights) else None))
