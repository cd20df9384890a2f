"""Which centres to move, and where. A guest leaves its place to share a host's cluster."""

from __future__ import annotations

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
        """Whether every centre is worth far more than any whole cluster costs."""
        return bool(self.removal_costs.min() > 2 * self.costs.max())

    @cached_property
    def likely(self) -> int:
        """How many swaps to try at once."""
        return max(1, self.promising(0.25))

    @cached_property
    def is_glaring(self) -> bool:
        return self.promising(0.05) > 0

    def promising(self, caution: float) -> int:
        """How many guests are worth less than `caution` times a host's cost, both over the usual.

        Comparing with the usual cancels the share of a cluster's cost that a split can save,
        which depends on the dimension.
        """
        pairs = len(self.costs) // 2
        removal_costs, dearest = np.sort(self.removal_costs), np.sort(self.costs)[::-1]
        gains = dearest[:pairs] * (caution * len(dearest) / (dearest.sum() or 1))
        return int(np.count_nonzero(removal_costs[:pairs] < gains * removal_costs[pairs]))


def cheapest(
    removal_costs: Floats, second_choices: Integers, count: int, spared: set[int]
) -> list[int]:
    """Up to `count` centres that can be lost together at little cost. It adds to `spared`."""
    guests = []
    for guest in removal_costs.argsort().tolist():
        if guest not in spared:
            guests.append(guest)
            spared.add(second_choices[guest])  # two neighbours each look cheap to lose only alone
            if len(guests) == count:
                break
    return guests


class Swaps(NamedTuple):
    guests: Integers
    hosts: Integers
    depths: Floats  # into each host's running cost, which makes the guest's first row a D² draw


class Proposer:
    def __init__(self, k: int, rng: np.random.RandomState) -> None:
        self._k, self._rng = k, rng
        self._penalties = np.zeros((2, k))  # logarithms of factors on costs and on removal_costs

    def propose(self, appraisal: Appraisal, count: int, failures: int) -> Swaps:
        """Cheap guests and costly hosts, the more at random the longer nothing has worked."""
        costs, removal_costs, second_choices = (
            appraisal.costs,
            appraisal.removal_costs,
            appraisal.second_choices,
        )
        self._penalties *= 1 - 1 / (self._k + 4)
        luck = np.exp(self._rng.normal(0, min(0.15 * failures, 1), (2, self._k)) + self._penalties)
        hosts = (-costs * luck[0]).argsort()[:count]
        guests = cheapest(removal_costs * luck[1], second_choices, count, set(hosts.tolist()))
        hosts = hosts[: len(guests)]
        return Swaps(
            np.array(guests, int), hosts, costs[hosts] * self._rng.random_sample(len(hosts))
        )

    def penalise(self, failed: Swaps) -> None:
        self._penalties[0][failed.hosts] -= 0.3 / max(len(failed.hosts), 1)
        self._penalties[1][failed.guests] += 0.5 / max(len(failed.guests), 1)
