"""Puts the caller's rows and weights on a GPU. Importing this needs the gpu extra."""

import collections
import math
from functools import partial
from typing import Any

import numpy as np

from suremeans.backends.streamed.sources import require_one_each, require_valid_weights
from suremeans.backends.streamed.stream import measure
from suremeans.inputs.checks import as_line, unit_of
from suremeans.inputs.devices import matrices_in
from suremeans.inputs.matrices import as_matrix, center_type
from suremeans.inputs.sources import Copied, Sources
from suremeans.util.errors import INPUT_NAME
from suremeans.util.extras import needing_extras
from suremeans.util.tensors import is_foreign, on_host
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

with needing_extras():
    from suremeans.backends.gpu import transfer
    from suremeans.backends.gpu.build import points_of
    from suremeans.backends.gpu.device import free_bytes, needed_bytes, open_device


def as_numbers(X: Any) -> Any:
    """A tensor or an array on a GPU, as a tensor of real numbers. It is not copied."""
    tensor = transfer.as_tensor(X)
    if tensor.is_complex():
        as_matrix(np.zeros((1, 1), complex))  # which has the message
    return tensor


def as_tensor_matrix(X: Any, *, may_be_empty: bool = False) -> Any:
    """The same for rows, with the checks of `as_matrix`."""
    tensor = as_numbers(X)
    if tensor.ndim != 2 or 0 in tensor.shape[may_be_empty:]:
        as_matrix(np.broadcast_to(0.0, tensor.shape))
    return tensor


def host_type(tensor: Any) -> np.dtype[Any]:
    """That of the tensor's values in NumPy."""
    if tensor.is_floating_point():
        return np.dtype(np.float64 if tensor.element_size() == 8 else np.float32)
    return np.dtype(str(tensor.dtype).removeprefix("torch."))


def tensor_sources(X: Any, limit: int) -> Sources:
    """Tensors or arrays on a GPU: one, or a list. What needs their values on the host gets runs."""
    named = {INPUT_NAME: X}
    if (parts := matrices_in(X)) is X:
        named = {f"X[{at}]": part for at, part in enumerate(parts) if part.shape[:1] != (0,)}
        if not named:
            raise ValueError(f"{INPUT_NAME} has no rows.")
    tensors = list(map(as_tensor_matrix, named.values()))
    sources = [
        Copied(partial(_read, tensor), tuple(tensor.shape), host_type(tensor), name)
        for name, tensor in zip(named, tensors, strict=True)
    ]
    return Sources(sources, limit, tensors=tensors)


def _read(tensor: Any, rows: Any) -> Any:
    return on_host(tensor[rows if isinstance(rows, slice) else rows.tolist()])


class Upload:
    """Rows that may go to a GPU as one tensor."""

    def __init__(self, found: Sources, gpu: str) -> None:
        self._found, self._device = found, open_device(gpu)
        self.shape, footprint = measure(found.parts, 1)
        self.center_type, self.names = center_type(footprint.dtype), found.names
        own = {tensor.dtype for tensor in found.tensors}
        self._dtype = transfer.row_type(own.pop() if len(own) == 1 else footprint.dtype)
        self.is_on_gpu = bool(found.tensors) and bool(found.tensors[0].is_cuda)

    @property
    def free_bytes(self) -> int:
        return free_bytes(self._device)

    def needed_bytes(self, k: int) -> int:
        """For a fit or a pass, and for the rows unless they are on a GPU already."""
        rows = 0 if self.is_on_gpu else math.prod(self.shape) * self._dtype.itemsize
        return rows + needed_bytes(*self.shape, k)

    def points(self, weights: Any, metric: str, threads: Threads) -> tuple[Any, float]:
        """The points, and the unit of their weights. They answer on the side that had the rows."""
        unit = 1.0
        if weights is not None:  # first, so that a fault in them wastes no upload
            line = weight_line(weights, self.shape[0], self._device)
            unit = unit_of(heaviest_of(line, transfer.ranges(line[None])[0]))
            weights = transfer.in_unit(line, unit)
        rows, name = self._rows(threads), self._found.parts[0].name
        points = points_of(rows, weights, metric, threads, name=name, on_host=not self.is_on_gpu)
        return points, unit

    def _rows(self, threads: Threads) -> Any:
        found = self._found
        if self.is_on_gpu and len(found.tensors) == 1:
            return transfer.moved(found.tensors[0], self._device, self._dtype)
        most = min(transfer.RUN_BYTES, found.memory_limit // 4)
        blocks = found.tensors or (
            block.X for part in found.parts for block in part.blocks(self.shape[0], 2 * most)
        )
        rows = transfer.joined(blocks, self.shape, self._dtype, self._device, threads)
        if found.parts[1:] and not np.isfinite(transfer.ranges(rows.view(1, -1))).all():
            collections.deque(found.runs(), 0)  # names the part, which the first pass could not
        return rows


def weight_line(weights: Any, n: int, device: Any) -> Any:
    """n weights in float64 on the device. Their values are not checked yet."""
    if is_foreign(weights) and weights.ndim:
        require_one_each(tuple((weights := as_numbers(weights)).shape), n)
    else:
        weights = as_line(weights, n)
    return transfer.weights_on(weights, device)


def heaviest_of(line: Any, extremes: Floats) -> float:
    """The greatest of valid weights, given their range. Only faulty ones go to the host."""
    if not (extremes[0] >= 0 and extremes[1] < math.inf):
        require_valid_weights(on_host(line))
    return float(extremes[1])
