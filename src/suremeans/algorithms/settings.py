"""What a fit is asked to do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from suremeans.util.types import Floats

Effort = int | Literal["auto", "textbook"]

DEFAULT_LEVEL = 4
_SEARCH_ITERATIONS = 20  # of Lloyd's, which take about as long as the default search


def share_of_search(max_iter: int) -> float:
    """So few iterations ask for a quick fit, and shrink the search in proportion."""
    return min(1, max_iter / _SEARCH_ITERATIONS)


@dataclass(frozen=True)
class Settings:
    k: int
    init: str | Callable[[], Floats] = "k-means++"  # the name of a seeding, or a source of centres
    dtype: Any = np.float64  # of the centres
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    effort: Effort = "auto"
    time_limit: float | None = None
    size_min: int | None = None
    size_max: int | None = None

    @property
    def level(self) -> int | None:
        """That of the search, or None for no search."""
        if self.effort == "auto":
            return DEFAULT_LEVEL if isinstance(self.init, str) else None
        return None if self.effort == "textbook" else int(self.effort)

    @property
    def keeps_numbers(self) -> bool:
        """Whether clusters keep the numbers of the given centres, rather than go by weight."""
        return self.level is None and not isinstance(self.init, str)

    @property
    def limits_sizes(self) -> bool:
        return bool(self.size_min or self.size_max)
