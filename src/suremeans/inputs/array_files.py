"""Reads .npy and .npz files."""

import math
from functools import partial
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from suremeans.inputs.paths import InputFile, require_small
from suremeans.util.scratch import Mapped
from suremeans.util.text import listed

_MOST_HEADER_BYTES = 1 << 20  # NumPy's own limit is passed by records of a few hundred fields


def read_array(file: InputFile) -> Any:
    """A matrix, which is `Mapped` if it can be; or an array of records. A vector is a column."""
    with file.open() as stream:
        try:
            load = partial(np.load, max_header_size=_MOST_HEADER_BYTES)
            array = load(file.path, "r") if file.path and file.kind == "npy" else load(stream)
            array = array if isinstance(array, np.ndarray) else _from_archive(array, stream)
        except Exception as error:  # NumPy, zipfile and each decompressor have their own
            raise ValueError(f"{file.name} {_fault(error, file, stream)}") from None
    if names := array.dtype.names:
        return array.astype([(n, usual_time_type(array.dtype[n])) for n in names], copy=False)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{file.name} should hold rows and columns of real numbers, "
            f"not {array.dtype} of shape {array.shape}."
        )
    shape = array.shape[0], math.prod(array.shape[1:])
    if isinstance(array, np.memmap):
        order: Any = "F" if np.isfortran(array) else "C"
        return Mapped(str(file.path), array.dtype, shape, array.offset, order)
    return (
        sparse.csr_array(array.reshape(shape)) if sparse.issparse(array) else array.reshape(shape)
    )


def usual_time_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Tables count time in days or in fractions of a second. Other types stay as they are."""
    if dtype.kind not in "Mm" or (unit := np.datetime_data(dtype)[0]) in ("ms", "us", "ns"):
        return dtype
    if dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return np.dtype("M8[D]")
    return np.dtype(f"{dtype.kind}8[{'ns' if unit in ('ps', 'fs', 'as') else 'ms'}]")


def _fault(error: Exception, file: InputFile, stream: BinaryIO) -> str:
    if "greater than file size" in str(error):
        (n, *others), by_column, dtype = _header(stream)
        values = (file.size - stream.tell()) // dtype.itemsize
        row = values % n if by_column else values // math.prod(others)
        return f"is cut short: it ends in row {row} of {n} (counting from 0)."
    # NumPy's own message would suggest unpickling the file.
    if "pickle" in str(error) or "Python objects" in str(error):
        return "cannot be read as an array. It holds Python objects, or is damaged."
    reason = error if isinstance(error, ValueError | MemoryError) else f"It is damaged ({error})."
    return f"cannot be read as an array. {reason}"


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is stored by column, and the type, whose names may be garbled."""
    # Version 3 differs from version 2 only in the encoding of those names.
    is_first = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    return read(stream, _MOST_HEADER_BYTES)


def _from_archive(archive: Any, stream: BinaryIO) -> Any:
    """The one matrix of numbers. What lies beside it, such as pickled names, is never loaded."""
    require_small(sum(member.file_size for member in archive.zip.infolist()), "It")
    if "format" in archive and "shape" in archive:
        stream.seek(0)
        matrix = sparse.load_npz(stream)
        if hasattr(matrix, "check_format"):  # a conversion would trust the indices
            matrix.check_format()
        return matrix
    ranks = {}
    for name in (name for name in archive.zip.namelist() if name.endswith(".npy")):
        with archive.zip.open(name) as member:
            shape, _, dtype = _header(member)
        if shape and (dtype.kind in "biufc" or dtype.names):
            ranks[name] = len(shape)
    matrices = [name for name, rank in ranks.items() if rank == 2] or list(ranks)
    if len(matrices) != 1:
        found = listed(list(archive)) or "nothing"
        raise ValueError(f"It should hold one matrix of numbers, but holds {found}.")
    return archive[matrices[0]]
