"""Jobs that one kernel does, span by span, on threads that need no GIL: see `compiler/crew.py`."""

import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from suremeans.util import threads as pool
from suremeans.util.threads import Threads
from suremeans.util.types import Integers

from .kernels.assign import listing
from .kernels.compiler import crew
from .kernels.compiler.packets import PACKET_WORDS, RETURNS_FLOAT, Span
from .kernels.compiler.scratch import zeroed

type Spans = NDArray[np.int64]  # a start and a stop in each line

# Nanoseconds of work in one span: enough to pay for claiming it, and little enough to balance the
# threads. A job has more than one only if that pays for packing it.
_SHORTEST, _LONGEST, _LEAST_SHARED = 16_000, 1_000_000, 40_000
_USUAL_SPANS = 256
# Ctrl-C gets through between turns. The first has so many spans for each seat.
_FIRST_TURN, _TURN_SECONDS = 8, 0.02


def cut(count: int, nanoseconds_each: float, unit: int = 1, most_spans: float = np.inf) -> Spans:
    """Spans of whole units that cover range(count).

    The cuts ignore the number of threads, so sums over spans have the same bits on any number.
    """
    work = count * nanoseconds_each
    if work < _LEAST_SHARED:
        return cut_evenly(count, 1, unit)
    pieces = max(min(work / _SHORTEST, _USUAL_SPANS), work / _LONGEST)
    return cut_evenly(count, max(int(min(pieces, most_spans)), 1), unit)


@functools.lru_cache(maxsize=64)
def cut_evenly(count: int, pieces: int, unit: int = 1) -> Spans:
    """At most so many. Never write to the result."""
    spans = np.empty((max(min(pieces, -(-count // unit)), 1), 2), np.int64)
    listing.write_cuts(count, unit, spans)
    return spans


class _Crew:
    """The pool's threads that are watching the board, or on their way to it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.board = zeroed(crew.BOARD_SHAPE, np.int64)
        self._signs, self._helpers, self._counting = self.board[crew.SIGNS], 0, threading.Lock()
        self._signs[crew.YIELD] = crew.address_of_yield()

    def call(self, helpers: int) -> None:
        with self._counting:
            self._signs[crew.WANTED] = helpers
            self._signs[crew.CALLS] += 1
            while self._helpers < helpers:  # one at a time, so that Ctrl-C leaves a true count
                pool.enlist(self, helpers)
                self._helpers += 1

    def dismiss(self) -> None:
        self._signs[crew.WANTED] = 0

    def help(self) -> None:
        while True:
            calls = crew.serve(self.board)
            with self._counting:
                # A call that came while this thread waited for the GIL has counted on it.
                if calls == self._signs[crew.CALLS] or not self._signs[crew.WANTED]:
                    self._helpers -= 1
                    return


_crew = _Crew()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.reset)


def seats_for(threads: Threads, spans: Spans) -> int:
    return 1 if len(spans) <= 1 else min(threads.count, len(spans), crew.MOST_SEATS)


class Job:
    """A call of kernel(span, *arguments), packed once to be run on any spans."""

    def __init__(self, threads: Threads, kernel: Callable[..., Any], *arguments: Any) -> None:
        self._threads, self._name = threads, kernel.__name__
        self._packet, self._kept_alive = np.empty(PACKET_WORDS, np.int64), arguments
        kernel(Span(0, 0, 0, 0, crew.address_of(self._packet)), *arguments)

    def __call__(self, spans: Spans) -> Any:
        """An array of what the kernel returns for each span."""
        count, seats = len(spans), seats_for(self._threads, spans)
        results, first, each = np.zeros(count, np.int64), 0, _FIRST_TURN
        while first < count:
            if seats > 1:
                _crew.call(seats - 1)
            last, began = min(first + seats * each, count), time.perf_counter()
            if crew.lead(_crew.board, self._packet, spans, first, last, seats, results):
                raise RuntimeError(f"The kernel {self._name} failed.")
            first, each = last, int(each * _TURN_SECONDS / (time.perf_counter() - began + 1e-6)) + 1
        return results.view(np.float64) if self._packet[RETURNS_FLOAT] else results


def share(threads: Threads, kernel: Callable[..., Any], spans: Spans, *arguments: Any) -> list[Any]:
    """The results of a job that is run once."""
    if len(spans) == 1:
        return [kernel(Span(*spans[0].tolist()), *arguments)]
    return cast(list[Any], Job(threads, kernel, *arguments)(spans).tolist())


def each_from_python(threads: Threads, task: Callable[[Span], Any], spans: Spans) -> list[Any]:
    """For spans that need Python, or are so long that Ctrl-C must get through after each."""
    free = list(range(seats_for(threads, spans)))

    def seated(number: int) -> Any:
        start, stop = spans[number].tolist()
        span = Span(start, stop, number, free.pop())
        try:
            return task(span)
        finally:
            free.append(span.seat)

    return Threads(len(free)).each(seated, range(len(spans)))


def listed(threads: Threads, kernel: Callable[..., int], spans: Spans, *arguments: Any) -> Integers:
    """What the kernel lists in each line of its last argument, from each span's own start on."""
    entries: Integers = arguments[-1]
    if len(spans) == 1:
        return entries[..., : kernel(Span(*spans[0].tolist()), *arguments)]
    counts = Job(threads, kernel, *arguments)(spans)
    return entries[..., : listing.close_up(entries, spans, counts)]
