"""Clusters whose rows all move at once, by their float16 scores: see `protocol.Crowd`.

Nothing here waits for the device, so the host runs ahead of it. The centres are means of codes
until the last ones, which are means of the rows themselves.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from suremeans.util.types import Integers

from . import rounding, tiles
from .device import on_its_device, to_device
from .groups import Groups
from .kernels import coding, moves
from .rows import Coded, Rows, stratified
from .swaps import choose_swaps
from .tiles import cdiv

_CELL_STEPS = 4  # that group the centres into cells
_PRICE = 0.12  # of a centre's usual score in its cell, for each doubling of the cell's size
_MOMENTUM = 0.5
_BLUR = 0.01  # the share of the cost that rounding may hide


class Sphere(NamedTuple):
    """Where the rows of length one lie among the codes."""

    middle: Tensor
    radius: Tensor


class CodedCrowd:
    """Every tensor's first index is the problem. A row without a cluster has the label -1."""

    def __init__(
        self,
        rows: Coded,
        weights: Tensor | None,
        centers: Tensor,
        seeds: Tensor,
        sphere: Sphere | None = None,
    ) -> None:
        self._rows, self._weights, self._seeds, self._sphere = rows, weights, seeds, sphere
        (self._problems, self._n, self._width), self._k = rows.codes.shape, centers.shape[1]
        self.device, self.centers, self._means = centers.device, centers, centers
        self.sizes = centers.new_ones(centers.shape[:2])
        self.labels = torch.full_like(rows.halves, -1, dtype=torch.int32)
        self.scores = torch.empty_like(rows.halves)
        self._codes = Coded.for_centers(self.sizes.numel(), self._width, self.device)
        self._steps = 0
        is_trusted = rounding.is_trusted(self.device)
        self._scoring = tiles.scoring(tiles.short_tile(self._width), self._width, is_trusted)
        self._in_one_cell()

    def _in_one_cell(self) -> None:
        self._cells = self._probes = 1
        self._visits = Groups.of_equal_runs(self._problems, self._n, self.device)
        self._residents = Groups.of_equal_runs(self._problems, self._k, self.device)

    def _coded(self) -> Coded:
        """The centres, cell by cell."""
        order, tile = self._residents.order, tiles.by_coded_rows(self._width)
        coding.recode[(cdiv(len(order), tile["ROWS"]),)](
            self.centers, order, *self._codes, len(order), **tile
        )
        return self._codes

    @on_its_device
    def regroup(self, cells: int, probes: int) -> None:
        problems, n, k = self._problems, self._n, self._k
        self._cells = cells = min(cells, moves.MOST_CELLS.value)
        # A visit's number must fit in 32 bits.
        self._probes = probes = min(probes, cells, (2**31 - 1) // (problems * n))
        self._residents = Groups.of_equal_runs(problems, k, self.device)
        coarse = self._coarse(cells)
        self._homes, coded = coarse.labels, coarse._coded()
        # The mean of a large, diffuse cell is near every row, so such a cell charges for a visit.
        doublings = (coarse.sizes * (cells / k)).log2_().clamp_(min=0)
        prices = doublings * (_PRICE * coarse.scores.mean(1, keepdim=True))
        coded.halves.add_(prices.masked_fill_(coarse.sizes == 0, torch.inf).view(-1))
        visits = self.labels.new_empty((problems, n, probes))
        moves.rank_cells[(problems * cdiv(n, self._scoring["ROWS"]),)](
            *self._rows, *coded, self._homes, self.labels, visits, n, k, cells,
            PROBES=probes, **self._scoring,
        )  # fmt: skip
        self._visits = Groups.by_key(visits, problems * cells)
        self._residents = Groups.by_label(self._homes, cells)

    def _coarse(self, cells: int) -> CodedCrowd:
        """The centres themselves, clustered. Another start each time moves the cells' borders."""
        codes, halves = self._coded()
        rows = Coded(codes[: len(halves)].view_as(self.centers), halves.view_as(self.sizes))
        stride = self._k // cells
        starts = self.centers[:, self._steps % stride :: stride][:, :cells].contiguous()
        coarse = CodedCrowd(rows, None, starts, self._seeds)
        for _ in range(_CELL_STEPS):
            coarse.move(0.0)
            coarse.centers, coarse.sizes = coarse._tally()
        return coarse

    @on_its_device
    def step(self, caution: float) -> None:
        roles = self.move(caution)
        before, (self._means, self.sizes) = self._means, self._tally()
        self.centers = self._means
        if self._steps > 1:  # each centre is carried on beyond its mean, unless it has been swapped
            if roles is not None:
                before = before.where((roles == moves.STAYS.value)[..., None], self._means)
            self.centers = self._means.lerp(before, -_MOMENTUM)
        if self._sphere:
            spokes = self.centers - self._sphere.middle
            lengths = spokes.norm(dim=2, keepdim=True).div_(self._sphere.radius).clamp_(min=1e-6)
            self.centers = torch.addcdiv(self._sphere.middle, spokes, lengths)
            # A short mean turns further when a row joins, as that of a smaller cluster would.
            self.sizes = self.sizes * lengths[..., 0]

    def _tally(self) -> tuple[Tensor, Tensor]:
        rows, weights = self._rows.codes, self._weights
        return self.groups(weights).means(rows, None, weights, self.centers, torch.float32)

    def groups(self, weights: Tensor | None) -> Groups:
        is_placed = self.labels >= 0
        counted = is_placed if weights is None else is_placed & (weights > 0)
        return Groups.by_label(self.labels, self._k, counted)

    def move(self, caution: float) -> Tensor | None:
        """Make the next labels. With any `caution`, it swaps too, and returns the roles in that."""
        problems, n, k, probes = self._problems, self._n, self._k, self._probes
        self._steps += 1
        met = self.labels.new_empty((problems, n, 2 * probes), dtype=torch.int64)
        moves.meet[(self._visits.pieces(self._scoring["ROWS"]),)](
            *self._rows, *self._visits, *self._coded(), *self._residents[1:], met,
            problems * self._cells, probes, **self._scoring,
        )  # fmt: skip
        # No kernel writes the labels that it reads, since its warps may be out of step.
        before, self.labels = self.labels, torch.empty_like(self.labels)
        others = appraisal = None
        if caution and k > 1:
            others, appraisal = torch.empty_like(self.labels), met.new_zeros((3, problems, k))
        tile = tiles.by_rows(max(2 * probes, 8), 1024)
        moves.decide[(problems * cdiv(n, tile["ROWS"]),)](
            met, self._weights, self.sizes, self._seeds, before, self.labels, others, self.scores,
            appraisal, n, k, probes, self._steps, problems * k, **tile,
        )  # fmt: skip
        if appraisal is None or others is None:
            return None
        roles, hosts = choose_swaps(appraisal, others, caution)
        tile, drawn = tiles.by_coded_rows(self._width), appraisal[moves.SEED.value]
        before, self.labels = self.labels, before
        moves.swap[(problems * cdiv(n, tile["ROWS"]),)](
            self._rows.codes, self.centers, roles, drawn, others, before, self.labels, n, k, **tile
        )
        if self._cells > 1:
            self._homes = self._homes.gather(1, hosts)
            self._residents = Groups.by_label(self._homes, self._cells)
        return roles


class RowCrowd(CodedCrowd):
    """That of a stack's own rows. Without `starts`, it draws rows in proportion to weight."""

    def __init__(self, rows: Rows, k: int, seeds: Integers, starts: Tensor | None) -> None:
        (problems, n, width), device = rows.codes.shape, rows.codes.device
        self._given, weights, sphere = rows, rows.weights, None
        origins, scales = rows.origins[:, None], rows.scales[:, None, None]
        if starts is None:
            phases = np.array([np.random.default_rng(seed).random(k) for seed in seeds])
            ids = stratified(weights, n, to_device(phases, device))
            centers = rows.codes[torch.arange(problems, device=device)[:, None], ids].float()
        else:
            centers = _as_codes((starts - origins) * scales, width)
        if weights is not None:
            weights = (weights / weights.mean(1, keepdim=True)).float()
        if rows.factors is not None:
            sphere = Sphere(_as_codes(-origins * scales, width), scales.float())
        own_seeds = to_device(seeds, device, np.int64)
        super().__init__(Coded(rows.codes, rows.halves), weights, centers, own_seeds, sphere)

    def finish(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """After one more move: the rows' own means, their costs, and whether those are blurred."""
        self.move(0.0)
        rows = self._given
        centers, scales = self.centers[..., : rows.values.shape[2]], rows.scales[:, None, None]
        kept = torch.addcdiv(rows.origins[:, None], centers, scales).to(dtype)
        means, _ = self.groups(rows.weights).means(rows.values, rows.factors, rows.weights, kept)
        squared = rows.measure(means, self.labels.clamp(min=0))
        costs = rows.weighted(squared).sum(1)
        # What the codes lost, and what float32 loses in a score. That is harmless where the row is
        # near its mean all the same, as an outlier is that has a centre of its own.
        lost = (rows.errors.square() + 2.0**-21 * rows.halves) / scales[:, 0] / scales[:, 0]
        return means, costs, ~(rows.weighted(squared.minimum(lost)).sum(1) <= _BLUR * costs)


def _as_codes(values: Tensor, width: int) -> Tensor:
    """In float32, but with their range and width."""
    values = values.clamp(-coding.LARGEST.value, coding.LARGEST.value).float()
    return torch.nn.functional.pad(values, (0, width - values.shape[2]))
