"""Hartigan's test for a batch of rows at once, by a screen's scores alone.

Each row lists the clusters that it last found cheapest, its own first. A panel of rows from one
cluster needs to meet only the clusters on its rows' lists.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..assign.exact import weight_of
from ..assign.panel import PANEL, Incoming, Panel
from ..assign.pruning import keep_least
from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.packets import Span, packs
from ..compiler.scratch import own as own_copy
from ..compiler.vector import Array, Cell, Value, emitted
from .moves import move_cost

LISTED = 4  # clusters on a row's list
UNPLACED = -1
_CHUNK = 128  # centres scored at a time, whose places fit in a score's low bits
_FARTHEST = 0x7FFFFFFF
_ALONE = 1e30  # the second score of a row that meets only one centre


class Clusters(NamedTuple):
    """Weights count in rows of average weight."""

    weights: Any
    sizes: Any  # see `moves.py`; at least one
    discounts: Any  # size / (size + 1), or infinity for a cluster that is closed
    twins: Any  # rings that link each new cluster with the one that it opened in
    unit: Any  # one over the average weight
    is_spherical: Any


class Choices(NamedTuple):
    """With a line for each row."""

    lists: Any
    costs: Any  # in its own cluster, and how much more in the next or NaN, at the screen's scale


@emitted()
def _rank(
    screen: Any,
    rows: Any,
    at: Array,
    ids: Array,
    first: Value,
    panel: Panel,
    met: Array,
    count: Value,
    discounts: Array,
    best: Array,
) -> None:
    """Write the bits of the least discounted scores in `best`, and then their places in `met`."""
    incoming, best = Incoming(rows, at, ids, first), best.view(v.I32, 2, LISTED, PANEL)
    screen.load(incoming, panel)
    for line in range(LISTED):
        best[0, line, 0] = v.constant(_FARTHEST, v.I32, PANEL)
        best[1, line, 0] = v.constant(0, v.I32, PANEL)
    for start in v.loop(0, count, _CHUNK):
        chunk = met.view(v.I32, count, 1).row(start).view(v.I32, v.minimum(count - start, _CHUNK))
        keys = [Cell(v.constant(_FARTHEST, v.I32, PANEL)) for _ in range(LISTED)]
        for position, score in screen.scores(incoming, panel, chunk):
            bits = (v.minimum(score, 1e38) * discounts[chunk[position]]).view(v.I32)
            keep_least(keys, bits & (_FARTHEST & -_CHUNK) | position.to(v.I32))
        for rank, key in enumerate(keys):
            _insert(best, rank, key.value, (key.value & _CHUNK - 1) + start.to(v.I32))


def _insert(best: Array, first_line: int, key: Value, place: Value) -> None:
    rising, its_place = Cell(key), Cell(place)
    for line in v.loop(first_line, LISTED):
        kept, kept_place = (best.load((part, line, 0), PANEL) for part in range(2))
        wins = rising.value < kept
        best[0, line, 0] = v.minimum(rising.value, kept)
        best[1, line, 0] = v.stored_whole(v.where(wins, its_place.value, kept_place))
        rising.value = v.maximum(rising.value, kept)
        its_place.value = v.where(wins, kept_place, its_place.value)


@emitted()
def _prefetch(choices: Choices, row: Value) -> None:
    choices.lists.prefetch_entry((row, 0))
    choices.costs.prefetch_entry((row, 0))


@inlined
def _include(j: Any, discounts: Any, panel: Any, count: int) -> int:
    """`hits` has each cluster's place in `some`. It is never cleared, so `some` must agree."""
    place = np.uint64(panel.hits[j, 0])
    is_known = place < np.uint64(count) and panel.some[place] == j
    if not is_known and discounts[j] <= 1:
        panel.some[count], panel.hits[j, 0] = j, count
        count += 1
    return count


@kernel
def _gather_lists(ids: Any, first: int, lists: Any, clusters: Any, panel: Any) -> int:
    """Put the open clusters on a panel's lists in `panel.some`, with their twins."""
    count = at = 0
    for p in range(first, min(first + PANEL, len(ids))):
        for slot in range(LISTED):
            count = _include(np.uint32(lists[ids[p], slot]), clusters.discounts, panel, count)
    while at < count:
        count = _include(
            np.uint32(clusters.twins[panel.some[at]]), clusters.discounts, panel, count
        )
        at += 1
    return count


@kernel
def choose(
    span: Span,
    rows: Any,
    at: Any,
    ids: Any,
    weights: Any,
    screen: Any,
    scratch: Any,
    clusters: Any,
    choices: Any,
    everyone: Any,
    heat: float,
    moves: Any,
    places: Any,
) -> int:
    """Give each row the cheaper of its two best clusters. Its own seems dearer by `heat`.

    The rows meet `everyone`, or if that is empty, those on their lists. Each row that moves gets a
    column in `moves`, from the span's place there on: its number, the cluster that it leaves and
    the one that it joins. Returns how many did. Only the last span may end within a panel.
    """
    if packs(span):
        return 0
    (panel, best, _), lists = own_copy(scratch, span.seat), choices.lists
    moved = offset = places[span.number, 0]
    rescale = screen.scale * screen.scale if clusters.is_spherical else 1.0
    unscale = 1 / rescale
    for first in range(span.start, span.stop, PANEL):
        for p in range(first + PANEL, min(first + 2 * PANEL, len(ids))):
            _prefetch(choices, ids[p])
        met, count = everyone, len(everyone)
        if not count:
            met, count = panel.some, _gather_lists(ids, first, lists, clusters, panel)
        _rank(screen, rows, at, ids, first, panel, met, count, clusters.discounts, best)
        for lane in range(min(PANEL, len(ids) - first)):
            row = ids[first + lane]
            own, weight = lists[row, 0], weight_of(weights, row) * clusters.unit
            for slot in range(LISTED):
                lists[row, slot] = met[np.uint32(best[1, slot, lane])]
            least = second = 0.0
            for slot in range(2):
                j = np.uint32(lists[row, slot])
                score = np.int32(best[0, slot, lane] & -_CHUNK).view(np.float32)
                size = clusters.sizes[j]
                added = weight if j != own else -min(weight, size / 2)
                squared = (score if slot < count else _ALONE) / clusters.discounts[j]
                cost = move_cost(squared * unscale, size, added, clusters.is_spherical)
                least, second = second, cost * rescale
            chosen, other = lists[row, 0], lists[row, 1]
            if second * (1 + heat * (other == own)) < least * (1 + heat * (chosen == own)):
                chosen, other, least, second = other, chosen, second, least
            lists[row, 0], lists[row, 1] = chosen, other
            choices.costs[row, 0], choices.costs[row, 1] = weight * least, weight * (second - least)
            moves[0, moved], moves[1, moved], moves[2, moved] = row, own, chosen
            moved += chosen != own
    return int(moved - offset)


@kernel
def appraise(span: Span, choices: Any, sums: Any) -> None:
    """In the span's part of `sums`, add up each cluster's cost and that of closing it.

    The third column notes one row's second choice, plus one.
    """
    if packs(span):
        return
    own = sums[span.number]
    for row in range(np.uint64(span.start), np.uint64(span.stop)):
        if choices.lists[row, 0] != UNPLACED:
            j, loss = np.uint32(choices.lists[row, 0]), choices.costs[row, 1]
            own[j, 0] += choices.costs[row, 0]
            own[j, 1] += loss if loss > 0 else 0
            own[j, 2] = choices.lists[row, 1] + 1


@kernel
def gather_appraisals(sums: Any, totals: Any, second_choices: Any) -> None:
    for part in range(len(sums)):
        for j in range(len(second_choices)):
            totals[0, j] += sums[part, j, 0]
            totals[1, j] += sums[part, j, 1]
            if sums[part, j, 2]:
                second_choices[j] = sums[part, j, 2] - 1


@kernel
def add_far_costs(span: Span, choices: Any, weights: Any, limits: Any, sums: Any) -> None:
    """Of the rows that cost more than their cluster's limit for each unit of weight."""
    if packs(span):
        return
    for row in range(span.start, span.stop):
        j, cost = choices.lists[row, 0], choices.costs[row, 0]
        if j != UNPLACED and cost > limits[j] * weight_of(weights, row):
            sums[span.number, j] += cost


@kernel
def weigh(span: Span, choices: Any, is_among: Any, masses: Any) -> None:
    """Each row's cost, or if some clusters are marked, its square in those alone."""
    if packs(span):
        return
    for row in range(span.start, span.stop):
        cost = np.float64(choices.costs[row, 0]) if choices.costs[row, 0] < 1e38 else 1e38
        masses[row] = cost * cost * is_among[choices.lists[row, 0]] if len(is_among) else cost


@kernel
def evict(
    span: Span, choices: Any, first: int, is_open: Any, second_choices: Any, moves: Any
) -> int:
    """Send the rows of closed clusters to the first open one that they list. See `choose`.

    The span counts from row `first`. Rows that have lost their first or second choice are due for
    a visit.
    """
    if packs(span):
        return 0
    lists, moved = choices.lists, span.start
    for row in range(first + span.start, first + span.stop):
        own = lists[row, 0]
        if own != UNPLACED and not (is_open[own] and is_open[lists[row, 1]]):
            choices.costs[row, 1] = math.nan
        if own != UNPLACED and not is_open[own]:
            target = second_choices[own]
            for slot in range(LISTED - 1, 0, -1):
                target = lists[row, slot] if is_open[lists[row, slot]] else target
            lists[row, 0] = target
            moves[0, moved], moves[1, moved], moves[2, moved] = row, UNPLACED, target
            moved += 1
    return moved - span.start


@kernel
def link_twins(twins: Any, opened: Any, homes: Any) -> None:
    for at in range(len(opened)):
        if homes[at] != UNPLACED:
            twins[opened[at]], twins[homes[at]] = twins[homes[at]], opened[at]


@kernel
def mix(ids: Any, run: int, first: int, stride: int, out: Any) -> None:
    """Take every `stride`th run of the ids, round and round."""
    runs, count = (len(ids) + run - 1) // run, 0
    for _ in range(runs):
        for at in range(first * run, min((first + 1) * run, len(ids))):
            out[count] = ids[at]
            count += 1
        first += stride - (runs if first + stride >= runs else 0)


@kernel
def list_margins(ids: Any, choices: Any, margins: Any) -> int:
    """By what share each row's next cluster is dearer, where that is known."""
    count = 0
    for at in range(len(ids)):
        cost, loss = choices.costs[ids[at], 0], choices.costs[ids[at], 1]
        margins[count] = abs(loss) / cost
        count += cost > 0 and not math.isnan(loss)
    return count


@kernel
def list_due(span: Span, ids: Any, choices: Any, most: float, due: Any) -> int:
    """List the rows whose next cluster is dearer by at most this share, with their own."""
    if packs(span):
        return 0
    count = span.start
    for at in range(span.start, span.stop):
        row = ids[at]
        due[0, count], due[1, count] = row, choices.lists[row, 0]
        count += not choices.costs[row, 1] > most * choices.costs[row, 0]
    return count - span.start
