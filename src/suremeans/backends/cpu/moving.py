"""The moves of rough clusters, shared among threads: first by row, and then by cluster."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from suremeans.util.types import Integers

from .kernels.assign.listing import close_up
from .kernels.assign.panel import PANEL
from .kernels.compiler.scratch import copies_of
from .kernels.search.choosing import LISTED, Choices, Clusters, choose
from .kernels.search.following import follow
from .screens import exact_nanoseconds
from .shard import Shard
from .sharing import Job, cut_evenly

type Pace = tuple[float, float]  # see `following.follow`

_STILL = 0.0, 1.0  # a pace that puts centres and trails on the means
_PER_MOVE, _PER_CENTER = 6, 5  # the work of following, in exact distances
_PER_GROUP = 25_000  # nanoseconds of following that repay a thread's pass over all the moves
_GROUPS_PER_THREAD = 3  # since clusters differ in size
_LINE = 16  # float32 values in a cache line


class Mover:
    """Moves are three lines: the rows, the clusters that they leave, and those that they join."""

    def __init__(
        self, shard: Shard, clusters: Clusters, choices: Choices, sums: Any, screen: Any
    ) -> None:
        self._shard, self._clusters, self._choices, self._sums = shard, clusters, choices, sums
        best = np.empty((2, LISTED, PANEL), np.int32)
        center = np.empty(0 if shard.is_sparse else shard.shape[1], shard.precision)
        self._scoring = screen, copies_of((screen.panel(), best, center), shard.threads.count)

    def make(self, moves: Integers) -> None:
        self._follower(moves, _STILL)(moves.shape[1])

    def visit(
        self,
        order: Integers,
        batches: int,
        everyone: Integers,
        heat: float,
        pace: Pace,
        nanoseconds_each: float,
    ) -> int:
        """Each batch chooses its clusters, and then the centres follow. Returns how many moved."""
        shard, rows, panels = self._shard, self._shard.rows, -(-len(order) // PANEL)
        batches = max(min(batches, panels), 1)
        wanted = len(rows.cut(-(-panels // batches) * PANEL, nanoseconds_each))
        per_batch = max(min(wanted, panels // batches), 1)
        spans = cut_evenly(len(order), batches * per_batch, PANEL).reshape(batches, per_batch, 2)
        # Each span of a batch has its own place for moves, with room for the longest span.
        places = cut_evenly(per_batch * -(-panels // (batches * per_batch)) * PANEL, per_batch)
        moves, moved = np.empty((3, places[-1, 1]), np.uint32), 0
        state = shard.weights, *self._scoring, self._clusters, self._choices, everyone, heat
        chooser = rows.job(shard.threads, choose, order, *state, moves, places)
        follower = self._follower(moves, pace)
        for batch in spans:
            follower(count := close_up(moves, places, chooser(batch)))
            moved += count
        return moved

    def _follower(self, moves: Integers, pace: Pace) -> Callable[[int], None]:
        """A call that makes the first so many of the moves that will then be in this array.

        Each cluster takes its moves in order, so how threads share the clusters has no effect.
        """
        shard, rows, room = self._shard, self._shard.rows, len(self._clusters.weights)
        extent, at = np.zeros(3, np.int64), np.empty_like(moves[0])
        state = moves, extent, shard.weights, self._sums, *self._scoring, self._clusters, pace
        job_for = partial(Job, shard.threads, follow)
        job = job_for(*rows.read(moves[0]), *state) if rows.in_place else None
        size, per_group = rows.most_per_read, _PER_GROUP / exact_nanoseconds(rows)
        most_groups = _GROUPS_PER_THREAD * shard.threads.count if shard.threads.count > 1 else 1
        # Sparse centres need no refreshing, but threads must not share their table's cache lines.
        refreshing, unit = (0, _LINE) if shard.is_sparse else (_PER_CENTER * room, 1)

        def follower(count: int) -> None:
            for start in range(0, max(count, 1), size):
                extent[:] = start, (stop := min(start + size, count)), count
                groups = int((_PER_MOVE * (stop - start) + refreshing) / per_group)
                spans = cut_evenly(room, min(groups, most_groups), unit)
                if job:
                    job(spans)
                else:
                    block, at[start:stop] = rows.read(moves[0, start:stop])
                    job_for(block, at, *state)(spans)

        return follower
