"""The loops behind local-search seeding, which needs each row's two nearest centres."""

import math
from typing import Any, NamedTuple

from ..assign.exact import squared_distance, weight_of
from ..compiler.decorators import inlined, kernel


class Ranking(NamedTuple):
    """For each row, its nearest centre and the runner-up, with their squared distances."""

    owner: Any
    runner_up: Any
    first: Any
    second: Any


@inlined
def _consider(two: Ranking, row: int, j: int, distance: float) -> None:
    if distance < two.first[row]:
        two.runner_up[row], two.second[row] = two.owner[row], two.first[row]
        two.owner[row], two.first[row] = j, distance
    elif distance < two.second[row]:
        two.runner_up[row], two.second[row] = j, distance


@kernel
def rank_afresh(rows: Any, at: Any, ids: Any, centers: Any, k: int, two: Ranking) -> None:
    for p in range(len(ids)):
        two.first[ids[p]] = two.second[ids[p]] = math.inf
        for j in range(k):
            _consider(two, ids[p], j, squared_distance(rows, at[p], centers, j))


@kernel
def replace_center(distances: Any, j: int, two: Ranking, stale: Any) -> int:
    """Replace centre j by one at these distances. List the rows that must be ranked afresh."""
    count = 0
    for row in range(len(distances)):
        if two.owner[row] == j or two.runner_up[row] == j:
            stale[count] = row
            count += 1
        else:
            _consider(two, row, j, distances[row])
    return count


@kernel
def weigh_swaps(distances: Any, weights: Any, two: Ranking, losses: Any) -> float:
    """Return what a new centre saves, and add to `losses` what removing each old one then costs."""
    saving = 0.0
    for row in range(len(distances)):
        weight, kept = weight_of(weights, row), min(two.first[row], distances[row])
        if weight > 0:
            saving += weight * (two.first[row] - kept)
            losses[two.owner[row]] += weight * (min(two.second[row], distances[row]) - kept)
    return saving
