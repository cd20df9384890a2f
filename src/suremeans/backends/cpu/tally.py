"""The weight and the weighted sum of each cluster, updated from the rows that changed."""

import numpy as np

from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import sums
from .kernels.compiler.packets import Span
from .row_lists import translated
from .rows import Rows
from .sharing import cut, cut_evenly, listed, share

_LEAST_NANOSECONDS = 15_000  # of work that repays a part of its own
_PER_VALUE = 12  # nanoseconds more for each value in that part's sums
_BATCH_NANOSECONDS = 50_000_000
_MANY_PARTS, _MOST_PARTS, _MOST_VALUES = 8, 64, 1 << 17  # in all parts, if there are more than many
_APART = 128  # unused bytes after each part, so that two parts share no cache line
_PER_ROW = 4  # nanoseconds that a thread takes to pass over a row of another's clusters


class Sums:
    def __init__(self, sums: Floats, totals: Floats) -> None:
        self._sums, self._totals = sums, totals

    @staticmethod
    def of_nothing(k: int, d: int) -> Sums:
        return Sums(np.zeros((k, 2, d)), np.zeros((k, 5)))

    @property
    def weights(self) -> Floats:
        return self._totals[:, sums.WEIGHT] + self._totals[:, sums.WEIGHT_LOW]

    def add(self, other: Sums) -> None:
        more = other._sums[None], other._totals[None]
        sums.merge(Span(0, len(self._sums)), self._sums, self._totals, *more)

    def divided(self, centers: Floats, threads: Threads) -> Floats:
        """Each cluster's mean in the centres' type. An empty cluster keeps its centre."""
        means = np.empty_like(centers)
        spans = cut(len(centers), 0.7 * centers.shape[1])
        share(threads, sums.take_means, spans, self._sums, self._totals, centers, means)
        return means


class Tally(Sums):
    def __init__(self, rows: Rows, weights: Floats, threads: Threads, k: int) -> None:
        self._rows, self._row_weights, self._threads = rows, weights, threads
        self._row_nanoseconds = 6 + 0.8 * rows.values_per_row
        self.k = k
        self._clear(k)

    def _clear(self, k: int) -> None:
        n, d = self._rows.shape
        self._counted = np.full(n, -1, np.int32)
        empty = Sums.of_nothing(k, d)
        self._sums, self._totals = empty._sums, empty._totals

    def means(self, centers: Floats) -> Floats:
        return self.divided(centers, self._threads)

    def without_rows(self) -> Sums:
        return Sums(self._sums, self._totals)

    def update(self, labels: Labels) -> None:
        self._move_changed(labels)
        if not sums.are_accurate(self._totals):
            self._clear(len(self._totals))
            self.update(labels)

    def renumber(self, order: Integers, new_label: Labels) -> None:
        self._counted = translated(self._counted, new_label, self._threads)
        self._sums, self._totals = self._sums[order], self._totals[order]

    def _move_changed(self, labels: Labels) -> None:
        spans, size = cut(len(labels), 0.4, 64), self._sums.size
        changes = self._counted, labels, np.empty(len(labels), np.uint32)
        changed = listed(self._threads, sums.list_changes, spans, *changes)
        most_parts = min(max(_MOST_VALUES // size, _MANY_PARTS), _MOST_PARTS)
        batch = int(_BATCH_NANOSECONDS / self._row_nanoseconds) + 1
        for start in range(0, len(changed), batch):
            ids = changed[start : start + batch]
            work = len(ids) * self._row_nanoseconds
            # Neither way of cutting the work lets the number of threads change the sums.
            parts = int(min(work / (_LEAST_NANOSECONDS + _PER_VALUE * size), most_parts))
            groups = min(work / _LEAST_NANOSECONDS, self._row_nanoseconds / _PER_ROW, self.k / 2)
            if groups > 2 * max(parts, 1):
                self._move_by_cluster(ids, labels, int(min(groups, self._threads.count)))
            else:
                self._move_in_parts(ids, labels, max(parts, 1))

    def _move_by_cluster(self, ids: Integers, labels: Labels, groups: int) -> None:
        """For sums so wide that a copy of them for each part would cost more than it saves."""
        state = self._row_weights, self._counted, labels, self._sums[None], self._totals[None]
        for start in range(0, len(ids), self._rows.most_per_read):
            some, spans = ids[start : start + self._rows.most_per_read], cut_evenly(self.k, groups)
            share(self._threads, sums.move_rows, spans, *self._rows.read(some), some, *state, True)
            self._counted[some] = labels[some]

    def _move_in_parts(self, ids: Integers, labels: Labels, parts: int) -> None:
        threads, whole = self._threads, (self._sums, self._totals)
        into = [array[None] for array in whole]
        if parts > 1:
            into = [
                np.empty((parts, self.k + _APART // array[0].nbytes, *array.shape[1:]))
                for array in whole
            ]
            share(threads, sums.clear, cut(parts, 0.3 * self._sums.size), *into)
        state = self._row_weights, self._counted, labels, *into, False
        for start in range(0, len(ids), batch := parts * self._rows.most_per_read):
            some = ids[start : start + batch]
            self._rows.share(threads, sums.move_rows, cut_evenly(len(some), parts), some, *state)
        if parts > 1:
            spans = cut(self.k, parts * (10 + self._sums.shape[2]))
            share(threads, sums.merge, spans, *whole, *into)
