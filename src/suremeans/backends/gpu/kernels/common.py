"""What several kernels share: finding their work, and reading the caller's rows."""

from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

IS_INTERPRETED: bool = triton.knobs.runtime.interpret
INFINITY = constexpr(float("inf"))


def _interpreted_loop(*bounds: Any, **options: Any) -> range:
    """Triton 3.6 makes an int of a bound in a way that NumPy 2.4 refuses."""
    return range(*(b.handle.data.item() if isinstance(b, tensor) else b for b in bounds))


loop = _interpreted_loop if IS_INTERPRETED else tl.range


@triton.jit
def own_places(count: tensor, ROWS: constexpr) -> tuple[tensor, tensor]:
    """This program's problem, and its places among `count` in each problem. Some may lie beyond."""
    tiles = (count + ROWS - 1) // ROWS
    program = tl.program_id(0)
    return (program // tiles).to(tl.int64), program % tiles * ROWS + tl.arange(0, ROWS)


@triton.jit
def piece_of(
    piece: tensor, Keys: tensor, Starts: tensor, groups: tensor, SIZE: constexpr
) -> tuple[tensor, tensor, tensor]:
    """The group, start and stop of a numbered piece of a sorted list. Some pieces are empty.

    Each group is cut into pieces of SIZE. The groups' first pieces come first. After them comes one
    for each SIZE places of the list, since at most one later piece can start among those.
    """
    place = (piece - groups).to(tl.int64) * SIZE
    is_later = (place >= 0) & (place < tl.load(Starts + groups))
    group = tl.where(piece < groups, piece, tl.load(Keys + place, is_later, 0).to(tl.int32))
    first, last = tl.load(Starts + group), tl.load(Starts + group + 1)
    start = tl.where(is_later, first + (place - first + SIZE - 1) // SIZE * SIZE, first)
    exists = (piece < groups) | (start > first)
    return group, start, tl.where(exists, tl.minimum(start + SIZE, last), start)


@triton.jit
def read(
    X: tensor, Factors: tensor, rows: tensor, columns: tensor, d: tensor, is_row: tensor
) -> tensor:
    """Values in float64, and zeros where there are none. `Factors` give the rows length one."""
    x = tl.load(X + rows * d + columns, is_row & (columns < d), 0.0)
    if x.dtype != tl.float64:
        x = x.to(tl.float32)
    if Factors is not None:
        # A plain product would be fused with the next sum, and not rounded as `Rows.take` does.
        x = tl.fma(x.to(tl.float64), tl.load(Factors + rows, is_row, 0.0), 0.0).to(x.dtype)
    return x.to(tl.float64)
