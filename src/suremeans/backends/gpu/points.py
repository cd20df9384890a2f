"""One problem's rows on a GPU, and their answers to the questions of `protocol.Points`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from suremeans.backends.cpu.build import METRICS
from suremeans.backends.cpu.kernels.assign.normalise import unit_tolerance
from suremeans.backends.cpu.shard import furthest_first
from suremeans.backends.protocol import Assignment, Clusters, Metric
from suremeans.util.errors import TOO_LARGE
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers

from .device import TORCH_TYPES, copy_rows, on_its_device, to_device, to_host
from .mirror import Mirror, MirroredMetric, Step, is_small
from .passes import Pass
from .rows import Rows

_BRIEF_PASS = 1 << 33  # products, which take about as long to make as to launch


@dataclass
class _Memo:
    """One problem's part of a pass, perhaps with its centres in another order."""

    centers: Floats
    found: Pass
    place: int
    mirror: Mirror
    order: Integers | None = None
    last_means: Floats | None = None
    successor: Pass | None = None  # for those means

    @property
    def device(self) -> torch.device:
        return self.mirror.device

    @property
    def labels(self) -> Tensor:
        labels = self.found.labels[self.place]
        if self.order is None:
            return labels
        return to_device(self.numbers, self.device).index_select(0, labels)

    @property
    def numbers(self) -> Integers:
        """The label that each of the pass's own now stands for."""
        numbers = np.arange(len(self.centers), dtype=np.int32)
        if self.order is not None:
            numbers[self.order] = numbers.copy()
        return numbers

    @property
    def weights(self) -> Floats:
        weights: Floats = self.found.sums.weights[self.place]
        return weights if self.order is None else weights[self.order]

    def means(self, centers: Floats) -> Floats:
        if centers is not self.centers or self.order is not None:
            return self._other_means(centers)
        sums = self.found.sums
        means = self.mirror.pair(sums.means[self.place], sums.device_means[self.place])
        self.last_means = means
        if sums.shifts is not None:
            self.mirror.last_step = Step(centers, means, float(sums.shifts[self.place]))
        return means

    @on_its_device
    def _other_means(self, centers: Floats) -> Floats:
        order = np.arange(len(centers)) if self.order is None else self.order
        given = to_device(centers[order.argsort()], self.device)
        means = self.found.means(given.expand(self.found.centers.shape).contiguous())[0]
        return self.mirror.on_host(means[self.place, to_device(order, self.device)])


class GpuShard:
    """Answers with a line for each row are tensors, or NumPy arrays if wanted `on_host`."""

    def __init__(
        self, stacked: Rows, number: int, metric: str, threads: Threads, on_host: bool
    ) -> None:
        self._stacked, self._number, self._on_host = stacked, number, on_host
        self.device, self.threads = stacked.values.device, threads
        self.shape = cast(tuple[int, int], tuple(stacked.values.shape[1:]))
        self.count = stacked.counts[number]
        self.precision = np.dtype("f8" if stacked.precision == torch.float64 else "f4")
        self.mirror = Mirror(self.device, threads)
        self.metric: Metric = MirroredMetric(METRICS[metric], self.mirror)
        self._memo: _Memo | None = None

    @cached_property
    def rows(self) -> Rows:
        return self._stacked.problem(self._number)

    def knows(self, centers: Floats) -> bool:
        return self._memo is not None and self._memo.centers is centers

    def remember(self, centers: Floats, found: Pass, place: int) -> None:
        self._memo = _Memo(centers, found, place, self.mirror)

    def release(self) -> None:
        self._memo = None

    def memo(self, centers: Floats) -> _Memo:
        if not self.knows(centers):
            self.release()  # first, so that two passes are never held
            self.remember(centers, Pass(self.rows, self.mirror.on_device(centers)[None]), 0)
        return cast(_Memo, self._memo)

    def _returned(self, tensor: Tensor) -> Any:
        return tensor.cpu().numpy() if self._on_host else tensor

    @on_its_device
    def labels(self, centers: Floats) -> Any:
        return self._returned(self.memo(centers).labels.clone())

    @on_its_device
    def nearest(self, centers: Floats) -> Assignment:
        memo = self.memo(centers)
        squared = self._returned(memo.found.squared[memo.place].clone())
        return Assignment(self.labels(centers), squared, self.cost(centers))

    @on_its_device
    def distances(self, centers: Floats, dtype: np.dtype[np.floating]) -> Any:
        rows, kind = self.rows, TORCH_TYPES[np.dtype(dtype)]
        place = "cpu" if self._on_host else self.device
        out = torch.empty((self.shape[0], len(centers)), dtype=kind, device=place)
        accuracy = max(torch.finfo(kind).eps / 8, 1e-13)
        for run, squared in rows.squared_distances(self.mirror.on_device(centers), accuracy):
            if self.metric.is_spherical:
                distances = squared.mul_(self.metric.loss_unit).clamp_(max=2).to(kind)
            else:
                distances = squared.sqrt_().to(kind)
            out[run] = distances
            if not distances.max().isfinite():
                raise ValueError(TOO_LARGE)
        if rows.has_zeros:
            out[rows.is_zero[0].to(place)] = 1
        return self._returned(out)

    @on_its_device
    def cost(self, centers: Floats) -> float:
        memo = self.memo(centers)
        return float(memo.found.costs[memo.place])

    @on_its_device
    def tally(self, centers: Floats) -> Clusters:
        last, (n, d) = self._memo, self.shape
        is_brief = n * max(len(centers), 64) * max(d, 64) <= _BRIEF_PASS
        is_descending = is_brief and last is not None and centers is last.last_means
        if is_descending and last and last.successor:
            self.remember(centers, last.successor, 0)
        del last
        memo = self.memo(centers)
        if is_descending:  # the device would idle while the host looks at the means
            memo.successor = memo.found.successor()
        memo.found.sums  # noqa: B018  (while the device is the current one)
        return memo

    @on_its_device
    def typical_squared_distance(self, centers: Floats) -> float:
        memo = self.memo(centers)
        return float(memo.found.typical_squared_distances[memo.place])

    @on_its_device
    def furthest(self, centers: Floats) -> tuple[Floats, Integers]:
        """For each cluster, its furthest row's squared distance and number, or zero and zero."""
        memo, (n, d), is_counted = self.memo(centers), self.shape, self.rows.is_counted
        labels, own = memo.labels.long(), memo.found.squared[memo.place]
        least = 0.0
        if self.metric.is_spherical:  # a row within rounding of its centre counts as on it
            least = unit_tolerance(
                float(max(np.finfo(self.precision).eps, np.finfo(centers.dtype).eps)), d
            )
        is_apart = own > float(least) ** 2
        own = own.where(is_apart if is_counted is None else is_apart & is_counted[0], 0)
        squared = own.new_zeros(len(centers)).scatter_reduce_(0, labels, own, "amax")
        places = torch.arange(n, device=self.device).where(own == squared[labels], n)
        ids = places.new_full((len(centers),), n).scatter_reduce_(0, labels, places, "amin")
        found = to_host(squared, ids.where(squared > 0, 0))
        return found[0], found[1]

    def far_rows(self, centers: Floats, most: int) -> Floats:
        squared, ids = self.furthest(centers)
        return self.take(ids[furthest_first(squared)[:most]])

    @on_its_device
    def renumber(self, centers: Floats, order: Integers) -> Floats:
        """Without ties, no row changes cluster. A zero row is tied between all."""
        memo = self.memo(centers)
        if is_small(centers):
            moved = centers[order]
        else:
            twin = self.mirror.on_device(centers)
            moved = self.mirror.on_host(twin.index_select(0, to_device(order, self.device)))
        if not (memo.found.has_ties[memo.place] or self._stacked.has_zeros):
            order = order if memo.order is None else memo.order[order]
            self._memo = _Memo(moved, memo.found, memo.place, self.mirror, order)
        return moved

    def kept(self, centers: Floats) -> Floats:
        """Pinned memory is scarce, and a forked child may not be able to read it."""
        if centers.flags.owndata:
            return centers
        copy_rows(copy := np.empty_like(centers), centers, self.threads)
        if self._memo is not None and self.knows(centers):
            self._memo = replace(self._memo, centers=copy)
        return copy

    @on_its_device
    def take(self, ids: Integers) -> Floats:
        twin = self.rows.take(to_device(ids, self.device, np.int64))
        return self.mirror.pair(twin.to("cpu", copy=True).numpy(), twin)

    @on_its_device
    def weights_of(self, ids: Integers | slice = slice(None)) -> Floats:
        if (weights := self.rows.weights) is None:
            return np.broadcast_to(1.0, self.shape[0])[ids]
        at = ids if isinstance(ids, slice) else to_device(ids, self.device, np.int64)
        return to_host(weights[0, at])[0]
