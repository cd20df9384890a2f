"""Rows sorted by a label, and their sums in that fixed order."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from .kernels import sums
from .tiles import by_pieces, cdiv


def key_type(groups: int) -> torch.dtype:
    """Each byte costs the sort a pass."""
    return torch.uint8 if groups < 1 << 8 else torch.int16 if groups < 1 << 15 else torch.int32


@functools.lru_cache(32)
def _numbers(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.arange(count, device="cpu").to(device, dtype)  # complete, for any stream


class Groups(NamedTuple):
    keys: Tensor  # sorted
    order: Tensor
    starts: Tensor  # of each group, and where the last one ends

    @classmethod
    def by_key(cls, keys: Tensor, count: int) -> Groups:
        """A key of `count` is in no group."""
        keys, order = keys.view(-1).to(key_type(count)).sort(stable=True)
        starts = torch.searchsorted(keys, _numbers(count + 1, keys.dtype, keys.device))
        return cls(keys, order, starts)

    @classmethod
    def by_label(cls, labels: Tensor, k: int, is_counted: Tensor | None = None) -> Groups:
        """`labels` has a line for each problem, and the groups are numbered through them all."""
        count = len(labels) * k
        if len(labels) > 1:
            labels = labels + _numbers(len(labels), torch.int32, labels.device)[:, None] * k
        return cls.by_key(labels if is_counted is None else labels.where(is_counted, count), count)

    @classmethod
    def of_equal_runs(cls, count: int, size: int, device: torch.device) -> Groups:
        order = torch.arange(count * size, device=device)
        starts = torch.arange(0, count * size + 1, size, device=device)
        return cls((order // size).to(key_type(count)), order, starts)

    def pieces(self, size: int) -> int:
        """How many `piece_of` may number."""
        return len(self.starts) + len(self.order) // size

    def means(
        self,
        X: Tensor,
        factors: Tensor | None,
        weights: Tensor | None,
        centers: Tensor,
        precision: torch.dtype = torch.float64,
    ) -> tuple[Tensor, Tensor]:
        """Each group's mean in the centres' type, and its weight. An empty one keeps its centre."""
        count, d, pieces = len(self.starts) - 1, X.shape[-1], self.pieces(sums.PIECE.value)
        parts, masses = (X.new_empty(shape, dtype=precision) for shape in ((pieces, d), pieces))
        tile = by_pieces(d, 16 if precision == torch.float32 else 8)
        chunks = cdiv(d, tile["COLUMNS"])
        sums.sum_pieces[cdiv(pieces, tile["PIECES"]), chunks](
            X, factors, weights, *self, parts, masses, count, d, **tile
        )
        means, totals = torch.empty_like(centers), masses.new_empty(centers.shape[:-1])
        tile = by_pieces(d, 2 if pieces < 4 * count else 8)
        sums.take_means[cdiv(count, tile["PIECES"]), chunks](
            X, factors, *self[1:], parts, masses, centers, means, totals, count, d, **tile
        )
        return means, totals

    def totals(self, values: Tensor) -> Tensor:
        """The sum of each group's values, which are float64."""
        unused = values.new_empty((len(self.starts) - 1, 1))
        return self.means(values.view(-1, 1), None, values, unused)[1]
