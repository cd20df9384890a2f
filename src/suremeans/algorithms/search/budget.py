"""What a search may spend."""

from __future__ import annotations

from dataclasses import dataclass

from suremeans.backends.cpu.screens import exact_nanoseconds, search_nanoseconds
from suremeans.backends.cpu.shard import Shard
from suremeans.progress import Monitor

DEFAULT_LEVEL = 4
FULL_MAX_ITER = 300  # a lower max_iter shrinks the budget in proportion
_DEEPEST = 8e9  # nanoseconds at level 9, unless passes are dear


def renewal_nanoseconds(shard: Shard, k: int) -> float:
    """Roughly what a new partition costs."""
    per_row = 30 + 0.15 * k + 1.1 * search_nanoseconds(shard.screens, k)
    per_row += 3 * exact_nanoseconds(shard.rows)
    return 200_000 + 8 * k * shard.rows.shape[1] + shard.count * per_row


def allowances(shard: Shard, k: int, level: int, max_iter: int) -> tuple[float, float]:
    """Two budgets, of which the greater applies: a few passes, and a time that nobody notices."""
    steps, share = level - DEFAULT_LEVEL, min(1, max_iter / FULL_MAX_ITER)
    renewal, reading = renewal_nanoseconds(shard, k), shard.count * exact_nanoseconds(shard.rows)
    passes = 3.15 * renewal + 9 * reading
    if shard.screens.is_sparse:
        passes = (10 if shard.metric.is_spherical else 18) * renewal
    unnoticed = min(max(1e7, 1.8 * shard.count * k * (shard.rows.values_per_row + 8)), 4e7)
    growth = 4.0 if steps < 0 else (_DEEPEST / unnoticed) ** (1 / (9 - DEFAULT_LEVEL))
    return share * passes * 2.5**steps, share * unnoticed * growth**steps


@dataclass
class Budget:
    """Work is counted in nanoseconds of a model machine, so that a seed fixes the result."""

    allowed: float
    patience: float  # swaps that may fail in a row
    most_sweeps: int  # in a row
    monitor: Monitor
    hidden_cost: float  # what the rows cost beyond the summary that is searched
    idle_cycles: float = 1  # that may pass without a gain
    spent: float = 0.0

    def spend(self, nanoseconds: float) -> None:
        self.spent += nanoseconds

    @property
    def least_swaps(self) -> int:
        """Tries that are made even when nothing is left, unless the fit is to be cut short."""
        return min(3, self.most_sweeps - 1)

    def report(self, cost: float) -> None:
        self.monitor.report(
            "search", cost + self.hidden_cost, 0.9 * min(1, self.spent / self.allowed)
        )

    def lasts(self, until: float) -> bool:
        return self.spent < until and not self.monitor.is_late()
