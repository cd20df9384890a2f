"""A population of clusterings, in which the cheapest become the parents of the next tries.

Pooling two parents' centres and merging them down to k is the crossover of Fränti's genetic
algorithm (2000). It keeps what each parent does well, region by region. D² draws add what both lack.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from suremeans.backends.protocol import Resident
from suremeans.progress import Monitor
from suremeans.util.types import Floats, Integers

SWEEPS_PER_TRY = 10  # roughly
_FEWEST, _MOST = 4, 96  # tries in a generation
_MUTATION = 0.3  # the most draws for a try that has parents, for each centre
_SAME = 1e-6  # costs that differ by a smaller share are taken for the same clustering


class Allowance(NamedTuple):
    nanoseconds: float
    patience: int  # generations in a row that may find nothing better


def evolve(
    rows: Resident,
    k: int,
    starts: Floats,
    allowance: Allowance,
    rng: RandomState,
    monitor: Monitor,
    report: Callable[[float, float], None],
    *,
    draws_afresh: bool = True,
) -> Floats:
    """Sets of k centres, cheapest first. `report` hears the cost and the share of work done."""
    breeder = rows.breeder(k)
    tries = allowance.nanoseconds / (SWEEPS_PER_TRY * rows.count * rows.timings(k).visit)
    size = 4 * round(min(max(1.2 * math.sqrt(tries), _FEWEST), _MOST) / 4)
    recipes = _first_recipes(k, len(starts), size * draws_afresh, rng)
    members, costs, spent = breeder.brood(breeder.adopt(starts), recipes, math.inf)
    best, idle, last = math.inf, 0, spent
    while True:
        order = _survivors(costs)[:size]
        members, costs = members[order], costs[order]
        idle, best = 0 if costs[0] < best * (1 - _SAME) else idle + 1, costs[0]
        report(best, min(spent / allowance.nanoseconds, 1))
        is_done = idle >= allowance.patience or spent + last / 2 > allowance.nanoseconds
        if is_done or not best > 0 or monitor.is_late():
            return breeder.centers(members)
        to_beat = costs[-1] if len(costs) == size else math.inf
        children, their_costs, last = breeder.brood(
            members, _next_recipes(k, len(costs), size, rng), to_beat
        )
        members, costs = np.concatenate([members, children]), np.concatenate([costs, their_costs])
        spent += last


def one_try(rows: Resident, k: int, rng: RandomState) -> tuple[Floats, float]:
    """Its centres and its cost. It ends after one sweep."""
    breeder, recipe = rows.breeder(k), np.array([[-1, -1, k, rng.randint(2**31)]])
    members, costs, _ = breeder.brood(breeder.adopt(np.empty((0, k, rows.shape[1]))), recipe, -math.inf)
    return breeder.centers(members[0]), float(costs[0])


def _survivors(costs: Floats) -> Integers:
    """Cheapest first, without repeats."""
    order = costs.argsort(kind="stable")
    ordered = costs[order]
    return order[np.concatenate([[True], ordered[1:] > ordered[:-1] * (1 + _SAME)])]


def _first_recipes(k: int, given: int, fresh: int, rng: RandomState) -> Integers:
    """Each given start as it is, and tries that draw from k to 2k centres."""
    recipes = np.full((given + fresh, 4), -1, np.int64)
    recipes[:given, 0], recipes[:given, 2] = np.arange(given), 0
    recipes[given:, 2] = k + 1 + rng.randint(k + 2, size=fresh)
    recipes[:, 3] = rng.randint(2**31, size=len(recipes))
    return recipes


def _next_recipes(k: int, parents: int, size: int, rng: RandomState) -> Integers:
    uniforms = rng.random_sample((size, 4))
    uniforms[:, 0] **= 2  # the first parent is mostly among the best
    recipes = (uniforms * (parents, parents - 1, _MUTATION * k + 3, 2**31)).astype(np.int64)
    recipes[:, 1] = (recipes[:, 0] + 1 + recipes[:, 1]) % parents
    if parents < size:  # so few different results mean that tries are too alike
        recipes[::4, :3] = -1, -1, k
    return recipes
