"""Centres made ready for a pass over the rows, with the screen that suits their shape.

The choice of screen changes only the speed: the exact recheck settles every label.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from suremeans.util.threads import Span, Threads, spans
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import direct, quantized, sparse
from .kernels.assign.exact import NormedCenters, measure_moves, measure_norms
from .kernels.assign.nearest import ENDLESS, NOT_FINITE, TOO_COARSE, Patience, search
from .kernels.assign.panel import panels_for
from .kernels.assign.pruning import RowBounds, measure_drift
from .kernels.compiler.scratch import copies_of
from .kernels.compiler.target import TARGET
from .row_lists import numbered, numbered_runs
from .rows import Rows, read_only
from .sharing import Spans, cut, cut_evenly, seats_for, share

_NO_BOUNDS = RowBounds(np.empty((2, 0), np.float32))
_LEAST_SPARE = 10
_BYTES_PER_ROW = 36  # of labels, bounds and distances, which share the memory budget


class Screens:
    """What the screens of one set of rows share: an origin, a scale, and the coded rows.

    Sparse rows need no origin, so centres that are ready for some are ready for all. If their
    screens are given one `prepared` dictionary, they share the last such centres.
    """

    prepared: dict[str, Any] | None = None

    def __init__(self, rows: Rows, threads: Threads, reused: bool, typical: Integers) -> None:
        self.rows, self.threads, self._reused = rows, threads, reused
        self.is_sparse = rows.is_sparse
        self._codes: Floats | None = None
        self.origin, self.scale = np.empty(0), 1.0
        if not self.is_sparse:
            self._place_origin(typical)

    def _place_origin(self, typical: Integers) -> None:
        """Put the bulk of the rows near zero at unit scale, whatever the outliers do."""
        sample = self.rows.take(typical)
        self.origin = np.empty_like(sample[0])
        ordered = np.empty((len(sample), direct.SORTED_LANES), sample.dtype)
        spread = direct.summarise_middle(sample, ordered, self.origin)
        limit = 120 if self.rows.dtype == np.float32 else 1000  # the scale must fit the rows' type
        self.scale = 2.0 ** -max(-limit, min(math.frexp(spread)[1], limit))

    def exact(self, centers: Floats) -> Any:
        """The centres as the exact distance takes them."""
        if not self.is_sparse:
            return centers
        kept = {} if self.prepared is None else self.prepared
        if kept and kept["exact"].values is centers:
            return kept["exact"]
        kept.clear()
        norms = np.empty((len(centers), 3))
        share(
            self.threads, measure_norms, cut(len(centers), 0.6 * centers.shape[1]), centers, norms
        )
        return kept.setdefault("exact", NormedCenters(centers, norms))

    def drift(self, before: Floats, after: Floats) -> Floats:
        """How far each centre moved, in the screens' units, rounded up."""
        moves, drift = np.empty(len(before)), np.empty(len(before), np.float32)
        spans = cut(len(before), 0.25 * before.shape[1])
        share(self.threads, measure_moves, spans, before, after, moves)
        measure_drift(moves, self.scale, drift)
        return drift

    def floating(self, exact: Any, dtype: Any = np.float32) -> Any:
        if not self.is_sparse:
            return direct.direct_screen(exact, self.origin, self.scale, dtype)
        if self.prepared and "screen" in self.prepared:
            return self.prepared["screen"]
        screen = sparse.sparse_screen(exact, dtype)
        spans = cut(len(screen.table), 0.4 * screen.table.shape[1], 256)
        share(self.threads, sparse.fill_table, spans, exact.values, screen.table)
        return self.prepared.setdefault("screen", screen) if self.prepared else screen

    def quantized(self, centers: Floats, by_triangle: bool) -> Any:
        n, d = self.rows.shape
        if self._codes is None:
            words = quantized.coded_words(d)
            remember = self._reused and self.spare_bytes_per_row - 4 * words >= _LEAST_SPARE
            self._codes = np.zeros((n if remember else 0, words), np.float32)
        return quantized.quantized_screen(
            centers, self.origin, self.scale, self._codes, by_triangle
        )

    @property
    def spare_bytes_per_row(self) -> int:
        """What is left of the memory budget: half the input or 48 bytes a row."""
        held = 0 if self._codes is None else self._codes.nbytes
        half = int(0.48 * self.rows.nbytes - held) // self.rows.shape[0]
        return max(half - _BYTES_PER_ROW, _LEAST_SPARE)

    def spans(self, nanoseconds: float, count: int | None = None, unit: int = 64) -> list[Span]:
        """Spans of all rows, or of `count` of them, that cost this much each."""
        count = self.rows.shape[0] if count is None else count
        if not self.rows.in_place:
            nanoseconds += 0.2 * self.rows.values_per_row
        return spans(count, nanoseconds, unit=unit, most=self.rows.most_per_read)


class Lookup:
    """Finds the nearest of one set of centres, or of as many as a recorder lets a row meet.

    `nanoseconds` is a rough cost per row.
    """

    def __init__(self, screens: Screens, centers: Floats, met: int | None = None) -> None:
        self._screens = screens
        self.exact = screens.exact(centers)
        self.k, self.nanoseconds = len(centers), search_nanoseconds(screens, met or len(centers))
        self._choices = _screens_to_try(screens, self.exact, met or self.k)
        self._choice = next(self._choices)

    @property
    def screen(self) -> Any:
        return self._choice[0]

    def fix_screen(self) -> None:
        """Settle on a screen now, by a few rows, for a pass whose result depends on the scores."""
        n = self._screens.rows.shape[0]
        if self._choice[1] < math.inf:
            ids = np.arange(0, n, -(-n // 256), dtype=np.uint32)
            self.search(ids, np.empty(n, np.int32), spans=cut_evenly(len(ids), 1))
            self._choice = self.screen, math.inf

    def label_all(self, recorder: Any = _NO_BOUNDS) -> Labels:
        labels = np.empty(self._screens.rows.shape[0], np.int32)
        for ids in numbered_runs(len(labels), self._screens.threads):
            self.search(ids, labels, recorder)
        return labels

    def gaps(self) -> Floats:
        """Lower bounds on each centre's distance to the nearest other; zeros if they cost much."""
        bounds, n = np.zeros((2, self.k), np.float32), self._screens.rows.shape[0]
        if isinstance(self.screen, direct.DirectScreen) and n >= max(32 * self.k, 4096):
            ids, screen, threads = numbered(0, self.k), self.screen, self._screens.threads
            spans, as_rows = cut(self.k, self.nanoseconds, 64), (read_only(self.exact), ids, ids)
            panels = panels_for(screen.panel(), seats_for(threads, spans))
            found = np.empty(self.k, np.int32), RowBounds(bounds)
            share(threads, search, spans, *as_rows, self.exact, screen, panels, *found, ENDLESS)
        return bounds[1, :]

    def search(
        self, ids: Integers, labels: Labels, recorder: Any = _NO_BOUNDS, spans: Spans | None = None
    ) -> None:
        """Write the labels of rows `ids` at those positions."""
        rows, threads = self._screens.rows, self._screens.threads
        spans = rows.cut(len(ids), self.nanoseconds) if spans is None else spans
        while True:
            (screen, rechecks), seats = self._choice, seats_for(threads, spans)
            # After Ctrl-C, Python's spans may still be running, so their panels are never reused.
            panels = (panels_for if rows.in_place else copies_of)(screen.panel(), seats)
            state = panels, labels, recorder, Patience.of(rechecks, seats)
            statuses = rows.share(threads, search, spans, ids, self.exact, screen, *state)
            if not any(statuses):
                return
            for start, stop in spans[np.equal(statuses, NOT_FINITE)]:
                rows.require_finite(ids[start:stop])
            if TOO_COARSE not in statuses:
                return
            spans, self._choice = spans[np.equal(statuses, TOO_COARSE)], next(self._choices)


def _screens_to_try(screens: Screens, exact: Any, k: int) -> Iterator[tuple[Any, float]]:
    """Quickest first, each with the rechecks per row at which the next is worth a try."""
    saving = floating_nanoseconds(screens, k) - search_nanoseconds(screens, k)
    if saving > 0:
        affordable = 1 + saving / exact_nanoseconds(screens.rows)
        for by_triangle, patience in (False, min(affordable, 2.5)), (True, affordable):
            if (screen := screens.quantized(exact, by_triangle)) is not None:
                yield screen, patience
    yield screens.floating(exact), math.inf


def floating_nanoseconds(screens: Screens, k: int) -> float:
    values = screens.rows.values_per_row
    if screens.is_sparse:
        return 20 + values * (1 + k / 20) + k / 3
    return 3 + 0.3 * values + k * (values + 3) / 36


def _quantized_nanoseconds(screens: Screens, k: int) -> float:
    n, d = screens.rows.shape
    if not TARGET.byte_dot or screens.is_sparse or d > quantized.MOST_COLUMNS:
        return math.inf
    padded = max(d, 16)
    return 60 + 0.35 * d + k * (padded + 36) / 152 + 0.4 * k * d / n


def search_nanoseconds(screens: Screens, k: int) -> float:
    return min(floating_nanoseconds(screens, k), _quantized_nanoseconds(screens, k))


def exact_nanoseconds(rows: Rows) -> float:
    """Roughly what one exact distance costs."""
    return 3 + rows.values_per_row * (1.5 if rows.is_sparse else 0.17)
