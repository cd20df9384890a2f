"""The semidefinite and pair bounds on many rows, a part of the rows at a time.

Both need all the distances between rows, so parts are as large as time and memory allow. The optima
of the parts, each with k centres, add up to no more than that of the whole, and to nearly as much
if every part looks like the whole.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from suremeans.backends.cpu.kernels.compiler.stopwatch import now
from suremeans.certificates import pairs, semidefinite
from suremeans.certificates.check import pairwise
from suremeans.certificates.check.pairwise import Part, add_parts, take_part
from suremeans.certificates.check.problem import NOTHING, Problem, Proof
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.incumbent import Incumbent
from suremeans.certificates.order import tree_order
from suremeans.util.types import Floats, Integers

_WORKING_BYTES, _KEPT_BYTES = 900e6, 250e6
_FEW_STEPS, _MANY_STEPS = 25, 1000


@dataclass(frozen=True)
class Method:
    name: str
    search: Callable[[Part, Integers, Floats, int, Deadline], Floats]
    check: Callable[[Part, Floats], float]
    least_per_cluster: int  # rows in a part, below which the bound is worthless
    seconds: float  # a guess for each pair of rows, until a trial has been timed
    working_bytes: int  # for each pair of rows
    kept_bytes: int  # of multipliers, for each pair of rows


SEMIDEFINITE = Method(
    "semidefinite", semidefinite.shorten, pairwise.semidefinite_part, 8, 1e-6, 90, 2
)
PAIRS = Method("pairs", pairs.find_multipliers, pairwise.pair_part, 2, 1e-7, 30, 0)


class _Solved(NamedTuple):
    members: Integers
    values: Floats
    bound: float
    check_seconds: float


class Divider:
    def __init__(self, problem: Problem, incumbent: Incumbent, axes: Floats | None) -> None:
        self.problem, self.incumbent = problem, incumbent
        weights, labels, n = problem.weights, incumbent.labels, len(problem.weights)
        # A part that lacked a far row or a small cluster would have a centre to spare, so those
        # rows are shared among several parts.
        importance = weights * incumbent.distances / incumbent.cost
        importance += weights / np.bincount(labels, weights)[labels] / problem.k
        self.wanted = np.maximum(importance * n / 4, 1).astype(np.int64)
        # Similar rows go next to each other, so that taking every few gives a fair sample.
        order = np.argsort(labels + incumbent.distances / (2 * incumbent.distances.max()))
        if axes is not None and n <= 100_000:
            sketch = problem.rows @ axes
            clusters = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
            order = np.concatenate(
                [ids[tree_order(sketch[ids], 4 + n // 2000)] for ids in clusters]
            )
        self.order = order

    def divide(self, count: int) -> tuple[Integers, Integers]:
        """Row numbers, of which part p takes every count-th from p on, and each row's copies."""
        copies = np.minimum(self.wanted, count)
        return np.repeat(self.order, copies[self.order]), copies

    def prove(self, method: Method, deadline: Deadline) -> Proof:
        plan = self._plan(method, deadline)
        if plan is None:
            return NOTHING
        count, check_seconds = plan
        ordered, copies = self.divide(count)
        started, workers = itertools.count(), self.problem.threads.count

        def task(first: int) -> _Solved | None:
            # The parts that this thread has yet to solve share the time left equally.
            turns = math.ceil((count - next(started)) / workers)
            if deadline.left < check_seconds:
                return None
            search = Deadline.after(deadline.left / turns - check_seconds)
            return self._solve(method, ordered[first::count], copies, _MANY_STEPS, search)

        results = self.problem.threads.each(task, range(count))
        if not any(results):
            return NOTHING
        members, values, bounds, _ = zip(*filter(None, results), strict=True)
        multipliers = {
            "copies": copies,
            "members": np.concatenate(members),
            "member_ends": np.cumsum([len(ids) for ids in members]),
            "values": np.concatenate(values),
            "value_ends": np.cumsum([len(own) for own in values]),
        }
        return Proof(add_parts(list(bounds)), method.name, multipliers)

    def _solve(
        self, method: Method, ids: Integers, copies: Integers, steps: int, deadline: Deadline
    ) -> _Solved:
        part = take_part(self.problem, ids, copies)
        values = method.search(
            part, self.incumbent.labels[ids], self.incumbent.distances[ids], steps, deadline
        )
        start = now()
        return _Solved(ids, values, method.check(part, values), now() - start)

    def _plan(self, method: Method, deadline: Deadline) -> tuple[int, float] | None:
        """The fewest parts that there is time for, and the seconds to keep for each one's check.

        Both are predicted from a short trial on one part. If they call for far larger parts, the
        trial is repeated at twice the size. None means that no number of parts will do.
        """
        n, workers = len(self.order), self.problem.threads.count
        least = min(n, max(method.least_per_cluster * self.problem.k, 64))
        most = min(
            math.sqrt(_WORKING_BYTES / method.working_bytes / workers),
            _KEPT_BYTES / (method.kept_bytes * n + 1),
        )
        if least > most or method.seconds * least**2 > deadline.left / 2:
            return None
        counts = np.unique(np.geomspace(1, n // least, 100).round().astype(int))
        # A multiple of the number of threads leaves none of them idle.
        counts = np.where(counts > workers, counts // workers * workers, counts)
        count = max(1, n // max(least, min(256, int(most))))
        while True:
            ordered, copies = self.divide(count)
            start = now()
            trial = self._solve(method, ordered[::count], copies, _FEW_STEPS, deadline.share(0.3))
            seconds = now() - start
            # For each candidate count: the rows in a part, its seconds, and the seconds for all.
            sizes = (n + (len(ordered) - n) * np.minimum(counts / count, 1)) / counts
            ratios = sizes / len(trial.members)
            each = seconds * np.where(ratios > 1, ratios**2.1, 0.3 + 0.7 * ratios**2)
            totals = np.where(sizes <= most, np.ceil(counts / workers) * each, np.inf)
            fits = totals < 0.85 * deadline.left
            best = np.argmax(fits) if fits.any() else np.argmin(totals)
            if totals[best] > 2 * deadline.left:
                return None
            if ratios[best] < 2 or count == 1 or 60 * seconds > deadline.left:
                return int(counts[best]), 1.3 * trial.check_seconds * float(ratios[best]) ** 2.6
            count //= 2
