"""How rows are drawn: evenly through their running total, or each by chance."""

import numpy as np

from suremeans.util.types import Floats, Integers


def stratified(running: Floats | int, phases: Floats) -> Integers:
    """One row from each equal share of a running total, in order, and perhaps with repeats.

    Each phase, from 0 to 1, says where in its share the draw falls. A number in place of the
    running total stands for that many rows of equal mass.
    """
    depths = (np.arange(len(phases)) + phases) * ((1 - 1e-15) / len(phases))
    if isinstance(running, int):
        return np.asarray(depths * running, np.uint32)
    return np.asarray(running.searchsorted(depths * running[-1], side="right"), np.uint32)


def spread_over(masses: Floats, count: int, rng: np.random.RandomState) -> Integers:
    """`count` stratified draws in proportion to these masses."""
    return stratified(masses.cumsum(), 1 - rng.random_sample(count))


def by_chance(chances: Floats, rng: np.random.RandomState) -> Integers:
    """Each row with its own chance, whatever happens to the others."""
    return np.flatnonzero(rng.random_sample(len(chances)) < chances).astype(np.uint32)


def systematic(chances: Floats, rng: np.random.RandomState) -> Integers:
    """Each row with its own chance too, but evenly spaced, so that their number hardly varies."""
    ticks = np.floor(chances.cumsum() + rng.random_sample())
    return np.flatnonzero((np.diff(ticks, prepend=0) > 0) | (chances == 1))
