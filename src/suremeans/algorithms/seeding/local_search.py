"""K-means++ followed by local search (Lattanzi and Sohler, 2019).

A step draws one row by D², and swaps it for the centre that is missed least if that lowers the
cost. O(k log log k) steps make the expected cost a constant times the optimum. The number taken
here, k⌈ln ln k⌉, has that order, but its factor is a practical one and not the proof's.
"""

import math

import numpy as np

from suremeans.algorithms.seeding.d_squared import d_squared
from suremeans.backends.protocol import Seedable
from suremeans.util.types import Integers

_ROUNDING = 1 + 1e-12  # a swap that saves no more than this is a tie


def default_steps(k: int) -> int:
    return k * math.ceil(math.log(math.log(max(k, 3))))


def local_search(
    rows: Seedable, k: int, rng: np.random.RandomState, steps: int | None = None
) -> Integers:
    chosen = d_squared(rows, k, rng, trials=1)
    two_nearest = rows.two_nearest(chosen)
    for _ in range(default_steps(k) if steps is None else steps):
        if not (weighed := two_nearest.weigh_draw(rng.random_sample())):
            break
        drawn, saving, losses = weighed
        j = int(losses.argmin())
        if saving > losses[j] * _ROUNDING:
            chosen[j] = drawn
            two_nearest.swap(j)
    return chosen
