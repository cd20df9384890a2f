"""A compile cache that cannot serve stale, damaged or mismatched code.

Numba's own cache notices edits to one file only, shares an index between signatures and raises
when it cannot write. Here each signature has one file, written atomically and checksummed, in a
folder named after everything that shapes machine code. Any failure means compiling afresh.
"""

import contextlib
import functools
import hashlib
import pickle
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, config, serialize

from suremeans.util.files import replacing

from . import target

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_UNUSED_SECONDS = 30 * 24 * 3600  # other CPUs and environments may share the parent folder


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


@functools.cache
def cache_folder() -> Path | None:
    """Where compiled kernels are kept, or None if Numba finds nowhere to write."""
    try:
        parent = Path(caching.FunctionCache(_digest).cache_path)
    except RuntimeError:
        return None
    # Kernels inline each other, so a change to any of them outdates all.
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = sys.version, numba.__version__, llvmlite.__version__
    settings = config.BOUNDSCHECK, int(config.OPT), config.DEBUGINFO_DEFAULT
    return parent / f"kernels-{_digest(sources, versions, settings, target.MACHINE, target.TARGET)}"


def _remove_outdated(folder: Path) -> None:
    for other in folder.parent.glob("kernels-*"):
        if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
            shutil.rmtree(other, ignore_errors=True)


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one kernel, in the form that a Numba dispatcher expects."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _path(self, signature: object) -> Path | None:
        folder = cache_folder()
        return folder and folder / f"{self._name}-{_digest(str(signature))}.nbc"

    def load_overload(self, signature: object, context: Any) -> Any:
        path = self._path(signature)
        if path is None:
            return None
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, payload):
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: object, compiled: Any) -> None:
        path = self._path(signature)
        if path is None:
            return
        payload = serialize.dumps(compiled._reduce())
        with contextlib.suppress(OSError):
            if not path.parent.exists():
                _remove_outdated(path.parent)
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as file:
                file.write(_checksum(path, payload) + payload)


def _checksum(path: Path, payload: bytes) -> bytes:
    """Covers the name too, so that one kernel's file cannot pass for another's."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()
