"""What a fit reports as it goes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Literal

StopReason = Literal["converged", "tol", "max_iter", "effort", "time_limit", "optimal"]
Stage = Literal["start", "search", "lloyd", "done"]


@dataclass(frozen=True)
class Progress:
    """One moment of a fit. During the search, `cost` may be an estimate from part of the rows."""

    stage: Stage
    run: int  # counted from 0, up to n_init
    iteration: int  # of Lloyd's algorithm, counted from 0
    cost: float  # NaN at the start
    fraction: float  # roughly how much of the whole fit is done
    seconds: float  # since the fit began


Listener = Callable[[Progress], object]


class Monitor:
    """Keeps the clock and the history of one fit, and tells a listener."""

    def __init__(self, runs: int, time_limit: float | None, listener: Listener | None) -> None:
        self._runs, self.listener = runs, listener
        self._began = monotonic()
        self._deadline = self._began + (math.inf if time_limit is None else time_limit)
        self.history: list[Progress] = []
        self.run, self.was_late = 0, False

    def is_late(self) -> bool:
        """Whether to stop. Ask only where the answer would cut work short."""
        self.was_late = monotonic() >= self._deadline
        return self.was_late

    def silent(self) -> Monitor:
        """One with the same deadline, for a part of the work whose costs would mean nothing."""
        return Monitor(1, self.seconds_left(), None)

    def seconds_left(self) -> float:
        return self._deadline - monotonic()

    def report(self, stage: Stage, cost: float, fraction: float, iteration: int = 0) -> None:
        done = (self.run + min(fraction, 1)) / self._runs
        if self.history:
            done = max(done, self.history[-1].fraction)
        event = Progress(stage, self.run, iteration, cost, done, monotonic() - self._began)
        self.history.append(event)
        if self.listener:
            self.listener(event)
