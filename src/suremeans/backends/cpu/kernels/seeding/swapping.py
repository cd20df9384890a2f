"""The loops behind local-search seeding, which needs each row's two nearest centres."""

import math
from typing import Any, NamedTuple

from ..assign.exact import squared_distance, weight_of
from ..compiler.decorators import inlined, kernel


class TwoNearest(NamedTuple):
    """For each row, its nearest centre and the runner-up, with their squared distances."""

    owner: Any
    runner_up: Any
    first: Any
    second: Any


@inlined
def _offer(two: TwoNearest, row: int, j: int, distance: float) -> None:
    if distance < two.first[row]:
        two.runner_up[row], two.second[row] = two.owner[row], two.first[row]
        two.owner[row], two.first[row] = j, distance
    elif distance < two.second[row]:
        two.runner_up[row], two.second[row] = j, distance


@kernel
def rank_afresh(rows: Any, at: Any, ids: Any, centers: Any, k: int, two: TwoNearest) -> None:
    for p in range(len(ids)):
        two.first[ids[p]] = two.second[ids[p]] = math.inf
        for j in range(k):
            _offer(two, ids[p], j, squared_distance(rows, at[p], centers, j))


@kernel
def admit(distances: Any, j: int, two: TwoNearest, stale: Any) -> int:
    """Put a centre at these distances in place j. List the rows that leant on the old one."""
    count = 0
    for row in range(len(distances)):
        if two.owner[row] == j or two.runner_up[row] == j:
            stale[count] = row
            count += 1
        else:
            _offer(two, row, j, distances[row])
    return count


@kernel
def weigh_swaps(distances: Any, weights: Any, two: TwoNearest, losses: Any) -> float:
    """What a new centre at these distances saves; `losses` gains the cost of dropping each old."""
    saving = 0.0
    for row in range(len(distances)):
        weight, kept = weight_of(weights, row), min(two.first[row], distances[row])
        if weight > 0:
            saving += weight * (two.first[row] - kept)
            losses[two.owner[row]] += weight * (min(two.second[row], distances[row]) - kept)
    return saving
