"""The caller's data, read in place where the kernels can and a block at a time otherwise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from suremeans.util.arrays import BLOCK_BYTES, narrowest_float
from suremeans.util.errors import INPUT_NAME, TOO_LARGE, NotFiniteError
from suremeans.util.threads import Threads, spans
from suremeans.util.types import Floats, Integers

from .kernels.assign import gather
from .kernels.assign.exact import Csr
from .kernels.assign.sparse import MALFORMED, REPEATS, inspect_indices, is_canonical
from .kernels.compiler.packets import Span
from .row_lists import numbered
from .sharing import Job, Spans, cut, each_from_python, share

MOST_ROWS = 2**32 - 1  # row numbers are uint32
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that protects the caller's data, and gives every input the same compiled kernels."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


UNIT_WEIGHTS = read_only(np.empty(0))  # an empty array stands for a weight of one in every row


def is_kernel_type(array: NDArray[Any]) -> bool:
    dtype = array.dtype
    return (dtype.kind in "biu" or dtype in _FLOATS) and dtype.isnative and array.flags.aligned


class Rows(ABC):
    """A table of numbers that hands out rows as float32 or float64.

    For messages, it knows its `name` and the number of its first row there. Rows that are made
    from others, such as a sample, know their `parent` instead.
    """

    is_sparse = False
    name, first_row = INPUT_NAME, 0
    parent: Rows | None = None

    def __init__(
        self, shape: tuple[int, int], dtype: np.dtype[Any], nbytes: int, in_place: bool
    ) -> None:
        if shape[0] > MOST_ROWS:
            raise ValueError(f"X has {shape[0]:,} rows; the limit is {MOST_ROWS:,}.")
        self.shape, self.dtype, self.nbytes, self.in_place = shape, dtype, nbytes, in_place
        self.values_per_row: float = shape[1]

    @property
    def most_per_read(self) -> int:
        if self.in_place:
            return 1 << 17
        return max(1, int(BLOCK_BYTES / (self.values_per_row * self.dtype.itemsize + 8)))

    @abstractmethod
    def read(self, ids: Integers) -> tuple[Any, Integers]:
        """Storage for the kernels that holds these rows, and where in it each one lies."""

    def cut(self, count: int, nanoseconds_each: float, unit: int = 64) -> Spans:
        """Spans of so many rows, for `share`."""
        if self.in_place:
            return cut(count, nanoseconds_each, unit)
        nanoseconds_each += 0.2 * self.values_per_row
        return np.array(spans(count, nanoseconds_each, unit=unit, most=self.most_per_read))

    def share(
        self, threads: Threads, kernel: Callable[..., Any], parts: Spans, ids: Integers, *more: Any
    ) -> list[Any]:
        """The results of kernel(span, storage, at, ids, *more) for spans of these rows."""
        if self.in_place:
            return share(threads, kernel, parts, *self.read(ids), ids, *more)
        return list(self.job(threads, kernel, ids, *more)(parts))

    def job(
        self, threads: Threads, kernel: Callable[..., Any], ids: Integers, *more: Any
    ) -> Callable[[Spans], Any]:
        """The same, to be run on several sets of spans."""
        if self.in_place:
            return Job(threads, kernel, *self.read(ids), ids, *more)
        at = np.empty_like(ids)

        def convert_and_call(span: Span) -> Any:
            part, stop = slice(span.start, span.stop), span.stop
            block, at[part] = self.read(ids[part])
            return kernel(span, block, at[:stop], ids[:stop], *more)

        return lambda parts: np.array(each_from_python(threads, convert_and_call, parts))

    def take(self, ids: Integers) -> Floats:
        """A dense copy of these rows."""
        block, at = self.read(ids)
        taken: Floats = block.take(at, axis=0)
        return taken

    def subset(self, ids: Integers, threads: Threads) -> Rows:
        """A copy of these rows."""
        return ArrayRows(self.take(ids))

    def find_non_finite(self, ids: Integers) -> tuple[int, int, float] | None:
        """Row, column and value of the first NaN or infinity among these rows."""
        values = self.take(ids)
        for p, column in np.argwhere(~np.isfinite(values))[:1]:
            return ids[p], column, values[p, column]
        return None

    def require_finite(self, ids: Integers | None = None) -> None:
        """Raise an error that places the first NaN or infinity among these rows, or among all."""
        ids = numbered(0, self.shape[0]) if ids is None else ids
        step = max(1, int(BLOCK_BYTES / (8 * self.values_per_row + 8)))
        for start in range(0, len(ids), step):
            if found := self.find_non_finite(ids[start : start + step]):
                if self.parent:
                    self.parent.require_finite()
                    raise ValueError(TOO_LARGE)  # a mean of finite rows has overflowed
                row, column, value = found
                raise NotFiniteError(self.name, self.first_row + int(row), column, value)


class ArrayRows(Rows):
    def __init__(self, array: NDArray[Any]) -> None:
        flags = array.flags
        in_place = array.dtype in _FLOATS and flags.c_contiguous and flags.aligned
        dtype = array.dtype if in_place else narrowest_float(array.dtype)
        super().__init__((len(array), array.shape[1]), dtype, array.nbytes, in_place)
        self._array = read_only(array)
        self._gather = None if in_place else _gatherer(self._array)

    def read(self, ids: Integers) -> tuple[Any, Integers]:
        if self._gather is None:
            return self._array, ids
        block = np.empty((len(ids), self.shape[1]), self.dtype)
        self._gather(ids, block)
        return read_only(block), numbered(0, len(ids))

    def subset(self, ids: Integers, threads: Threads) -> Rows:
        return dense_rows(self._array[ids])


def _gatherer(array: NDArray[Any]) -> Callable[[Integers, Floats], None]:
    if array.flags.c_contiguous and is_kernel_type(array):
        return partial(gather.gather_rows, array)
    if array.flags.c_contiguous and array.flags.aligned and array.dtype == np.float16:
        return partial(gather.gather_float16, array.view(np.uint16))
    if is_kernel_type(array) and not any(stride % array.itemsize for stride in array.strides):
        down, across = (stride // array.itemsize for stride in array.strides)
        like = np.empty(0, array.dtype)
        return partial(gather.gather_strided, array.ctypes.data, down, across, like)
    return partial(_convert, array)


def _convert(array: NDArray[Any], ids: Integers, out: Floats) -> None:
    out[:] = array[ids]


class ColumnRows(Rows):
    """Runs of consecutive rows, each held as one array per column, of types that may differ."""

    def __init__(self, runs: Sequence[Sequence[NDArray[Any]]]) -> None:
        self._runs = runs  # keeps the addresses below alive
        self._starts = np.cumsum([0] + [len(run[0]) for run in runs])
        self._places = [
            self._locate(*pair) for pair in zip(runs, self._starts.tolist(), strict=False)
        ]
        dtype = narrowest_float(*(like.dtype for run in self._places for _, like in run))
        nbytes = sum(column.nbytes for run in runs for column in run)
        super().__init__((int(self._starts[-1]), len(runs[0])), dtype, nbytes, in_place=False)

    can_gather = staticmethod(is_kernel_type)

    @staticmethod
    def _locate(run: Sequence[NDArray[Any]], start: int) -> list[tuple[Any, Any]]:
        by_type: dict[np.dtype[Any], list[tuple[int, int, int]]] = {}
        for number, column in enumerate(run):
            stride = column.strides[0]
            place = number, column.ctypes.data - start * stride, stride
            by_type.setdefault(column.dtype, []).append(place)
        return [(np.array(places), np.empty(0, dtype)) for dtype, places in by_type.items()]

    def read(self, ids: Integers) -> tuple[Any, Integers]:
        block = np.empty((len(ids), self.shape[1]), self.dtype)
        runs, cuts = [0], [0, len(ids)]
        if len(self._runs) > 1:
            run_of = np.searchsorted(self._starts, ids, side="right") - 1
            firsts = np.flatnonzero(np.diff(run_of, prepend=-1))
            runs, cuts = run_of[firsts].tolist(), [*firsts.tolist(), len(ids)]
        for run, start, stop in zip(runs, cuts, cuts[1:], strict=False):
            for places, like in self._places[run]:
                gather.gather_columns(places, like, ids[start:stop], block[start:stop])
        return read_only(block), numbered(0, len(ids))


def dense_rows(array: NDArray[Any]) -> Rows:
    """The quickest reader for a two-dimensional array of numbers."""
    rows = ArrayRows(array)
    if rows.in_place:
        return rows
    if array.size * rows.dtype.itemsize <= BLOCK_BYTES:
        return ArrayRows(np.array(array, rows.dtype, order="C"))
    by_column = abs(array.strides[0]) < abs(array.strides[1]) and len(array) > array.shape[1]
    return ColumnRows([list(array.T)]) if by_column and ColumnRows.can_gather(array) else rows


class SparseRows(Rows):
    """A SciPy CSR matrix. Entries that share a place add up, as they do in SciPy."""

    is_sparse = True

    def __init__(self, matrix: Any, threads: Threads) -> None:
        self._matrix, self._stored = matrix, _as_csr(matrix)
        data, indices, indptr = self._stored
        n, d = matrix.shape

        def inspect(start: int, stop: int) -> int:
            if is_canonical(indices, indptr, start, stop, d):
                return 0
            return inspect_indices(indices, indptr, start, stop, np.zeros(d, np.uint32))

        finding = MALFORMED
        if len(indptr) == n + 1 and len(data) >= len(indices):
            finding = max(threads.map(inspect, spans(n, 2 + 0.3 * len(data) / n)))
        if finding == MALFORMED:
            raise ValueError("X is a malformed sparse matrix: an index is out of range.")
        in_place = finding != REPEATS and data.dtype in _FLOATS
        dtype = narrowest_float(data.dtype)
        super().__init__((n, d), dtype, data.nbytes + indices.nbytes, in_place)
        self.values_per_row = len(data) / n
        self._repeats = finding == REPEATS

    def _copy(self, ids: Integers) -> Any:
        block = self._matrix[ids]
        if self._repeats:
            block.sum_duplicates()
        return block

    def read(self, ids: Integers) -> tuple[Any, Integers]:
        if self.in_place:
            return self._stored, ids
        if self._repeats or not is_kernel_type(self._stored.data):
            block = _as_csr(self._copy(ids).astype(self.dtype, copy=False))
        else:
            block = Csr(*map(read_only, copied_rows(self._stored, ids, self.dtype)))
        return block, numbered(0, len(ids))

    def take(self, ids: Integers) -> Floats:
        taken: Floats = self._copy(ids).astype(self.dtype, copy=False).toarray()
        return taken

    def subset(self, ids: Integers, threads: Threads) -> Rows:
        return SparseRows(self._copy(ids).astype(self.dtype, copy=False), threads)

    def find_non_finite(self, ids: Integers) -> tuple[int, int, float] | None:
        block = self._copy(ids).tocoo()
        for entry in np.flatnonzero(~np.isfinite(block.data))[:1]:
            return ids[block.row[entry]], block.col[entry], block.data[entry]
        return None


def copied_rows(rows: Csr, ids: Integers, dtype: np.dtype[Any]) -> Csr:
    """A copy of these rows, with values of this type."""
    indptr = np.empty(len(ids) + 1, rows.indptr.dtype)
    gather.count_entries(rows.indptr, ids, indptr)
    copy = Csr(np.empty(indptr[-1], dtype), np.empty(indptr[-1], rows.indices.dtype), indptr)
    gather.gather_entries(rows, ids, copy)
    return copy


def rows_of(X: Any, threads: Threads, name: str = INPUT_NAME, first_row: int = 0) -> Rows:
    rows = SparseRows(X, threads) if sparse.issparse(X) else dense_rows(X)
    rows.name, rows.first_row = name, first_row
    return rows


def _as_csr(matrix: Any) -> Csr:
    parts = matrix.data, matrix.indices, matrix.indptr
    return Csr(*(read_only(np.ascontiguousarray(part)) for part in parts))
