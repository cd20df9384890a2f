"""When work must stop, by a clock that leaves out compiling."""

import math
from dataclasses import dataclass

from suremeans.backends.cpu.kernels.compiler.stopwatch import now


@dataclass(frozen=True)
class Deadline:
    end: float = math.inf

    @staticmethod
    def after(seconds: float) -> Deadline:
        return Deadline(now() + seconds)

    @property
    def left(self) -> float:
        return self.end - now()

    @property
    def passed(self) -> bool:
        return self.left <= 0

    def share(self, fraction: float) -> Deadline:
        """The deadline for a task that may use this fraction of the time left."""
        return Deadline.after(fraction * self.left)
