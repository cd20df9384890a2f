"""Which swaps to try. A swap removes a centre, and splits another cluster with it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from suremeans.util.types import Floats, Integers


@dataclass(frozen=True)
class Appraisal:
    costs: Floats
    removal_costs: Floats  # what losing each centre would add to the cost, if no other moved
    second_choices: Integers  # for each cluster, one that would take some of its rows

    @property
    def is_clear(self) -> bool:
        """Whether removing any centre would cost far more than any split could save."""
        return bool(self.removal_costs.min() > 2 * self.costs.max())

    @cached_property
    def likely(self) -> int:
        """How many swaps to try at once."""
        return max(1, self.promising(0.25))

    @cached_property
    def is_glaring(self) -> bool:
        return self.promising(0.05) > 0

    def promising(self, caution: float) -> int:
        """How many removals cost less than `caution` times a cluster to split, both over the usual.

        Comparing with the usual cancels the share of a cluster's cost that a split can save,
        which depends on the dimension.
        """
        pairs = len(self.costs) // 2
        removals, dearest = np.sort(self.removal_costs), np.sort(self.costs)[::-1]
        gains = dearest[:pairs] * (caution * len(dearest) / (dearest.sum() or 1))
        return int(np.count_nonzero(removals[:pairs] < gains * removals[pairs]))

    def cheapest(self, count: int, spared: set[int], luck: Floats | float = 1) -> list[int]:
        """Up to `count` centres, none of those `spared`, that are cheap to remove together."""
        removed = []
        for center in (self.removal_costs * luck).argsort().tolist():
            if center not in spared:
                removed.append(center)
                # Of two neighbours, each is cheap to remove only while the other stays.
                spared.add(self.second_choices[center])
                if len(removed) == count:
                    break
        return removed


class Swaps(NamedTuple):
    removed: Integers
    split: Integers
    depths: Floats  # into each split cluster's running cost, which makes the new centre a D² draw


class Proposer:
    def __init__(self, k: int, rng: np.random.RandomState) -> None:
        self._k, self._rng = k, rng
        # Against what has failed lately: logarithms of factors on costs and on removal costs.
        self._penalties = np.zeros((2, k))

    def propose(self, appraisal: Appraisal, count: int, failures: int) -> Swaps:
        """Cheap removals and costly clusters, the more at random the longer nothing has worked."""
        self._penalties *= 1 - 1 / (self._k + 4)
        luck = np.exp(self._rng.normal(0, min(0.15 * failures, 1), (2, self._k)) + self._penalties)
        split = (-appraisal.costs * luck[0]).argsort()[:count]
        removed = appraisal.cheapest(count, set(split.tolist()), luck[1])
        split = split[: len(removed)]
        depths = appraisal.costs[split] * self._rng.random_sample(len(split))
        return Swaps(np.array(removed, int), split, depths)

    def penalise(self, failed: Swaps) -> None:
        self._penalties[0][failed.split] -= 0.3 / max(len(failed.split), 1)
        self._penalties[1][failed.removed] += 0.5 / max(len(failed.removed), 1)
