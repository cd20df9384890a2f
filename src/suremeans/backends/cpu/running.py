"""The passes over a batch before and after it moves the centres, with nothing done twice."""

from __future__ import annotations

from typing import Any

import numpy as np

from suremeans.util.types import Floats

from .pruners import RowPruner
from .screens import Lookup, Screens, search_nanoseconds
from .shard import Assignment, Shard

_LEAST_PRUNED = 100_000  # nanoseconds of search that repay the keeping of bounds


class Prepared:
    """Centres as sparse rows need them, which is the same for every batch. Never pickled."""

    def __init__(self) -> None:
        self.exact: Any = None
        self.screen: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, ()


class _SparseScreens(Screens):
    """Preparing wide centres can take longer than searching a batch."""

    def __init__(self, batch: Shard, prepared: Prepared) -> None:
        super().__init__(batch.rows, batch.threads, False, batch.spaced_ids(1))
        self._prepared = prepared

    def exact(self, centers: Floats) -> Any:
        kept = self._prepared
        if kept.exact is None or kept.exact.values is not centers:
            kept.screen, kept.exact = None, super().exact(centers)
        return kept.exact

    def floating(self, exact: Any, dtype: Any = np.float32) -> Any:
        if self._prepared.screen is None:
            self._prepared.screen = super().floating(exact, dtype)
        return self._prepared.screen


class Passes:
    """Centres are known by identity, as in a shard: never change them in place."""

    def __init__(self, batch: Shard, prepared: Prepared) -> None:
        self._batch = batch
        self._last: tuple[Floats, RowPruner] | None = None
        if batch.rows.is_sparse:
            batch.screens = _SparseScreens(batch, prepared)

    def nearest(self, centers: Floats) -> Assignment:
        batch, screens, k = self._batch, self._batch.screens, len(centers)
        work = batch.count * search_nanoseconds(screens, k)
        # A metric may have its own rule for rows without weight.
        if work < max(_LEAST_PRUNED, 2 * centers.size) or batch.count < batch.rows.shape[0]:
            return batch.nearest(centers)
        if self._last is None:
            pruner = RowPruner(screens, Lookup(screens, centers))
        else:
            before, pruner = self._last
            pruner.follow(Lookup(screens, centers), screens.drift(before, centers))
        self._last = centers, pruner
        return Assignment(pruner.labels.copy(), *batch.measure(centers, pruner.labels))
