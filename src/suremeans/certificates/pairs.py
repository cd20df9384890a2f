"""The search for the pair bound's multipliers: a level t and an offset u for each row.

The bound is Σ w (t − u) − k z, where z is the greatest over i of Σⱼ wⱼ (tᵢ − uⱼ − Dᵢⱼ / 2)₊.
The rows j with a positive term form row i's ball, which stands for its cluster. Each tᵢ is raised
until its sum meets a common target for z. Offsets rise on rows that lie in too many balls, and the
target moves until the average ball holds a k-th of the weight.
"""

import numpy as np

from suremeans.certificates.check.pairwise import Part
from suremeans.certificates.deadline import Deadline
from suremeans.util.types import Floats, Integers


def find_multipliers(
    part: Part, labels: Integers, distances: Floats, steps: int, deadline: Deadline
) -> Floats:
    weights = (part.weights * (part.k / part.weights.sum())).astype(np.float32) + np.float32(1e-20)
    unit = float(weights @ distances) / part.k or 1.0
    halves = np.minimum(part.distances / (2 * unit), 1e12).astype(np.float32)
    offsets, target = np.zeros_like(weights), 0.3
    levels = (distances / unit + target / np.bincount(labels, weights)[labels]).astype(np.float32)
    terms, inside = np.empty_like(halves), np.empty_like(halves)

    def fit_levels() -> Floats:
        """A Newton step on each level, towards the target. Returns the weight in each ball."""
        # Each row stays in its own ball. Raising its level instead could hold z above the target.
        np.minimum(offsets, levels - np.float32(1e-4) * (1 + np.abs(levels)), out=offsets)
        np.subtract(levels[:, None], halves, out=terms)
        np.subtract(terms, offsets, out=terms)
        np.greater(terms, 0, out=inside)
        held: Floats = inside @ weights
        levels[:] += (target - np.multiply(terms, inside, out=terms) @ weights) / held
        return held

    for step in range(min(steps, 200)):
        held = fit_levels()
        if deadline.passed:
            break
        shares, rate = weights / held, 1 / (1 + step / 10)
        cover = shares @ inside  # 1 for every row, if the balls were a clustering
        offsets += rate * target / held * np.log(cover)
        target *= float(np.clip(shares.sum() / part.k, 0.5, 2)) ** (rate / 2)
    for _ in range(5):
        fit_levels()
    return np.concatenate([levels, offsets], dtype=np.float64) * unit
