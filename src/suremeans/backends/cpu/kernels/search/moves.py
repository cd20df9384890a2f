"""Hartigan's test, which asks whether moving one row would lower the cost.

Taking a row of weight w out of a cluster of size W saves w·d²·W/(W-w), and adding it to one costs
w·d²·W/(W+w), where d is its distance to the centre. So it escapes many of Lloyd's fixed points.

A cluster's size is its weight. On a sphere (cosine), it is the length of the cluster's sum.
"""

import math

from ..compiler.decorators import inlined


@inlined
def move_cost(squared: float, size: float, added: float, is_spherical: bool) -> float:
    """The change in cost for each unit of the weight added, which is negative if a row leaves."""
    straight = size + added
    if not is_spherical:
        return squared * size / max(straight, 1e-6 * size)
    # A cluster costs twice its weight less twice the length of its sum.
    length = math.sqrt(max(straight * straight - added * size * squared, 0.0))
    if straight > 0:
        return 2 * size * squared / (straight + length)
    return 2 * (straight - length) / added
