"""Rows on a GPU with the tools that seeding and the search ask for, alone or in a stack."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from suremeans.backends.cpu.build import METRICS, shard_of
from suremeans.backends.protocol import Resident, Rough
from suremeans.util.errors import INPUT_NAME
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers

from .coverage import GpuCoverage, GpuTwoNearest, by_chance, uniforms_like
from .crowd import RowCrowd
from .device import TORCH_TYPES, on_its_device, to_device, to_host, working_on
from .passes import Pass
from .points import GpuShard
from .rows import Names, Rows, open_rows

_BY_DISTANCE = 0.3  # of the draws for a summary


def points_of(
    X: Tensor,
    weights: Tensor | None,
    metric: str,
    threads: Threads,
    *,
    name: str = INPUT_NAME,
    first_row: int = 0,
    on_host: bool = False,
) -> GpuPoints:
    """X is a contiguous matrix of floats, and the weights are float64 and known to be valid."""
    weights = None if weights is None else weights[None]
    rows = _opened(X[None], weights, metric, Names([name], first_row))
    return GpuPoints(rows, 0, metric, threads, on_host)


def stack_of(
    X: Tensor, weights: Tensor | None, metric: str, threads: Threads, names: Sequence[str]
) -> GpuStack:
    """The same for a tensor of problems by rows by columns."""
    rows = _opened(X, weights, metric, Names(names, 0))
    return GpuStack(rows, [GpuPoints(rows, at, metric, threads, False) for at in range(len(X))])


def _opened(X: Tensor, weights: Tensor | None, metric: str, names: Names) -> Rows:
    with working_on(X.device):
        return open_rows(X, weights, METRICS[metric].is_spherical, names)


class GpuPoints(GpuShard):
    """See `protocol.OnDevice`. It is its own `subsets`."""

    is_streamed: Literal[False] = False
    is_on_device: Literal[True] = True

    @property
    def stack(self) -> GpuStack:
        return GpuStack(self.rows, [self])

    @property
    def subsets(self) -> GpuPoints:
        return self

    @on_its_device
    def of(self, ids: Integers, weights: Floats | None = None) -> GpuPoints:
        X = self.rows.take(to_device(ids, self.device, np.int64))
        own = None if weights is None else to_device(weights, self.device)
        return points_of(X, own, self.metric.name, self.threads, on_host=True)

    @on_its_device
    def distinct(self, count: int, rng: np.random.RandomState) -> Integers:
        # Each row finishes a race after an exponential time over its weight. The winners are drawn.
        times = uniforms_like(self.rows.halves[0], rng).neg_().log1p_().neg_().log_()
        if (weights := self.rows.weights) is not None:
            times -= weights[0].log()
        [first] = to_host(times.argsort(stable=True)[: min(count, self.count)])
        return np.resize(first, count).astype(np.uint32)

    @on_its_device
    def coverage(self, uniform: float) -> GpuCoverage:
        return GpuCoverage(self, uniform)

    @on_its_device
    def two_nearest(self, chosen: Integers) -> GpuTwoNearest:
        return GpuTwoNearest(self, chosen)

    def on_host(self, rows: Floats, weights: Floats) -> Resident:
        return shard_of(rows, weights, self.metric.name, self.threads, reused=True)

    @on_its_device
    def summary(self, size: int, rng: np.random.RandomState) -> Resident:
        rows, memo = self.rows, self.memo(self.take(self.distinct(16, rng)))
        masses = rows.weighted(memo.found.squared)[0]
        weights = rows.masses[0]
        chances = (1 - _BY_DISTANCE) * weights / weights.sum()
        chances += _BY_DISTANCE * (masses / masses.sum()).nan_to_num_(0)
        chances = (size * chances).clamp_(max=1) if size < self.count else weights.sign()
        ids = by_chance(chances, rng)
        return self.on_host(*to_host(rows.take(ids), weights[ids] / chances[ids]))


class GpuStack:
    """See `protocol.Stack`."""

    def __init__(self, rows: Rows, problems: Sequence[GpuPoints]) -> None:
        self._rows, self.problems, self.device = rows, problems, rows.values.device

    def _joined(self, centers: Sequence[Floats]) -> Tensor:
        twins = [p.mirror.on_device(own) for p, own in zip(self.problems, centers, strict=True)]
        return torch.stack(twins) if twins[1:] else twins[0][None]

    @on_its_device
    def prepare(self, centers: Sequence[Floats]) -> None:
        pairs = list(zip(self.problems, centers, strict=True))
        unknown = [at for at, (points, own) in enumerate(pairs) if not points.knows(own)]
        if len(unknown) > max(1, len(pairs) // 16):  # a few are sooner answered on their own
            found = Pass(self._rows, self._joined(centers))
            for at, (points, own) in enumerate(pairs):
                points.remember(own, found, at)

    @on_its_device
    def labels(self, centers: Sequence[Floats]) -> Tensor:
        self.prepare(centers)
        memos = [p.memo(own) for p, own in zip(self.problems, centers, strict=True)]
        labels = torch.stack([memo.found.labels[memo.place] for memo in memos])
        numbers = to_device(np.stack([memo.numbers for memo in memos]), self.device)
        return numbers.gather(1, labels.long())

    @on_its_device
    def crowd(self, k: int, seeds: Integers, starts: Sequence[Floats] | None) -> StackCrowd:
        joined = self._joined(starts) if starts else None
        return StackCrowd(self.problems, self._rows, k, seeds, joined)


class StackCrowd(RowCrowd):
    """See `protocol.Crowd`."""

    def __init__(
        self,
        problems: Sequence[GpuPoints],
        rows: Rows,
        k: int,
        seeds: Integers,
        starts: Tensor | None,
    ) -> None:
        super().__init__(rows, k, seeds, starts)
        self._mirrors = [points.mirror for points in problems]

    @on_its_device
    def found(self, dtype: np.dtype[np.floating]) -> list[Rough]:
        twins, costs, is_blurred = self.finish(TORCH_TYPES[np.dtype(dtype)])
        parts = zip(self._mirrors, twins, *to_host(twins, costs, is_blurred), strict=True)
        return [
            Rough(mirror.pair(means, twin), float(cost), bool(blurred))
            for mirror, twin, means, cost, blurred in parts
        ]
