"""What each column was like in training, so that `predict` can name one that has gone wrong.

New rows may well be one month, or one shop. So this does not ask whether they are a fair sample. It
looks only for what a broken export does: a column that is empty, stuck, or in other units.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from suremeans.inputs.tables.features import Feature, Vector
from suremeans.util.text import quoted, rounded
from suremeans.util.types import Floats, Integers

MOST_COLUMNS = 4096
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 10, 2048, 1 << 18
_ROW_BYTES = 1 << 18  # allowed for each, since the system maps many pages to read one row of a file
_CHANCE = 1e-3  # that any column of ordinary rows is taken for a dead one
_TAIL, _FACTOR = 0.05, 3  # other units put the usual size this many times beyond a tail
_MANY_VALUES = 20  # a column with fewer may be a year or a branch, and rightly the same throughout
_MOST_NAMED = 5
_WIDE, _FEW_PLACES = 200, 32  # an embedding goes wrong as a whole, so a few of its places tell


def input_width(features: Sequence[Feature]) -> int:
    return sum(f.width if isinstance(f, Vector) else 1 for f in features)


def _input_names(features: Sequence[Feature], places: slice) -> Iterator[str]:
    for f in features:
        if isinstance(f, Vector):
            yield from (f"{f.name or 'x'}[{j}]" for j in range(f.width)[places])
        else:
            yield f.name


def sampled_rows(n: int, width: int, limit: int) -> Integers:
    """The rows that are compared, in order. There are none if they are too few or too wide."""
    if n < _FEWEST_ROWS or width > MOST_COLUMNS:
        return np.empty(0, int)
    size = max(64, min(_MOST_ROWS, _MOST_VALUES // width, limit // _ROW_BYTES))
    return np.arange(n) if n <= size else np.sort(np.random.default_rng(0).choice(n, size, False))


class ColumnSummary(NamedTuple):
    present: int  # cells that have a value
    nonzero: int
    distinct: int
    low: float
    median: float
    high: float
    # Of the magnitudes that are not zero: the lower tail, the median and the upper tail.
    small: float
    usual: float
    large: float


@dataclass(frozen=True, eq=False)
class Baseline:
    """Of `count` rows. `summaries` has a line for each column, with a `ColumnSummary`'s fields."""

    count: int
    summaries: Floats

    @classmethod
    def of(cls, values: Floats) -> Baseline:
        """The values are in the original units, with NaN for a missing cell."""
        columns = np.array(values.T, np.float64, order="C")
        columns.sort()  # NaN goes last
        sizes = np.sort(np.where(columns == 0, np.nan, abs(columns)))
        present, nonzero = ((part == part).sum(axis=1) for part in (columns, sizes))
        distinct = 1 + (columns[:, 1:] > columns[:, :-1]).sum(axis=1)

        def quantiles(ordered: Floats, counts: Integers, *shares: float) -> Floats:
            ranks = np.outer(counts - 1, shares).round().astype(int)
            return np.where(counts[:, None] > 0, np.take_along_axis(ordered, ranks, 1), 0)

        places = quantiles(columns, present, 0, 0.5, 1)
        magnitudes = quantiles(sizes, nonzero, _TAIL, 0.5, 1 - _TAIL)
        return cls(len(values), np.column_stack([present, nonzero, distinct, places, magnitudes]))

    def warnings(self, values: Floats, features: Sequence[Feature]) -> tuple[str, ...]:
        """For the columns of these new rows that have moved."""
        if not len(values):
            return ()
        is_wide = len(features) == 1 and values.shape[1] > _WIDE
        places = slice(None, None, values.shape[1] // _FEW_PLACES if is_wide else 1)
        then, names = Baseline(self.count, self.summaries[places]), _input_names(features, places)
        moves = list(then._moves(Baseline.of(values[:, places]), names))
        more = [f"{len(moves) - _MOST_NAMED:,} more of the columns that were checked have moved."]
        return (*moves[:_MOST_NAMED], *more * (len(moves) > _MOST_NAMED))

    def _moves(self, new: Baseline, names: Iterator[str]) -> Iterator[str]:
        lines = zip(names, self.summaries.tolist(), new.summaries.tolist(), strict=True)
        for name, *pair in lines:
            then, now = (ColumnSummary(*line) for line in pair)
            if how := _move(then, now, self.count, new.count, _CHANCE / len(self.summaries)):
                yield f"Column {quoted(name)} has moved since training: {how}. Check its source."


def _move(
    then: ColumnSummary, now: ColumnSummary, old_count: int, count: int, chance: float
) -> str | None:
    """How the column has moved, in words, if it has. The counts are of the rows checked."""
    checked = f"in all {count:,} rows that were checked"
    if not now.present:
        is_dead = _all_fall_in(then.present, old_count, count) < chance
        return f"it has no usable value {checked}" if is_dead else None
    if not now.nonzero:
        is_dead = _all_fall_in(then.nonzero, then.present, now.present) < chance
        was = f"and was so in {1 - then.nonzero / max(then.present, 1):.0%} of the training rows"
        return f"it is 0 {checked}, {was}" if is_dead else None
    if min(now.nonzero, then.nonzero) < _FEWEST_ROWS:
        return None
    if not then.small / _FACTOR <= now.usual <= then.large * _FACTOR:
        return f"its usual size is {rounded(now.usual)}, against {rounded(then.usual)}"
    margin = then.high / 4 - then.low / 4
    if margin and not then.low - margin <= now.median <= then.high + margin:
        low, median, high = (rounded(x, margin) for x in (then.low, now.median, then.high))
        return f"its median is {median}, and it ran from {low} to {high}"
    if now.distinct == 1 and then.distinct > max(_MANY_VALUES, then.present / 20):
        others = then.distinct - 1  # at least so many training rows had another value
        is_stuck = _all_fall_in(others, then.present, now.present) < chance
        return f"it is {rounded(now.median)} {checked}" if is_stuck else None
    return None


def _all_fall_in(marked: float, old: float, new: float) -> float:
    """The chance that so many marked rows are all among the old ones, if old and new are alike."""

    def log_ways(rows: float) -> float:
        return math.lgamma(rows + 1) - math.lgamma(rows - marked + 1)

    return math.exp(log_ways(old) - log_ways(old + new))
