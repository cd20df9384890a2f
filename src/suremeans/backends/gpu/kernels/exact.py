"""Distances from direct differences in float64, which decide every label that is in doubt."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .coding import DOUBTFUL, NOTES, OVERFLOWED, TIED
from .common import INFINITY, loop, own_places, read
from .screen import WORD

_NO_CENTER = constexpr(2**30)


@triton.jit
def _compare(
    X: tensor, Factors: tensor, Centers: tensor, rows: tensor, rivals: tensor, holders: tensor,
    is_row: tensor, d: tensor, scale: tensor, COLUMNS: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """By how much rival a is nearer to row x than holder b, and how much rounding could explain.

    That is |x-b|² - |x-a|² = (a-b)·((x-a) + (x-b)), in which the shared terms cancel first.
    """
    lead = tl.zeros((rows.shape[0], COLUMNS), tl.float64)
    magnitude, is_row = tl.zeros_like(lead), is_row[:, None]
    for start in loop(0, d, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        x = read(X, Factors, rows[:, None], columns, d, is_row)
        a = read(Centers, None, rivals[:, None], columns, d, is_row)
        b = read(Centers, None, holders[:, None], columns, d, is_row)
        apart, to_a, to_b = (a - b) * scale, (x - a) * scale, (x - b) * scale
        lead += apart * (to_a + to_b)
        magnitude += tl.abs(apart) * (tl.abs(to_a) + tl.abs(to_b))
    return tl.sum(lead, 1), tl.sum(magnitude, 1) * (d + 8) * 2.0**-52


@triton.jit
def _pop_first(marks: tensor, at: tensor) -> tuple[tensor, tensor]:
    """The first marked centre of each line, and the marks without it."""
    lowest = marks & -marks
    bit = (lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 0xFF) - 127  # its exponent
    centers = tl.where(marks != 0, at * WORD + bit, _NO_CENTER)
    first = tl.min(centers, 1)
    return first, tl.where(centers == first[:, None], marks ^ lowest, marks)


@triton.jit(do_not_specialize=["n", "k", "skipped", "room", "words", "lanes"])
def settle(
    X: tensor, Factors: tensor, Centers: tensor, Scales: tensor, Notes: tensor, Doubtful: tensor,
    Marks: tensor, Labels: tensor, n: tensor, d: tensor, k: tensor, skipped: tensor, room: tensor,
    words: tensor, lanes: tensor, ROWS: constexpr, COLUMNS: constexpr, WORDS: constexpr,
) -> None:  # fmt: skip
    """Give each marked row its nearest candidate, the first on a tie, `lanes` rows at a time."""
    problem, own = own_places(lanes, ROWS)
    notes, scale = Notes + problem * NOTES, tl.load(Scales + problem)
    count = tl.minimum(room, tl.load(notes + DOUBTFUL) - skipped)
    for done in loop(0, count - tl.min(own), lanes):
        places = done + own
        is_listed = places < count
        rows = problem * n + tl.load(Doubtful + problem * n + skipped + places, is_listed, 0)
        lines = Marks + (problem * room + places) * words
        holders = tl.full((ROWS,), _NO_CENTER, tl.int32)
        is_tied, has_overflowed = holders < 0, holders < 0
        for start in loop(0, words, WORDS):
            at = start + tl.arange(0, WORDS)[None, :]
            marks = tl.load(lines[:, None] + at, is_listed[:, None] & (at < words), 0)
            rivals, marks = _pop_first(marks, at)
            while tl.min(rivals) < _NO_CENTER:
                is_contested = (rivals < _NO_CENTER) & (holders < _NO_CENTER)
                wins = rivals < holders
                if tl.max(is_contested.to(tl.int32)) > 0:
                    lead, rounding = _compare(
                        X, Factors, Centers, rows, problem * k + rivals, problem * k + holders,
                        is_contested, d, scale, COLUMNS,
                    )  # fmt: skip
                    wins |= lead > rounding
                    is_tied |= is_contested & (tl.abs(lead) <= rounding)
                    has_overflowed |= ~(rounding < INFINITY)
                holders = tl.where(wins, rivals, holders)
                rivals, marks = _pop_first(marks, at)
        tl.store(Labels + rows, holders, holders < _NO_CENTER)
        tl.store(notes + TIED + 0 * own, 1, is_tied)
        tl.store(notes + OVERFLOWED + 0 * own, 1, has_overflowed)


@triton.jit(do_not_specialize=["count", "n", "k"])
def measure(
    X: tensor, Factors: tensor, Ids: tensor, Centers: tensor, Labels: tensor, Squared: tensor,
    count: tensor, n: tensor, d: tensor, k: tensor, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """The squared distance from each row, or each that `Ids` lists, to its labelled centre.

    It is zero only if the two are equal.
    """
    problem, places = own_places(count, ROWS)
    slots, is_row = problem * count + places, places < count
    rows = slots if Ids is None else problem * n + tl.load(Ids + slots, is_row, 0)
    centers = problem * k + tl.load(Labels + slots, is_row, 0)
    squares = tl.zeros((ROWS, COLUMNS), tl.float64)
    for start in loop(0, d, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        x = read(X, Factors, rows[:, None], columns, d, is_row[:, None])
        gaps = x - read(Centers, None, centers[:, None], columns, d, is_row[:, None])
        least = tl.where(gaps == 0, 0.0, tl.full((1, 1), 1e-300, tl.float64))
        squares += tl.maximum(gaps * gaps, least)
    tl.store(Squared + slots, tl.sum(squares, 1), is_row)
