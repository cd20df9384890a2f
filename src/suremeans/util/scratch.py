"""Arrays that lie in files, and are mapped only while they are read."""

from __future__ import annotations

import math
import os
import tempfile
import tokenize
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray


class Scratch:
    """A temporary file that lasts as long as this object.

    Unless it is `shared` it has no name, so that not even a killed process leaves it behind.
    """

    def __init__(self, *, shared: bool = False) -> None:
        make = tempfile.NamedTemporaryFile if shared else tempfile.TemporaryFile
        self.file: IO[bytes] = make(prefix="suremeans-", buffering=0)
        self._end = 0
        weakref.finalize(self, self.file.close)

    def reserve(self, dtype: Any, *shape: int) -> Mapped:
        """Room for an array, after those reserved before."""
        array = Mapped(str(self.file.name), np.dtype(dtype), shape, self._end, scratch=self)
        self._end += -(-array.nbytes // 8) * 8
        self.file.truncate(self._end)  # so that it can be mapped before it is all written
        return array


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
        return np.asarray(self.opened("r")[rows])

    def opened(self, mode: Literal["r", "r+"]) -> NDArray[Any]:
        """A map of the rows, which outlasts even a scratch file's owner."""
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
        try:
            while len(left):
                left = left[file.write(left.data) :]
        except OSError as error:
            error.filename = f"The temporary folder, {tempfile.gettempdir()} (set by TMPDIR)"
            raise


class Joined:
    """Arrays of one width, one after another. It is indexed by a slice, or by rows in order."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self.shape = int(self._starts[-1]), parts[0].shape[1]
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        if len(self._parts) == 1:
            return np.asarray(self._parts[0][rows])
        ids = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        out, cuts = np.empty((len(ids), self.shape[1]), self.dtype), ids.searchsorted(self._starts)
        for j in np.flatnonzero(np.diff(cuts)).tolist():
            own = ids[cuts[j] : cuts[j + 1]] - self._starts[j]
            view = slice(own[0], own[-1] + 1)
            out[cuts[j] : cuts[j + 1]] = self._parts[j][view if isinstance(rows, slice) else own]
        return out


def open_npy(path: str, name: str) -> Mapped:
    """A .npy file of rows of numbers. One dimension is one column."""
    header = np.lib.format
    with open(path, "rb") as file:
        try:
            is_first = header.read_magic(file) == (1, 0)
            read = header.read_array_header_1_0 if is_first else header.read_array_header_2_0
            shape, by_column, dtype = read(file)
        except (ValueError, tokenize.TokenError) as error:
            raise ValueError(f"{name} is damaged, or is not a .npy file ({error}).") from None
        offset, size = file.tell(), os.fstat(file.fileno()).st_size
    if dtype.hasobject:
        raise ValueError(f"{name} cannot be read as an array. It holds Python objects.")
    if len(shape) not in (1, 2) or min(shape) < 0 or (dtype.kind not in "biuf" and not dtype.names):
        raise ValueError(
            f"{name} should hold rows and columns of real numbers, not {dtype} of shape {shape}."
        )
    n, width = shape[0], math.prod(shape[1:])
    array = Mapped(os.path.abspath(path), dtype, (n, width), offset, "F" if by_column else "C")
    if size < offset + array.nbytes:
        values = (size - offset) // dtype.itemsize
        row = values % n if by_column else values // width
        raise ValueError(f"{name} is cut short: it ends in row {row} of {n} (counting from 0).")
    return array
