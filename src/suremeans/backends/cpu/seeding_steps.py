"""Two ways to take steps of D² seeding, which choose the same rows.

`Candidates` works on any rows and on all threads. `PackedRows` is quicker for a small table.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from suremeans.backends.memory import MOST_PACKED_BYTES
from suremeans.util.threads import spans
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign import exact
from .kernels.assign.panel import PANEL
from .kernels.compiler.scratch import aligned
from .kernels.seeding import marking, packed
from .row_lists import numbered
from .rows import UNIT_WEIGHTS, Rows
from .screens import Lookup, exact_nanoseconds
from .shard import Shard
from .sharing import cut, share

_LONGEST_PACKED_STEP = 250_000  # nanoseconds, after which threads and pruning are worth more


class Covered(NamedTuple):
    """What a step changes, in place."""

    shard: Shard
    chosen: list[int]
    owners: Labels  # each row's nearest, as a position in `chosen`
    distances: Floats  # squared, to that one


class Candidates:
    """Rows that may become centres, with the rows that each could win marked in one pass.

    The marks stay valid as centres are chosen, because distances only fall.
    """

    def __init__(self, coverage: Covered, proposed: Integers) -> None:
        self._coverage, self._proposed = coverage, proposed
        self._shard = shard = coverage.shard
        self._lookup = lookup = Lookup(shard.screens, shard.rows.take(proposed))
        self._ids = ids = self._reachable_rows()
        self._marks = np.zeros((len(proposed), -(-len(ids) // 64)), np.int64)

        def mark(start: int, stop: int) -> Floats:
            part, screen = ids[start:stop], lookup.screen
            ceilings = np.zeros((len(proposed), marking.CEILING_LANES), np.float32)
            (block, at), panel = shard.rows.read(part), screen.panel()
            weights, held, marks = shard.weights, coverage.distances, self._marks
            marking.mark(block, at, part, screen, panel, weights, held, marks, start, ceilings)
            return ceilings

        parts = shard.threads.map(mark, shard.screens.spans(lookup.nanoseconds, len(ids)))
        # The margins cover rounding and underflow in float32 sums over one span.
        ceilings: Any = np.sum(parts, (0, 2), np.float64) * 1.01 + 1e-25
        self._ceilings: list[float] = ceilings.tolist()
        # By symmetry, a new centre wins about as many rows as an old one holds.
        share = min(1, 1.2 * len(coverage.owners) / (len(coverage.chosen) + 1) / max(len(ids), 1))
        nanoseconds = 0.05 + share * exact_nanoseconds(shard.rows)
        most = 1 << (17 if shard.rows.in_place else 15)
        self._parts = spans(len(ids), 1.5 * nanoseconds, unit=64, most=most)

    def _reachable_rows(self) -> Integers:
        """A row within half the gap from its centre to every candidate is out of their reach."""
        coverage, lookup = self._coverage, self._lookup
        chosen = np.array(coverage.chosen, np.uint32)
        nearest, gaps = np.empty(len(coverage.owners), np.int32), np.empty(len(chosen))
        lookup.search(chosen, nearest)
        rows, places = self._shard.rows, numbered(0, len(chosen))
        for start in range(0, len(chosen), rows.most_per_read):
            part = slice(start, start + rows.most_per_read)
            block, at = rows.read(some := chosen[part])
            parts = cut(len(at), exact_nanoseconds(rows))
            found = places, lookup.exact, nearest[some], UNIT_WEIGHTS, gaps[part]
            share(self._shard.threads, exact.measure_labelled, parts, block, at, *found)
        ids = nearest.view(np.uint32)
        return ids[: marking.list_reachable(coverage.distances, coverage.owners, gaps, ids)]

    def _over_marked[Result](
        self, tried: Integers, task: Callable[[marking.Marked], Result]
    ) -> list[Result]:
        """Run a kernel on each span, reading only the rows that these candidates have marked."""
        parts = self._shard.threads.map(
            lambda start, stop: list(map(task, self._marked(tried, start, stop))), self._parts
        )
        return [result for part in parts for result in part]

    def _marked(self, tried: Integers, start: int, stop: int) -> Iterator[marking.Marked]:
        """A span in one piece, or in halves if it has too many marked rows to convert at once."""
        rows, ids = self._shard.rows, self._ids[start:stop]
        if rows.in_place:
            block, at = rows.read(ids)
        else:
            words = np.bitwise_or.reduce(self._marks[tried, start // 64 : -(-stop // 64)])
            bits = np.unpackbits(words.view(np.uint8), count=len(ids), bitorder="little")
            marked = np.flatnonzero(bits.view(bool))
            if len(marked) > max(rows.most_per_read, 64):
                middle = start + (len(ids) + 64) // 128 * 64
                yield from self._marked(tried, start, middle)
                yield from self._marked(tried, middle, stop)
                return
            at = np.empty(len(ids), np.uint32)
            block, at[marked] = rows.read(ids[marked])
        yield marking.Marked(block, at, ids, self._lookup.exact, self._marks, start)

    def best(self, tried: Integers) -> int:
        """The candidate that takes most off the cost, the earliest on a tie.

        Gains only shrink as centres are added, so a candidate whose ceiling is below another's
        gain need not be weighed.
        """
        candidates, scale = tried.tolist(), self._shard.screens.scale
        favourite = max(candidates, key=self._ceilings.__getitem__)
        if len(candidates) == 1:
            return int(favourite)
        gains = self._gains([favourite])
        to_beat = gains[favourite] * scale * scale
        if rivals := [j for j in candidates if j != favourite and not self._ceilings[j] < to_beat]:
            gains |= self._gains(rivals)
        return max(sorted(gains), key=gains.__getitem__)

    def _gains(self, candidates: list[int]) -> dict[int, float]:
        tried = np.array(candidates)

        def weigh(marked: marking.Marked) -> Floats:
            gains = np.zeros(len(tried))
            marking.weigh_gains(marked, tried, self._shard.weights, self._coverage.distances, gains)
            return gains

        first, *others = self._over_marked(tried, weigh)
        return dict(zip(candidates, sum(others, first).tolist(), strict=True))

    def take_steps(self, hurdles: Floats, trials: int, most: int) -> None:
        """Choose up to `most` centres, each the best of the next proposals to clear the hurdles."""
        position, tried, held = 0, np.empty(trials, np.int64), self._coverage.distances
        for _ in range(most):
            position = marking.accept(self._proposed, hurdles, held, position, tried)
            if position < 0:
                break
            self.choose(self.best(tried))

    def choose(self, candidate: int) -> None:
        coverage = self._coverage
        state = len(coverage.chosen), coverage.distances, coverage.owners
        self._over_marked(
            np.array([candidate]), lambda marked: marking.capture(marked, candidate, *state)
        )
        coverage.chosen.append(int(self._proposed[candidate]))


class PackedRows:
    """Takes the same steps as `Candidates`, in one kernel, on a float32 copy of a small table."""

    @staticmethod
    def suits(rows: Rows, trials: int) -> bool:
        n, d = rows.shape
        is_small = n * (4 * d + 32) <= MOST_PACKED_BYTES
        is_quick = n * trials * (d + 3) / 45 <= _LONGEST_PACKED_STEP
        return rows.in_place and not rows.is_sparse and is_small and is_quick

    def __init__(self, coverage: Covered, trials: int) -> None:
        self._coverage, shard = coverage, coverage.shard
        n, d = shard.rows.shape
        words = -(-n // packed.WORD)
        padded = words * packed.WORD
        screen = shard.screens.floating(np.empty((0, d), shard.rows.dtype))
        # One allocation. glibc would hand smaller ones back, and each call would pay page faults.
        space = aligned(((d + 6) * padded + packed.WORD,), np.float32)
        lines, panels, distances, ids = np.split(space, np.cumsum([3, d, 2]) * padded)
        slacks, limits, weights = lines = lines.reshape(3, padded)
        lines[:, n:] = 0
        weights[:n] = shard.weights + 1e-30 if len(shard.weights) else 1
        panels = panels.reshape(-1, d, PANEL)
        panels[n // PANEL :] = 0
        self._packed = packed.Packed(panels, slacks, limits, weights, screen.scale, screen.widen)
        self._trials = packed.StepSpace(
            np.empty(trials, np.int64),
            np.empty((trials, words), np.int64),
            np.empty((trials, marking.CEILING_LANES), np.float32),
            np.empty(trials),
            ids.view(np.uint32),
            distances.view(np.float64)[:n],  # its length tells the kernel where the rows end
        )
        self._block, at = shard.rows.read(numbered(0, n))
        packed.pack(self._block, at, screen, screen.panel(), self._packed, coverage.distances)

    def take_steps(self, proposed: Integers, hurdles: Floats, most: int) -> None:
        coverage, shard = self._coverage, self._coverage.shard
        chosen = np.empty(most, np.uint32)
        count = packed.take_steps(
            self._block,
            self._packed,
            proposed,
            shard.rows.take(proposed),
            hurdles,
            self._trials,
            shard.weights,
            coverage.distances,
            coverage.owners,
            len(coverage.chosen),
            chosen,
        )
        coverage.chosen.extend(chosen[:count].tolist())
