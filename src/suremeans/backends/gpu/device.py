"""Finding a GPU, its memory, and moving small arrays to and from it."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from suremeans.util.threads import Threads, spans

from .kernels.common import IS_INTERPRETED
from .tiles import HOPPER, coded_width

TORCH_TYPES = {np.dtype(np.float32): torch.float32, np.dtype(np.float64): torch.float64}
MOST_SCRATCH_BYTES = 1 << 28  # of one temporary array that could be made in parts
_LEAST_CAPABILITY = 8, 0
_BYTES_PER_ROW = 560  # labels, distances, and the search's lists of visits with their sorted copies
_NANOSECONDS_PER_BYTE = 0.15  # of a copy on the host
_INTERPRETER = threading.RLock()  # it keeps a kernel's state in globals


@functools.cache
def _require_usable(device: torch.device) -> None:
    if device.index >= (count := torch.cuda.device_count()):
        raise RuntimeError(f"There is no GPU {device}: PyTorch sees {count}.")
    if torch.version.hip or torch.cuda.get_device_capability(device) < _LEAST_CAPABILITY:
        raise RuntimeError(
            f"{torch.cuda.get_device_name(device)} is not supported: the kernels need an NVIDIA "
            "GPU of compute capability 8.0 (Ampere) or later. Use device='cpu'."
        )


def open_device(name: str) -> torch.device:
    """The GPU "cuda" or "cuda:N". Triton's interpreter stands in for it with the CPU."""
    if IS_INTERPRETED:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no NVIDIA GPU and driver" if torch.version.cuda else "was built without CUDA"
        raise RuntimeError(
            f"device={name!r} needs a GPU, but PyTorch {torch.__version__} {cause}. "
            "Use device='cpu' to work without one."
        )
    index = torch.device(name).index
    device = torch.device("cuda", torch.cuda.current_device() if index is None else index)
    _require_usable(device)
    return device


@functools.cache
def generation(device: torch.device) -> int:
    """The major compute capability. The interpreter runs an H100's tiles."""
    return HOPPER if IS_INTERPRETED else int(torch.cuda.get_device_capability(device)[0])


def free_bytes(device: torch.device) -> int:
    """With what PyTorch holds but does not use."""
    if IS_INTERPRETED:
        return 1 << 34
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + idle)


def needed_bytes(n: int, d: int, k: int) -> int:
    """An upper estimate of what a fit allocates on the device, apart from the rows themselves."""
    width = coded_width(d)
    scratch = 4 * min(MOST_SCRATCH_BYTES, 8 * n * max(d, k))
    return n * (2 * width + d // 32 + _BYTES_PER_ROW) + 64 * (k + 256) * width + scratch


@contextlib.contextmanager
def naming_shortage() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "The GPU has too little free memory for these rows and centres. Free some, or pass "
            "the rows from the host with device='cuda', so that they can be streamed. "
            f"PyTorch says: {str(error).partition(' is free')[0]} is free."
        ) from None


@contextlib.contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Triton launches on the current GPU, wherever the tensors are."""
    with naming_shortage():
        if IS_INTERPRETED:
            with _INTERPRETER, np.errstate(all="ignore"):
                yield
        else:
            with torch.cuda.device(device):
                yield


def on_its_device[Method: Callable[..., Any]](method: Method) -> Method:
    """For the methods that other layers call, of an object that has a `device`."""

    @functools.wraps(method)
    def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        with working_on(self.device):
            return method(self, *arguments, **options)

    return cast(Method, guarded)


def host_tensor(values: Any, dtype: Any = None) -> Tensor:
    """Of the same memory, if PyTorch can take that."""
    array = np.require(values, dtype, ["C", "A", "W"])
    # NumPy calls an array contiguous whatever the stride along a side of one.
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def to_device(values: Any, device: torch.device, dtype: Any = None) -> Tensor:
    """A copy. The transfer does not wait for the kernels that are queued."""
    return host_tensor(values, dtype).to(device, non_blocking=True, copy=True)


def staged(values: NDArray[Any], device: torch.device, threads: Threads) -> Tensor:
    """The same for a large matrix, which the threads first copy to pinned memory."""
    dtype, is_real = TORCH_TYPES[values.dtype], device.type == "cuda"
    pinned = torch.empty(values.shape, dtype=dtype, device="cpu", pin_memory=is_real)
    copy_rows(pinned.numpy(), values, threads)
    return pinned.to(device, non_blocking=True)


def copy_rows(target: NDArray[Any], source: NDArray[Any], threads: Threads) -> None:
    def copy(start: int, stop: int) -> None:
        target[start:stop] = source[start:stop]

    threads.map(copy, spans(len(target), _NANOSECONDS_PER_BYTE * target[0].nbytes))


def to_host(*tensors: Tensor) -> list[NDArray[Any]]:
    """Copies in pinned memory, which is several times as quick to reach, after a single wait."""
    copies = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream(tensors[0].device).synchronize()
    return [copy.numpy() for copy in copies]


class Download:
    """The same, but the wait comes later, and is not for the kernels that were queued meanwhile."""

    def __init__(self, *tensors: Tensor) -> None:
        self._copies = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in tensors]
        self._arrival = torch.cuda.current_stream().record_event() if tensors[0].is_cuda else None

    def arrays(self) -> list[NDArray[Any]]:
        if self._arrival:
            self._arrival.synchronize()
        return [copy.numpy() for copy in self._copies]
