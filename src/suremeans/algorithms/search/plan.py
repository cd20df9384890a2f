"""Which stages a search has, and what each may spend. This depends on nothing but its arguments.

Times are nanoseconds of a model machine: see `protocol.Timings`.
"""

import math
from enum import Enum
from typing import Literal, NamedTuple

from suremeans.algorithms.search.levels import Level
from suremeans.backends.protocol import Timings

_FEW_VALUES, _MOST_VALUES, _MOST_SCORED_VALUES = 1 << 17, 1 << 21, 5e7  # see `most_copied`
_MOST_SKETCHED = 64  # columns; wider rows are taken to be diffuse, since cells would cost much
_MOST_NARROW = 16  # columns, up to which rows are never taken to be diffuse
_MOST_GROUPED = 16  # centres: half of the coarse cells in a sketch

# Tries may take a time that nobody notices, which grows with the problem up to a cap.
_LEAST_TIME, _TIME_PER_CENTER = 3e6, 2.5e5
_CAP, _CAP_PER_CENTER, _MOST_CENTERS = 2.5e7, 6e5, 100
_BRIEF_TIME = 1e7  # that even the lowest level spends if it must
_FEWEST_SWEEPS, _PLENTY_OF_SWEEPS = 60, 250  # for one generation, and for several
_ON_STAND_INS = 0.55  # of the time for tries, if some of it is for the rows
_SAMPLE_GROWTH, _SAMPLE_TIME = 3, 2  # factors for a sample that no rough steps follow
_LEAST_STAND_INS, _LEAST_PER_CENTER = 64, 4
_FINE_PER_CENTER = 10  # cells, with which Lloyd's steps can finish the work
_MOST_SELECTED = 32  # centres; with more, making the means costs more than it gains
_ROWS_PER_STAND_IN, _ROWS_PER_FINE_CELL = 3, 8  # at least, or too little is saved


class Spread(Enum):
    """How much is lost if the means of cells stand in for the rows."""

    GROUPED = 0  # little, even with a few cells
    COMPRESSIBLE = 1  # little, with many
    DIFFUSE = 2  # much, so drawn rows stand in instead


class Problem(NamedTuple):
    n: int
    d: int
    k: int
    stored: float  # values in a row, which are fewer than d if it is sparse
    spread: Spread
    timings: Timings


class Plan(NamedTuple):
    """The stages, in order. Zero leaves one out."""

    stand_ins: int = 0
    kind: Literal["cells", "sample", "means"] = "cells"  # of the stand-ins
    on_stand_ins: float = 0  # the time for tries on those; with none, they are searched as rows are
    on_rows: float = 0  # the time for tries on the rows
    has_rough_steps: bool = False


def spreads_of(d: int, k: int) -> list[Spread]:
    """Those that a sketch must tell apart."""
    if d > _MOST_SKETCHED:
        return [Spread.DIFFUSE]
    others = [Spread.GROUPED] * (k <= _MOST_GROUPED) + [Spread.DIFFUSE] * (d > _MOST_NARROW)
    return [Spread.COMPRESSIBLE, *others]


def most_stand_ins(k: int, d: int, level: Level) -> int:
    if d > _MOST_SKETCHED:
        return max(
            _LEAST_PER_CENTER * min(k, _MOST_SELECTED),
            _LEAST_STAND_INS,
        )
    worthwhile = max(k, 12) * 17 * math.sqrt(min(d, 24)) * level.cells
    return max(int(worthwhile), _LEAST_PER_CENTER * k, _LEAST_STAND_INS)


def most_copied(stored: float, k: int, level: Level) -> float:
    """The most values in a dense copy for tries, of rows that store so many."""
    affordable = _MOST_SCORED_VALUES * max(level.time, 1) / k
    return min(max(2 * stored, _FEW_VALUES), affordable, _MOST_VALUES)


def plan(problem: Problem, level: Level) -> Plan:
    n, d, k, stored, spread, timings = problem
    sweep, can_copy = n * timings.visit, n * d <= most_copied(n * stored, k, level)
    unnoticed = min(
        _LEAST_TIME + _TIME_PER_CENTER * k + _PLENTY_OF_SWEEPS * sweep,
        _CAP + _CAP_PER_CENTER * min(k, _MOST_CENTERS),
    )
    time = level.time * max(unnoticed, timings.whole_step)
    most_time = max(time, _BRIEF_TIME)

    on_rows = (1 - _ON_STAND_INS) * most_time
    if not can_copy or on_rows < _FEWEST_SWEEPS * sweep / 2:
        on_rows = 0
    time_for_few = time * (_ON_STAND_INS if on_rows else 1)
    if spread == Spread.DIFFUSE and not on_rows:  # they only settle the coarse structure
        time_for_few = min(time, level.time * (_BRIEF_TIME + timings.whole_step / 2))
    few = _with_stand_ins(problem, level, time_for_few)

    if few.stand_ins:  # making them takes a few milliseconds too
        is_direct = _PLENTY_OF_SWEEPS * sweep < _BRIEF_TIME / (3 if spread == Spread.GROUPED else 1)
    else:
        is_direct = _FEWEST_SWEEPS * sweep <= most_time
    if can_copy and is_direct:
        return Plan(on_rows=time)
    if few.on_stand_ins and on_rows:
        if few.kind == "sample":  # which now has the last word on the structure, so it is larger
            size = min(_SAMPLE_GROWTH * few.stand_ins, n // _ROWS_PER_STAND_IN)
            few = few._replace(stand_ins=size, on_stand_ins=_SAMPLE_TIME * few.on_stand_ins)
        return few._replace(on_rows=on_rows, has_rough_steps=False)
    return few


def _with_stand_ins(problem: Problem, level: Level, time: float) -> Plan:
    """A plan without tries on the rows."""
    n, d, k, stored, spread, timings = problem
    least, most = max(_LEAST_PER_CENTER * k, _LEAST_STAND_INS), most_stand_ins(k, d, level)
    affordable = min(int(time / (_PLENTY_OF_SWEEPS * timings.visit)), most)
    if stored < d:  # means of sparse rows would be dense
        return Plan(has_rough_steps=True)
    if spread == Spread.GROUPED:
        few = Plan(least, "cells", time, has_rough_steps=True)
    elif spread == Spread.COMPRESSIBLE:
        is_fine = affordable >= _FINE_PER_CENTER * k
        if not is_fine and n >= _ROWS_PER_FINE_CELL * most:
            return Plan(most, "cells")
        few = Plan(max(affordable, least), "cells", time, has_rough_steps=not is_fine)
    elif affordable >= max(k * d, least):  # or the centres would fit the sample's noise
        few = Plan(affordable, "sample", time, has_rough_steps=True)
    elif k <= _MOST_SELECTED:
        few = Plan(least, "means", time, has_rough_steps=True)
    else:
        return Plan(has_rough_steps=True)
    count = few.stand_ins
    fits = _ROWS_PER_STAND_IN * count <= n and count * d <= _MOST_VALUES
    is_affordable = _FEWEST_SWEEPS * count * timings.visit <= max(time, _BRIEF_TIME / 4)
    return few if fits and is_affordable else Plan(has_rough_steps=True)
