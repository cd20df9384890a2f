"""The exact law of k-means++ on sites of a few kinds, found by following every branch."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from suremeans.lab import checks

type Chosen = tuple[int, ...]  # how many sites of each kind are chosen
type TrialCount = int | Literal["vanilla", "greedy"]


def count_trials(trials: TrialCount, k: int) -> int:
    """The draws for each centre. Greedy seeding, as in scikit-learn, makes 2 + ⌊ln k⌋."""
    if trials in ("vanilla", "greedy"):
        return 1 if trials == "vanilla" else 2 + int(math.log(k))
    return checks.whole("trials", trials, 1, 100, " It may also be 'vanilla' or 'greedy'.")


@dataclass(frozen=True)
class Sites:
    """`sizes[a]` sites of weight `weights[a]`, at squared distance `gaps[a][b]` from kind b."""

    sizes: Sequence[int]
    weights: Sequence[float]
    gaps: Sequence[Sequence[float]]

    def masses(self, counts: Chosen) -> list[float]:
        """Each kind's part of the cost, or of the weight while nothing is chosen."""
        return [
            (size - count) * weight * min(itertools.compress(gaps, counts), default=1)
            for size, count, weight, gaps in zip(
                self.sizes, counts, self.weights, self.gaps, strict=True
            )
        ]


def chosen_counts(sites: Sites, k: int, trials: int) -> dict[Chosen, float]:
    law = {(0,) * len(sites.sizes): 1.0}
    for step in range(k):
        following: dict[Chosen, float] = defaultdict(float)
        for counts, chance in law.items():
            for after, share in _branches(sites, counts, trials if step else 1):
                following[after] += chance * share
        law = following
    return dict(law)


def _branches(sites: Sites, counts: Chosen, trials: int) -> Iterator[tuple[Chosen, float]]:
    """A kind wins if no draw does better. Of draws that do equally well, the earliest wins."""
    masses = sites.masses(counts)
    by_cost: dict[float, dict[Chosen, float]] = defaultdict(dict)
    for kind, mass in enumerate(masses):
        if mass > 0:
            after = (*counts[:kind], counts[kind] + 1, *counts[kind + 1 :])
            by_cost[float(f"{sum(sites.masses(after)):.12e}")][after] = mass / sum(masses)
    worse = 0.0
    for cost in sorted(by_cost, reverse=True):
        tied = sum(by_cost[cost].values())
        wins = (worse + tied) ** trials - worse**trials
        yield from ((after, wins * share / tied) for after, share in by_cost[cost].items())
        worse += tied
