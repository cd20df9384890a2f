"""The files that a user names, and what kind each is."""

import glob
import io
import os
import re
import shutil
import sys
from collections.abc import Sequence
from typing import BinaryIO

from suremeans.util.files import STANDARD_STREAM
from suremeans.util.scratch import Scratch

MOST_BYTES = 4 << 30  # of a file that is read whole
_UNSUPPORTED = {".json", ".jsonl", ".xml", ".html", ".pdf", ".pkl", ".gz", ".png", ".jpg", ".jpeg"}
# What Spark, Hadoop and Dask leave beside the parts of a table.
_MARKER = r"_(SUCCESS|(\w+_)?metadata|(started|committed)_\w+|temporary|delta_log)|.*\.crc"
_TEXT_LINE = rb"[^\0-\x08\x0e-\x1f]*[\r\n]"
_ARFF = rb"(?i)(\xef\xbb\xbf)?(\s|%.*\n)*@relation\s"


def expand(patterns: Sequence[str]) -> list[str]:
    """File names, for shells that leave patterns alone. A file named twice is read once.

    Beside other files, the markers and empty parts that a cluster's job leaves are passed over.
    """
    names: dict[str, str] = {}
    for pattern in patterns:
        literal = pattern == STANDARD_STREAM or os.path.exists(pattern)
        found = [pattern] if literal else sorted(glob.glob(pattern, recursive=True))
        if not found:
            raise ValueError(f"No such file: {pattern}")
        for name in found:
            names.setdefault(os.path.realpath(name), name)
    files = [name for name in names.values() if not re.fullmatch(_MARKER, os.path.basename(name))]
    files = [name for name in files if not _is_empty(name)] or files or list(names.values())
    for name in files:
        if name != STANDARD_STREAM and os.path.isdir(name):
            raise ValueError(f"{name} is a folder. Give its files, or a pattern for them.")
    return files


def _is_empty(name: str) -> bool:
    return name != STANDARD_STREAM and os.path.isfile(name) and not os.path.getsize(name)


class InputFile:
    """A file that can be read again and again, even if it came from a pipe.

    A pipe is copied to a temporary file if it must not be held, and otherwise into memory, in
    which case there is no `path`. `kind` is "text", "parquet", "npy", "npz", "excel" or
    "arff".
    """

    def __init__(self, path: str, *, may_hold: bool = True) -> None:
        is_standard = path == STANDARD_STREAM
        self.name = "standard input" if is_standard else path
        self.path: str | None = os.path.abspath(path)
        if is_standard or not os.path.isfile(path):
            with sys.stdin.buffer if is_standard else open(path, "rb") as pipe:
                self._copy(pipe, may_hold)
        with self.open() as stream:
            self.kind = _kind_of(stream.read(1 << 16), self.name)
            self.size = stream.seek(0, os.SEEK_END)

    def _copy(self, pipe: BinaryIO, may_hold: bool) -> None:
        if may_hold:
            self.path, self._held = None, io.BytesIO()
            while block := pipe.read(1 << 24):
                self._held.write(block)
                require_small(self._held.tell(), self.name)
        else:
            self.scratch = Scratch(shared=True)
            self.path = str(self.scratch.file.name)
            with open(self.path, "wb") as copy:
                shutil.copyfileobj(pipe, copy)

    def open(self) -> BinaryIO:
        return open(self.path, "rb") if self.path else io.BytesIO(self._held.getvalue())


def _kind_of(start: bytes, name: str) -> str:
    suffix = os.path.splitext(name)[1].lower()
    if suffix in _UNSUPPORTED:
        raise ValueError(
            f"{name}: {suffix} is not supported. Use CSV, Excel, Parquet, ARFF, .npy or .npz."
        )
    if suffix == ".arff" or re.match(_ARFF, start):
        return "arff"
    if suffix == ".parquet" or (start.startswith(b"PAR1") and not re.match(_TEXT_LINE, start)):
        return "parquet"
    if suffix == ".npz" or (start.startswith(b"PK\3\4") and b".npy" in start[30:100]):
        return "npz"
    if start.startswith(b"\x93NUMPY") or suffix == ".npy":
        return "npy"
    return "excel" if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")) else "text"


def require_small(size: int, name: str) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{name} is over the limit of {MOST_BYTES >> 30} GiB for a file that is read whole. "
            "CSV, Parquet and .npy of any size can be read with --memory."
        )
