"""Centres live on the host, as the protocol says, and the last few on the device as well."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from suremeans.backends.cpu.kernels.assign.exact import SMALLEST
from suremeans.backends.cpu.kernels.assign.normalise import unit_tolerance
from suremeans.backends.protocol import Metric
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

from .device import on_its_device, staged, to_device, to_host

_FEW_VALUES = 1 << 18  # the host is done with so many before the device has been asked


def is_small(centers: Floats) -> bool:
    return centers.size <= _FEW_VALUES


def shifts_between(before: Tensor, after: Tensor) -> Floats:
    """`Metric.shift` for each problem."""
    moves = (after - before).flatten(1)
    lengths = torch.linalg.vector_norm(moves, dim=1, dtype=torch.float64)
    return to_host(lengths.square_().maximum(moves.any(1).double() * SMALLEST))[0]


class Step(NamedTuple):
    """A move of centres whose shift has been measured already."""

    before: Floats
    after: Floats
    shift: float


class Mirror:
    """It knows centres by identity, which spares sending back what has just come."""

    def __init__(self, device: torch.device, threads: Threads) -> None:
        self.device, self._threads = device, threads
        self._pairs: deque[tuple[Floats, Tensor]] = deque(maxlen=3)
        self.last_step: Step | None = None

    def pair(self, centers: Floats, twin: Tensor) -> Floats:
        self._pairs.appendleft((centers, twin))
        return centers

    def on_device(self, centers: Floats) -> Tensor:
        for known, twin in self._pairs:
            if known is centers:
                return twin
        if is_small(centers):
            twin = to_device(centers, self.device)
        else:
            twin = staged(centers, self.device, self._threads)
        self.pair(centers, twin)
        return twin

    def on_host(self, twin: Tensor) -> Floats:
        return self.pair(to_host(twin)[0], twin)


class MirroredMetric:
    """A metric whose work on many centres is done on the device."""

    def __init__(self, metric: Metric, mirror: Mirror) -> None:
        self._metric, self._mirror, self.device = metric, mirror, mirror.device
        self.name, self.weightless = metric.name, metric.weightless
        self.loss_unit, self.is_spherical = metric.loss_unit, metric.is_spherical

    def distances(self, squared: Floats) -> Floats:
        return self._metric.distances(squared)

    def project(self, centers: Floats) -> Floats:
        if is_small(centers) or not self.is_spherical:
            return self._metric.project(centers)
        return self._project(centers)

    def shift(self, before: Floats, after: Floats) -> float:
        step = self._mirror.last_step
        if step and step.before is before and step.after is after:
            return step.shift
        return (self._metric.shift if is_small(before) else self._shift)(before, after)

    @on_its_device
    def _project(self, centers: Floats) -> Floats:
        twin = self._mirror.on_device(centers)
        lengths = torch.linalg.vector_norm(twin, dim=1, keepdim=True, dtype=torch.float64)
        tolerance = unit_tolerance(float(np.finfo(centers.dtype).eps), centers.shape[1])
        is_unit = (lengths.square() - 1).abs() <= tolerance
        if is_unit.all():
            return centers
        if not (lengths.log10().abs() < 100).all():  # zero, or too extreme to square
            return self._metric.project(centers)
        return self._mirror.on_host((twin / lengths.where(~is_unit, 1)).to(twin.dtype))

    @on_its_device
    def _shift(self, before: Floats, after: Floats) -> float:
        twins = (self._mirror.on_device(centers)[None] for centers in (before, after))
        return float(shifts_between(*twins)[0])
