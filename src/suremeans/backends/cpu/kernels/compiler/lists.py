"""Lists of the lanes that pass a test, built without branches."""

from .vector import I32, Array, Cell, Value, call, table_of

WIDTHS = (8, 1)  # of the vectors that `append` takes
_SET_BITS_FIRST = bytes(
    bit for mask in range(256) for bit in sorted(range(8), key=lambda bit: not mask >> bit & 1)
)


def append(passed: Value, first: Value, out: Array, count: Cell) -> None:
    """Append first + i for each lane i that passed. A whole vector is written, so leave room."""
    mask = passed.mask()
    lanes = table_of(_SET_BITS_FIRST).load(mask * 8, passed.lanes)
    out[count.value] = lanes.to(I32) + first.to(I32)
    count.value += call("llvm.ctpop", mask)
