"""Finds the numbers that stand for a missing value, such as -999.

A code has the look of one, and lies where no measurement of its column could: far beyond all the
others, or alone below zero. A cap has other values close to it, so it is not taken for a code.
"""

import collections
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from suremeans.inputs.tables.features import as_stored
from suremeans.inputs.tables.statistics import Statistics

_NINES = [float("9" * n + end) for n in range(2, 13) for end in ("", ".9", ".99")]
_LIMITS = [2**15 - 1, 2**31 - 1, 1e20, 1e30, 9.969209968386869e36, 3.4028235e38]  # of file formats
_NEAR_NINES = [10**n - less for n in range(2, 10) for less in (2, 3, 4)]
_REPEATS = [int(digit * n) for digit in "5678" for n in range(2, 10)] + [222222222, 333333333]
_ROUND = [digit * 10**n for digit in range(1, 10) for n in range(2, 5)]
# Few measurements are spelled like the first kind. The second kind needs more evidence.
_PLAIN = {s * code for code in _NINES + _LIMITS for s in (1, -1)} | {-(2**15), -(2**31), -999.25}
_POSSIBLE = {s * code for code in _NEAR_NINES + _REPEATS for s in (1, -1)} | {2**16 - 1}
_POSSIBLE |= {-code for code in (*_ROUND, 1, 7, 8, 9, 9.9, 9.99)}
_CODES = {stored: float(code) for code in _PLAIN | _POSSIBLE for stored in as_stored([code])}
_FEWEST_OTHERS = 5
_FAR = 10  # a distance at which one cell is evidence enough
_LEAST_REACH = 50  # stands in for the spread of a column that has none


@dataclass(frozen=True)
class _Others:
    """The values of a column that do not look like codes."""

    low: float
    high: float
    mean: float
    are_prices: bool  # most end in 9, as 19 and 4.99 do
    are_round: bool  # most are multiples of 50, or several are like -200 and -500

    def resemble(self, code: float) -> bool:
        return self.are_prices if code > 0 else self.are_round and -code in _ROUND

    def distance(self, code: float) -> float:
        """From the nearest of them, in units of how far that one is from their mean."""
        edge = min(max(code, self.low), self.high)
        is_next = abs(code - edge) < abs(code) / 3  # as the year 99 is to 95
        if is_next or code == -1 or self.resemble(code):
            return 0.0
        return abs(code - edge) / (abs(edge - self.mean) or _LEAST_REACH)

    def forbid(self, code: float) -> bool:
        """Whether its sign sets it apart. -1 next to 0 is a step on a scale."""
        is_step = code == -1 and (self.low < 1 or self.high <= 2)
        return code < 0 <= self.low < self.high and not (is_step or self.resemble(code))


def find_codes(
    columns: Mapping[str, Callable[[], Statistics]], real: Collection[float]
) -> dict[str, list[float]]:
    """Those of each column that has any, other than the `real` values.

    A code that one column shows holds for every column that it cannot belong to, in later rows too.
    """
    surveys = {name: _survey(of()) for name, of in columns.items() if _may_end_in_code(of())}
    found = {name: _shown(*survey) - set(real) for name, survey in surveys.items()}
    if shown := {code for codes in found.values() for code in codes if abs(code) >= 99}:
        for name, of in columns.items():
            if others := (surveys.get(name) or _survey(of()))[0]:
                apart = {c for c in shown if others.forbid(c) or others.distance(c) > _FAR}
                found[name] = found.get(name, set()) | apart
    return {name: sorted(codes) for name, codes in found.items() if codes}


def _may_end_in_code(known: Statistics) -> bool:
    """A glance at the first rows clears most columns that merely end in 99 or -1."""
    if not (ends := [end.item() for end in known.extent if end.item() in _CODES]):
        return False
    first = _survey(Statistics(next(known.runs())[0][:1000]))[0]
    if first is None or first.low == first.high:
        return True
    return any(first.forbid(end) or first.distance(end) for end in ends)


def _survey(known: Statistics) -> tuple[_Others | None, collections.Counter[float]]:
    """The other values, if there are enough to judge by, and the count of each possible code."""
    counts: collections.Counter[float] = collections.Counter()
    low, high, total, n, prices, fifties = np.inf, -np.inf, 0.0, 0, 0, 0
    for values, _ in known.runs():
        is_code = np.isin(values, list(_CODES))
        for code, count in zip(*np.unique(values[is_code], return_counts=True), strict=True):
            counts[_CODES[code]] += int(count)
        others = values[~is_code]
        low, high = float(others.min(initial=low)), float(others.max(initial=high))
        total, n = total + (others / known.count).sum(), n + len(others)  # cannot overflow
        prices += int(np.count_nonzero((others % 10 == 9) | (others % 1 > 0.945)))
        fifties += int(np.count_nonzero((others % 50 == 0) & (others != 0)))
    if n < _FEWEST_OTHERS:
        return None, counts
    mean = total * (known.count / n) if low < high else low
    are_round = 2 * fifties > n or sum(-code in _ROUND for code in counts) > 1
    return _Others(float(low), float(high), float(mean), 2 * prices > n, are_round), counts


def _shown(others: _Others | None, counts: collections.Counter[float]) -> set[float]:
    if others is None:
        return set()

    def is_apart(code: float) -> bool:
        is_likely = code in _PLAIN or (counts[code] >= 5 and code != -100)  # a floor of percentages
        return others.forbid(code) or others.distance(code) > (2 if is_likely else 5)

    apart = list(filter(is_apart, counts))
    if sum(counts[code] for code in apart) > 1:
        return set(apart)
    return {c for c in apart if c in _PLAIN and (others.forbid(c) or others.distance(c) > _FAR)}
