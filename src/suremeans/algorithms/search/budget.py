"""What a search may spend."""

from dataclasses import dataclass

from suremeans.algorithms.settings import DEFAULT_LEVEL, share_of_search
from suremeans.backends.protocol import Resident
from suremeans.progress import Monitor

_DEEPEST = 8e9  # nanoseconds at level 9, unless passes are dear


def allowances(rows: Resident, k: int, level: int, max_iter: int) -> tuple[float, float]:
    """Two budgets, of which the greater applies: a few passes, and a time that nobody notices."""
    steps, share = level - DEFAULT_LEVEL, share_of_search(max_iter)
    timings = rows.timings(k)
    passes = 3.15 * timings.partition + 9 * (rows.count * timings.distance)
    if rows.is_sparse:
        passes = (10 if rows.metric.is_spherical else 18) * timings.partition
    unnoticed = min(max(1e7, 1.8 * rows.count * k * (rows.values_per_row + 8)), 4e7)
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
