"""Names of inputs, and outputs that appear whole or not at all, never in place of an input."""

from __future__ import annotations

import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias

AnyPath: TypeAlias = str | os.PathLike[str]
Kind: TypeAlias = Literal["text", "parquet", "npy", "npz", "excel"]
STANDARD_STREAM = "-"
_UNSUPPORTED = {".json", ".jsonl", ".xml", ".html", ".pdf", ".pkl", ".gz", ".png", ".jpg", ".jpeg"}


def expand(patterns: Sequence[str]) -> list[str]:
    """File names, for shells that leave patterns alone. A file named twice is read once."""
    names: dict[str, str] = {}
    for pattern in patterns:
        literal = pattern == STANDARD_STREAM or os.path.exists(pattern)
        found = [pattern] if literal else sorted(glob.glob(pattern, recursive=True))
        if not found:
            raise ValueError(f"No such file: {pattern}")
        for name in found:
            if name != STANDARD_STREAM and os.path.isdir(name):
                raise ValueError(f"{name} is a folder. Give its files, or a pattern for them.")
            names.setdefault(os.path.realpath(name), name)
    return list(names.values())


def kind_of(start: bytes, name: str) -> Kind:
    suffix = Path(name).suffix.lower()
    if suffix in _UNSUPPORTED:
        raise ValueError(
            f"{name}: {suffix} is not supported. Use CSV, Excel, Parquet, .npy or .npz."
        )
    if start.startswith(b"PAR1") or suffix == ".parquet":
        return "parquet"
    if suffix == ".npz" or (start.startswith(b"PK\3\4") and b".npy" in start[30:]):
        return "npz"
    if start.startswith(b"\x93NUMPY") or suffix == ".npy":
        return "npy"
    return "excel" if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")) else "text"


def kind_of_file(path: str, name: str) -> Kind:
    with open(path, "rb") as file:
        return kind_of(file.read(100), name)


def check_outputs(outputs: Iterable[AnyPath | None], inputs: Iterable[AnyPath | None]) -> None:
    """Refuse, before any work is done, outputs that would fail or destroy something."""
    sources = [os.stat(0 if name == STANDARD_STREAM else name) for name in inputs if name]
    targets: set[Path] = set()
    for path in (Path(name) for name in outputs if name and name != STANDARD_STREAM):
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file to write.")
        if not path.resolve().parent.is_dir():
            raise ValueError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if path.is_file() and any(os.path.samestat(path.stat(), source) for source in sources):
            raise ValueError(f"{path} is an input, and would be overwritten. Choose another name.")
        if path.resolve() in targets:
            raise ValueError(f"{path} is named for two outputs. Give each its own name.")
        targets.add(path.resolve())


@contextmanager
def replacing(path: AnyPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".suremeans-{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
