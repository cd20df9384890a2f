"""Outputs that appear whole or not at all, never in place of an input; and temporary files."""

import atexit
import errno
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

type AnyPath = str | os.PathLike[str]
STANDARD_STREAM = "-"

_MOST_LINKS = 40  # that Linux follows
_NO_ROOM = errno.ENOSPC, errno.EFBIG, errno.EDQUOT
_temporaries: set[str] = set()


def check_outputs(outputs: Iterable[AnyPath | None], inputs: Iterable[AnyPath | None]) -> None:
    """Refuse, before any work is done, outputs that would fail or destroy something."""
    sources = [os.stat(0 if name == STANDARD_STREAM else name) for name in inputs if name]
    targets: set[str] = set()
    for path in (Path(name) for name in outputs if name and name != STANDARD_STREAM):
        target, found = os.path.realpath(path), _status(path)
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file to write.")
        if not (found or os.path.isdir(os.path.dirname(target))):
            raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if not found and descriptor(path) is not None:
            raise ValueError(f"Cannot write {path}: it is not open.")
        if found and path.is_file() and any(os.path.samestat(found, s) for s in sources):
            raise ValueError(f"{path} is an input, and would be overwritten. Choose another name.")
        if target in targets:
            raise ValueError(f"{path} is named for two outputs. Give each its own name.")
        targets.add(target)


def _status(path: AnyPath) -> os.stat_result | None:
    """None if there is no such file. Other faults, such as a loop of links, are errors."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.stat(path)
    return None


def descriptor(path: AnyPath) -> int | None:
    """The file descriptor that a name such as /dev/stdout, /dev/fd/3 or a link to one means."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        folder = os.path.realpath(folder)
        if re.fullmatch(r"/dev/fd|/proc/\d+(/task/\d+)?/fd", folder) and name.isdecimal():
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def is_stream(path: AnyPath) -> bool:
    """Whether it is a pipe, a device or a file that is already open, and must not be replaced."""
    found = _status(path)
    return found is not None and (not stat.S_ISREG(found.st_mode) or descriptor(path) is not None)


@contextmanager
def replacing(path: AnyPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, or is sent to it, if the block ends without error."""
    if is_stream(path):
        with spool() as held:
            yield held
            held.seek(0)
            with naming(path), _opened_stream(path) as stream:
                shutil.copyfileobj(held, stream)
        return
    target = Path(os.path.realpath(path))
    draft = temporary_name(target.parent, ".suremeans-{}.tmp")
    try:
        with naming(path, draft):
            with open(draft, "xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
            os.replace(draft, target)
    finally:
        discard(draft)


def _opened_stream(path: AnyPath) -> BinaryIO:
    """Our own descriptor is shared and not opened anew, so that it keeps its place in the file."""
    number = descriptor(path)
    with suppress(OSError):  # the number may be another process's
        if number is not None and os.path.samestat(os.fstat(number), os.stat(path)):
            return open(os.dup(number), "wb")
    return open(path, "ab")


@contextmanager
def spool() -> Iterator[BinaryIO]:
    """Holds an output until it is complete."""
    with naming(temporary_folder()), tempfile.TemporaryFile() as held:
        yield held


@contextmanager
def naming(name: AnyPath, draft: str | None = None) -> Iterator[None]:
    """Puts a name that the user knows in errors about the draft, or about a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename == draft if error.filename else error.errno in _NO_ROOM:
            error.filename = os.fspath(name)
        raise


def temporary_folder() -> str:
    """As it is named in messages."""
    return f"The temporary folder, {tempfile.gettempdir()} (set by TMPDIR)"


def temporary_name(folder: AnyPath | None = None, pattern: str = "suremeans-{}") -> str:
    """A name for a file or a folder, which is removed by `discard`, or else at the end."""
    name = os.path.join(folder or tempfile.gettempdir(), pattern.format(uuid.uuid4().hex))
    _temporaries.add(name)
    return name


def discard(name: str) -> None:
    with suppress(OSError):  # Windows keeps a file that is still open or mapped
        (shutil.rmtree if os.path.isdir(name) else os.remove)(name)
    if not os.path.exists(name):
        _temporaries.discard(name)


@atexit.register
def discard_all() -> None:
    for name in list(_temporaries):
        discard(name)
