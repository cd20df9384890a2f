"""Gives new clusters the numbers that an earlier model has for the same segments.

The old model labels the new rows, in its own scaling. An old cluster can be the *predecessor* of a
new one if the two have most of their rows in common and lie in the same place.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from suremeans.api.means import cluster_sums
from suremeans.api.model import Model
from suremeans.backends.cpu.build import shard_of
from suremeans.backends.cpu.rows import rows_of
from suremeans.backends.streamed.sources import Block
from suremeans.backends.streamed.stream import block_shard
from suremeans.inputs.devices import gpu_named
from suremeans.inputs.entry import Resources
from suremeans.inputs.sources import Sources
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers

# The common rows, as shares of the smaller cluster and of the larger. One half of a cluster that
# is split in two can then keep its number, and a splinter cannot.
_OF_SMALLER, _OF_LARGER = 1 / 2, 1 / 3
_UNCHANGED = 2 / 3  # of the larger; below this, a kept number gets a note
_MOST_NAMED = 10


class Alignment(NamedTuple):
    numbers: Integers  # for each new cluster
    notes: tuple[str, ...]


def align(
    old: Model, rows: Sources, labels: Any, k: int, weights: Any, resources: Resources
) -> Alignment:
    """`rows` are as the old model sees them, and `labels` are their places among k new centres."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    common, means = _compare(old, rows, labels, k, weights, resources)
    sizes, are_near = common.sum(axis=1, keepdims=True), _are_near(old, means, resources.threads)
    # The old model gives even a distant new segment to some centre. Those rows were never its own.
    old_sizes = common[are_near.any(axis=1)].sum(axis=0)
    smaller, larger = np.minimum(sizes, old_sizes), np.maximum(sizes, old_sizes)
    may_pair = are_near & (common > _OF_SMALLER * smaller) & (common >= _OF_LARGER * larger)
    new, partner = linear_sum_assignment(common * may_pair, maximize=True)
    new, partner = new[may_pair[new, partner]], partner[may_pair[new, partner]]

    numbers = np.full(k, -1)
    numbers[new] = kept = old.numbers[partner]
    numbers[numbers < 0] = fresh = old.unused_number + np.arange(k - len(new))
    changed = kept[common[new, partner] < _UNCHANGED * larger[new, partner]]
    return Alignment(numbers, tuple(_notes(fresh, np.setdiff1d(old.numbers, kept), changed)))


def _compare(
    old: Model, rows: Sources, labels: Any, k: int, weights: Any, resources: Resources
) -> tuple[Floats, Floats]:
    """The weight that each new cluster has in common with each old one, and the new means."""
    common, sums, start = np.zeros((k, old.n_clusters)), np.zeros((k, rows.shape[1])), 0
    threads = resources.threads
    gpu = None if resources.on_dask else gpu_named(resources.device)  # a driver may have none
    for X in rows.runs():
        run = slice(start, start := start + X.shape[0])
        own = np.ones(X.shape[0]) if weights is None else np.ascontiguousarray(weights[run])
        before = block_shard(Block(X, None, 0), old.metric, threads, gpu)
        np.add.at(common, (labels[run], before.labels(old.cluster_centers_)), own)
        sums += cluster_sums(X, labels[run], own, k, threads)
    return common, sums / np.maximum(common.sum(axis=1, keepdims=True), 1e-300)


def _are_near(old: Model, means: Floats, threads: Threads) -> Any:
    """Whether each mean is among an old centre's rows, or within half the way to the next one."""

    def from_old(places: Floats) -> Floats:
        points = shard_of(rows_of(places, threads), None, old.metric, threads)
        return points.distances(old.cluster_centers_, np.dtype(np.float64))

    between = from_old(old.cluster_centers_)
    np.fill_diagonal(between, np.inf)
    half = 1 / 4 if old.metric == "cosine" else 1 / 2  # one minus the cosine grows as a square
    far = old.reach.far or (old.reach.typical or 0) / half
    return from_old(means) <= np.maximum(half * between.min(axis=0), far)


def _notes(fresh: Integers, unused: Integers, changed: Integers) -> Iterator[str]:
    for numbers, what in (
        (fresh, "New numbers, for clusters with no predecessor in the old model: {}."),
        (unused, "Old numbers that are no longer used: {}."),
        (changed, "Numbers that are kept, though over a third of the rows have changed: {}."),
    ):
        if len(numbers):
            more = f" and {len(numbers) - _MOST_NAMED:,} more" * (len(numbers) > _MOST_NAMED)
            yield what.format(", ".join(map(str, np.sort(numbers)[:_MOST_NAMED])) + more)
