"""Which stages a search has, and what each may spend. This depends on nothing but its arguments.

Times are nanoseconds of a model machine: see `protocol.Timings`.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from suremeans.algorithms.search.levels import Level
from suremeans.backends.protocol import Timings

MOST_BRED_VALUES = 1 << 21  # in rows that are copied for tries

# Tries may take a time that nobody notices, which grows with the problem up to a cap.
_LEAST_TIME, _TIME_PER_CENTER = 3e6, 2.5e5
_CAP, _CAP_PER_CENTER, _MOST_CENTERS = 2.5e7, 6e5, 100
_BRIEF_TIME = 1e7  # that even the lowest level spends if it must
_FEWEST_SWEEPS, _PLENTY_OF_SWEEPS = 60, 250  # for one generation, and for several
_ON_STAND_INS = 0.55  # of the time for tries, if some of it is for the rows
_LEAST_STAND_INS, _LEAST_PER_CENTER = 64, 4
_FINE_PER_CENTER = 12  # cells, with which Lloyd's steps can finish the work
_ROWS_PER_STAND_IN = 3  # at least, or too little is saved


class Spread(IntEnum):
    """How much is lost if the means of cells stand in for the rows."""

    GROUPED = 0  # little, even with a few cells
    COMPRESSIBLE = 1  # little, with many
    DIFFUSE = 2  # much, so drawn rows stand in instead


class Problem(NamedTuple):
    n: int
    d: int
    k: int
    is_sparse: bool
    spread: Spread
    timings: Timings


class Plan(NamedTuple):
    """The stages, in order. Zero leaves one out."""

    stand_ins: int = 0
    on_stand_ins: float = 0  # the time for tries on those
    on_rows: float = 0  # and for tries on the rows
    has_rough_steps: bool = False


def most_stand_ins(k: int, d: int, level: Level) -> int:
    worthwhile = max(k, 12) * 17 * math.sqrt(min(d, 24)) * level.cells
    return max(int(worthwhile), _LEAST_PER_CENTER * k, _LEAST_STAND_INS)


def plan(problem: Problem, level: Level) -> Plan:
    n, d, k, is_sparse, spread, timings = problem
    sweep, can_copy = n * timings.visit, n * d <= MOST_BRED_VALUES
    unnoticed = min(
        _LEAST_TIME + _TIME_PER_CENTER * k + _PLENTY_OF_SWEEPS * sweep,
        _CAP + _CAP_PER_CENTER * min(k, _MOST_CENTERS),
    )
    time = level.time * max(unnoticed, timings.whole_step)
    most_time = max(time, _BRIEF_TIME)

    count = _stand_ins(problem, level, _ON_STAND_INS * time)
    can_stand_in = not is_sparse and _ROWS_PER_STAND_IN * count <= n and count * d <= MOST_BRED_VALUES
    if can_stand_in:  # making them takes a few milliseconds too
        is_direct = _PLENTY_OF_SWEEPS * sweep < _BRIEF_TIME / (3 if spread == Spread.GROUPED else 1)
    else:
        is_direct = _FEWEST_SWEEPS * sweep <= most_time
    if can_copy and is_direct:
        return Plan(on_rows=time)

    on_rows = (1 - _ON_STAND_INS) * most_time
    if can_stand_in and can_copy and _FEWEST_SWEEPS * sweep / 2 <= on_rows:
        return Plan(count, _ON_STAND_INS * time, on_rows)
    if spread == Spread.DIFFUSE:  # a sample settles only the coarse structure, which is soon done
        time = min(time, level.time * (_BRIEF_TIME + timings.whole_step))
    if not can_stand_in or time < _FEWEST_SWEEPS * count * timings.visit:
        return Plan(has_rough_steps=True)
    is_fine = spread == Spread.COMPRESSIBLE and count >= _FINE_PER_CENTER * k
    return Plan(count, time, has_rough_steps=not is_fine)


def _stand_ins(problem: Problem, level: Level, time: float) -> int:
    _, d, k, _, spread, timings = problem
    affordable = 0 if spread == Spread.GROUPED else time / (_PLENTY_OF_SWEEPS * timings.visit)
    wanted = min(affordable, most_stand_ins(k, d, level), MOST_BRED_VALUES / d)
    return max(int(wanted), _LEAST_PER_CENTER * k, _LEAST_STAND_INS)
