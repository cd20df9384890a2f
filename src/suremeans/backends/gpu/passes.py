"""One pass of a stack's rows over their centres: exact labels, and all that follows from them."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from suremeans.util.types import Floats

from . import rounding, tiles
from .device import MOST_SCRATCH_BYTES, Download, generation, to_host
from .groups import Groups
from .kernels import coding, exact, screen
from .mirror import is_small, shifts_between
from .rows import RIGHT_ANGLE, Coded, Rows, drawn
from .tiles import cdiv

_SPAN = 2048  # centres that one program marks
_SETTLED_AT_ONCE = 1 << 15  # rows, which is enough to fill a GPU


class Sums(NamedTuple):
    weights: Floats
    means: Floats
    device_means: Tensor
    shifts: Floats | None  # to the means, where measuring those of all problems at once is quicker


class Pass:
    """The labels are made at once, and the rest for all problems when one of them asks."""

    def __init__(self, rows: Rows, centers: Tensor) -> None:
        self.rows, self.centers = rows, centers
        self._summing: tuple[Tensor, Download] | None = None
        (problems, n, width), k, device = rows.codes.shape, centers.shape[1], centers.device
        self.labels, self._doubtful, self._thresholds = (
            torch.empty((problems, n), dtype=dtype, device=device)
            for dtype in (torch.int32, torch.int32, torch.float32)
        )
        self._notes = self.labels.new_zeros((problems, coding.NOTES.value))
        coded, is_trusted = rows.code_centers(centers, self._notes), rounding.is_trusted(device)
        tile = tiles.screen_tile(width, k, generation(device))
        options = tiles.scoring(tile, width, is_trusted)
        lists = self._notes, self.labels, self._doubtful, self._thresholds
        screen.screen[(problems * cdiv(n, options["ROWS"]),)](
            rows.codes, rows.halves, rows.errors, *coded, *lists, n, k,
            BY_GRID=tile.by_grid, FLATTEN=tile.flatten, **options,
        )  # fmt: skip
        self._recheck(coded, tiles.scoring(tiles.short_tile(width), width, is_trusted))
        del self._doubtful, self._thresholds

    def _recheck(self, coded: Coded, scoring: tiles.Options) -> None:
        """Score the doubtful rows again to mark their candidates, and settle those exactly."""
        rows, (problems, k, d), n = self.rows, self.centers.shape, self.labels.shape[1]
        words = cdiv(k, screen.WORD.value)
        room, count = max(1, MOST_SCRATCH_BYTES // (4 * words * problems)), n
        if room < n:  # otherwise there is no need to wait for the count
            count = int(self._notes[:, coding.DOUBTFUL.value].max())
        room = min(room, count)
        marks = self.labels.new_empty((problems, room, words))
        tile = tiles.settling(d, words)
        lanes = cdiv(min(room, cdiv(_SETTLED_AT_ONCE, problems)), tile["ROWS"]) * tile["ROWS"]
        for skipped in range(0, count, max(room, 1)):
            screen.mark[problems * cdiv(room, scoring["ROWS"]), cdiv(k, _SPAN)](
                rows.codes, *coded, self._notes, self._doubtful, self._thresholds, marks,
                n, k, skipped, room, words, _SPAN, **scoring,
            )  # fmt: skip
            exact.settle[(problems * lanes // tile["ROWS"],)](
                rows.values, rows.factors, self.centers, self._notes, self._doubtful,
                marks, self.labels, n, d, k, skipped, room, words, lanes, **tile,
            )  # fmt: skip
        if rows.has_zeros:
            self.labels.masked_fill_(rows.is_zero, 0)

    @cached_property
    def has_ties(self) -> list[bool]:
        """For each problem, whether any row lies halfway between its nearest centres."""
        return list(map(bool, self._notes[:, coding.TIED.value].tolist()))

    @cached_property
    def groups(self) -> Groups:
        return Groups.by_label(self.labels, self.centers.shape[1], self.rows.is_counted)

    def means(self, centers: Tensor) -> tuple[Tensor, Tensor]:
        return self.groups.means(self.rows.values, self.rows.factors, self.rows.weights, centers)

    def _queued_sums(self) -> tuple[Tensor, Download]:
        if self._summing is None:
            means, weights = self.means(self.centers)
            self._summing = means, Download(weights, means)
        return self._summing

    def successor(self) -> Pass:
        """Queue Lloyd's next pass and its sums, without waiting for the means of this one."""
        following = Pass(self.rows, self._queued_sums()[0])
        following._queued_sums()
        return following

    @cached_property
    def sums(self) -> Sums:
        twins, download = self._queued_sums()
        weights, means = download.arrays()
        is_shared = len(means) > 1 and not is_small(means)
        return Sums(
            weights, means, twins, shifts_between(self.centers, twins) if is_shared else None
        )

    @cached_property
    def squared(self) -> Tensor:
        rows, squared = self.rows, self.rows.measure(self.centers, self.labels)
        if rows.has_zeros:
            squared.masked_fill_(rows.is_zero, RIGHT_ANGLE)
        return squared

    @cached_property
    def costs(self) -> Floats:
        weights, masses = self.rows.given_weights, self.squared
        if weights is not None:
            masses = (masses * weights).where(weights > 0, 0)
        return to_host(masses.sum(1))[0]

    @cached_property
    def typical_squared_distances(self) -> Floats:
        """The weighted median of the positive ones, rounded down to a power of two."""
        octaves, order = (self.squared.view(torch.int64) >> 52).short().sort(stable=True)
        masses = self.rows.weighted((self.squared > 0).double()).gather(1, order)
        middle = drawn(masses, masses.shape[1], masses.new_full((len(masses), 1), 0.5))
        return to_host((octaves.gather(1, middle)[:, 0].long() << 52).view(torch.float64))[0]
