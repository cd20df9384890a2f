"""D² seeding, or k-means++ (Arthur and Vassilvitskii, 2007), plain and greedy.

Each centre is a row drawn in proportion to weight times squared distance from the centres so far.
The greedy form draws several and keeps the one that lowers the cost most.

The law here is exactly that one, but the rows are not read once per centre. Many proposals are
drawn at once, and one tiled pass marks the rows that each could win. Distances only fall, so
accepting a proposal with chance (distance now) / (distance when drawn) makes it a true D² draw.
A step then reads only the rows that its candidates marked.
"""

import math

import numpy as np

from suremeans.backends.protocol import Coverage, Seedable
from suremeans.util.types import Integers

_MOST_PROPOSALS = 128  # each takes a bit for every row


def d_squared(
    rows: Seedable, k: int, rng: np.random.RandomState, trials: int | None = None
) -> Integers:
    """k rows by D² seeding: the best of `trials` draws each, by default 2 + ⌊ln k⌋."""
    coverage = cover(rows, k, rng, 2 + int(math.log(k)) if trials is None else trials)
    chosen = np.array(coverage.chosen, np.uint32)
    if len(chosen) < k:  # every row lies on a centre, so the other centres repeat rows
        chosen = np.resize(np.append(chosen, coverage.spares(k)), k).astype(np.uint32)
    return chosen


def cover(rows: Seedable, k: int, rng: np.random.RandomState, trials: int = 1) -> Coverage:
    """Choose k rows, or fewer if every row then lies on one."""
    coverage, steps = rows.coverage(rng.random_sample()), 1
    while (before := len(coverage.chosen)) < k:
        # Proposals go stale as centres are added: draw for twice as many steps as the last served.
        planned = min(2 * steps, before + 1, k - before)
        count = trials + int(1.25 * trials * (planned - 1))
        count = max(trials, min(count, _MOST_PROPOSALS, 2 * k))
        if (proposed := coverage.draw(rng.random_sample(count))) is None:
            break
        coverage.take_steps(proposed, rng.random_sample(count), trials, k - before)
        steps = len(coverage.chosen) - before
    return coverage
