"""Clusters whose rows all move at once, by their float16 scores: see `protocol.Crowd`.

Nothing here waits for the device, so the host runs ahead and the launches cost no time. The means
are those of the codes until the last, which are those of the rows.
"""

import numpy as np
import torch
from torch import Tensor

from suremeans.util.types import Integers

from . import rounding, tiles
from .device import generation, on_its_device, to_device
from .groups import Groups
from .kernels import coding, moves
from .rows import Coded, Rows, stratified
from .tiles import cdiv

_CELL_STEPS = 4  # that group the centres into cells
_MOST_SAVED = 0.7  # of a cluster's cost, by splitting it
_BLUR = 0.01  # the share of the cost that rounding may hide
TUNE = {"eagerness": 1.0, "share": 1.0}


class CodedCrowd:
    """`poles` are where the true origin lies among the codes, and how far a unit reaches."""

    def __init__(
        self,
        rows: Coded,
        weights: Tensor | None,
        means: Tensor,
        seeds: Tensor,
        sphere: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self._rows, self._weights, self._seeds, self._sphere = rows, weights, seeds, sphere
        (self._problems, self._n, self._width), self._k = rows.codes.shape, means.shape[1]
        self.device, self.means = means.device, means
        self.sizes = means.new_ones(means.shape[:2])
        self.labels = torch.full_like(rows.halves, -1, dtype=torch.int32)
        self.scores = torch.empty_like(rows.halves)
        self._centers = Coded.for_centers(self.sizes.numel(), self._width, self.device)
        self._steps = 0
        is_trusted = rounding.is_trusted(self.device)
        tile = tiles.short_tile(self._width, generation(self.device))
        self._scoring = tiles.scoring(
            tile if is_trusted else tiles.UNTRUSTED_TILE, self._width, is_trusted
        )

    def _recode(self, means: Tensor, order: Tensor, into: Coded) -> Coded:
        tile = tiles.by_coded_rows(self._width)
        coding.recode[(cdiv(len(order), tile["ROWS"]),)](means, order, *into, len(order), **tile)
        return into

    def _coded(self, means: Tensor) -> Coded:
        order = torch.arange(means.shape[0] * means.shape[1], device=self.device)
        return self._recode(means, order, Coded.for_centers(len(order), self._width, self.device))

    @on_its_device
    def regroup(self, cells: int, probes: int) -> None:
        problems, n, k = self._problems, self._n, self._k
        self._cells = cells = min(cells, moves.MOST_CELLS.value)
        self._probes = probes = min(probes, cells)
        if cells == 1:
            self._homes = self.labels.new_zeros((problems, k))
            self._visits = Groups.of_equal_runs(problems, n, self.device)
            self._residents = Groups.of_equal_runs(problems, k, self.device)
        else:
            coarse = self._coarse(cells)
            self._homes, coded = coarse.labels, coarse._coded(coarse.means)
            coded.halves.masked_fill_(coarse.sizes.view(-1) == 0, torch.inf)
            visits = self.labels.new_empty((problems, n, probes))
            moves.rank_cells[(problems * cdiv(n, self._scoring["ROWS"]),)](
                *self._rows, *coded, self._homes, self.labels, visits, n, k, cells, probes,
                **self._scoring,
            )  # fmt: skip
            self._visits = Groups.by_key(visits, problems * cells)
            self._residents = Groups.by_label(self._homes, cells)

    def _coarse(self, cells: int) -> CodedCrowd:
        """The centres themselves, clustered into cells. Each time starts from other ones."""
        codes, halves = self._coded(self.means)
        rows = Coded(codes[: len(halves)].view_as(self.means), halves.view_as(self.sizes))
        stride = self._k // cells
        starts = self.means[:, self._steps % stride :: stride][:, :cells].contiguous()
        coarse = CodedCrowd(rows, None, starts, self._seeds)
        coarse.regroup(1, 1)
        for _ in range(TUNE.get("cell_steps", _CELL_STEPS)):
            coarse.step()
        return coarse

    @on_its_device
    def step(self, caution: float = 0.0, heat: float = 0.0) -> None:
        self.move(caution, heat)
        is_placed = self.labels >= 0
        groups = Groups.by_label(
            self.labels,
            self._k,
            is_placed if self._weights is None else is_placed & (self._weights > 0),
        )
        self.means, self.sizes = groups.means(
            self._rows.codes, None, self._weights, self.means, torch.float32
        )
        if self._sphere:
            # A short mean turns further when a row joins, as that of a smaller cluster would.
            shift, radius = self._sphere
            lengths = (self.means + shift).norm(dim=2, keepdim=True).div_(radius).clamp_(min=1e-6)
            self.means = (self.means + shift).div_(lengths).sub_(shift)
            self.sizes = self.sizes * lengths[..., 0]

    def move(self, caution: float, heat: float) -> None:
        """The labels of the next step."""
        problems, n, k, probes = self._problems, self._n, self._k, self._probes
        self._steps += 1
        centers = self._recode(self.means, self._residents.order, self._centers)
        met = self.labels.new_empty((problems, n, 2 * probes), dtype=torch.int64)
        moves.meet[(self._visits.pieces(self._scoring["ROWS"]),)](
            *self._rows, *self._visits, *centers, *self._residents[1:], met,
            problems * self._cells, probes, **self._scoring,
        )  # fmt: skip
        others = torch.empty_like(self.labels) if caution else None
        appraisal = met.new_zeros((3, problems, k)) if caution else None
        tile = tiles.by_rows(max(2 * probes, 8), 1024)
        moves.decide[(problems * cdiv(n, tile["ROWS"]),)](
            met, self._weights, self.sizes, self._seeds, self.labels, others, self.scores,
            appraisal, n, k, probes, self._steps, problems * k, TUNE["eagerness"], float(heat), TUNE["share"],
            tile["ROWS"], max(8, 1 << (2 * probes - 1).bit_length()),
        )  # fmt: skip
        if appraisal is not None and others is not None and k > 1:
            self._swap(appraisal, others, caution)

    def _swap(self, appraisal: Tensor, others: Tensor, caution: float) -> None:
        """Pair the cheapest removals with the dearest clusters, as far as those look safe.

        Comparing both with the usual cancels the share of a cost that a split can save.
        """
        k, pairs, drawn = self._k, self._k // 2, appraisal[moves.SEED.value]
        costs, removal_costs = appraisal[: moves.SEED.value].float()
        dearest, split = costs.sort(descending=True, stable=True)
        cheapest, removed = removal_costs.sort(stable=True)
        usual = cheapest[:, pairs, None] * caution / costs.mean(1, keepdim=True)
        gains = dearest[:, :pairs] * usual.clamp_(1e-6, _MOST_SAVED)
        is_safe, split, removed = cheapest[:, :pairs] < gains, split[:, :pairs], removed[:, :pairs]

        # Of two neighbours, each is cheap to remove only while the other stays.
        ranks = torch.arange(pairs, device=self.device).where(is_safe, k)
        rank_of = torch.full_like(drawn, k).scatter_(1, removed, ranks)
        second_choices = others.gather(1, drawn.gather(1, removed).int().long()).clamp_(min=0)
        is_safe &= (rank_of.gather(1, second_choices.long()) >= ranks) | (cheapest[:, :pairs] == 0)
        is_safe &= rank_of.gather(1, split) == k

        roles = torch.full_like(drawn, moves.STAYS.value)
        roles.scatter_(1, split, removed.where(is_safe, moves.STAYS.value))
        roles.scatter_(
            1, removed, roles.gather(1, removed).masked_fill_(is_safe, moves.REMOVED.value)
        )
        tile = tiles.by_coded_rows(self._width)
        moves.swap[(self._problems * cdiv(self._n, tile["ROWS"]),)](
            self._rows.codes, self.means, roles, drawn, others, self.labels, self._n, k, **tile
        )
        if self._cells > 1:
            homes = self._homes.gather(1, split.where(is_safe, removed))
            self._homes = self._homes.scatter(1, removed, homes)
            self._residents = Groups.by_label(self._homes, self._cells)


class GpuCrowd(CodedCrowd):
    """The crowd of a stack's own rows. Without `starts`, it draws rows in proportion to weight."""

    def __init__(self, rows: Rows, k: int, seeds: Integers, starts: Tensor | None) -> None:
        (problems, n, d), width, device = rows.values.shape, rows.codes.shape[2], rows.codes.device
        self._given, weights, sphere = rows, rows.weights, None
        scales = rows.scales[:, None, None]
        if starts is None:
            phases = np.array([np.random.default_rng(seed).random(k) for seed in seeds])
            ids = stratified(weights, n, to_device(phases, device))
            means = rows.codes[torch.arange(problems, device=device)[:, None], ids].float()
        else:
            means = _padded((starts - rows.origins[:, None]) * scales, width)
        if weights is not None:
            weights = (weights / weights.mean(1, keepdim=True)).float()
        if rows.factors is not None:
            sphere = _padded(rows.origins[:, None] * scales, width), scales.float()
        own_seeds = to_device(seeds, device, np.int64)
        super().__init__(Coded(rows.codes, rows.halves), weights, means, own_seeds, sphere)

    def finish(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """After one more move: the rows' own means, rough costs, and whether those are blurred."""
        self.move(0.0, 0.0)
        rows, d, is_placed = self._given, self._given.values.shape[2], self.labels >= 0
        counted = is_placed if rows.is_counted is None else is_placed & rows.is_counted
        scales = rows.scales[:, None, None]
        kept = torch.addcdiv(rows.origins[:, None], self.means[..., :d], scales).to(dtype)
        groups = Groups.by_label(self.labels, self._k, counted)
        means, _ = groups.means(rows.values, rows.factors, rows.weights, kept)
        costs = 2 * rows.weighted(self.scores).sum(1).double()
        blur = rows.weighted(rows.errors.square() + 2.0**-21 * rows.halves).sum(1)
        return means, costs / rows.scales / rows.scales, ~(blur <= _BLUR * costs)


def _padded(values: Tensor, width: int) -> Tensor:
    values = values.clamp(-coding.LARGEST.value, coding.LARGEST.value).float()
    return torch.nn.functional.pad(values, (0, width - values.shape[2]))
