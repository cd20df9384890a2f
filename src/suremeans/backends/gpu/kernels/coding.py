"""Rounding rows and centres to float16, and measuring what that loses."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .common import own_places, read
from .launching import Launcher

LARGEST, LEAST_NORMAL = constexpr(60000.0), constexpr(2.0**-14)
SURELY_FITS = constexpr(2.0**15)  # a length below which no value is cut down to LARGEST

# Each problem has a line of int32 notes on a pass. The last two hold the bits of a float32.
DOUBTFUL, TIED, LONGEST, ROUGHNESS = map(constexpr, range(4))
NOTES = constexpr(4)


@triton.jit
def _half(values: tensor) -> tensor:
    """Tensor cores may round a subnormal's products more coarsely, so there are none."""
    values = tl.minimum(tl.maximum(values, -LARGEST), LARGEST)
    return tl.where(tl.abs(values) < LEAST_NORMAL, 0.0, values).to(tl.float16)


@triton.jit
def flushed_length(WIDTH: constexpr) -> tensor:
    """The most that a vector can lose by its subnormals."""
    return tl.sqrt(tl.full((), WIDTH, tl.float32)) * (1.01 * LEAST_NORMAL)


@Launcher
@triton.jit(do_not_specialize=["n"])
def encode(
    X: tensor, Factors: tensor, Origins: tensor, Scales: tensor,
    Codes: tensor, Halves: tensor, Errors: tensor, Notes: tensor, n: tensor, d: tensor,
    WIDTH: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """Write (x - origin)·scale in float16, and half its squared length: NaN if x is not finite.

    Rows get `Errors`, each a bound on the length of what was lost. Centres get `Notes`: the longest
    of them, and the greatest loss as a share of a length.
    """
    problem, places = own_places(n, ROWS)
    rows, is_row = problem * n + places, places < n
    scale = tl.load(Scales + problem)
    squares, losses = tl.zeros((ROWS, COLUMNS), tl.float64), tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, WIDTH, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        x = read(X, Factors, rows[:, None], columns, d, is_row[:, None])
        origin = tl.load(Origins + problem * d + columns, columns < d, 0.0)
        wanted = ((x - origin) * scale).to(tl.float32)
        code = _half(wanted)
        tl.store(Codes + rows[:, None] * WIDTH + columns, code, is_row[:, None])
        got = code.to(tl.float32)
        squares += (got * got).to(tl.float64) + (x - x)
        losses += (wanted - got) * (wanted - got)
    square = tl.sum(squares, 1).to(tl.float32)
    tl.store(Halves + rows, square / 2, is_row)
    length = tl.sqrt(square)
    # The margins are for the rounding to float32, and for a loss whose square underflows.
    error = 1.01 * tl.sqrt(tl.sum(losses, 1)) + 2.0**-22 * length + 1e-15
    if Errors is not None:
        tl.store(Errors + rows, error, is_row)
    else:
        share = tl.maximum(error - flushed_length(WIDTH), 0.0) / tl.maximum(length, 1e-10)
        roughness = tl.max(tl.where(is_row & (length < SURELY_FITS), share, 0.0))
        longest = tl.max(tl.where(is_row, length, 0.0))
        # Floats that are not negative are in the order of their bits.
        notes = Notes + problem * NOTES
        tl.atomic_max(notes + LONGEST, longest.to(tl.int32, bitcast=True), sem="relaxed")
        tl.atomic_max(notes + ROUGHNESS, roughness.to(tl.int32, bitcast=True), sem="relaxed")


@Launcher
@triton.jit(do_not_specialize=["count"])
def recode(
    Means: tensor, Order: tensor, Codes: tensor, Halves: tensor, count: tensor,
    WIDTH: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """The same in this order, for means of codes, which need no shift, scale or bound."""
    _, places = own_places(count, ROWS)
    places, is_row = places.to(tl.int64)[:, None], places < count
    rows = tl.load(Order + places, is_row[:, None], 0)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, WIDTH, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        code = _half(tl.load(Means + rows * WIDTH + columns))
        tl.store(Codes + places * WIDTH + columns, code, is_row[:, None])
        squares += code.to(tl.float32) * code.to(tl.float32)
    tl.store(Halves + places, tl.sum(squares, 1)[:, None] / 2, is_row[:, None])
