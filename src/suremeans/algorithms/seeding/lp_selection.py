"""Open k sites so that the clients, each at its cheapest open site, cost least.

The linear program opens site i by y_i in [0, 1], with Σ y_i = k. Written with a variable for each
client and site it has millions of them, so HiGHS gets the equivalent form in which client j costs
at least  r − Σ_i max(r − cost_ji, 0) y_i  for every r, and those rows are added as they are broken.

The rounding opens the k largest y_i and then swaps one site at a time while that helps.
- If the program is solved and y is whole, the result is the best choice of k sites.
- Otherwise it is within `cost / bound` of the best choice. When costs are weighted squared
  distances between the clients, it is also within 81 times the best (docs/paper.md has the proof).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from suremeans.util.types import Floats, Integers

_MOST_ROUNDS = 20
_MOST_STALLS = 3  # on a grid, y wanders among equally good solutions
_GAP = 1e-6  # relative, at which the program counts as solved


@dataclass(frozen=True)
class Selection:
    sites: Integers
    cost: float
    bound: float  # no k sites cost less, up to the solver's tolerance


def select(costs: Floats, start: Integers) -> Selection:
    """`costs` has a row for each client and a column for each site; `start` is any k sites."""
    first, ceiling = _swap_down(costs, start)
    if ceiling == 0:
        return Selection(first, 0.0, 0.0)
    # No good choice pays the ceiling for one client. Clipping there keeps HiGHS's numbers in range.
    unit = ceiling / len(costs)
    opening, bound = _relax(np.minimum(costs, ceiling) / unit, first)
    rounded, cost = _swap_down(costs, np.argsort(-opening, kind="stable")[: len(start)])
    return Selection(rounded if cost <= ceiling else first, min(cost, ceiling), bound * unit)


def _relax(costs: Floats, start: Integers) -> tuple[Floats, float]:
    """The program's solution y and its value, or if the rounds run out, a lower bound on it."""
    (clients, sites), k = costs.shape, len(start)
    order = costs.argsort(axis=1)
    opening, paid, bound = np.zeros(sites), np.zeros(clients), 0.0
    stalls = 0
    opening[start] = 1
    cuts: list[Any] = []
    limits: list[Floats] = []
    for _ in range(_MOST_ROUNDS):
        # A client's tightest row has the r within which one whole site is open.
        filled = (opening[order].cumsum(axis=1) >= 1 - 1e-9).argmax(axis=1)
        reach = costs[np.arange(clients), order[np.arange(clients), filled]]
        savings = sparse.csr_array(np.maximum(reach[:, None] - costs, 0))
        owed = reach - savings @ opening
        if owed.sum() <= bound * (1 + _GAP) or stalls == _MOST_STALLS:
            break
        broken = owed > paid + _GAP * 0.1
        cuts.append(-sparse.hstack([savings, sparse.eye_array(clients)], format="csr")[broken])
        limits.append(-reach[broken])
        is_site = np.arange(sites + clients) < sites
        solved = linprog(
            ~is_site,
            sparse.vstack(cuts),
            np.concatenate(limits),
            is_site[None],
            [k],
            [(0, 1)] * sites + [(0, None)] * clients,
            method="highs-ipm",
        )
        if not solved.success:
            break
        stalls = stalls + 1 if 0 < solved.fun <= bound * (1 + _GAP) else 0
        opening, paid, bound = solved.x[:sites], solved.x[sites:], solved.fun
    return opening, bound


def _swap_down(costs: Floats, start: Integers) -> tuple[Integers, float]:
    """Make the best swap of an open site for another until none lowers the cost."""
    sites, clients = start.astype(np.intp), np.arange(len(costs))
    while True:
        to_open = costs[:, sites]
        owners = to_open.argmin(axis=1)
        first = to_open[clients, owners]
        to_open[clients, owners] = np.inf
        kept = np.minimum(costs, first[:, None])
        orphaned = np.minimum(costs, to_open.min(axis=1)[:, None]) - kept
        members = sparse.csr_array(
            (np.ones(len(costs)), (owners, clients)), (len(sites), len(costs))
        )
        after = members @ orphaned + kept.sum(axis=0)
        closed, opened = np.unravel_index(after.argmin(), after.shape)
        if not after[closed, opened] < first.sum() * (1 - 1e-12):
            return sites, float(first.sum())
        sites[closed] = opened
