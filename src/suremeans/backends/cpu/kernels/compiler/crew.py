"""Threads that share the spans of a packed call, and wait for the next one without the GIL.

Waking a thread and giving it the GIL takes tens of microseconds. A helper that is watching the
board starts within one. The caller leads: it posts a job, works on it, and waits only for helpers
that are in the middle of a span. Each seat has a share of the spans, which so tend to stay in one
core's cache from pass to pass, and takes over those of the others when it has run out.
"""

import ctypes
import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .decorators import kernel
from .packets import unpack_and_call
from .vector import I32, I64

MOST_SEATS = 256
# Lines of the board, each long enough to have its own cache lines. The seats follow.
JOB, SIGNS, _LEADER, _WORKERS, _SEATS = range(5)
BOARD_SHAPE = _SEATS + MOST_SEATS, 16
_POSTED, _PACKET, _SPANS, _COUNT, _RESULTS, _FIRST, _SEATED, _FAILED = range(8)  # in JOB
WANTED, CALLS, YIELD = range(3)  # in SIGNS, which only Python writes; WANTED counts helpers
_IS_TAKEN, _NEXT = range(2)  # in a seat's line, and the first also in the leader's
_JOBS = 1  # in the leader's line
_PATIENCE = 4000  # times that an idle helper offers its core to other threads: a few milliseconds


def address_of_yield() -> int:
    """Of the system call with which a waiting thread lets another have its core."""
    library = ctypes.CDLL("kernel32" if os.name == "nt" else None)
    function = library["SwitchToThread" if os.name == "nt" else "sched_yield"]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.call(
            builder.inttoptr(arguments[0], ir.FunctionType(I32, []).as_pointer()), []
        )

    return types.int32(types.int64), generate


def _atomic(operation: str) -> Any:
    """Reads an entry of the board and changes it, in one instant. A "load" ignores the value."""

    def typer(_: Any, board: Any, line: Any, column: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            entries, line, column, value = arguments
            at = builder.add(builder.mul(line, I64(BOARD_SHAPE[1])), column)
            entry = builder.gep(context.make_array(board)(context, builder, entries).data, [at])
            if operation == "load":
                return builder.load_atomic(entry, "seq_cst", 8)
            return builder.atomic_rmw(operation, entry, value, "seq_cst")

        return types.int64(board, types.int64, types.int64, types.int64), generate

    return intrinsic(typer)


_load, _add, _swap = map(_atomic, ["load", "add", "xchg"])


@intrinsic  # type: ignore[untyped-decorator]
def _word(_: Any, address: Any) -> Any:
    """The integer at this address, since helpers know the leader's arrays by address alone."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], I64.as_pointer()))

    return types.int64(types.int64), generate


@kernel
def address_of(array: Any) -> int:
    """Several times as quick as NumPy's way."""
    address: int = types.int64(array.ctypes.data)
    return address


@kernel
def _run(packet: int, spans: int, results: int, number: int, seat: int) -> bool:
    start, stop = _word(spans + 16 * number), _word(spans + 16 * number + 8)
    return bool(unpack_and_call(packet, results + 8 * number, (start, stop, number, seat)))


@kernel
def _work(board: Any, seat: int) -> None:
    job, seats = board[JOB], board[JOB, _SEATED]
    for turn in range(seats):
        owner = (seat + turn) % seats
        end = job[_FIRST] + job[_COUNT] * (owner + 1) // seats
        while _load(board, _SEATS + owner, _NEXT, 0) < end:
            number = _add(board, _SEATS + owner, _NEXT, 1)
            if number < end and _run(job[_PACKET], job[_SPANS], job[_RESULTS], number, seat):
                job[_FAILED] = 1


@kernel
def lead(
    board: Any, packet: Any, spans: Any, first: int, last: int, seats: int, results: Any
) -> bool:
    """Run spans first..last, alone if another caller has the board. Says whether any raised."""
    call, cuts, out = address_of(packet), address_of(spans), address_of(results)
    if seats == 1 or _swap(board, _LEADER, _IS_TAKEN, 1):
        has_failed = False
        for number in range(first, last):
            has_failed |= _run(call, cuts, out, number, 0)
        return has_failed
    job = board[JOB]
    job[_PACKET], job[_SPANS], job[_RESULTS] = call, cuts, out
    job[_FIRST], job[_COUNT], job[_SEATED], job[_FAILED] = first, last - first, seats, 0
    for seat in range(seats):
        board[_SEATS + seat, _NEXT] = first + (last - first) * seat // seats
    _swap(board, JOB, _POSTED, _add(board, _LEADER, _JOBS, 1) + 1)
    _work(board, 0)
    _swap(board, JOB, _POSTED, 0)
    while _load(board, _WORKERS, 0, 0):
        _call(board[SIGNS, YIELD])
    has_failed = bool(job[_FAILED])
    _swap(board, _LEADER, _IS_TAKEN, 0)
    return has_failed


@kernel
def serve(board: Any) -> int:
    """Help with jobs until none comes, or helpers are not wanted. Returns the calls so far."""
    seat = 1
    while _swap(board, _SEATS + seat, _IS_TAKEN, 1):
        seat = seat % (MOST_SEATS - 1) + 1
    idle = seen = calls = 0
    while True:
        latest, wanted = _load(board, SIGNS, CALLS, 0), _load(board, SIGNS, WANTED, 0)
        if latest != calls:  # a job is coming, for the first seats
            for other in range(1, wanted + 1):
                if seat > wanted and not _swap(board, _SEATS + other, _IS_TAKEN, 1):
                    _swap(board, _SEATS + seat, _IS_TAKEN, 0)
                    seat = other
            calls, idle = latest, 0 if seat <= wanted else idle
        if idle > _PATIENCE or not wanted:
            break
        posted = _load(board, JOB, _POSTED, 0)
        if posted == 0 or posted == seen:
            _call(board[SIGNS, YIELD])
            idle += 1
            continue
        # The leader cannot leave once this thread is counted, so a job still posted is safe.
        _add(board, _WORKERS, 0, 1)
        seen = _load(board, JOB, _POSTED, 0)
        if seen and seat < board[JOB, _SEATED]:
            _work(board, seat)
            idle = 0
        _add(board, _WORKERS, 0, -1)
    _swap(board, _SEATS + seat, _IS_TAKEN, 0)
    return calls
