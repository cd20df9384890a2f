"""Ways to choose starting centres. Each takes a shard, k and a generator, and returns k rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from suremeans.algorithms.seeding import d_squared, local_search, oversample_lp, scalable, uniform
from suremeans.backends.cpu.shard import Shard
from suremeans.util.types import Integers

SEEDINGS: dict[str, Callable[[Shard, int, np.random.RandomState], Integers]] = {
    "k-means++": d_squared.d_squared,
    "random": uniform.random_rows,
    "vanilla": partial(d_squared.d_squared, trials=1),
    "local-search": local_search.local_search,
    "k-means||": scalable.scalable,
    "oversample-lp": oversample_lp.oversample_lp,
}
