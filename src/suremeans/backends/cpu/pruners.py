"""Labels that follow moving centres, searching only where bounds leave doubt."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import pruning
from .kernels.assign.panel import PANEL
from .rows import numbered
from .screens import Lookup, Screens

_UNKNOWN = np.float32(-1).view(np.int32) >> 16


class RowPruner:
    def __init__(self, screens: Screens, lookup: Lookup, *lists: NDArray[Any]) -> None:
        """`lists` are arrays to fill with each row's near centres and their distances."""
        self._screens, n = screens, screens.rows.shape[0]
        self.labels = np.empty(n, np.int32)
        self._recorder = pruning.RowBounds(np.empty((2, n), np.float32))
        recorder = pruning.RowBounds(self._recorder.bounds, *lists)
        if lists:
            lookup.fix_screen()
        self._searched = 1.0  # the share of rows that the bounds did not spare last time
        screens.threads.map(
            lambda start, stop: lookup.search(numbered(start, stop), self.labels, recorder),
            screens.spans(lookup.nanoseconds),
        )

    def successor(self, lookup: Lookup, drift: Floats) -> RowPruner | BlockPruner:
        """Block margins take over once a dear search would have to cover half the rows."""
        gathering = min(60 + 3 * self._screens.rows.shape[1], 300)  # rows out of order, each pass
        if self._screens.is_sparse or lookup.k < 48 or lookup.nanoseconds < gathering:
            return self
        sample = slice(None, None, len(self.labels) // 512 + 1)
        upper, lower = self._recorder.bounds[:, sample]
        in_doubt = upper + drift[self.labels[sample]].astype(float) + float(drift.max()) >= lower
        return BlockPruner(self._screens, self.labels, lookup.k) if in_doubt.mean() > 0.5 else self

    def follow(self, lookup: Lookup, drift: Floats) -> None:
        drift_table = np.empty((len(drift), 4), np.float32)
        pruning.tabulate_drift(drift, lookup.gaps(), drift_table)

        def task(start: int, stop: int) -> int:
            ids = np.empty(stop - start, np.uint32)
            count = pruning.loosen(self.labels, self._recorder.bounds, drift_table, start, ids)
            if count:
                lookup.search(ids[:count], self.labels, self._recorder)
            return count

        parts = self._screens.spans(1 + lookup.nanoseconds * max(self._searched, 0.05))
        self._searched = sum(self._screens.threads.map(task, parts)) / len(self.labels)

    def renumber(self, order: Integers, new_label: Labels) -> None:
        self.labels = new_label.take(self.labels)


class BlockPruner:
    def __init__(self, screens: Screens, labels: Labels, k: int) -> None:
        self._screens, self.labels, n = screens, labels, len(labels)
        self._block_rows = PANEL * -(-2 * k // (PANEL * screens.spare_bytes_per_row))
        self._margins = np.full((-(-n // self._block_rows), k), _UNKNOWN, np.int16)
        self._order = np.empty(n, np.uint32)  # rows of one cluster make a block
        pruning.sort_by_label(self.labels, np.zeros(k + 1, np.int64), self._order)

    def successor(self, lookup: Lookup, drift: Floats) -> BlockPruner:
        return self

    def follow(self, lookup: Lookup, drift: Floats) -> None:
        size = self._block_rows

        def task(start: int, stop: int) -> None:
            recorder = pruning.BlockMargins(self._margins[start // size :], drift, size)
            lookup.search(self._order[start:stop], self.labels, recorder)

        self._screens.threads.map(task, self._screens.spans(lookup.nanoseconds / 3, unit=size))

    def renumber(self, order: Integers, new_label: Labels) -> None:
        self.labels = new_label.take(self.labels)
        for margins in np.array_split(self._margins, 16):
            margins[:] = margins[:, order]
            margins[margins == 0] = _UNKNOWN  # a tie may now go the other way
