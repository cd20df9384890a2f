"""Reads .npy and .npz files."""

import math
import tokenize
import zipfile
from typing import Any, BinaryIO

import numpy as np
from scipy import sparse

from suremeans.inputs.paths import InputFile, require_small
from suremeans.util.scratch import Mapped
from suremeans.util.text import listed


def read_array(file: InputFile) -> Any:
    """A matrix, which is `Mapped` if it can be; or an array of records. A vector is a column."""
    with file.open() as stream:
        try:
            is_mapped = file.path and file.kind == "npy"
            array = np.load(str(file.path), mmap_mode="r") if is_mapped else np.load(stream)
            array = array if isinstance(array, np.ndarray) else _from_archive(array, stream)
        except (ValueError, EOFError, KeyError, tokenize.TokenError, zipfile.BadZipFile) as error:
            raise ValueError(f"{file.name} {_fault(error, file, stream)}") from None
    if array.dtype.names:
        return array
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


def _fault(error: Exception, file: InputFile, stream: BinaryIO) -> str:
    if "greater than file size" in str(error) and np.lib.format.read_magic(stream) == (1, 0):
        (n, *others), by_column, dtype = np.lib.format.read_array_header_1_0(stream)
        values = (file.size - stream.tell()) // dtype.itemsize
        row = values % n if by_column else values // math.prod(others)
        return f"is cut short: it ends in row {row} of {n} (counting from 0)."
    # NumPy's own message would suggest unpickling the file.
    has_objects = "pickle" in str(error) or "Python objects" in str(error)
    reason = "It holds Python objects, or is damaged." if has_objects else error
    return f"cannot be read as an array. {reason}"


def _from_archive(archive: Any, stream: BinaryIO) -> Any:
    require_small(sum(member.file_size for member in archive.zip.infolist()), "It")
    if "format" in archive and "shape" in archive:
        stream.seek(0)
        matrix = sparse.load_npz(stream)
        if hasattr(matrix, "check_format"):  # a conversion would trust the indices
            matrix.check_format()
        return matrix
    arrays = [archive[key] for key in archive]
    matrices = [array for array in arrays if array.ndim == 2] or arrays
    if len(matrices) != 1:
        raise ValueError(f"It should hold one matrix, but holds {listed(list(archive))}.")
    return matrices[0]
