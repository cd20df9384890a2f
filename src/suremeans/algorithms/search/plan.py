"""Which stages a search has, and what each may spend. This depends on nothing but its arguments."""

import math
from typing import NamedTuple

from suremeans.algorithms.search.levels import Level
from suremeans.backends.protocol import Timings

MOST_BRED_VALUES = 1 << 21  # in rows that are copied for tries
MOST_NARROW = 16  # columns, up to which rows are always taken to be compressible

# Tries may take a time that nobody notices, which grows with the problem up to a cap.
_LEAST_TIME, _TIME_PER_CENTER, _SWEEPS = 3e6, 2.5e5, 250
_CAP, _CAP_PER_CENTER, _MOST_CENTERS = 2.5e7, 6e5, 100
_BRIEF_TIME = 1e7  # that even the lowest level spends if it must
_FEWEST_SWEEPS, _ENOUGH_SWEEPS, _PLENTY_OF_SWEEPS = 60, 150, 300  # for one generation, and for several
_ON_CELLS = 0.6  # of the time for tries, if some of it is for the rows
_LEAST_CELLS, _LEAST_PER_CENTER, _FINE_PER_CENTER = 64, 4, 12
_ROWS_PER_CELL = 3  # at least, or cells save too little


class Problem(NamedTuple):
    n: int
    d: int
    k: int
    is_sparse: bool
    is_compressible: bool  # whether small cells lose little of the rows
    timings: Timings


class Plan(NamedTuple):
    """The stages, in order. Times are in nanoseconds, and zero leaves a stage out."""

    stand_ins: int = 0  # how many cells or drawn rows stand in for all
    on_stand_ins: float = 0  # for tries on those
    on_rows: float = 0  # for tries on the rows
    has_rough_steps: bool = False


def cell_count(k: int, d: int, level: Level) -> int:
    """The most that are worth having."""
    return max(int(max(k, 12) * 17 * math.sqrt(min(d, 24)) * level.cells), _LEAST_PER_CENTER * k)


def plan(problem: Problem, level: Level, share: float) -> Plan:
    """`share` is the part of the level's time that is wanted."""
    n, d, k, is_sparse, is_compressible, timings = problem
    sweep, factor = n * timings.visit, level.breeding * share
    unnoticed = min(
        _LEAST_TIME + _TIME_PER_CENTER * k + _SWEEPS * sweep,
        _CAP + _CAP_PER_CENTER * min(k, _MOST_CENTERS),
    )
    time = factor * max(unnoticed, timings.whole_step)
    most_time, can_copy = max(time, _BRIEF_TIME), n * d <= MOST_BRED_VALUES

    least = max(_LEAST_PER_CENTER * k, _LEAST_CELLS)
    affordable = _ON_CELLS * time / (_PLENTY_OF_SWEEPS * timings.visit)
    cells = max(int(min(affordable, cell_count(k, d, level), MOST_BRED_VALUES / d)), least)
    has_cells = not is_sparse and n >= _ROWS_PER_CELL * cells and cells * d <= MOST_BRED_VALUES
    is_quick = not has_cells or not is_compressible or _PLENTY_OF_SWEEPS * sweep < _BRIEF_TIME
    if can_copy and is_quick and most_time >= sweep * (_ENOUGH_SWEEPS if has_cells else _FEWEST_SWEEPS):
        return Plan(on_rows=time)

    if not is_compressible:  # a sample settles only the coarse structure, which is soon done
        time = min(time, factor * (_BRIEF_TIME + timings.whole_step))
    if not has_cells or time < _FEWEST_SWEEPS * cells * timings.visit:
        return Plan(has_rough_steps=True)
    if can_copy and most_time * (1 - _ON_CELLS) >= _FEWEST_SWEEPS * sweep / 2:
        return Plan(cells, _ON_CELLS * time, (1 - _ON_CELLS) * most_time)
    is_fine = is_compressible and cells >= _FINE_PER_CENTER * k
    return Plan(cells, time, has_rough_steps=not is_fine)
