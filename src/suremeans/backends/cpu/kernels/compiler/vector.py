"""Explicit vector code, written with Python's operators.

An `emitted` function runs once, at compile time. Each operation on a `Value` appends an LLVM
instruction to the calling kernel, a Python loop unrolls, and `loop` makes a run-time loop.
A lane is one element of a vector. Vectors may be wider than the CPU's registers: LLVM splits them.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from .target import REGISTER_CLASS, TARGET

F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
BIT, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))

_builder: ContextVar[Any] = ContextVar("builder")


def _operator(on_floats: str, on_integers: str, *leading: str) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        left, right = _matched(self, other)
        emit = getattr(_builder.get(), on_floats if left.is_float else on_integers)
        return Value(emit(*leading, left.raw, right.raw))

    return apply


class Value:
    """A scalar or vector in a register. Scalars and Python numbers broadcast."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        is_vector = isinstance(raw.type, ir.VectorType)
        self.lanes: int = raw.type.count if is_vector else 1
        self.kind = raw.type.element if is_vector else raw.type
        self.is_float = self.kind in (F16, F32, F64)

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = __floordiv__ = _operator("fdiv", "sdiv")
    __and__ = _operator("", "and_")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "lshr")
    __or__ = _operator("", "or_")
    __lt__ = _operator("fcmp_ordered", "icmp_signed", "<")
    __le__ = _operator("fcmp_ordered", "icmp_signed", "<=")
    __gt__ = _operator("fcmp_ordered", "icmp_signed", ">")
    __ge__ = _operator("fcmp_ordered", "icmp_signed", ">=")
    equals = _operator("fcmp_ordered", "icmp_signed", "==")

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; use `when` or `where`")

    def __neg__(self) -> Value:
        return Value(_builder.get().fneg(self.raw))

    def __invert__(self) -> Value:
        return Value(_builder.get().not_(self.raw))

    def __abs__(self) -> Value:
        return call("llvm.fabs", self)

    def __getitem__(self, lane: int) -> Value:
        return Value(_builder.get().extract_element(self.raw, I32(lane)))

    def to(self, kind: Any) -> Value:
        """Convert each lane. Integers become floats as signed numbers, and widen as unsigned."""
        if kind == self.kind:
            return self
        wider = _bits(kind) > _bits(self.kind)
        if self.is_float:
            how = "fpext" if wider else "fptrunc"
        else:
            how = "sitofp" if kind in (F32, F64) else "zext" if wider else "trunc"
        return Value(getattr(_builder.get(), how)(self.raw, _type(kind, self.lanes)))

    def view(self, kind: Any) -> Value:
        """The same bits, read as lanes of another kind."""
        lanes = self.lanes * _bits(self.kind) // _bits(kind)
        return Value(_builder.get().bitcast(self.raw, _type(kind, lanes)))

    def mask(self) -> Value:
        """A comparison's lanes as the low bits of an integer."""
        return self.view(ir.IntType(self.lanes)).to(I64)

    def any(self) -> Value:
        return ~self.mask().equals(0)

    def lanes_set(self, lanes: int) -> Value:
        """The reverse of `mask`."""
        return self.to(ir.IntType(lanes)).view(BIT)

    def broadcast(self, lanes: int) -> Value:
        return self if lanes == self.lanes else shuffle(vector_of([self]), [0] * lanes)

    def split(self, lanes: int) -> list[Value]:
        return [shuffle(self, range(at, at + lanes)) for at in range(0, self.lanes, lanes)]

    def fold(self, combine: Callable[[Value, Value], Value] = __add__, lanes: int = 1) -> Value:
        """Combine halves until `lanes` are left; by default, the sum of all lanes."""
        if self.lanes == lanes:
            return self
        if self.lanes == 2:
            return combine(self[0], self[1])
        return combine(*self.split(self.lanes // 2)).fold(combine, lanes)


def _bits(kind: Any) -> int:
    return 16 if kind == F16 else 32 if kind == F32 else 64 if kind == F64 else int(kind.width)


def _type(kind: Any, lanes: int) -> Any:
    return kind if lanes == 1 else ir.VectorType(kind, lanes)


def constant(number: float, kind: Any = I64, lanes: int = 1) -> Value:
    return Value(ir.Constant(kind, number)).broadcast(lanes)


def _matched(*operands: Any) -> list[Value]:
    known = [operand for operand in operands if isinstance(operand, Value)]
    kind, lanes = known[0].kind if known else I64, max((v.lanes for v in known), default=1)
    return [(v if isinstance(v, Value) else constant(v, kind)).broadcast(lanes) for v in operands]


def vector_of(scalars: Sequence[Value]) -> Value:
    raw = ir.Constant(ir.VectorType(scalars[0].kind, len(scalars)), ir.Undefined)
    for lane, scalar in enumerate(scalars):
        raw = _builder.get().insert_element(raw, scalar.raw, I32(lane))
    return Value(raw)


def shuffle(first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
    """The named lanes of `first` followed by `second`."""
    order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    other = first if second is None else second
    return Value(_builder.get().shuffle_vector(first.raw, other.raw, order))


def join(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    left, right = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    return shuffle(left, range(2 * left.lanes), right)


def instruction(name: str, kind: Any, lanes: int, *arguments: Value) -> Value:
    """Call an LLVM intrinsic by its full name. One that the CPU lacks aborts the process."""
    signature = ir.FunctionType(_type(kind, lanes), [value.raw.type for value in arguments])
    function = cgutils.get_or_insert_function(_builder.get().module, signature, name)
    return Value(_builder.get().call(function, [value.raw for value in arguments]))


def call(name: str, *operands: Any) -> Value:
    """Call a portable intrinsic whose operands and result share one type."""
    values = _matched(*operands)
    kind, lanes = values[0].kind, values[0].lanes
    suffix = (f"v{lanes}" if lanes > 1 else "") + kind.intrinsic_name
    return instruction(f"{name}.{suffix}", kind, lanes, *values)


def count_zeros(name: str, nonzero: Value) -> Value:
    """Call one of the intrinsics that count zero bits."""
    return instruction(f"{name}.i64", I64, 1, nonzero, constant(1, BIT))


def multiply_add(a: Any, b: Any, c: Any) -> Value:
    """a·b + c, fused where the CPU can."""
    return call("llvm.fmuladd", a, b, c)


def sqrt(value: Value) -> Value:
    return call("llvm.sqrt", value)


def where(condition: Value, yes: Any, no: Any) -> Value:
    yes, no = _matched(yes, no)
    lanes = max(condition.lanes, yes.lanes)
    return Value(_builder.get().select(*(v.broadcast(lanes).raw for v in (condition, yes, no))))


def minimum(a: Value, b: Any) -> Value:
    """The lesser, or `b` if either is NaN."""
    return where(a < b, a, b)


def maximum(a: Value, b: Any) -> Value:
    """The greater, or `b` if either is NaN."""
    return where(a > b, a, b)


def in_order(value: Value) -> Value:
    """The same vector, computed before any later load.

    Left alone, LLVM's scheduler starts a whole tile's work at once and runs out of registers.
    """
    if REGISTER_CLASS:
        lanes = min(value.lanes, TARGET.lanes * 32 // _bits(value.kind))
        registers = [part.raw for part in value.split(lanes)]
        signature = ir.FunctionType(ir.VoidType(), [register.type for register in registers])
        # An empty instruction with side effects, which loads may not cross.
        _builder.get().asm(
            signature, "", ",".join(REGISTER_CLASS * len(registers)), registers, True
        )
    return value


def stored_whole(value: Value) -> Value:
    """For a store that leaves some lanes as they were. LLVM would mask it, which is slow on AMD."""
    return in_order(value) if value.lanes > 1 else value


class Cell:
    """A variable that a run-time loop or branch may change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._slot = cgutils.alloca_once(_builder.get(), initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(_builder.get().load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        _builder.get().store(value.raw, self._slot)


class Array:
    """A C-contiguous array. Nothing checks the bounds of an index."""

    def __init__(self, pointer: Any, kind: Any, shape: Sequence[Value]) -> None:
        self.pointer, self.kind, self.shape = pointer, kind, shape

    def _address(self, index: Any, lanes: int) -> Any:
        offset = constant(0)
        for extent, at in zip(self.shape, _as_tuple(index), strict=True):
            offset = offset * extent + (at.to(I64) if isinstance(at, Value) else at)
        address = _builder.get().gep(self.pointer, [offset.raw], inbounds=True)
        return _builder.get().bitcast(address, _type(self.kind, lanes).as_pointer())

    def load(self, index: Any, lanes: int) -> Value:
        return Value(_builder.get().load(self._address(index, lanes), align=self.itemsize))

    def __getitem__(self, index: Any) -> Value:
        return self.load(index, 1)

    def __setitem__(self, index: Any, value: Value) -> None:
        address = self._address(index, value.lanes)
        _builder.get().store(value.raw, address, align=self.itemsize)

    def gather(self, indices: Array, first: Value, lanes: int) -> Value:
        """The entries named by some consecutive indices."""
        entries = [self[indices[first + lane]] for lane in range(lanes)]
        return entries[0] if lanes == 1 else vector_of(entries)

    def row(self, at: Any) -> Array:
        corner = (at,) + (0,) * (len(self.shape) - 1)
        return Array(self._address(corner, 1), self.kind, self.shape[1:])

    def view(self, kind: Any, *shape: Any) -> Array:
        """The same memory with another element kind and shape."""
        return Array(
            _builder.get().bitcast(self.pointer, kind.as_pointer()), kind, _matched(*shape)
        )

    @property
    def itemsize(self) -> int:
        return _bits(self.kind) // 8

    def prefetch(self) -> None:
        """Start to read this one-dimensional array into the second-level cache."""
        for at in loop(0, self.shape[0], 64 // self.itemsize):
            self.prefetch_entry(at)

    def prefetch_entry(self, index: Any) -> None:
        """An index beyond the end does no harm."""
        read, locality, data = (constant(flag, I32) for flag in (0, 2, 1))
        address = Value(_builder.get().bitcast(self._address(index, 1), I8.as_pointer()))
        instruction("llvm.prefetch.p0", ir.VoidType(), 1, address, read, locality, data)


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def array_at(address: Value, kind: Any) -> Array:
    return Array(_builder.get().inttoptr(address.raw, kind.as_pointer()), kind, [constant(1)])


def move_bytes(entries: Array, target: Value, source: Value, size: Value) -> None:
    """Within one array of bytes. The two stretches may overlap."""
    to, start = (entries._address(at, 1) for at in (target, source))
    cgutils.raw_memmove(_builder.get(), to, start, size.raw, 1)


def table_of(content: bytes) -> Array:
    """Constant bytes, stored with the kernel."""
    module, text = _builder.get().module, cgutils.make_bytearray(content)
    stored = cgutils.global_constant(module, module.get_unique_name("table"), text)
    return Array(stored, I8, []).view(I8, len(content))


def either(condition: Value, yes: Array, no: Array) -> Array:
    pointer = _builder.get().select(condition.raw, yes.pointer, no.pointer)
    shape = [where(condition, *extents) for extents in zip(yes.shape, no.shape, strict=True)]
    return Array(pointer, yes.kind, shape)


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    with _builder.get().if_then(condition.raw):
        yield


def loop(start: Any, stop: Any, step: int = 1) -> Iterator[Value]:
    """A run-time `range`, which LLVM neither unrolls nor vectorises again."""
    builder = _builder.get()
    start, stop = _matched(start, stop)
    index = Cell(start)
    body, after = builder.append_basic_block("loop"), builder.append_basic_block("after")
    builder.cbranch((start < stop).raw, body, after)
    builder.position_at_end(body)
    yield index.value
    index.value = Value(builder.add(index.value.raw, I64(step), flags=["nsw"]))
    back = builder.cbranch((index.value < stop).raw, body, after)
    module = builder.module
    as_written = module.add_metadata(["llvm.loop.disable_nonforced"])
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, as_written)
    back.set_metadata("llvm.loop", identity)
    builder.position_at_end(after)


def stretches(stop: Value, widths: Sequence[int]) -> Iterator[tuple[Value, Value, int]]:
    """Yield (start, end, width): each width in turn covers all it can of the rest of 0..stop."""
    start = constant(0)
    for width in widths:
        end = start + (stop - start) // width * width
        with when(start < end):
            yield start, end, width
        start = end


def sweep(stop: Value, widths: Sequence[int]) -> Iterator[tuple[Value, int]]:
    """Cover range(stop) with pieces of these widths, widest first: (start, width) for each."""
    for start, end, width in stretches(stop, widths):
        for at in loop(start, end, width):
            yield at, width


def _wrap(context: Any, typed: Any, raw: Any) -> Any:
    builder = _builder.get()
    if isinstance(typed, types.BaseNamedTuple):
        fields = zip(typed, cgutils.unpack_tuple(builder, raw), strict=True)
        wrapped = typed.instance_class(*(_wrap(context, *field) for field in fields))
        return wrapped.specialised() if hasattr(wrapped, "specialised") else wrapped
    if isinstance(typed, types.BaseTuple):
        return tuple(map(Value, cgutils.unpack_tuple(builder, raw, len(typed))))
    if isinstance(typed, types.Array):
        if typed.layout != "C":
            raise TypeError("kernels take C-contiguous arrays")
        array = context.make_array(typed)(context, builder, raw)
        shape = [Value(extent) for extent in cgutils.unpack_tuple(builder, array.shape)]
        return Array(array.data, context.get_data_type(typed.dtype), shape)
    if isinstance(typed, types.Integer):
        return Value(context.cast(builder, raw, typed, types.int64))
    return Value(raw)


def emitted(
    returns: type[float] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let kernels call a function of Values, Arrays and named tuples of them.

    `returns` is int, float, bool or None. Integer arguments arrive as 64 bits, and a named tuple
    with a `specialised` method arrives as what that returns.
    """
    result_type = types.void if returns is None else typeof(returns())

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, raws: Any) -> Any:
            token = _builder.set(builder)
            try:
                arguments = zip(signature.args, raws, strict=True)
                result = function(*(_wrap(context, *argument) for argument in arguments))
            finally:
                _builder.reset(token)
            return context.get_dummy_value() if returns is None else result.raw

        def typer(_: Any, *argument_types: Any) -> Any:
            return result_type(*argument_types), generate

        first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        parameters = inspect.signature(function).parameters.values()
        typer.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
        typer.__name__ = function.__name__
        callable_in_kernels: Callable[..., Any] = intrinsic(typer)
        return callable_in_kernels

    return decorate


@emitted(int)
def lowest_bit(mask: Value) -> Value:
    """The position of the lowest set bit."""
    return count_zeros("llvm.cttz", mask)
