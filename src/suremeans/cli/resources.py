"""Decides whether files are read whole, and opens those that are not."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from suremeans.api import large
from suremeans.backends.memory import DEFAULT_LIMIT, TooLittleMemoryError, as_bytes, as_text
from suremeans.backends.streamed.checkpoint import Checkpoint
from suremeans.inputs.tables import formats
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.runs import LargeTable
from suremeans.util.files import STANDARD_STREAM, kind_of_file
from suremeans.util.scratch import open_npy

MOST_READ_WHOLE = 512 << 20  # bytes of input, unless an option needs all rows at once
_DASK, _LEAST_ROOM = 128 << 20, 16 << 20
_CONNECT_SECONDS = 10


def is_large(names: Sequence[str]) -> bool:
    """Whether these files can be streamed, and should be."""
    if not all(os.path.isfile(name) and _can_stream(name, name) for name in names):
        return False
    return sum(map(_size, names)) > MOST_READ_WHOLE


def _can_stream(path: str, name: str) -> bool:
    kind = kind_of_file(path, name)
    return not open_npy(path, name).dtype.names if kind == "npy" else kind in ("text", "parquet")


def _size(name: str) -> int:
    if kind_of_file(name, name) != "parquet":
        return os.path.getsize(name)
    from suremeans.inputs.tables import parquet

    return parquet.decoded_size(name)


class _Split(NamedTuple):
    """It counts compiling even when none is needed, or a result would depend on the cache."""

    program: int  # bytes for the interpreter, the libraries and the compiler
    share: float  # of the rest; allocators keep some of what is freed


_FOR_ARRAYS, _FOR_TABLES = _Split(220 << 20, 0.9), _Split(320 << 20, 0.7)


class Allowance:
    """How --memory is shared between the program and its data."""

    def __init__(self, memory: str | None, *, on_dask: bool = False) -> None:
        self._limit = None if memory is None else as_bytes(memory)
        self._for_dask, self.split = _DASK * on_dask, _FOR_ARRAYS

    @property
    def room(self) -> int:
        if self._limit is None:
            return DEFAULT_LIMIT
        room = int((self._limit - self._for_dask - self.split.program) * self.split.share)
        if room < _LEAST_ROOM:
            raise TooLittleMemoryError(room, _LEAST_ROOM, "the program itself")
        return room

    def _limit_for(self, room: float) -> str:
        return f"{(int(room / self.split.share + self.split.program + self._for_dask) >> 20) + 1}M"

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Puts a shortage in the terms of --memory."""
        try:
            yield
        except TooLittleMemoryError as error:
            _, needed, cause = error.args
            limit = DEFAULT_LIMIT if self._limit is None else self._limit
            raise ValueError(
                f"{as_text(limit)} of memory is too little for {cause}. "
                f"Give --memory {self._limit_for(needed)} or more."
            ) from None


@contextlib.contextmanager
def opened(
    names: Sequence[str], reading: Reading, missing: Sequence[str], allowance: Allowance
) -> Iterator[LargeTable | large.Arrays]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(allowance.explained())
        paths = {formats.shown_name(name): stack.enter_context(_on_disk(name)) for name in names}
        for name, path in paths.items():
            if not _can_stream(path, name):
                raise ValueError(
                    f"{name} can only be read whole, so not with --memory, --checkpoint or "
                    "--scheduler. Save it as CSV, Parquet or a plain .npy array."
                )
        arrays = {n: open_npy(p, n) for n, p in paths.items() if kind_of_file(p, n) == "npy"}
        if arrays:
            formats.require_alike(list(paths), [arrays.get(name) for name in paths])
            yield large.Arrays(arrays)
        else:
            allowance.split = _FOR_TABLES
            size = large.run_bytes(allowance.room)
            files = [formats.runs_of(path, name, reading, size) for name, path in paths.items()]
            yield LargeTable(files, reading, missing, size)


@contextlib.contextmanager
def _on_disk(name: str) -> Iterator[str]:
    """A pipe can be read only once, so it is copied."""
    if name != STANDARD_STREAM and os.path.isfile(name):
        yield name
        return
    with tempfile.TemporaryDirectory(prefix="suremeans-") as folder:
        path, is_standard = os.path.join(folder, "input"), name == STANDARD_STREAM
        with (
            contextlib.nullcontext(sys.stdin.buffer) if is_standard else open(name, "rb") as pipe,
            open(path, "wb") as copy,
        ):
            shutil.copyfileobj(pipe, copy)
        yield path


@contextlib.contextmanager
def checkpoint(path: str | None, options: dict[str, Any]) -> Iterator[Checkpoint | None]:
    """It is removed after success, and if it is new and the input is refused."""
    if path is None:
        yield None
        return
    if path == STANDARD_STREAM or (os.path.exists(path) and not os.path.isfile(path)):
        raise ValueError(f"{path} cannot be used as a checkpoint: it is not a plain file.")
    is_new, journal = not os.path.exists(path), Checkpoint(path, options)
    try:
        yield journal
    except ValueError:
        if is_new:
            os.remove(path)
        raise
    os.remove(path)


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Makes the scheduler at this address the one that Dask uses."""
    if address is None:
        yield
        return
    import distributed

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except OSError as error:
        raise OSError(f"No Dask scheduler answers at {address}. {error}") from None
    with client:
        if not client.nthreads():
            raise OSError(f"The Dask scheduler at {address} has no workers.")
        try:
            yield
        except FileNotFoundError as error:
            raise OSError(
                f"{error.filename} was not found. Workers must see the input at the same path, "
                "and for a table the temporary folder too: set TMPDIR to one that they share."
            ) from None
        except distributed.KilledWorker as error:
            raise OSError(f"Dask's workers keep dying. Try a lower --memory. {error}") from None
