"""Moves rows and weights to a GPU, and hands results back as arrays of the caller's kind."""

import contextlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from suremeans.util.errors import SPARSE_ON_GPU
from suremeans.util.tensors import DLPACK_MANAGED
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

from .build import GpuPoints, points_of
from .device import copy_rows, host_tensor, naming_shortage, open_device

RUN_BYTES = 1 << 24  # the most that is converted on the host at once
_FLOATS = {2: torch.float16, 4: torch.float32, 8: torch.float64}


def as_tensor(X: Any) -> Tensor:
    """A tensor, or another library's array on a GPU, as a plain tensor of the same memory."""
    if not isinstance(X, Tensor):
        if not hasattr(X, "__dlpack__"):  # CuPy's sparse matrices
            raise ValueError(SPARSE_ON_GPU)
        if min(getattr(X, "strides", None) or [0]) < 0:  # on which PyTorch aborts the process
            X = X.copy()
        kind, index = X.__dlpack_device__()
        is_managed = kind == DLPACK_MANAGED  # which PyTorch does not take through DLPack
        X = torch.as_tensor(X, device=f"cuda:{index}") if is_managed else torch.from_dlpack(X)
    if X.layout != torch.strided:
        raise ValueError(SPARSE_ON_GPU)
    tensor: Tensor = X.detach()
    return tensor


def row_type(dtype: Any) -> torch.dtype:
    """The narrowest type that the kernels take, and that holds every value of this one."""
    if isinstance(dtype, torch.dtype):
        is_float, size = dtype.is_floating_point, dtype.itemsize
        if is_float and size > 1:
            return dtype
    else:
        is_float, size = dtype.kind == "f", dtype.itemsize
    return _FLOATS[min(8, size if is_float and size > 1 else 2 * size)]


@naming_shortage()
def moved(X: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """X as the kernels take it, which is X itself if it already is."""
    # `to` takes a strided tensor of the right type for one that needs no copy.
    return X.to(device, dtype, memory_format=torch.contiguous_format).contiguous()


@naming_shortage()
def joined(
    blocks: Iterable[Any],
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    threads: Threads,
) -> Tensor:
    """One tensor of this shape, filled with the rows of some matrices: arrays or tensors."""
    whole = torch.empty(shape, dtype=dtype, device=device)
    rows, start = whole.view(-1, shape[-1]), 0
    step = max(1, RUN_BYTES // (shape[-1] * dtype.itemsize))
    for block in blocks:
        if sparse.issparse(block):
            raise ValueError(SPARSE_ON_GPU)
        place = rows[start : (start := start + len(block))]
        if isinstance(block, Tensor) and block.is_cuda:
            place.copy_(block)
            continue
        for at in range(0, len(block), step):
            _send(block[at : at + step], place[at : at + step], threads)
    return whole


def _send(run: Any, place: Tensor, threads: Threads) -> None:
    """Through pinned memory, so that one run travels while the next is converted."""
    buffer = torch.empty(place.shape, dtype=place.dtype, device="cpu", pin_memory=place.is_cuda)
    if isinstance(run, Tensor):
        buffer.copy_(run)
    else:
        copy_rows(buffer.numpy(), run, threads)
    if place.is_cuda:  # the run before must have arrived, or pinned buffers could pile up
        torch.cuda.current_stream(place.device).synchronize()
    place.copy_(buffer, non_blocking=True)


def uploaded(X: Any, device: torch.device, threads: Threads) -> Tensor:
    """One NumPy matrix of numbers, of any type and layout."""
    return joined([X], X.shape, row_type(X.dtype), device, threads)


@naming_shortage()
def weights_on(weights: Any, device: torch.device) -> Tensor:
    """A tensor or a NumPy array, in float64 on the device."""
    if not isinstance(weights, Tensor):
        weights = host_tensor(weights, np.float64)
    return moved(weights, device, torch.float64)


def in_unit(weights: Tensor, unit: float) -> Tensor:
    """A GPU would multiply by the inverse of a plain number, which may overflow."""
    return weights if unit in (0, 1) else weights / weights.new_tensor(unit)


def host_points(
    X: Any, weights: Floats | None, metric: str, threads: Threads, gpu: str, **options: Any
) -> GpuPoints:
    """The points of rows and checked weights from the host. The options are for `points_of`."""
    device = open_device(gpu)
    rows = uploaded(X, device, threads)
    own = None if weights is None else weights_on(weights, device)
    return points_of(rows, own, metric, threads, **options)


@naming_shortage()
def stacked(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(tensors))


def ranges(lines: Tensor) -> Floats:
    """The least and the greatest value of each line. They are NaN if it has one."""
    found: Floats = torch.stack(torch.aminmax(lines, dim=1), dim=1).double().cpu().numpy()
    return found


@naming_shortage()
def in_kind_of(model: Any, values: Any) -> Any:
    """A tensor or a NumPy array, as an array of the same library and device as this model."""
    if not isinstance(values, Tensor):
        values = host_tensor(values)
    if isinstance(model, Tensor):
        return values.to(model.device)
    values = values.to(open_device(f"cuda:{model.__dlpack_device__()[1]}"))
    library = sys.modules.get(type(model).__module__.partition(".")[0])
    if not hasattr(library, "from_dlpack") and hasattr(model, "__array_namespace__"):
        library = model.__array_namespace__()
    # PyTorch exports only from the current device.
    with torch.cuda.device(values.device) if values.is_cuda else contextlib.nullcontext():
        return getattr(library, "from_dlpack", lambda tensor: tensor)(values)
