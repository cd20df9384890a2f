"""What a command may use: memory, a checkpoint and a Dask cluster."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from suremeans.backends.memory import DEFAULT_LIMIT, TooLittleMemoryError, as_bytes, as_text
from suremeans.backends.streamed.checkpoint import Checkpoint
from suremeans.util.arrays import BLOCK_BYTES
from suremeans.util.files import STANDARD_STREAM

_DASK, _LEAST_ROOM = 128 << 20, 16 << 20
_ONLY_TO_READ = 3 * BLOCK_BYTES  # less than any fit or pass needs
_QUICKLY_READ = 32 << 20  # bytes of tables
_CONNECT_SECONDS = 10


@contextlib.contextmanager
def room_for_data(
    memory: str | None, file_bytes: int, *, is_table: bool, on_dask: bool
) -> Iterator[int]:
    """The bytes that --memory leaves for the data. A shortage is put in the option's terms."""
    # The interpreter, the libraries and the compiler. The last counts even when the kernels are
    # cached, or a result would depend on the cache.
    program = ((320 if is_table else 220) << 20) + _DASK * on_dask
    share = 0.7 if is_table else 0.9  # of the rest, since allocators keep some of what is freed
    limit = DEFAULT_LIMIT if memory is None else as_bytes(memory)
    room = limit if memory is None else int((limit - program) * share)
    try:
        # The advice depends on the data, so that is read even with too little room, if it is quick.
        if room < _LEAST_ROOM and is_table and file_bytes > _QUICKLY_READ:
            raise TooLittleMemoryError(room, _LEAST_ROOM, "")
        yield room if room >= _LEAST_ROOM else _ONLY_TO_READ
    except TooLittleMemoryError as error:
        _, needed, cause = error.args
        if needed <= _LEAST_ROOM:
            needed, cause = _LEAST_ROOM, "the program itself"
        raise ValueError(
            f"{as_text(limit)} of memory is too little for {cause}. "
            f"Give --memory {(int(needed / share + program) >> 20) + 1}M or more."
        ) from None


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
