"""A pool of threads for kernels that release the GIL.

Numba's own threading layers either kill a forked child or abort on concurrent callers, and the
choice between them is process-wide, so the package keeps a small pool of its own.
"""

import atexit
import collections
import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from suremeans.util.thread_limits import requested_limits

Span = tuple[int, int]

# Nanoseconds of work in one span: enough to pay for handing it over, and little enough to
# balance the threads and let Ctrl-C through.
_SHORTEST, _LONGEST = 25_000, 3_000_000


@functools.cache
def _allowed_cpus() -> int:
    import joblib  # reads the container's quota; small jobs never get here

    return int(joblib.cpu_count())


def default_threads() -> int:
    """The least of the CPU affinity, the container's quota and the limits that were asked for."""
    limits = [_allowed_cpus(), *requested_limits()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(limits)


def spans(count: int, nanoseconds_each: float, *, unit: int = 1, most: int = 1 << 17) -> list[Span]:
    """Cut range(count) into spans of whole units.

    The cuts ignore the number of threads, so sums over spans have the same bits on any number.
    """
    work = count * nanoseconds_each
    if work < 2 * _SHORTEST and count <= most:
        return [(0, count)]
    # Longer jobs get both more and longer spans.
    pieces = max(2 * int((work / _SHORTEST) ** 0.5 / 2 + 0.5), work / _LONGEST, count / most, 1)
    size = max(1, -int(-count // (pieces * unit))) * unit
    return [(start, min(start + size, count)) for start in range(0, count, size)]


class _Job[Result]:
    """Spans that the caller and any helpers claim one at a time.

    They start from opposite ends, so that a span tends to stay in one core's cache across passes.
    """

    def __init__(self, task: Callable[[int, int], Result], parts: Sequence[Span]) -> None:
        self.task = task
        self.unclaimed = collections.deque(enumerate(parts))
        self.results: list[Any] = [None] * len(parts)
        self.errors: dict[int, BaseException] = {}
        self.helpers_at_work: list[threading.Lock] = []

    def work(self, claim: Callable[[], tuple[int, Span]]) -> None:
        while True:
            try:
                number, (start, stop) = claim()
            except IndexError:
                return
            try:
                self.results[number] = self.task(start, stop)
            except Exception as error:
                self.errors[number] = error
                if claim == self.unclaimed.popleft:  # no span that is left comes earlier
                    self.unclaimed.clear()

    def help(self) -> None:
        busy = threading.Lock()
        with busy:
            self.helpers_at_work.append(busy)
            self.work(self.unclaimed.pop)

    def finish(self) -> list[Result]:
        try:
            self.work(self.unclaimed.popleft)
        finally:
            self.unclaimed.clear()
        for busy in self.helpers_at_work:  # a helper that has not started is not waited for
            busy.acquire()
        results = self.results
        # The job stays queued until a helper wakes, and must not keep rows in memory till then.
        del self.task, self.results
        if self.errors:
            raise self.errors[min(self.errors)]
        return results


class Standby(Protocol):
    """Keeps helpers waiting for its own jobs, until it is dismissed."""

    def help(self) -> None: ...
    def dismiss(self) -> None: ...


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: queue.SimpleQueue[_Job[Any] | Standby] = queue.SimpleQueue()
        self.size = 0
        self.growing = threading.Lock()
        self.standby: Standby | None = None

    def grow(self, size: int) -> None:
        with self.growing:
            while self.size < size:
                threading.Thread(target=self._serve, name="suremeans", daemon=True).start()
                self.size += 1

    def offer(self, job: _Job[Any] | Standby, helpers: int) -> None:
        self.grow(helpers)
        for _ in range(helpers):
            self.jobs.put(job)

    def dismiss(self) -> None:
        if self.standby:
            self.standby.dismiss()

    def _serve(self) -> None:
        while True:
            self.jobs.get().help()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
atexit.register(_pool.dismiss)


def enlist(standby: Standby, in_all: int) -> None:
    """Send it one more helper, from a pool of at least this size."""
    _pool.standby = standby
    _pool.grow(in_all)
    _pool.offer(standby, 1)


class Threads:
    """Runs tasks on at most `limit` threads, the caller's included."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit

    @property
    def count(self) -> int:
        if self._limit is None:
            self._limit = default_threads()
        return self._limit

    def map[Result](
        self, task: Callable[[int, int], Result], parts: Sequence[Span]
    ) -> list[Result]:
        """task(start, stop) for each span, in order. Of several errors, the first is raised."""
        if len(parts) == 1 or self.count == 1:
            return [task(start, stop) for start, stop in parts]
        job = _Job(task, parts)
        _pool.dismiss()
        _pool.offer(job, min(self.count, len(parts)) - 1)
        return job.finish()

    def each[Item, Result](
        self, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        return self.map(lambda at, _: task(items[at]), [(at, at + 1) for at in range(len(items))])
