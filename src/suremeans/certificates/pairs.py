"""The search for the pair bound's multipliers.

Each row fills a ball of neighbours up to a level, as with water, until the ball holds the volume z.
Tolls rise on rows that lie in too many balls, and z moves until there are k balls' worth in all.
"""

import numpy as np

from suremeans.certificates.check.pairwise import Part
from suremeans.certificates.deadline import Deadline
from suremeans.util.types import Floats, Integers


def find_tolls(
    part: Part, labels: Integers, distances: Floats, steps: int, deadline: Deadline
) -> Floats:
    weights = (part.weights * (part.k / part.weights.sum())).astype(np.float32) + np.float32(1e-20)
    unit = float(weights @ distances) / part.k or 1.0
    halves = np.minimum(part.distances / (2 * unit), 1e12).astype(np.float32)
    tolls, volume = np.zeros_like(weights), 0.3
    levels = (distances / unit + volume / np.bincount(labels, weights)[labels]).astype(np.float32)
    depths, inside = np.empty_like(halves), np.empty_like(halves)

    def fill() -> Floats:
        """A Newton step on each level. Returns the weight in each ball."""
        np.maximum(levels, tolls + np.float32(1e-4) * (1 + np.abs(tolls)), out=levels)
        np.subtract(levels[:, None], halves, out=depths)
        np.subtract(depths, tolls, out=depths)
        np.greater(depths, 0, out=inside)
        held: Floats = inside @ weights
        levels[:] += (volume - np.multiply(depths, inside, out=depths) @ weights) / held
        return held

    for step in range(min(steps, 200)):
        held = fill()
        if deadline.passed:
            break
        shares, pace = weights / held, 1 / (1 + step / 10)
        cover = shares @ inside
        tolls += pace * volume / held * np.log(cover)
        volume *= float(np.clip(shares.sum() / part.k, 0.5, 2)) ** (pace / 2)
    for _ in range(5):
        fill()
    return np.concatenate([levels, tolls], dtype=np.float64) * unit
