"""Calls of kernels that are packed up, so that other threads can make them without the GIL.

A kernel that can be shared takes a `Span` first, and begins with `if packs(span): return`. Called
with a span that names a packet, it only stores its other arguments there. `unpack_and_call` then
calls it with those arguments and any span. The caller must keep the arrays alive meanwhile.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.callconv import RETCODE_NONE, RETCODE_OK
from numba.extending import intrinsic

from .vector import F64, I8, I32, I64

PACKET_WORDS = 512
ENTRY, RETURNS_FLOAT, _ARGUMENTS = range(3)  # the words of a packet
_HIDDEN = 2  # arguments that Numba puts first: where the result goes, and where an error does
# A packet's entry takes the packet, where the result goes, and a span without its last field.
_ENTRY_TYPE = ir.FunctionType(I32, [I64] * 6)


class Span(NamedTuple):
    """The part of a job that one call does."""

    start: int
    stop: int
    number: int = 0  # among the job's spans
    seat: int = 0  # no other thread has this one during the job
    packet: int = 0  # an address, if the call is only to be packed


@intrinsic  # type: ignore[untyped-decorator]
def packs(_: Any, span: Any) -> Any:
    """Whether this call has been packed, and so must do nothing else."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kernel, packet = builder.function, builder.extract_value(arguments[0], len(span) - 1)
        others = kernel.args[_HIDDEN + len(span) :]
        layout = ir.LiteralStructType([I64] * _ARGUMENTS + [other.type for other in others])
        if context.get_abi_sizeof(layout) > 8 * PACKET_WORDS:
            raise TypeError("the kernel's arguments do not fit in a packet")
        is_wanted = builder.icmp_unsigned("!=", packet, I64(0))
        with builder.if_then(is_wanted):
            entry = builder.ptrtoint(_entry_of(kernel, layout), I64)
            words = [entry, I64(int(kernel.args[0].type == F64.as_pointer())), *others]
            for field, word in zip(_fields(builder, packet, layout), words, strict=True):
                builder.store(word, field)
        return is_wanted

    return types.boolean(span), generate


def _fields(builder: Any, packet: Any, layout: Any) -> list[Any]:
    pointer = builder.inttoptr(packet, layout.as_pointer())
    return [cgutils.gep_inbounds(builder, pointer, 0, at) for at in range(len(layout.elements))]


def _entry_of(kernel: Any, layout: Any) -> Any:
    entry = ir.Function(kernel.module, _ENTRY_TYPE, f"{kernel.name}.entry")
    entry.linkage = "internal"
    builder, (packet, result, *span) = ir.IRBuilder(entry.append_basic_block()), entry.args
    error = builder.bitcast(builder.alloca(I8.as_pointer()), kernel.args[1].type)
    hidden = builder.inttoptr(result, kernel.args[0].type), error
    others = [builder.load(field) for field in _fields(builder, packet, layout)[_ARGUMENTS:]]
    # A copy of the kernel here would take as long again to compile.
    builder.ret(builder.call(kernel, [*hidden, *span, I64(0), *others], attrs=["noinline"]))
    return entry


@intrinsic  # type: ignore[untyped-decorator]
def unpack_and_call(_: Any, packet: Any, result: Any, span: Any) -> Any:
    """Takes two addresses and a span's first four fields. Says whether the kernel raised."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        packet, result, span = arguments
        entry = builder.load(builder.inttoptr(packet, _ENTRY_TYPE.as_pointer().as_pointer()))
        code = builder.call(entry, [packet, result, *cgutils.unpack_tuple(builder, span)])
        is_fine = [builder.icmp_signed("==", code, fine) for fine in (RETCODE_OK, RETCODE_NONE)]
        return builder.not_(builder.or_(*is_fine))

    return types.boolean(types.int64, types.int64, types.UniTuple(types.int64, 4)), generate
