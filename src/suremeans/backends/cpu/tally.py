"""The weight and the weighted sum of each cluster, updated from the rows that changed."""

from functools import partial

import numpy as np

from suremeans.util.threads import Threads, spans
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import sums
from .rows import Rows

_LEAST_NANOSECONDS = 50_000  # of work that repays a part of its own
_BATCH_NANOSECONDS = 50_000_000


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
        sums.merge(self._sums, self._totals, other._sums, other._totals)

    def divided(self, centers: Floats, threads: Threads) -> Floats:
        """Each cluster's mean in the centres' type. An empty cluster keeps its centre."""
        means = np.empty_like(centers)
        threads.map(
            lambda first, last: sums.take_means(
                self._sums, self._totals, centers, first, last, means
            ),
            spans(len(centers), 0.7 * centers.shape[1]),
        )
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
        self._counted = new_label.take(self._counted)
        self._sums, self._totals = self._sums[order], self._totals[order]

    def _move_changed(self, labels: Labels) -> None:
        changed = np.empty(len(labels), np.uint32)
        changed = changed[: sums.list_changes(self._counted, labels, changed)]
        batch = int(_BATCH_NANOSECONDS / self._row_nanoseconds) + 1
        for start in range(0, len(changed), batch):
            ids = changed[start : start + batch]
            work = len(ids) * self._row_nanoseconds
            is_wide = self._rows.is_sparse and 2 * _LEAST_NANOSECONDS < work < 16 * self._sums.size
            (self._move_by_cluster if is_wide else self._move)(ids, labels)

    def _move_by_cluster(self, ids: Integers, labels: Labels) -> None:
        """For sums so wide that a copy of them for each part would cost more than it saves."""
        for start in range(0, len(ids), self._rows.most_per_read):
            part = ids[start : start + self._rows.most_per_read]
            changes = *self._rows.read(part), part, self._row_weights, self._counted, labels
            size = -(-self.k // (4 * self._threads.count))
            self._threads.map(
                partial(sums.move_rows, *changes, self._sums, self._totals),
                [(first, min(first + size, self.k)) for first in range(0, self.k, size)],
            )
            self._counted[part] = labels[part]

    def _move(self, ids: Integers, labels: Labels) -> None:
        """Many rows are summed in parts, whose number does not depend on the threads."""

        def task(start: int, stop: int) -> Sums:
            total = Sums.of_nothing(self.k, self._rows.shape[1]) if start else self
            into = total._sums, total._totals
            for first in range(start, stop, self._rows.most_per_read):
                part = ids[first : min(first + self._rows.most_per_read, stop)]
                block, at = self._rows.read(part)
                sums.move_rows(
                    block, at, part, self._row_weights, self._counted, labels, *into, 0, self.k
                )
            return total

        worthwhile = len(ids) * self._row_nanoseconds / (_LEAST_NANOSECONDS + 2 * self._sums.size)
        count = 1 if worthwhile < 2 else 2 if worthwhile < 16 else 4 if worthwhile < 256 else 8
        size = -(-len(ids) // count)
        parts = [(start, min(start + size, len(ids))) for start in range(0, len(ids), size)]
        for more in self._threads.map(task, parts)[1:]:
            self.add(more)
