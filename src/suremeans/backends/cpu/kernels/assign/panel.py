"""Panels of rows, and what the screens that score them share.

A panel is PANEL rows, transposed so that each has a vector lane and one instruction serves all.
A screen (`direct`, `quantized` or `sparse`) estimates their squared distances cheaply:

- `load` puts the rows in the panel and returns each one's slack, a bound on its rounding error.
- `scores` writes and yields a line of estimates, none negative, for each centre in a list.
- `underestimate` says how far below the squared distance a score may be, apart from the slack.

With `widen` just above one, and true distances multiplied by `scale`, every screen promises

    sqrt(score) / widen - slack  <=  distance  <=  sqrt(score + underestimate) * widen + slack.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler import vector as v
from ..compiler.scratch import Copies, aligned, copies_of
from ..compiler.target import TARGET
from ..compiler.vector import Array, Cell, Value

Scores = Iterator[tuple[Value, Value]]  # each with its position in the list

PANEL = TARGET.panel
FLOAT32_EPSILON = 2.0**-23
LONGEST_SQUARED = 1e36  # of a vector whose float32 scores cannot overflow
ROUND_UP, ROUND_DOWN = 1 + 2.0**-22, 1 - 2.0**-22  # cover a float32 rounding or two
LEAST_SLACK = 2.0**-45  # covers float32 underflow


class Panel(NamedTuple):
    """One thread's scratch space. `columns` to `exact` have an entry for each lane in each line."""

    stage: Any  # rows on their way to `columns`
    columns: Any  # a line for each column of the rows
    scores: Any  # a line for each centre that was scored
    bounds: Any  # lines SLACK, UPPER and LOWER
    labels: Any  # lines GUESS, the centre with the least score, and BEST, the true nearest
    exact: Any  # float64 squared distances: lines GUESS, BEST and SECOND
    hits: Any  # a centre, and the mask of lanes for which it is still a candidate
    every: Any  # 0, 1, 2, ...: the list of all centres
    some: Any  # room for a shorter list

    def specialised(self) -> Panel:
        """Tell the compiler the length of a line."""
        lined = ("columns", "scores", "bounds", "labels", "exact")
        arrays = {name: getattr(self, name) for name in lined}
        return self._replace(**{n: a.view(a.kind, a.shape[0], PANEL) for n, a in arrays.items()})


SLACK, UPPER, LOWER = range(3)
GUESS, BEST, SECOND = range(3)


def _new_panel(stage: int, columns: int, k: int, dtype: Any) -> Panel:
    return Panel(
        aligned((stage,), dtype),
        aligned((columns, PANEL), dtype),
        aligned((k, PANEL), dtype),
        np.empty((3, PANEL), np.float32),
        np.empty((2, PANEL), np.int32),
        np.empty((3, PANEL)),
        np.empty((k + 1, 2), np.int64),
        np.arange(k, dtype=np.int32),
        np.empty(k, np.int32),
    )


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.panel = functools.lru_cache(maxsize=2)(_new_panel)
        self.copies = Copies(None)


_scratch = _Scratch()


def thread_panel(stage: int, columns: int, k: int, dtype: Any) -> Panel:
    """The calling thread's panel, with room for at least k centres."""
    return _scratch.panel(stage, columns, max(k, 256), dtype)


def panels_for(panel: Panel, seats: int) -> Copies:
    """For a shared kernel. The calling thread keeps the last ones."""
    if seats == 1:
        return Copies(panel)
    if _scratch.copies.original is not panel or len(_scratch.copies.room) < seats:
        _scratch.copies = copies_of(panel, seats)
    return _scratch.copies


class Incoming(NamedTuple):
    """The rows of one kernel call, where row ids[p] is rows[at[p]], and the panel in hand."""

    rows: Any
    at: Any
    ids: Any
    first: Any  # the position in `ids` of the panel's first row


def in_lane(array: Array, first: Value, lane: Any) -> Value:
    """The entry for one lane of the panel that starts at `first`. Spare lanes repeat the last."""
    return array[v.minimum(first + lane, array.shape[0] - 1)].to(v.I64)


def rows_in_panel(ids: Array, first: Value) -> Value:
    return v.minimum(ids.shape[0] - first, PANEL)


def lanes_in_use(ids: Array, first: Value) -> Value:
    count = rows_in_panel(ids, first).to(v.I32)
    return v.vector_of([v.constant(lane, v.I32) for lane in range(PANEL)]) < count


def scatter(ids: Array, first: Value, copies: Sequence[tuple[Array, Array]]) -> None:
    """For each (line, target), set target[row] to the line's entry in that row's lane."""
    for lane, count in v.sweep(rows_in_panel(ids, first), (8, 1)):
        for offset in range(count):
            row = ids[first + lane + offset]
            for line, target in copies:
                target[row] = line[lane + offset]


class Lookahead:
    """Fetches the next panel's rows from memory, a few at each step of this panel's arithmetic."""

    def __init__(self, rows: Array, at: Array, first: Value, steps: Value) -> None:
        self._rows, self._at, self._next = rows, at, Cell(first + PANEL)
        wide = rows.shape[1] * rows.itemsize >= 64
        self._end = v.where(wide, v.minimum(first + 2 * PANEL, at.shape[0]), 0)
        self._each = (v.constant(PANEL - 1) + steps) // steps

    def step(self) -> None:
        with v.when(self._next.value < self._end):
            stop = v.minimum(self._next.value + self._each, self._end)
            for p in v.loop(self._next.value, stop):
                self._rows.row(self._at[p]).prefetch()
            self._next.value = stop


def transposed(
    rows: Sequence[Array], length: Value, convert: Callable[[Value, Value, int], Value]
) -> Iterator[tuple[Value, Value]]:
    """Yield each column's number and a vector of its value in every row.

    Values first pass through convert(values, first column, columns per row).
    """
    for column, width in v.sweep(length, (4, 1)):
        if width == 1:
            yield column, convert(v.vector_of([row[column] for row in rows]), column, 1)
            continue
        fours = (v.join([row.load(column, 4) for row in rows[offset::4]]) for offset in range(4))
        for offset, values in enumerate(
            transposed_fours(*(convert(values, column, 4) for values in fours))
        ):
            yield column + offset, values


def transposed_fours(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    """A four-by-four transpose within each group of four lanes, where shuffles are cheapest."""
    halves = [(_interleave(a, b, at), _interleave(c, d, at)) for at in [(0, 4, 1, 5), (2, 6, 3, 7)]]
    return [_interleave(*half, at) for half in halves for at in [(0, 1, 4, 5), (2, 3, 6, 7)]]


def _interleave(a: Value, b: Value, pattern: Sequence[int]) -> Value:
    groups = range(0, a.lanes, 4)
    return v.shuffle(
        a, [group + at % 4 + at // 4 * a.lanes for group in groups for at in pattern], b
    )


def fill_columns(
    panel: Panel,
    row_in_lane: Callable[[Value], Array],
    length: Value,
    convert: Callable[[Value, Value, int], Value] = lambda values, column, width: values,
) -> None:
    """Transpose the panel's rows into its columns, a register's worth of rows at a time."""
    for lane in v.loop(0, PANEL, TARGET.lanes):
        rows = [row_in_lane(lane + offset) for offset in range(TARGET.lanes)]
        for column, values in transposed(rows, length, convert):
            panel.columns[column, lane] = values


def stored_scores(panel: Panel, count: Value) -> Scores:
    """Yield the scores from memory. The loop that computes them has no registers for other work."""
    for position in v.loop(0, count):
        yield position, panel.scores.load((position, 0), PANEL)


def centered(values: Value, origin: Value, scale: Value) -> Value:
    """(values - origin) * scale, in the wider of their two types.

    The bounds allow only for rounding that is small beside the result. Rounding a float64 value
    to float32 first would add an error as large as the last digit of the origin.
    """
    kind = v.F64 if v.F64 in (values.kind, origin.kind) else v.F32
    return (values.to(kind) - origin.to(kind)) * scale.to(kind)


def slack_for(squared_length: Value, screen: Any) -> Value:
    """What rounding a row and a centre to float32 can add to their distance or take from it."""
    slack = v.sqrt(squared_length) * (screen.widen * (2 * FLOAT32_EPSILON)) + screen.least_slack
    return v.where(squared_length < LONGEST_SQUARED, slack, math.inf)


def lower_bound(score: Value, slack: Value, screen: Any) -> Value:
    widen: Value = screen.widen
    return v.sqrt(v.minimum(score, 1e38)) * (v.constant(1, v.F32) / widen) - slack


def upper_bound(score: Value, slack: Value, screen: Any) -> Value:
    return v.multiply_add(v.sqrt(score), screen.widen, slack)


def score_limit(squared_distance: Value, slack: Value, screen: Any) -> Value:
    """A centre that scores above this is further away than the given float64 distance."""
    root: Value = ((v.sqrt(squared_distance) * screen.scale).to(slack.kind) + slack) * screen.widen
    return root * root
