"""A self-test of the tensor cores, whose rounding no maker promises.

Those that have been studied line up several products with the running sum, and cut off what falls
over 24 or 25 bits below the largest (arXiv 2512.07004). So many small products of one sign beside a
large one are their worst case. The screen's allowance has about three times the room for that.
"""

import functools

import torch

from .kernels.screen import ALLOWANCE, write_scores
from .tiles import Tile, scoring

_WIDTHS = 32, 320  # rows that stay on the chip, and rows that are read in chunks
_TILE, _TRIALS = Tile(128, 64, 4, 2), 1024


@functools.cache
def is_trusted(device: torch.device) -> bool:
    """Whether the errors stay within half of the allowance."""
    return share_of_allowance(device) < 0.5


def share_of_allowance(device: torch.device) -> float:
    """The greatest error in the trials."""
    return max(_worst_share(device, width) for width in _WIDTHS)


def _worst_share(device: torch.device, width: int) -> float:
    generator = torch.Generator().manual_seed(0)  # the caller's own draws are left alone

    def vectors(count: int) -> torch.Tensor:
        sizes = torch.logspace(-8, 8, count, base=2, dtype=torch.float64, device="cpu")[:, None]
        values = sizes * (1 + torch.rand(count, width, generator=generator, device="cpu"))
        values[:, 0] = 2.0**9
        return values.half()

    rows, centers = vectors(_TRIALS), vectors(_TILE.centers)
    halves = torch.zeros(len(centers), dtype=torch.float32, device=device)
    scores = halves.new_empty((len(rows), len(centers)))
    options = scoring(_TILE, width)
    grid = (len(rows) // options["ROWS"],)
    write_scores[grid](rows.to(device), centers.to(device), halves, scores, **options)
    rows, centers = rows.double(), centers.double()
    errors = (scores.cpu() + rows @ centers.T).abs().nan_to_num(torch.inf)
    allowed = ALLOWANCE.value * width * rows.norm(dim=1)[:, None] * centers.norm(dim=1)
    return float((errors / allowed).max())
