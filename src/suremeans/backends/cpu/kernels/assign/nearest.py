"""Nearest centres: screen a panel of rows cheaply, then recheck the doubtful ones exactly.

`panel.py` explains panels and screens. A recorder, from `pruning.py` or `search/offers.py`, adapts
the search to its caller: `list_centers` picks the centres for each block of `block_rows` rows,
`listed` returns them, and `record` saves what the caller needs from each panel besides labels.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.packets import Span, packs
from ..compiler.scratch import own
from ..compiler.target import TARGET
from ..compiler.vector import Array, Cell, Value, emitted
from .exact import is_nearer, prefetch_row, squared_distance
from .panel import (
    BEST,
    GUESS,
    LOWER,
    PANEL,
    ROUND_DOWN,
    ROUND_UP,
    SECOND,
    SLACK,
    UPPER,
    Incoming,
    Panel,
    lanes_in_use,
    lower_bound,
    scatter,
    score_limit,
    upper_bound,
)

DONE, NOT_FINITE, TOO_COARSE = range(3)
_SEAT = 16  # entries from one seat's debt to the next, so that they share no cache line
_MOST_DEBT, _MOST_CREDIT = 2 * PANEL, 8 * PANEL  # in rows


class Patience(NamedTuple):
    """How many rechecks a row may need, before a finer screen is worth a try."""

    rechecks: Any
    debts: Any  # how many more each seat has needed lately

    @staticmethod
    def of(rechecks: float, seats: int) -> Patience:
        return Patience(rechecks, np.zeros(seats * _SEAT)) if rechecks < math.inf else ENDLESS


ENDLESS = Patience(math.inf, np.empty(0))


@kernel
def search(
    span: Span,
    rows: Any,
    at: Any,
    ids: Any,
    centers: Any,
    screen: Any,
    panels: Any,
    labels: Any,
    recorder: Any,
    patience: Patience,
) -> int:
    """Label a span of rows `ids`, which lie in `rows` at positions `at`.

    Only the span at the end of `ids` may have a part of a panel.

    Gives up with TOO_COARSE when its patience runs out, so that the caller can try a finer screen.
    NOT_FINITE says that some distance overflowed or was NaN; all finite rows are still labelled
    correctly.
    """
    if packs(span):
        return DONE
    panel, (allowed, debts), seat = own(panels, span.seat), patience, span.seat * _SEAT
    status, exact = DONE, panel.exact
    for block in range(span.start, span.stop, recorder.block_rows):
        if len(debts) and debts[seat] > allowed * _MOST_DEBT:
            return TOO_COARSE
        n_listed, rechecks = _list_centers(recorder, screen, ids, block, labels, panel), 0
        stop = min(block + recorder.block_rows, span.stop)
        for first in range(block, stop if n_listed else block, PANEL):
            lanes = doubtful = _rank(recorder, screen, rows, at, ids, first, panel, n_listed)
            while lanes:
                lane = v.lowest_bit(lanes)
                lanes &= lanes - 1
                prefetch_row(rows, at[first + lane])
            lanes = doubtful
            while lanes:
                lane = v.lowest_bit(lanes)
                lanes &= lanes - 1
                guess = panel.labels[GUESS, lane]
                exact[GUESS, lane] = squared_distance(rows, at[first + lane], centers, guess)
                if not exact[GUESS, lane] < math.inf:
                    status = NOT_FINITE
                exact[BEST, lane], exact[SECOND, lane] = math.inf, 1e308
            if doubtful:
                n_hits = _shortlist(recorder, screen, panel, n_listed, doubtful)
                rechecks += _decide(rows, at, first, centers, panel, n_hits, doubtful)
                _tighten(screen, panel, doubtful)
            _record(recorder, screen, ids, first, labels, panel, n_listed)
        if len(debts):
            debt = debts[seat] + rechecks - allowed * (stop - block)
            debts[seat] = max(debt, -allowed * _MOST_CREDIT)
    return status


@emitted(int)
def _list_centers(
    recorder: Any, screen: Any, ids: Array, block: Value, labels: Array, panel: Panel
) -> Any:
    return recorder.list_centers(screen.centers.shape[0], ids, block, labels, panel)


@emitted(int)
def _rank(
    recorder: Any,
    screen: Any,
    rows: Any,
    at: Array,
    ids: Array,
    first: Value,
    panel: Panel,
    n_listed: Value,
) -> Value:
    """Guess each row's centre, and return the mask of rows for which another may be as near.

    UPPER bounds the distance to the guess, and LOWER the distance to any other centre.
    """
    incoming, listed = Incoming(rows, at, ids, first), recorder.listed(panel, n_listed)
    panel.bounds[SLACK, 0] = screen.load(incoming, panel)
    # Floats that are not negative sort as their bits do, and CPUs compare integers faster.
    least, second = (Cell(v.constant(math.inf, v.F32, PANEL).view(v.I32)) for _ in range(2))
    guess = Cell(listed[0].broadcast(PANEL))
    for position, score in screen.scores(incoming, panel, listed):
        bits = score.view(v.I32)
        guess.value = v.where(bits < least.value, listed[position], guess.value)
        second.value = v.minimum(v.maximum(bits, least.value), second.value)
        least.value = v.minimum(bits, least.value)
    slack = panel.bounds.load((SLACK, 0), PANEL)
    most = least.value.view(v.F32) + screen.underestimate(guess.value, panel)
    panel.bounds[UPPER, 0] = upper = upper_bound(most, slack, screen)
    panel.bounds[LOWER, 0] = lower = lower_bound(second.value.view(v.F32), slack, screen)
    panel.labels[GUESS, 0] = panel.labels[BEST, 0] = guess.value
    return (~(upper < lower) & lanes_in_use(ids, first)).mask()


@emitted(int)
def _shortlist(recorder: Any, screen: Any, panel: Panel, n_listed: Value, doubtful: Value) -> Value:
    """List the centres that may be as near as the guess, and bound the distance to the rest."""
    listed, slack = recorder.listed(panel, n_listed), panel.bounds.load((SLACK, 0), PANEL)
    in_doubt = doubtful.lanes_set(PANEL)
    limit = score_limit(v.where(in_doubt, panel.exact.load((GUESS, 0), PANEL), 0), slack, screen)
    unbounded = v.where((~(limit < math.inf)).mask().equals(0), v.constant(0, v.I32), -1)
    # Less `beyond`, scores within the limit are negative, so an unsigned minimum passes them over.
    beyond = v.where(in_doubt, limit.view(v.I32) + 1, 0)
    rest, count = Cell(v.constant(-1, v.I32, PANEL)), Cell(v.constant(0))
    for position in v.loop(0, n_listed):
        excess = panel.scores.load((position, 0), PANEL).view(v.I32) - beyond
        rest.value = v.call("llvm.umin", excess, rest.value)
        panel.hits[count.value, 0] = position
        any_within = excess.fold(Value.__or__, TARGET.lanes) | unbounded
        count.value += (any_within < 0).any().to(v.I64)
    for hit in v.loop(0, count.value):
        position = panel.hits[hit, 0]
        within = ~(panel.scores.load((position, 0), PANEL) > limit) & in_doubt
        panel.hits[hit, 0], panel.hits[hit, 1] = listed[position].to(v.I64), within.mask()
    least = v.where(rest.value < 0, math.inf, (rest.value + beyond).view(v.F32))
    settled, lower = panel.bounds.load((LOWER, 0), PANEL), lower_bound(least, slack, screen)
    panel.bounds[LOWER, 0] = v.stored_whole(v.where(in_doubt, lower, settled))
    return count.value


@inlined
def _decide(
    rows: Any, at: Any, first: int, centers: Any, panel: Any, n_hits: int, unclaimed: int
) -> int:
    """Compare the shortlisted centres in index order, so that the screen cannot sway a tie.

    `unclaimed` has a bit for each row that has met no centre on the list yet. Such a row keeps the
    screen's guess meanwhile, so its label is always valid. Returns how many distances it took.
    """
    labels, exact, rechecks = panel.labels, panel.exact, 0
    for hit in range(n_hits):
        j, lanes = panel.hits[hit, 0], panel.hits[hit, 1]
        while lanes:
            lane = v.lowest_bit(lanes)
            lanes &= lanes - 1
            row, holder, held = at[first + lane], labels[BEST, lane], exact[BEST, lane]
            if held == 0:  # unbeatable
                exact[SECOND, lane] = 0
                continue
            distance = exact[GUESS, lane]
            if j != labels[GUESS, lane]:
                distance = squared_distance(rows, row, centers, j)
                rechecks += 1
            is_first = unclaimed >> lane & 1
            if is_first or is_nearer(rows, row, centers, j, distance, holder, held):
                labels[BEST, lane], exact[BEST, lane], distance = j, distance, held
            if distance < exact[SECOND, lane]:
                exact[SECOND, lane] = distance
        unclaimed &= ~panel.hits[hit, 1]
    return rechecks


@emitted()
def _tighten(screen: Any, panel: Panel, doubtful: Value) -> None:
    """Put the exact distances of the rechecked rows in their bounds."""
    in_doubt = doubtful.lanes_set(PANEL)
    best, second = (
        (v.sqrt(v.where(in_doubt, panel.exact.load((line, 0), PANEL), 0)) * screen.scale).to(v.F32)
        for line in (BEST, SECOND)
    )
    upper, lower = (panel.bounds.load((line, 0), PANEL) for line in (UPPER, LOWER))
    least = v.minimum(second * ROUND_DOWN - 1e-30, lower)
    panel.bounds[UPPER, 0] = v.stored_whole(v.where(in_doubt, best * ROUND_UP + 1e-30, upper))
    panel.bounds[LOWER, 0] = v.stored_whole(v.where(in_doubt, least, lower))


@emitted()
def _record(
    recorder: Any,
    screen: Any,
    ids: Array,
    first: Value,
    labels: Array,
    panel: Panel,
    n_listed: Value,
) -> None:
    scatter(ids, first, [(panel.labels.row(BEST), labels)])
    recorder.record(screen, ids, first, panel, n_listed)
