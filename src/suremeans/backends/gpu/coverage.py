"""Each row's exact distance to chosen rows: see `protocol.Coverage` and `protocol.TwoNearest`."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from suremeans.util.errors import TOO_LARGE
from suremeans.util.types import Floats, Integers

from .device import on_its_device, to_device, to_host
from .groups import Groups
from .passes import Pass
from .points import GpuShard
from .rows import Rows, drawn

_ACCURACY = 1e-10  # of the distances that only weigh one choice against another


def draw_rows(rows: Rows, scores: Tensor, uniforms: Floats) -> Integers | None:
    """Rows drawn in proportion to weight times score, or None if all of those are zero."""
    masses = rows.weighted(scores[None])
    ids = drawn(masses, len(scores), to_device(uniforms[None], scores.device))
    total, found = to_host(masses.sum(), ids[0])
    if not math.isfinite(total):
        raise ValueError(TOO_LARGE)
    return found.astype(np.uint32) if total else None


class GpuCoverage:
    def __init__(self, shard: GpuShard, uniform: float) -> None:
        self._rows, self.device = shard.rows, shard.device
        self._distances = torch.ones(shard.shape[0], dtype=torch.float64, device=self.device)
        self._owners = torch.zeros_like(self._distances, dtype=torch.int32)
        if (first := self.draw(np.array([uniform]))) is None:
            raise ValueError(shard.metric.weightless)
        self._distances.fill_(math.inf)
        self.chosen: list[int] = []
        self._choose(first)

    @property
    def cost(self) -> float:
        return float(self._rows.weighted(self._distances[None]).sum())

    @on_its_device
    def draw(self, uniforms: Floats) -> Integers | None:
        return draw_rows(self._rows, self._distances, uniforms)

    def _choose(self, ids: Integers) -> None:
        found = Pass(self._rows, self._rows.take(to_device(ids, self.device, np.int64))[None])
        is_won = found.squared[0] < self._distances
        self._distances = found.squared[0].where(is_won, self._distances)
        self._owners = (found.labels[0] + len(self.chosen)).where(is_won, self._owners)
        self.chosen += ids.tolist()

    @on_its_device
    def take_steps(self, proposed: Integers, uniforms: Floats, trials: int, most: int) -> None:
        """The proposals' distances to each other tell which are accepted, with no pass."""
        ids, count = to_device(proposed, self.device, np.int64), len(proposed)
        centers, labels = self._rows.take(ids), torch.arange(count, device=self.device)
        pairs = labels.repeat_interleave(count)[None], ids.repeat(count)[None]
        now, between = to_host(self._distances[ids], self._rows.measure(centers[None], *pairs))
        contest = _Contest(self._rows, centers, self._distances) if trials > 1 else None
        hurdles, tried, taken = now * uniforms, [], list[int]()
        for at in range(count):
            if now[at] > hurdles[at]:
                tried.append(at)
            if len(tried) == trials:
                taken.append(contest.choose(tried) if contest else at)
                now, tried = np.minimum(now, between.reshape(count, count)[taken[-1]]), []
                if len(taken) == most:
                    break
        if taken:
            self._choose(proposed[taken])

    @on_its_device
    def take_by_chance(self, expected: int, rng: np.random.RandomState) -> None:
        chances = self._rows.weighted(self._distances[None])[0] / (self.cost / expected)
        if len(ids := by_chance(chances, rng)):
            self._choose(to_host(ids)[0])

    @on_its_device
    def spares(self, most: int) -> Integers:
        is_spare = self._rows.masses[0] > 0
        is_spare[self.chosen] = False
        return to_host(is_spare.nonzero()[:most, 0])[0]

    @on_its_device
    def pool(self) -> tuple[Integers, Floats]:
        groups = Groups.by_label(self._owners[None], len(self.chosen))
        [weights] = to_host(groups.totals(self._rows.masses))
        in_use = np.flatnonzero(weights)
        return np.array(self.chosen, np.uint32)[in_use], weights[in_use]


def uniforms_like(values: Tensor, rng: np.random.RandomState) -> Tensor:
    generator = torch.Generator(values.device).manual_seed(rng.randint(2**31))
    return torch.rand(values.shape, generator=generator, dtype=torch.float64, device=values.device)


def by_chance(chances: Tensor, rng: np.random.RandomState) -> Tensor:
    """Each row with its own chance, whatever happens to the others."""
    return (uniforms_like(chances, rng) < chances).nonzero()[:, 0]


class _Contest:
    """For each proposal, the rows that it could win and their distances from it."""

    def __init__(self, rows: Rows, centers: Tensor, distances: Tensor) -> None:
        self._distances, parts = distances.clone(), []
        self._weights = rows.masses[0]
        for run, squared in rows.squared_distances(centers, _ACCURACY):
            labels, ids = (squared < distances[run, None]).T.nonzero().T
            parts.append((labels, ids + run.start, squared[ids, labels]))
        labels, ids, squared = map(torch.cat, zip(*parts, strict=True))
        _, order, starts = Groups.by_key(labels, len(centers))
        ids, squared = ids[order], squared[order]
        self._wins = [(ids[a:b], squared[a:b]) for a, b in itertools.pairwise(starts.tolist())]

    def choose(self, tried: list[int]) -> int:
        """The one that lowers the cost most."""
        gains = [
            ((self._distances[ids] - squared).clamp_(min=0) * self._weights[ids]).nansum()
            for ids, squared in (self._wins[at] for at in tried)
        ]
        best = tried[int(torch.stack(gains).argmax())]
        ids, squared = self._wins[best]
        self._distances[ids] = self._distances[ids].minimum(squared)
        return best


class GpuTwoNearest:
    def __init__(self, shard: GpuShard, chosen: Integers) -> None:
        self._rows, self.device = shard.rows, shard.device
        self._centers = self._rows.take(to_device(chosen, self.device, np.int64))
        self._rank()

    def _rank(self) -> None:
        parts = []
        for _, squared in self._rows.squared_distances(self._centers, _ACCURACY):
            first, labels = squared.min(1)
            parts.append((first, squared.scatter_(1, labels[:, None], math.inf).amin(1), labels))
        self._first, self._second, labels = map(torch.cat, zip(*parts, strict=True))
        self._groups = Groups.by_label(labels[None], len(self._centers))

    @on_its_device
    def weigh_draw(self, uniform: float) -> tuple[int, float, Floats] | None:
        rows = self._rows
        if (ids := draw_rows(rows, self._first, np.array([uniform]))) is None:
            return None
        self._drawn = rows.take(to_device(ids, self.device, np.int64))
        squared = rows.measure(self._drawn[None], torch.zeros_like(self._first[None]).int())
        kept, dropped = squared.minimum(self._first), squared.minimum(self._second)
        saving, losses = to_host(
            rows.weighted(self._first - kept).sum(),
            self._groups.totals(rows.weighted(dropped - kept)),
        )
        return int(ids[0]), float(saving), losses

    @on_its_device
    def swap(self, position: int) -> None:
        self._centers[position] = self._drawn[0]
        self._rank()
