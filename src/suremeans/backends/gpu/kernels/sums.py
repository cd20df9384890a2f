"""The weighted means of groups of rows, summed in a fixed order.

Rows are sorted by group, and summed in pieces, which are then added in turn. What is summed is the
difference from the group's first row, so an offset costs no digits, and equal rows have themselves
as their mean.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .common import loop, piece_of, read
from .launching import Launcher

PIECE = constexpr(512)  # rows


@triton.jit
def _read_as(
    Sums: tensor, X: tensor, Factors: tensor, rows: tensor, columns: tensor, d: tensor,
    is_row: tensor,
) -> tensor:  # fmt: skip
    """Codes are summed in float32, and the caller's rows in float64."""
    if Sums.dtype.element_ty == tl.float32:
        x = tl.load(X + rows * d + columns, is_row & (columns < d), 0.0).to(tl.float32)
    else:
        x = read(X, Factors, rows, columns, d, is_row)
    return x


@Launcher
@triton.jit(do_not_specialize=["groups"])
def sum_pieces(
    X: tensor, Factors: tensor, Weights: tensor, Keys: tensor, Order: tensor, Starts: tensor,
    Sums: tensor, Masses: tensor, groups: tensor, d: tensor,
    PIECES: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """Tiles are pieces by rows by columns."""
    pieces = tl.program_id(0) * PIECES + tl.arange(0, PIECES)
    group, start, stop = piece_of(pieces, Keys, Starts, groups, PIECE)
    exists, lanes = start < stop, tl.arange(0, ROWS)[None, :]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    anchors = tl.load(Order + tl.load(Starts + group), exists, 0)[:, None, None]
    anchor = _read_as(Sums, X, Factors, anchors, columns[None, None, :], d, exists[:, None, None])
    sums = tl.zeros((PIECES, ROWS, COLUMNS), Sums.dtype.element_ty)
    masses = tl.zeros((PIECES, ROWS), Sums.dtype.element_ty)
    for done in loop(0, tl.max(stop - start).to(tl.int32), ROWS):
        places = start[:, None] + done + lanes
        is_row = places < stop[:, None]
        rows = tl.load(Order + places, is_row, 0)
        weights = is_row if Weights is None else tl.load(Weights + rows, is_row, 0.0)
        weights = weights.to(sums.dtype)
        x = _read_as(
            Sums, X, Factors, rows[:, :, None], columns[None, None, :], d, is_row[:, :, None]
        )
        sums += (x - anchor) * weights[:, :, None]
        masses += weights
    lines = Sums + pieces.to(tl.int64)[:, None] * d + columns[None, :]
    tl.store(lines, tl.sum(sums, 1), exists[:, None] & (columns < d)[None, :])
    tl.store(Masses + pieces, tl.sum(masses, 1), exists)


@Launcher
@triton.jit(do_not_specialize=["groups"])
def take_means(
    X: tensor, Factors: tensor, Order: tensor, Starts: tensor, Sums: tensor, Masses: tensor,
    Centers: tensor, Means: tensor, Totals: tensor, groups: tensor, d: tensor,
    PIECES: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """Write each group's weight and mean. An empty one keeps its centre."""
    group = tl.program_id(0) * PIECES + tl.arange(0, PIECES).to(tl.int64)
    is_group, lanes = group < groups, tl.arange(0, ROWS)[None, :]
    start, stop = tl.load(Starts + group, is_group, 0), tl.load(Starts + group + 1, is_group, 0)
    counts = ((stop - start + PIECE - 1) // PIECE).to(tl.int32)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    sums = tl.zeros((PIECES, ROWS, COLUMNS), Sums.dtype.element_ty)
    masses = tl.zeros((PIECES, ROWS), Sums.dtype.element_ty)
    for done in loop(0, tl.max(counts), ROWS):
        ranks = done + lanes
        exists = ranks < counts[:, None]
        pieces = tl.where(ranks == 0, group[:, None], groups + start[:, None] // PIECE + ranks)
        lines = Sums + pieces[:, :, None] * d + columns[:, None, :]
        sums += tl.load(lines, exists[:, :, None] & (columns < d)[:, None, :], 0.0)
        masses += tl.load(Masses + pieces, exists, 0.0)
    total, is_filled = tl.sum(masses, 1), (counts > 0)[:, None]
    anchors = tl.load(Order + start[:, None], is_filled, 0)
    means = _read_as(Sums, X, Factors, anchors, columns, d, is_filled)
    means += tl.sum(sums, 1) / total[:, None]
    places, is_value = group[:, None] * d + columns, is_group[:, None] & (columns < d)
    kept = tl.load(Centers + places, is_value & ~is_filled, 0.0)
    tl.store(Means + places, tl.where(is_filled, means.to(kept.dtype), kept), is_value)
    tl.store(Totals + group, total, is_group)
