"""Swaps: a centre is removed from its place, and restarts in another cluster, which is split.

A swap is carried out as moves of single rows. `hartigan.py` explains `near` and `move_costs`.
"""

import math
from typing import Any

import numpy as np

from ..assign.exact import weight_of
from ..compiler.decorators import kernel

STAYS, REMOVED = -1, -2


@kernel
def appraise(
    weights: Any, near: Any, move_costs: Any, costs: Any, removal_costs: Any, second_choices: Any
) -> None:
    """Add up each cluster's cost and that of removing it, and note one row's second choice."""
    for row in range(len(near)):
        cheapest, slot = np.float32(math.inf), 0
        for other in range(1, near.shape[1]):
            slot = other if move_costs[row, other] < cheapest else slot
            cheapest = min(move_costs[row, other], cheapest)
        own, weight = np.uint32(near[row, 0]), weight_of(weights, row)
        if weight > 0:
            cost = weight * np.float64(move_costs[row, 0]) ** 2
            costs[own] += cost
            removal_costs[own] += max(weight * np.float64(cheapest) ** 2 - cost, 0.0)
            second_choices[own] = near[row, slot]


@kernel
def plan_swaps(
    weights: Any,
    near: Any,
    move_costs: Any,
    roles: Any,
    depths: Any,
    seeds: Any,
    ids: Any,
    goals: Any,
) -> int:
    """List in `ids` the rows that some swaps move, and in `goals` where to. Return how many.

    A cluster's role is STAYS, REMOVED if its centre leaves, or if it is split, the number of the
    centre that restarts in it. The rows of a removed centre go to their cheapest other cluster.
    Last come the seeds: each centre restarts on the row at which the split cluster's running cost
    passes its entry in `depths`. Rows near that cluster put the centre on their lists, to follow.
    """
    count = 0
    for row in range(len(near)):
        is_affected = False
        for slot in range(near.shape[1]):
            is_affected |= roles[np.uint32(near[row, slot])] != STAYS
        if not is_affected or weight_of(weights, row) == 0:
            continue
        own, removed, cheapest, costliest = near[row, 0], STAYS, 0, 1
        for slot in range(near.shape[1] - 1, -1, -1):
            role = roles[near[row, slot]]
            if role >= 0:
                removed = role
            if (
                slot
                and role != REMOVED
                and (not cheapest or move_costs[row, slot] < move_costs[row, cheapest])
            ):
                cheapest = slot
            if slot and move_costs[row, slot] > move_costs[row, costliest]:
                costliest = slot
        if roles[own] == REMOVED:
            ids[count], goals[count] = row, near[row, cheapest]
            count += cheapest > 0
        elif removed >= 0:
            for slot in range(1, near.shape[1]):
                if near[row, slot] == removed:
                    costliest = slot
            near[row, costliest], move_costs[row, costliest] = removed, 0
            if roles[own] >= 0 and depths[own] >= 0:
                seeds[removed] = row
                depths[own] -= weight_of(weights, row) * np.float64(move_costs[row, 0]) ** 2
    for removed in range(len(seeds)):
        if seeds[removed] >= 0:
            ids[count], goals[count] = seeds[removed], removed
            count += 1
    return count
