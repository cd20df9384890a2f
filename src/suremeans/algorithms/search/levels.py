"""What each level of effort may spend."""

from collections.abc import Callable
from typing import NamedTuple

# Hears a stage's cost so far, and the share of its work that is done.
type Report = Callable[[float, float], None]


class Level(NamedTuple):
    time: float  # a factor on the time for tries
    patience: int  # generations in a row that may find nothing better
    population: int  # the most tries in a generation
    cells: float  # a factor on the most stand-ins
    surplus: float  # the share of extra clusters that are opened, to be closed again
    steps: int  # of rough clusters
    full_steps: int  # of those, in which every row meets every centre
    breaths: int  # times that extra clusters are opened again, even if no fault shows
    fault: float  # the share of the cost that faults must seem to add, to be worth mending
    last_gain: float  # the share of the cost that a Lloyd step must gain, or the descent ends


LEVELS = {
    1: Level(0.04, 1, 8, 0.3, 0.1, 2, 0, 0, 3e-3, 1.0),
    2: Level(0.12, 1, 16, 0.45, 0.2, 3, 0, 0, 1.5e-3, 2e-3),
    3: Level(0.35, 2, 24, 0.7, 0.3, 5, 1, 0, 6e-4, 3e-4),
    4: Level(1, 3, 32, 1, 0.4, 7, 1, 0, 2e-4, 2.5e-5),
    5: Level(3, 5, 48, 1.5, 0.5, 14, 3, 1, 5e-5, 6e-6),
    6: Level(10, 8, 64, 2.2, 0.6, 32, 6, 2, 0, 1.5e-6),
    7: Level(25, 11, 96, 3.4, 0.7, 64, 12, 3, 0, 4e-7),
    8: Level(60, 16, 128, 5, 0.8, 128, 25, 4, 0, 1e-7),
    9: Level(140, 24, 192, 7.5, 1.0, 256, 50, 6, 0, 2.5e-8),
}
