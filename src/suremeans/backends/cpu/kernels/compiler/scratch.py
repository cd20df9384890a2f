"""Scratch space for a shared kernel, of which each seat has its own copy."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vector import I8, I64

_LINE = 128  # bytes: two cache lines, since CPUs fetch them in pairs
_NO_ROOM = np.empty((0, 0), np.uint8)


def aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    """An empty array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def zeroed(shape: tuple[int, ...], dtype: Any) -> Any:
    array = aligned(shape, dtype)
    array.fill(0)
    return array


class Copies(NamedTuple):
    original: Any  # arrays in tuples; a single seat uses these
    room: Any = _NO_ROOM  # a line for each seat, whose first byte says that it has its copy


def copies_of(original: tuple[Any, ...], seats: int) -> Copies:
    """Each thread fills its own room, when it first needs it."""
    if seats == 1:
        return Copies(original)
    lines = 1 + sum(-(-array.nbytes // _LINE) for array in _arrays_in(original))
    room = aligned((seats, lines * _LINE), np.uint8)
    room[:, 0] = 0
    return Copies(original, room)


def _arrays_in(parts: tuple[Any, ...]) -> Iterator[Any]:
    for part in parts:
        yield from _arrays_in(part) if isinstance(part, tuple) else [part]


@intrinsic  # type: ignore[untyped-decorator]
def own(_: Any, copies: Any, seat: Any) -> Any:
    """This seat's copy."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        original, room = cgutils.unpack_tuple(builder, arguments[0])
        room = context.make_array(copies[1])(context, builder, room)
        seats, length = cgutils.unpack_tuple(builder, room.shape)
        has_room = builder.icmp_signed(">", seats, I64(0))
        start = builder.gep(room.data, [builder.mul(arguments[1], length)])
        is_new = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with builder.if_then(has_room):
            builder.store(builder.icmp_signed("==", builder.load(start), I8(0)), is_new)
            builder.store(I8(1), start)
        places = [builder.gep(start, [I64(_LINE)])]

        def moved(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                parts = map(moved, kind, cgutils.unpack_tuple(builder, value), strict=True)
                return context.make_tuple(builder, kind, list(parts))
            array = context.make_array(kind)(context, builder, value)
            size = builder.mul(array.nitems, array.itemsize)
            with builder.if_then(builder.load(is_new)):
                cgutils.raw_memcpy(builder, places[-1], array.data, size, 1)
            copy = builder.bitcast(places[-1], array.data.type)
            array.data = builder.select(has_room, copy, array.data)
            rounded = builder.and_(builder.add(size, I64(_LINE - 1)), I64(-_LINE))
            places.append(builder.gep(places[-1], [rounded]))
            return array._getvalue()

        return moved(copies[0], original)

    return copies[0](copies, types.int64), generate
