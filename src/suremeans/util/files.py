"""Outputs that appear whole or not at all, never in place of an input."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

AnyPath: TypeAlias = str | os.PathLike[str]
STANDARD_STREAM = "-"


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
