"""A fit of resident rows from random batches of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from suremeans.algorithms.online.learner import Online, total_weight
from suremeans.algorithms.solve import Settings, solve
from suremeans.backends.cpu import subsets
from suremeans.backends.cpu.kernels.assign.exact import measure_moves
from suremeans.backends.cpu.running import Passes, Prepared
from suremeans.backends.cpu.shard import Assignment, Shard
from suremeans.util.types import Floats

_START_ITERATIONS = 2
_LEAST_GAIN = 0.01  # by which one batch must beat the smoothed cost, to make a new low alone


@dataclass(frozen=True)
class BatchSchedule:
    batch_size: int
    most_steps: int
    tol: float
    patience: int | None  # steps without a new low in the smoothed cost
    may_revise: bool


def sampled_start(
    shard: Shard, settings: Settings, size: int, rng: np.random.RandomState
) -> Floats:
    """The best of some short descents on about `size` rows. Given centres are left alone."""
    if not isinstance(settings.init, str) and settings.n_init == 1:
        return shard.metric.project(settings.init())
    sample = subsets.sample(shard, size, rng) if size < shard.count else shard
    short = replace(settings, effort="textbook", max_iter=_START_ITERATIONS, tol=0)
    if shard.count == settings.k and isinstance(settings.init, str):
        short = replace(short, init="random", n_init=1)  # any seeding would take every row
    return solve(sample if sample.count >= settings.k else shard, short, rng).centers


def descend(
    shard: Shard,
    centers: Floats,
    schedule: BatchSchedule,
    rng: np.random.RandomState,
    say: Callable[[str], None],
) -> tuple[Floats, Assignment, int]:
    """The centres, the nearest of them to each row, and the number of steps."""
    online, size, most = Online(centers, rng), schedule.batch_size, schedule.most_steps
    smoothing, moves = min(1, 2 * size / (shard.count + 1)), np.empty(len(centers))
    smoothed, lowest, stalled, forget_at = 0.0, math.inf, 0, 2
    for step, batch in enumerate(_batches(shard, size, most, rng), 1):
        if step == forget_at:  # early rows were assigned by poor centres
            online.discount(0.6)
            forget_at = math.ceil(1.4 * step)
        nearest = Passes(batch, Prepared()).nearest(centers)
        online.learn(batch, nearest, may_revise=schedule.may_revise)
        before, centers = centers, shard.metric.project(online.means.copy())
        cost = nearest.cost / size
        smoothed += (cost - smoothed) * (smoothing if step > 2 else 1)
        say(f"Minibatch step {step}/{most}: mean batch inertia: {cost}, ewa inertia: {smoothed}")
        if step == 1:
            continue
        stalled += 1
        if smoothed < lowest * (1 - _LEAST_GAIN * smoothing):
            lowest, stalled = smoothed, 0
        shift = measure_moves(before, centers, moves) if schedule.tol else math.inf
        shift *= (online.weight / (step * size)) ** 2  # as if nothing had been discounted
        if schedule.tol and shift <= schedule.tol * _variance(online):
            say(f"Converged (small centers change) at step {step}/{most}")
            break
        if schedule.patience is not None and stalled >= schedule.patience:
            say(f"Converged (lack of improvement in inertia) at step {step}/{most}")
            break
    return *_finish(shard, online, centers, schedule.may_revise), step


def _variance(online: Online) -> float:
    """The mean over columns, estimated from the rows so far."""
    gaps = online.means - np.average(online.means, axis=0, weights=online.weights)
    between = np.average(np.square(gaps).sum(axis=1), weights=online.weights)
    return float((between + online.mean_cost) / online.means.shape[1])


def _batches(shard: Shard, size: int, count: int, rng: np.random.RandomState) -> Iterator[Shard]:
    """Each has a row from every equal share of the weight, so sorted rows make even batches."""
    running, n = shard.weights.cumsum(), shard.rows.shape[0]
    for _ in range(count):
        if len(running):
            ids = subsets.spaced_draws(running, size, rng)
        else:
            ids = (np.arange(size) * n + rng.randint(n, size=size, dtype=np.int64)) // size
        yield shard.alike(shard.rows.subset(ids.astype(np.uint32), shard.threads), None)


def _finish(
    shard: Shard, online: Online, centers: Floats, may_revise: bool
) -> tuple[Floats, Assignment]:
    """Label all rows. If far rows that the draws missed hold much of the cost, learn from all."""
    passes = Passes(shard, Prepared())
    nearest = passes.nearest(centers)
    online.discount(0.1 * total_weight(shard) / online.weight)
    if may_revise and online.is_surprised_by(shard, nearest):
        online.learn(shard, nearest, may_revise=True)
        revised = shard.metric.project(online.means.copy())
        if (better := passes.nearest(revised)).cost < nearest.cost:
            return revised, better
    return centers, nearest
