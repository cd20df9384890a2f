"""A population of clusterings, in which the cheapest become the parents of the next tries.

Pooling two parents' centres and merging them down to k is the crossover of Fränti's genetic
algorithm (2000). It keeps what each parent does well, region by region. D² draws add what both
lack.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from suremeans.algorithms.search.levels import Report
from suremeans.backends.protocol import DRAWS, FIRST, SECOND, Resident
from suremeans.util.types import Floats, Integers

_SWEEPS_PER_TRY = 10  # roughly
_FEWEST = 4  # tries in a generation
_MOST_VALUES = 1 << 19  # in the centres of a generation
_MUTATION = 0.3  # the most draws for a try that has parents, for each centre
_SAME = 1e-6  # costs that differ by a smaller share are taken for the same clustering


class Allowance(NamedTuple):
    nanoseconds: float
    patience: int  # generations in a row that may find nothing better
    most: int  # tries in one


def evolve(
    rows: Resident,
    k: int,
    starts: Floats,
    allowance: Allowance,
    rng: RandomState,
    is_late: Callable[[], bool],
    report: Report,
    *,
    draws_afresh: bool = True,
) -> Floats:
    """Sets of k centres, cheapest first. The first generation has all the `starts`."""
    breeder = rows.breeder(k)
    tries = allowance.nanoseconds / try_nanoseconds(rows, k)
    most = min(allowance.most, _MOST_VALUES / (k * rows.shape[1]))
    size = _FEWEST * max(round(min(1.2 * math.sqrt(tries), most) / _FEWEST), 1)
    given = np.array([[at, -1, 0, 0] for at in range(len(starts))], np.int64).reshape(-1, 4)
    recipes = np.concatenate([given, _recipes(k, 0, size * draws_afresh, 0, rng)])
    members, costs, spent = breeder.brood(breeder.adopt(starts), recipes, math.inf)
    best, idle, last = math.inf, 0, spent
    while True:
        order = _survivors(costs)[:size]
        members, costs = members[order], costs[order]
        idle, best = 0 if costs[0] < best * (1 - _SAME) else idle + 1, costs[0]
        report(best, min(spent / allowance.nanoseconds, 1))
        is_spent = spent + last / 2 > allowance.nanoseconds
        # Crossing mends the glaring faults of fresh tries, so they always get one generation of it.
        is_done = idle >= allowance.patience or (is_spent and (spent > last or not draws_afresh))
        if is_done or not best > 0 or is_late():
            return breeder.centers(members)
        # Few different results mean that the tries are too alike.
        fresh = (size - len(costs)) // 2 * draws_afresh
        recipes = _recipes(k, len(costs), fresh, size - fresh, rng)
        to_beat = costs[-1] if len(costs) == size else math.inf
        children, their_costs, last = breeder.brood(members, recipes, to_beat)
        members, costs = np.concatenate([members, children]), np.concatenate([costs, their_costs])
        spent += last


def try_nanoseconds(rows: Resident, k: int) -> float:
    return _SWEEPS_PER_TRY * rows.count * rows.timings(k).visit


def first_try(rows: Resident, k: int, rng: RandomState) -> tuple[Floats, float]:
    """Its centres, and about its cost. It ends after one sweep."""
    breeder, recipe = rows.breeder(k), np.array([[-1, -1, k + k // 2 - 1, rng.randint(2**31)]])
    members, costs, _ = breeder.brood(breeder.adopt(np.empty((0, k, rows.shape[1]))), recipe, -1.0)
    return breeder.centers(members[0]), float(costs[0])


def _survivors(costs: Floats) -> Integers:
    """Cheapest first, without repeats."""
    order = costs.argsort(kind="stable")
    ordered = costs[order]
    return order.compress(np.concatenate([[True], ordered[1:] > ordered[:-1] * (1 + _SAME)]))


def _recipes(k: int, parents: int, fresh: int, crossed: int, rng: RandomState) -> Integers:
    """Tries without parents, which draw from k to 2k rows, and then tries with two."""
    uniforms = rng.random_sample((fresh + crossed, 4))
    uniforms[:, FIRST] **= 2  # mostly one of the best
    recipes = (uniforms * (parents, parents - 1, _MUTATION * k + 3, 2**31)).astype(np.int64)
    recipes[:, SECOND] = (recipes[:, FIRST] + 1 + recipes[:, SECOND]) % max(parents, 1)
    if fresh:
        recipes[:fresh, :DRAWS], recipes[:fresh, DRAWS] = -1, k + uniforms[:fresh, DRAWS] * (k + 2)
    return recipes
