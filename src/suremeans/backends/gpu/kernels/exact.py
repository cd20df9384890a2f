"""Distances from direct differences in float64, which decide every label that is in doubt."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .coding import DOUBTFUL, NOTES, TIED
from .common import INFINITY, loop, own_places, read
from .launching import Launcher
from .screen import WORD

_NO_CENTER = constexpr(2**30)


@triton.jit
def _differences(
    X: tensor, Factors: tensor, Centers: tensor, rows: tensor, rivals: tensor, holders: tensor,
    is_row: tensor, columns: tensor, d: tensor, shrink: tensor,
) -> tuple[tensor, tensor, tensor]:  # fmt: skip
    """a - b, x - a and x - b, for row x, rival a and holder b. They are zero where a equals b."""
    x = read(X, Factors, rows[:, None], columns, d, is_row[:, None]) * shrink
    a = read(Centers, None, rivals[:, None], columns, d, is_row[:, None]) * shrink
    b = read(Centers, None, holders[:, None], columns, d, is_row[:, None]) * shrink
    x = tl.where(a == b, a, x)
    return a - b, x - a, x - b


@triton.jit
def _normaliser(sizes: tensor) -> tensor:
    """For each line, a power of two that brings its greatest size to about one."""
    exponents = tl.max(sizes, 1)[:, None].to(tl.int64, bitcast=True) >> 52
    return (tl.maximum(2046 - exponents, 1) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _compare(
    X: tensor, Factors: tensor, Centers: tensor, rows: tensor, rivals: tensor, holders: tensor,
    is_row: tensor, d: tensor, COLUMNS: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """By how much rival a is nearer to row x than holder b, and how much rounding could explain.

    That is |x-b|² - |x-a|² = (a-b)·((x-a) + (x-b)), in which the shared terms cancel first.
    """
    lead, lanes = tl.zeros((rows.shape[0], COLUMNS), tl.float64), tl.arange(0, COLUMNS)[None, :]
    shrink, apart_scale, toward_scale = 1.0, 1.0, 1.0
    if X.dtype.element_ty == tl.float64 or Centers.dtype.element_ty == tl.float64:
        # Products of such values may overflow or underflow, and so may the differences themselves.
        widest, furthest = lead, lead
        for start in loop(0, d, COLUMNS):
            apart, to_a, to_b = _differences(
                X, Factors, Centers, rows, rivals, holders, is_row, start + lanes, d, 1.0
            )
            widest = tl.maximum(widest, tl.abs(apart))
            furthest = tl.maximum(furthest, tl.abs(to_a) + tl.abs(to_b))
        shrink = tl.where(tl.max(furthest, 1) < INFINITY, 1.0, 0.25)[:, None]
        apart_scale, toward_scale = _normaliser(widest), _normaliser(furthest)
    magnitude = lead
    for start in loop(0, d, COLUMNS):
        apart, to_a, to_b = _differences(
            X, Factors, Centers, rows, rivals, holders, is_row, start + lanes, d, shrink
        )
        apart, to_a, to_b = apart * apart_scale, to_a * toward_scale, to_b * toward_scale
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


@Launcher
@triton.jit(do_not_specialize=["n", "k", "skipped", "room", "words", "lanes"])
def settle(
    X: tensor, Factors: tensor, Centers: tensor, Notes: tensor, Doubtful: tensor,
    Marks: tensor, Labels: tensor, n: tensor, d: tensor, k: tensor, skipped: tensor, room: tensor,
    words: tensor, lanes: tensor, ROWS: constexpr, COLUMNS: constexpr, WORDS: constexpr,
) -> None:  # fmt: skip
    """Give each marked row its nearest candidate, the first on a tie, `lanes` rows at a time."""
    problem, own = own_places(lanes, ROWS)
    notes = Notes + problem * NOTES
    count = tl.minimum(room, tl.load(notes + DOUBTFUL) - skipped)
    for done in loop(0, count - tl.min(own), lanes):
        places = done + own
        is_listed = places < count
        rows = problem * n + tl.load(Doubtful + problem * n + skipped + places, is_listed, 0)
        lines = Marks + (problem * room + places) * words
        holders = tl.full((ROWS,), _NO_CENTER, tl.int32)
        is_tied = holders < 0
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
                        is_contested, d, COLUMNS,
                    )  # fmt: skip
                    wins |= lead > rounding
                    is_tied |= is_contested & (tl.abs(lead) <= rounding)
                holders = tl.where(wins, rivals, holders)
                rivals, marks = _pop_first(marks, at)
        tl.store(Labels + rows, holders, holders < _NO_CENTER)
        tl.store(notes + TIED + 0 * own, 1, is_tied)


@Launcher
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
