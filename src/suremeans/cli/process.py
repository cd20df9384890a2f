"""The process that a command runs in: its standard streams, its signals and its threads."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator

from suremeans.util.files import discard_all

CLOSED_PIPE = 141  # the status after `| head`, as a shell reports it for other programs
_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"


@contextlib.contextmanager
def standard_streams() -> Iterator[None]:
    """Streams that are closed at the start, or fail later, lead nowhere."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # the next file to be opened would take its descriptor
            nowhere = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, open(nowhere, mode, closefd=False))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks a letter
    try:
        yield
    finally:
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except OSError:  # Python would try again at exit, and complain
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextlib.contextmanager
def tidying_when_killed() -> Iterator[None]:
    """SIGTERM and SIGHUP first remove the temporary files, unless they are ignored, as by nohup."""
    is_main = threading.current_thread() is threading.main_thread()  # which alone may set handlers
    stops = [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP") and is_main]
    stops = [stop for stop in stops if signal.getsignal(stop) == signal.SIG_DFL]
    for stop in stops:
        signal.signal(stop, _tidy_and_die)
    try:
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


def _tidy_and_die(stop: int, frame: object) -> None:
    """It raises no exception, since a library could swallow that, or take long to unwind."""
    discard_all()
    signal.signal(stop, signal.SIG_DFL)
    signal.raise_signal(stop)
    os._exit(128 + stop)  # a container's first process is spared the default action


@contextlib.contextmanager
def at_most(threads: int | None) -> Iterator[None]:
    """Our own pool, BLAS, Arrow and polars all obey these variables, if they are set in time."""
    names = _LIMITS if threads else ()
    before = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.update(dict.fromkeys(names, str(min(threads or 0, os.cpu_count() or 1))))
    try:
        yield
    finally:
        for name in names:
            del os.environ[name]
        os.environ.update(before)
