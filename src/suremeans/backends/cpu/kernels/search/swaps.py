"""Moving whole centres: what each is worth, and the row moves that carry it elsewhere."""

import math
from typing import Any

import numpy as np

from ..assign.exact import weight_of
from ..compiler.decorators import kernel

STAYS, LEAVES = -1, -2


@kernel
def appraise(
    weights: Any, near: Any, move_costs: Any, costs: Any, removal_costs: Any, second_choices: Any
) -> None:
    """Add up each cluster's cost and what losing it would cost, and name an heir to its rows."""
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
    """Prepare to empty each cluster whose role is LEAVES, and to restart it in another.

    The role of such a host is the number of its guest. The guest's seed is the row at which the
    host's running cost passes its depth, and the rows around the host add the guest to their lists.
    Returns the number of rows to move, which are listed with their goals: the seeds come last.
    """
    count = 0
    for row in range(len(near)):
        busy = False
        for slot in range(near.shape[1]):
            busy |= roles[np.uint32(near[row, slot])] != STAYS
        if not busy or weight_of(weights, row) == 0:
            continue
        own, guest, cheapest, dearest = near[row, 0], STAYS, 0, 1
        for slot in range(near.shape[1] - 1, -1, -1):
            role = roles[near[row, slot]]
            if role >= 0:
                guest = role
            can_take = slot > 0 and role != LEAVES
            if can_take and (not cheapest or move_costs[row, slot] < move_costs[row, cheapest]):
                cheapest = slot
            if slot and move_costs[row, slot] > move_costs[row, dearest]:
                dearest = slot
        if roles[own] == LEAVES:
            ids[count], goals[count] = row, near[row, cheapest]
            count += cheapest > 0
        elif guest >= 0:
            for slot in range(1, near.shape[1]):
                if near[row, slot] == guest:
                    dearest = slot
            near[row, dearest], move_costs[row, dearest] = guest, 0
            if roles[own] >= 0 and depths[own] >= 0:
                seeds[guest] = row
                depths[own] -= weight_of(weights, row) * np.float64(move_costs[row, 0]) ** 2
    for guest in range(len(seeds)):
        if seeds[guest] >= 0:
            ids[count], goals[count] = seeds[guest], guest
            count += 1
    return count
