"""Labels that follow moving centres, searching only where bounds leave doubt."""

import numpy as np

from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import pruning
from .kernels.assign.panel import PANEL
from .row_lists import LONGEST_RUN, by_label, translated
from .screens import Lookup, Screens
from .sharing import cut, listed

_UNKNOWN = np.float32(-1).view(np.int32) >> 16


class RowPruner:
    def __init__(self, screens: Screens, lookup: Lookup) -> None:
        self._screens, n = screens, screens.rows.shape[0]
        self._recorder = pruning.RowBounds(np.empty((2, n), np.float32))
        self.labels = lookup.label_all(self._recorder)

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
        n, state = len(self.labels), (self.labels, self._recorder.bounds, drift_table)
        for first in range(0, n, LONGEST_RUN):
            room = np.empty(min(n - first, LONGEST_RUN), np.uint32)
            spans = cut(len(room), 1.5, 64)
            if len(
                ids := listed(self._screens.threads, pruning.loosen, spans, *state, first, room)
            ):
                lookup.search(ids, self.labels, self._recorder)

    def renumber(self, order: Integers, new_label: Labels) -> None:
        self.labels = translated(self.labels, new_label, self._screens.threads)


class BlockPruner:
    def __init__(self, screens: Screens, labels: Labels, k: int) -> None:
        self._screens, self.labels, n = screens, labels, len(labels)
        self._block_rows = PANEL * -(-2 * k // (PANEL * screens.spare_bytes_per_row))
        self._margins = np.full((-(-n // self._block_rows), k), _UNKNOWN, np.int16)
        self._order, _ = by_label(labels, k, screens.threads)  # rows of one cluster make a block

    def successor(self, lookup: Lookup, drift: Floats) -> BlockPruner:
        return self

    def follow(self, lookup: Lookup, drift: Floats) -> None:
        recorder = pruning.BlockMargins(self._margins, drift, self._block_rows)
        spans = self._screens.rows.cut(len(self.labels), lookup.nanoseconds / 3, self._block_rows)
        lookup.search(self._order, self.labels, recorder, spans)

    def renumber(self, order: Integers, new_label: Labels) -> None:
        self.labels = translated(self.labels, new_label, self._screens.threads)
        for margins in np.array_split(self._margins, 16):
            margins[:] = margins[:, order]
            margins[margins == 0] = _UNKNOWN  # a tie may now go the other way
