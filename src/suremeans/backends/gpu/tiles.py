"""The shapes in which kernels take their work. `benchmarks/gpu.py` times the alternatives."""

import functools
from typing import Any, NamedTuple

import triton

from .kernels.common import IS_INTERPRETED
from .kernels.scores import CHUNK

MOST_COLUMNS = 1 << 16  # beyond which the screen's bound no longer holds
MOST_TILE_CENTERS = 256
_HELD_WIDTHS = 16, 32, 64, 96, 128, 192, 256
HOPPER = 9  # the major compute capability of an H100

Options = dict[str, Any]


class Tile(NamedTuple):
    rows: int
    centers: int
    warps: int
    stages: int  # of loads that are in flight
    by_grid: bool = False  # see `least_by_grid`
    flatten: bool = False  # whether loads for the next centres start during the last chunks


_UNTRUSTED_TILE = Tile(32, 32, 8, 1)  # for the ordinary units
_BUILD = {"enable_fp_fusion": True}  # whose default changes between releases of Triton
BY_PAIRS: Options = {"ROWS": 128, **_BUILD}  # of centres to swap


def cdiv(total: int, size: int) -> int:
    """Triton's own takes microseconds, which add up over a step."""
    return -(-total // size)


def coded_width(d: int) -> int:
    return next((width for width in _HELD_WIDTHS if width >= d), d + -d % CHUNK.value)


def screen_tile(width: int, k: int, generation: int) -> Tile:
    """For a pass over all centres."""
    if k <= 64:
        return short_tile(width)._replace(centers=64)
    if width <= 128:  # two programs share a multiprocessor, so one multiplies as the other compares
        return Tile(128, 64, 4 if generation == HOPPER else 8, 3, by_grid=True)
    if generation == HOPPER:
        is_held = width <= _HELD_WIDTHS[-1]
        return Tile(128, 64, 8, 3, by_grid=True) if is_held else Tile(256, 128, 8, 4, flatten=True)
    return short_tile(width)


def short_tile(width: int) -> Tile:
    """For a few rows, or a few hundred centres."""
    if width > _HELD_WIDTHS[-1]:
        return Tile(128, 128, 8, 3)
    return Tile(128, 64, 8, 2) if width <= 128 else Tile(64, 64, 4, 2)


@functools.cache
def scoring(tile: Tile, width: int, is_trusted: bool = True) -> Options:
    """What every kernel that calls `partial_scores` is told."""
    tile = tile if is_trusted else _UNTRUSTED_TILE
    is_held = is_trusted and width <= _HELD_WIDTHS[-1]
    head = 1 << width.bit_length() - 1 if is_held else 0
    return {
        "WIDTH": width,
        "HEAD": head,
        "TAIL": width - head if is_held else 0,
        "ROWS": tile.rows * (8 if IS_INTERPRETED else 1),
        "CENTERS": tile.centers,
        "TRUSTED": is_trusted,
        "num_warps": tile.warps,
        "num_stages": tile.stages,
        **_BUILD,
    }


@functools.cache
def by_rows(columns: int, values: int = 2048) -> Options:
    """Rows by columns, with about this many values. The interpreter is quicker with more."""
    chunk = min(triton.next_power_of_2(columns), 128)
    rows = min(values // chunk, 128)
    return {"ROWS": 1024 if IS_INTERPRETED else rows, "COLUMNS": chunk, **_BUILD}


@functools.cache
def settling(columns: int, words: int) -> Options:
    """Rows by columns, and by words of marks."""
    tile = by_rows(max(columns, 16), 1024 if columns > 32 else 512)
    return {**tile, "WORDS": 4 if words <= 4 else 32 if words <= 64 or columns <= 64 else 128}


@functools.cache
def by_coded_rows(width: int) -> Options:
    """The same for codes, whose chunks must fill their width."""
    return {"WIDTH": width, **by_rows(width & -width)}


@functools.cache
def by_pieces(columns: int, rows: int) -> Options:
    """Pieces by rows by columns."""
    chunk = by_rows(columns)["COLUMNS"]
    if IS_INTERPRETED:
        return {"PIECES": 32, "ROWS": 4 * rows, "COLUMNS": chunk}
    rows *= 128 // max(chunk, 32)
    return {"PIECES": 1, "ROWS": rows, "COLUMNS": chunk, "num_warps": 2, **_BUILD}
