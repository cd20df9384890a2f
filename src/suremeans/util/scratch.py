"""Arrays that lie in files, and are mapped only while they are read."""

import io
import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from suremeans.util.files import discard, naming, temporary_folder, temporary_name


class Scratch:
    """A temporary file that lasts as long as this object.

    Unless it is `shared` it has no name, so that not even a killed process leaves it behind.
    """

    def __init__(self, *, shared: bool = False) -> None:
        self.file: IO[bytes]
        self._end = 0
        if shared:  # on Windows, a NamedTemporaryFile cannot be opened again by its name
            self.file = io.FileIO(temporary_name(), "x+", opener=partial(os.open, mode=0o600))
            weakref.finalize(self, _remove, self.file)
        else:
            self.file = tempfile.TemporaryFile(prefix="suremeans-", buffering=0)  # noqa: SIM115
            weakref.finalize(self, self.file.close)

    def reserve(self, dtype: Any, *shape: int) -> Mapped:
        """Room for an array, after those reserved before."""
        array = Mapped(str(self.file.name), np.dtype(dtype), shape, self._end, scratch=self)
        self._end += -(-array.nbytes // 8) * 8
        with naming(temporary_folder()):
            self.file.truncate(self._end)  # so that it can be mapped before it is all written
        return array


def _remove(file: IO[bytes]) -> None:
    file.close()
    discard(file.name)


@dataclass(frozen=True)
class Mapped:
    """The rows from `start` to `stop` of an array in a file. It pickles without them."""

    path: str
    dtype: np.dtype[Any]
    whole: tuple[int, ...]  # the shape of the array in the file
    offset: int
    order: Literal["C", "F"] = "C"
    start: int = 0
    stop: int | None = None
    scratch: Scratch | None = field(default=None, compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.whole[1:]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(range(self.whole[0])[self.start : self.stop])

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        return np.asarray(self._opened("r")[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        """A map of all the rows, which outlasts even a scratch file's owner."""
        return self._opened("r+" if self.scratch else "r")

    def _opened(self, mode: Literal["r", "r+"]) -> NDArray[Any]:
        file: Any = self.scratch.file if self.scratch else self.path
        # A write's place is set just before it, so it does no harm that this moves the cursor.
        array = np.memmap(file, self.dtype, mode, self.offset, self.whole, self.order)
        return array[self.start : self.stop]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "scratch": None}

    def part(self, start: int, stop: int) -> Mapped:
        return replace(self, start=start, stop=stop)

    def __setitem__(self, place: slice, rows: NDArray[Any]) -> None:
        """To a scratch file, and not through a map: a full disk is then an error, not a crash."""
        assert self.scratch is not None
        file, left = self.scratch.file, np.ascontiguousarray(rows, self.dtype).ravel().view("u1")
        file.seek(self.offset + place.start * math.prod(self.whole[1:]) * self.dtype.itemsize)
        with naming(temporary_folder()):
            while len(left):
                left = left[file.write(left.data) :]


def reserver(*, on_disk: bool, shared: bool = False) -> Callable[..., Any]:
    """What makes room for arrays, as `Scratch.reserve` does: in one file, or else in memory."""
    return (
        Scratch(shared=shared).reserve if on_disk else lambda dtype, *shape: np.empty(shape, dtype)
    )


def gathered(
    runs: Iterable[NDArray[Any]], n: int, dtype: Any = None, *, on_disk: bool, shared: bool = False
) -> Any:
    """n rows that come in runs, as one array. It has the first run's type unless one is given."""
    out, start = None, 0
    for run in runs:
        if out is None:
            out = reserver(on_disk=on_disk, shared=shared)(dtype or run.dtype, n, *run.shape[1:])
        out[start : start + len(run)] = run
        start += len(run)
    return out
