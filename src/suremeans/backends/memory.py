"""Memory limits, and what a pass over rows allocates."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from suremeans.util.arrays import BLOCK_BYTES

DEFAULT_LIMIT = 2 << 30  # for rows that are not in memory; fixed, so that a seed fixes the result
NO_LIMIT = 1 << 62
PASS_BYTES_PER_ROW = 96  # for labels, distances and bounds
MOST_PACKED_BYTES = 1 << 23  # of a table that the seeding copies
CENTERS = "this many centres and columns"


def as_bytes(size: float | str) -> int:
    """A number of bytes, or text such as "2G", "512 MB" or "1.5GiB". A K is 1,024."""
    if not isinstance(size, str):
        return int(min(size, NO_LIMIT))
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?\s*", size, re.IGNORECASE)
    if not found:
        raise ValueError(f'Expected a size such as "512M" or "2G", not {size!r}.')
    return int(float(found[1]) * 1024.0 ** " kmgt".index((found[2] or " ").lower()))


def as_text(size: float) -> str:
    return f"{size / 2**30:.3g}G" if size >= 2**30 else f"{size / 2**20:.4g}M"


class TooLittleMemoryError(ValueError):
    """Its arguments are the limit, the bytes that are needed, and what needs them."""

    def __str__(self) -> str:
        limit, needed, cause = self.args
        return (
            f"A memory limit of {as_text(limit)} is too low for {cause}. "
            f"Allow at least {(needed >> 20) + 1}M."
        )


@dataclass(frozen=True)
class Footprint:
    """Upper estimates of what is allocated for rows of one kind, and k centres."""

    width: int
    dtype: np.dtype[Any]  # as stored
    row_bytes: float
    k: int

    def of_centers(self, per_value: int = 72) -> float:
        """The sums of a pass, copies of the centres, and the threads' scratch space."""
        return per_value * self.k * self.width + 700 * (self.k + self.width) + 3 * BLOCK_BYTES

    @property
    def least_limit(self) -> int:
        """For a pass."""
        return int(self.of_centers()) + BLOCK_BYTES

    def block_limits(self, limit: int) -> tuple[int, int]:
        """The rows in a block, and the bytes for reading it. Half the room is for a summary."""
        if limit < self.least_limit:
            raise TooLittleMemoryError(limit, self.least_limit, CENTERS)
        quarter = int(limit - self.of_centers()) // 4
        return min(quarter // PASS_BYTES_PER_ROW, 1 << 18), min(quarter, 256 << 20)
