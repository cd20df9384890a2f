"""How much a fit allocates, and how a limit is shared out."""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from suremeans.algorithms.search.budget import DEFAULT_LEVEL, FULL_MAX_ITER
from suremeans.backends.cpu.coverage import MOST_PACKED_BYTES
from suremeans.backends.cpu.rows import BLOCK_BYTES, narrowest_float
from suremeans.backends.cpu.subsets import MOST_NARROW, cell_count

DEFAULT_LIMIT = 2 << 30  # for rows that are not in memory; fixed, so that a seed fixes the result
_SEARCH_BYTES_PER_ROW = 200
_CELL_BYTES_PER_ROW = 80
_PASS_BYTES_PER_ROW = 96
_LIMITED_BYTES_PER_ROW = 400
_LEAST_ROWS_PER_CENTER = 4


def as_bytes(size: float | str) -> int:
    """A number of bytes, or text such as "2G", "512 MB" or "1.5GiB". A K is 1,024."""
    if not isinstance(size, str):
        return int(min(size, 2**62))
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?\s*", size, re.IGNORECASE)
    if not found:
        raise ValueError(f'Expected a size such as "512M" or "2G", not {size!r}.')
    return int(float(found[1]) * 1024.0 ** " kmgt".index((found[2] or " ").lower()))


def limit_in_bytes(size: float | str | None) -> int:
    return DEFAULT_LIMIT if size is None else as_bytes(size)


def as_text(size: float) -> str:
    return f"{size / 2**30:.3g}G" if size >= 2**30 else f"{size / 2**20:.4g}M"


class TooLittleMemoryError(ValueError):
    def __init__(
        self, limit: float, needed: float, cause: str = "this many centres and columns"
    ) -> None:
        super().__init__(limit, needed, cause)

    def __str__(self) -> str:
        limit, needed, cause = self.args
        return (
            f"A memory limit of {as_text(limit)} is too low for {cause}. "
            f"Allow at least {(needed >> 20) + 1}M."
        )


class FitOptions(NamedTuple):
    """The options of a fit that decide how much it allocates."""

    level: int | None = DEFAULT_LEVEL
    max_iter: int = FULL_MAX_ITER
    limits_sizes: bool = False

    @property
    def is_brief(self) -> bool:
        """Whether the search may end on a large sample, which is a copy."""
        return (self.level or 0) < DEFAULT_LEVEL or self.max_iter < FULL_MAX_ITER


@dataclass(frozen=True)
class Footprint:
    """Upper estimates of what is allocated for rows of one kind, and k centres."""

    width: int
    dtype: np.dtype[Any]  # as stored
    row_bytes: float
    k: int
    plan: FitOptions = field(default_factory=FitOptions)

    def of_centers(self, per_value: int = 72) -> float:
        """The sums of a pass, copies of the centres, and the threads' scratch space."""
        return per_value * self.k * self.width + 700 * (self.k + self.width) + 3 * BLOCK_BYTES

    def of_fit(self, n: int) -> float:
        """A fit of n rows that are in memory, the rows themselves aside."""
        centers = self.of_centers(20 + 9 * narrowest_float(self.dtype).itemsize)
        in_bounds = 0.5 * n * self.row_bytes  # and in coded rows
        if self.dtype.kind == "f" and self.dtype.itemsize >= 4:  # the seeding may copy such rows
            in_bounds = max(
                in_bounds, min(4 * n * self.width, MOST_PACKED_BYTES, n * self.row_bytes)
            )
        in_edges = min(480 * n, 16 * self.k**2)  # between clusters, for size limits
        in_limits = (n * _LIMITED_BYTES_PER_ROW + in_edges) * self.plan.limits_sizes
        level = self.plan.level
        if level is None:
            return centers + max(n * _PASS_BYTES_PER_ROW, in_limits) + in_bounds
        cells = cell_count(self.k, self.width, level)
        is_dense = self.row_bytes == self.width * self.dtype.itemsize
        in_cells = 64 * cells * self.width * (is_dense and n >= 4 * cells)
        in_samples = 1.15 * n * self.row_bytes * (self.plan.is_brief or self.plan.limits_sizes)
        only_cells = is_dense and 1 < self.width <= MOST_NARROW and level == DEFAULT_LEVEL
        searched = min(n, 4 * cells) if only_cells else n
        in_lists = max(n * _CELL_BYTES_PER_ROW, searched * _SEARCH_BYTES_PER_ROW, in_limits)
        return centers + in_lists + max(in_bounds, in_samples, in_cells)

    def following(self, plan: FitOptions) -> Footprint:
        return replace(self, plan=plan)

    def can_hold(self, n: int, limit: int, copies: float = 0) -> bool:
        """Whether n rows can be fitted whole, beside these bytes. With size limits they must be."""
        needed = int(self.of_fit(n) + copies)
        if needed > limit and self.plan.limits_sizes:
            raise TooLittleMemoryError(limit, needed, "size limits, which need all rows at once")
        return needed <= limit

    def summary_rows(self, wanted: int, limit: int) -> int:
        """The most rows, up to those wanted, that can be held and searched."""

        def needed(n: int) -> float:
            return n * self.row_bytes + self.of_fit(n)

        least = min(wanted, _LEAST_ROWS_PER_CENTER * self.k + 256)
        if needed(least) > limit:
            raise TooLittleMemoryError(limit, int(needed(least)))
        return bisect.bisect_right(range(wanted + 1), float(limit), key=needed) - 1

    def block_limits(self, limit: int) -> tuple[int, int]:
        """The rows in a block, and the bytes for reading it. Half the room is for a summary."""
        if limit < self.of_centers() + BLOCK_BYTES:
            raise TooLittleMemoryError(limit, int(self.of_centers()) + BLOCK_BYTES)
        quarter = int(limit - self.of_centers()) // 4
        return min(quarter // _PASS_BYTES_PER_ROW, 1 << 18), min(quarter, 256 << 20)
