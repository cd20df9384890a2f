"""Copies of chosen rows as floats, out of storage that the other kernels cannot read."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.target import TARGET, WIDENS_FLOAT16
from ..compiler.vector import Array, Value, emitted
from .exact import prefetch_row

_AHEAD = 4  # rows between a prefetch and its use


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_: Any, address: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(address, like), generate


@emitted(bool)
def _copy_four(places: Array, at: Value, like: Array, ids: Array, out: Array) -> Value:
    """Copy the next four columns together if they are adjacent and of out's type. Say if it did."""
    if like.kind != out.kind:
        return v.constant(0, v.BIT)
    column = places[at, 0]
    are_adjacent = (places[v.minimum(at + 3, places.shape[0] - 1), 0] - column).equals(3)
    are_adjacent &= at + 3 < places.shape[0]
    with v.when(are_adjacent):
        sources = [(places[at + offset, 1], places[at + offset, 2]) for offset in range(4)]
        for p in v.loop(0, ids.shape[0]):
            row = ids[p].to(v.I64)
            entries = [v.array_at(base + row * stride, like.kind)[0] for base, stride in sources]
            out[p, column] = v.vector_of(entries)
    return are_adjacent


@kernel
def gather_columns(places: Any, like: Any, ids: Any, out: Any) -> None:
    """Copy rows `ids` of some columns of like's type: each place is (column, address, stride)."""
    for first in range(0, len(ids), 128):
        some, block, at = ids[first : first + 128], out[first : first + 128], 0
        while at < len(places):
            if _copy_four(places, at, like, some, block):
                at += 4
                continue
            column, address, stride = types.uint64(places[at, 0]), places[at, 1], places[at, 2]
            for p in range(len(some)):
                block[p, column] = _pointer(address + some[p] * stride, like)[0]
            at += 1


@kernel
def gather_strided(
    address: int, row_stride: int, column_stride: int, like: Any, ids: Any, out: Any
) -> None:
    """Copy rows of like's type out of any layout. The strides count entries."""
    for p in range(len(ids)):
        row = _pointer(address + ids[p] * row_stride * like.itemsize, like)
        for column in range(out.shape[1]):  # LLVM adds a vector loop for a stride of one
            out[p, column] = row[column * column_stride]


@inlined
def _run_from(rows: Any, ids: Any, first: int) -> int:
    """Where a run of consecutive ids ends. Copied as one piece, even short rows fill vectors."""
    prefetch_row(rows, ids[min(first + _AHEAD, len(ids) - 1)])
    last = first + 1
    while last < len(ids) and ids[last] == ids[first] + (last - first):
        last += 1
    return last


@kernel
def gather_rows(rows: Any, ids: Any, out: Any) -> None:
    """Copy rows of any type that Numba knows. LLVM picks the vector conversion."""
    first, width = 0, rows.shape[1]
    while first < len(ids):
        last = _run_from(rows, ids, first)
        source, target = types.uint64(ids[first] * width), types.uint64(first * width)
        for at in range(types.uint64((last - first) * width)):
            out.flat[target + at] = rows.flat[source + at]
        first = last


def _to_float32(bits: Value) -> Value:
    if WIDENS_FLOAT16:
        return bits.view(v.F16).to(v.F32)
    bits = bits.to(v.I32)
    magnitude, sign = bits & 0x7FFF, (bits >> 15) << 31
    # The exponent's bias grows by 112, and twice that fills it for infinity and NaN.
    bias = v.where(magnitude < 0x7C00, v.constant(112 << 23, v.I32), 224 << 23)
    normal = (magnitude << 13) + bias
    subnormal = (magnitude.to(v.F32) * 2.0**-24).view(v.I32)
    return (v.where(magnitude < 0x400, subnormal, normal) | sign).view(v.F32)


@emitted()
def _widen_run(bits: Array, source: Value, out: Array, first: Value, last: Value) -> None:
    for at, lanes in v.sweep((last - first) * bits.shape[1], (4 * TARGET.lanes, 4, 1)):
        out[first, at] = _to_float32(bits.load((source, at), lanes))


@kernel
def gather_float16(bits: Any, ids: Any, out: Any) -> None:
    """Copy rows of float16, which Numba takes only as 16-bit integers."""
    first = 0
    while first < len(ids):
        last = _run_from(bits, ids, first)
        _widen_run(bits, ids[first], out, first, last)
        first = last


@kernel
def count_entries(indptr: Any, ids: Any, out: Any) -> None:
    """Write the `indptr` of a sparse matrix of these rows."""
    out[0] = 0
    for p in range(len(ids)):
        out[p + 1] = out[p] + (indptr[ids[p] + 1] - indptr[ids[p]])


@kernel
def gather_entries(rows: Any, ids: Any, out: Any) -> None:
    """Copy sparse rows into a matrix whose `indptr` is ready."""
    for p in range(len(ids)):
        source, target = types.uint64(rows.indptr[ids[p]]), types.uint64(out.indptr[p])
        count = types.uint64(out.indptr[p + 1] - out.indptr[p])
        for at in range(count):
            out.data[target + at] = rows.data[source + at]
        for at in range(count):
            out.indices[target + at] = rows.indices[source + at]
