"""Ways to choose starting centres. Each takes rows, k and a generator, and picks k rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from suremeans.algorithms.seeding import d_squared, local_search, oversample_lp, scalable
from suremeans.algorithms.settings import Settings
from suremeans.backends.protocol import Seedable
from suremeans.util.types import Floats, Integers

SEEDINGS: dict[str, Callable[[Seedable, int, np.random.RandomState], Integers]] = {
    "k-means++": d_squared.d_squared,
    "random": lambda rows, k, rng: rows.subsets.distinct(k, rng),
    "vanilla": partial(d_squared.d_squared, trials=1),
    "local-search": local_search.local_search,
    "k-means||": scalable.scalable,
    "oversample-lp": oversample_lp.oversample_lp,
}


def starting_centers(rows: Seedable, settings: Settings, rng: np.random.RandomState) -> Floats:
    if not isinstance(settings.init, str):
        return settings.init()
    seeds = SEEDINGS[settings.init](rows, settings.k, rng)
    return rows.take(seeds).astype(settings.dtype, copy=False)
