"""A fit of resident rows from random batches of them."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from suremeans.algorithms.online.learner import Learner
from suremeans.algorithms.settings import Settings
from suremeans.algorithms.solve import solve
from suremeans.backends.protocol import Assignment, Resident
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
    rows: Resident, settings: Settings, size: int, rng: np.random.RandomState
) -> Floats:
    """The best of some short descents on about `size` rows. Given centres are left alone."""
    if not isinstance(settings.init, str) and settings.n_init == 1:
        return rows.metric.project(settings.init())
    sample = rows.subsets.sample(size, rng) if size < rows.count else rows
    short = replace(settings, effort="textbook", max_iter=_START_ITERATIONS, tol=0)
    if rows.count == settings.k and isinstance(settings.init, str):
        short = replace(short, init="random", n_init=1)  # any seeding would take every row
    return solve(sample if sample.count >= settings.k else rows, short, rng).centers


def descend(
    rows: Resident,
    centers: Floats,
    schedule: BatchSchedule,
    rng: np.random.RandomState,
    say: Callable[[str], None],
) -> tuple[Floats, Assignment, int]:
    """The centres, the nearest of them to each row, and the number of steps."""
    learner = Learner(rows.running_clusters(centers), rng)
    size, most = schedule.batch_size, schedule.most_steps
    smoothing = min(1, 2 * size / (rows.count + 1))
    smoothed, lowest, stalled, forget_at = 0.0, math.inf, 0, 2
    for step, ids in enumerate(itertools.islice(rows.subsets.batches(size, rng), most), 1):
        batch = learner.clusters.meet(rows.subsets.of(ids))
        if step == forget_at:  # early rows were assigned by poor centres
            learner.discount(0.6)
            forget_at = math.ceil(1.4 * step)
        cost = batch.nearest(centers).cost / size
        learner.learn(batch, may_revise=schedule.may_revise)
        before, centers = centers, rows.metric.project(learner.clusters.means.copy())
        smoothed += (cost - smoothed) * (smoothing if step > 2 else 1)
        say(f"Minibatch step {step}/{most}: mean batch inertia: {cost}, ewa inertia: {smoothed}")
        if step == 1:
            continue
        stalled += 1
        if smoothed < lowest * (1 - _LEAST_GAIN * smoothing):
            lowest, stalled = smoothed, 0
        shift = rows.metric.shift(before, centers) if schedule.tol else math.inf
        shift *= (learner.weight / (step * size)) ** 2  # as if nothing had been discounted
        if schedule.tol and shift <= schedule.tol * _variance(learner):
            say(f"Converged (small centers change) at step {step}/{most}")
            break
        if schedule.patience is not None and stalled >= schedule.patience:
            say(f"Converged (lack of improvement in inertia) at step {step}/{most}")
            break
    return *_finish(rows, learner, centers, schedule.may_revise), step


def _variance(learner: Learner) -> float:
    """The mean over columns, estimated from the rows so far."""
    means, weights = learner.clusters.means, learner.clusters.weights
    gaps = means - np.average(means, axis=0, weights=weights)
    between = np.average(np.square(gaps).sum(axis=1), weights=weights)
    return float((between + learner.mean_cost) / means.shape[1])


def _finish(
    rows: Resident, learner: Learner, centers: Floats, may_revise: bool
) -> tuple[Floats, Assignment]:
    """Label all rows. If far rows that the draws missed hold much of the cost, learn from all."""
    batch = learner.clusters.meet(rows)
    nearest = batch.nearest(centers)
    learner.discount(0.1 * batch.weight / learner.weight)
    if may_revise and learner.is_surprised_by(batch):
        learner.learn(batch, may_revise=True)
        revised = rows.metric.project(learner.clusters.means.copy())
        if (better := batch.nearest(revised)).cost < nearest.cost:
            return revised, better
    return centers, nearest
