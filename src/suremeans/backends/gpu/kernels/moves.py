"""Moving all rows at once by their float16 scores: see `crowd.py`."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .common import loop, own_places, piece_of
from .launching import Launcher
from .scores import NOTHING, entry, hold, keyed, partial_scores, score_of, two_nearest

MOST_CELLS = constexpr(1 << 11)
STAYS, REMOVED = constexpr(-1), constexpr(-2)  # any other role is the centre to split with
COST, REMOVAL_COST, SEED = map(constexpr, range(3))  # the lines of an appraisal
# Costs are added as ints, so that their order does not matter.
_UNIT, _DEAREST = constexpr(2.0**-14), constexpr(2.0**24)


@Launcher
@triton.jit(do_not_specialize=["n", "k", "cells"])
def rank_cells(
    Codes: tensor, Halves: tensor, Cells: tensor, CellHalves: tensor, Homes: tensor, Labels: tensor,
    Visits: tensor, n: tensor, k: tensor, cells: tensor, PROBES: constexpr, WIDTH: constexpr,
    HEAD: constexpr, TAIL: constexpr, ROWS: constexpr, CENTERS: constexpr, TRUSTED: constexpr,
) -> None:  # fmt: skip
    """List about the nearest cells of each row. The home of its own centre is among them."""
    problem, places = own_places(n, ROWS)
    rows, start = problem * n + tl.minimum(places, n - 1), problem.to(tl.int32) * cells
    head, tail = hold(Codes, rows, WIDTH, HEAD, TAIL)
    halves, labels = tl.load(Halves + rows), tl.load(Labels + rows)
    homes = tl.load(Homes + problem * k + labels, labels >= 0, -1)
    by_lane = tl.full((ROWS, CENTERS), 0x7FFFFFFF, tl.int32)
    for first in loop(0, cells, CENTERS):
        scores = halves[:, None] + partial_scores(
            head, tail, Cells, CellHalves, start + first, start + cells,
            WIDTH, HEAD, TAIL, CENTERS, TRUSTED,
        )  # fmt: skip
        numbers = first + tl.arange(0, CENTERS)[None, :]
        scores = tl.where(numbers == homes[:, None], 0.0, scores)
        by_lane = tl.minimum(by_lane, keyed(scores, numbers, MOST_CELLS))
    for probe in range(PROBES):
        least = tl.min(by_lane, 1)
        cell = tl.minimum(least & MOST_CELLS - 1, cells - 1)
        tl.store(Visits + rows * PROBES + probe, start + cell, places < n)
        by_lane = tl.where(by_lane == least[:, None], 0x7FFFFFFF, by_lane)


@Launcher
@triton.jit(do_not_specialize=["cells", "probes"])
def meet(
    Codes: tensor, Halves: tensor, Keys: tensor, Order: tensor, Starts: tensor, Centers: tensor,
    CenterHalves: tensor, Residents: tensor, ResidentStarts: tensor, Met: tensor, cells: tensor,
    probes: tensor, WIDTH: constexpr, HEAD: constexpr, TAIL: constexpr, ROWS: constexpr,
    CENTERS: constexpr, TRUSTED: constexpr,
) -> None:  # fmt: skip
    """For each visit of a row to a cell, write entries for the two nearest centres there."""
    cell, first, last = piece_of(tl.program_id(0), Keys, Starts, cells, ROWS)
    if first < last:
        places = first + tl.arange(0, ROWS)
        visits = tl.load(Order + tl.minimum(places, last - 1))
        rows = (visits.to(tl.uint32) // probes.to(tl.uint32)).to(tl.int64)
        head, tail = hold(Codes, rows, WIDTH, HEAD, TAIL)
        start = tl.load(ResidentStarts + cell).to(tl.int32)
        stop = tl.load(ResidentStarts + cell + 1).to(tl.int32)
        best, second = two_nearest(
            head, tail, tl.load(Halves + rows), Centers, CenterHalves, start, stop,
            WIDTH, HEAD, TAIL, CENTERS, TRUSTED, False,
        )  # fmt: skip
        both = tl.join(best, second)
        is_found = both.to(tl.int32) < stop
        centers = tl.load(Residents + both.to(tl.int32), is_found, 0)
        both = tl.where(is_found, entry(score_of(both), centers), NOTHING)
        slots = Met + 2 * visits[:, None] + tl.arange(0, 2)[None, :]
        tl.store(slots, both, (places < last)[:, None])


@triton.jit
def _own_and_other(met: tensor, centers: tensor) -> tuple[tensor, tensor]:
    is_own = met.to(tl.int32) == centers[:, None]
    return tl.min(tl.where(is_own, met, NOTHING), 1), tl.min(tl.where(is_own, NOTHING, met), 1)


@Launcher
@triton.jit(do_not_specialize=["n", "k", "probes", "step", "groups"])
def decide(
    Met: tensor, Weights: tensor, Sizes: tensor, Seeds: tensor, Labels: tensor, Moved: tensor,
    Others: tensor, Scores: tensor, Appraisal: tensor, n: tensor, k: tensor, probes: tensor,
    step: tensor, groups: tensor, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """Move each row to its nearest other centre, if that would pay were it the only one to move.

    A row without a cluster has the label -1. If there is an `Appraisal`, each cluster adds up its
    cost and what losing it would add, and draws a row in proportion to weight times score.
    """
    problem, places = own_places(n, ROWS)
    rows, is_row, start = problem * n + places, places < n, problem.to(tl.int32) * k
    lanes = tl.arange(0, COLUMNS)[None, :]
    is_entry = is_row[:, None] & (lanes < 2 * probes)
    met = tl.load(Met + rows[:, None] * 2 * probes + lanes, is_entry, NOTHING)
    labels = tl.load(Labels + rows, is_row, -1)
    own, other = _own_and_other(met, tl.where(labels < 0, -1, start + labels))
    weights = tl.full((ROWS,), 1, tl.float32)
    if Weights is not None:
        weights = tl.load(Weights + rows, is_row, 0.0)

    # Hartigan's test: the row pulls its own mean towards it, and would pull the other.
    left = tl.load(Sizes + own.to(tl.int32), own != NOTHING, 1.0)
    joined = tl.load(Sizes + other.to(tl.int32), other != NOTHING, 1.0)
    saved = score_of(own) * left / tl.maximum(left - weights, 0.25 * left)
    pays = (score_of(other) * joined / (joined + weights) < saved) & (left > 1.001 * weights)
    centers = tl.where(pays | (own == NOTHING), other, own).to(tl.int32)
    own, other = _own_and_other(met, centers)
    is_placed = own != NOTHING
    tl.store(Moved + rows, tl.where(is_placed, centers - start, -1), is_row)
    tl.store(Scores + rows, tl.where(is_placed, score_of(own), 0.0), is_row)

    if Appraisal is not None:
        tl.store(Others + rows, tl.where(other != NOTHING, other.to(tl.int32) - start, -1), is_row)
        stay, go = tl.minimum(score_of(own), _DEAREST), tl.minimum(score_of(other), _DEAREST)
        lines, counts = Appraisal + centers, is_placed & (weights > 0)
        cost, rise = stay * weights / _UNIT, (go - stay) * weights / _UNIT
        tl.atomic_add(lines + COST * groups, cost.to(tl.int64), counts, sem="relaxed")
        tl.atomic_add(lines + REMOVAL_COST * groups, rise.to(tl.int64), counts, sem="relaxed")
        # In a race with exponential times, each row wins in proportion to its speed.
        draw = tl.rand(tl.load(Seeds + problem) + step, places)
        pace = cost / (1e-9 - tl.log(tl.maximum(draw, 1e-20)))
        tl.atomic_max(lines + SEED * groups, entry(pace, places), counts, sem="relaxed")


@Launcher
@triton.jit(do_not_specialize=["n", "k"])
def swap(
    Codes: tensor, Means: tensor, Roles: tensor, Drawn: tensor, Others: tensor, Labels: tensor,
    Moved: tensor, n: tensor, k: tensor, WIDTH: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """Rows of a removed cluster take their second choice. A split one is cut through its mean.

    The rows on the side of the one that it drew go to the centre that its role names.
    """
    problem, places = own_places(n, ROWS)
    rows, is_row = problem * n + places, places < n
    labels = tl.load(Labels + rows, is_row, -1)
    centers = problem * k + labels
    roles = tl.load(Roles + centers, labels >= 0, STAYS).to(tl.int32)
    others = tl.load(Others + rows, roles == REMOVED, -1)
    is_lost = tl.load(Roles + problem * k + others, others >= 0, REMOVED) == REMOVED
    labels = tl.where(roles == REMOVED, tl.where(is_lost, -1, others), labels)

    is_cut = (roles >= 0)[:, None]
    drawn = problem * n + tl.load(Drawn + centers, roles >= 0, 0).to(tl.int32)
    sides = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, WIDTH, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        mean = tl.load(Means + centers[:, None] * WIDTH + columns, is_cut, 0.0)
        x = tl.load(Codes + rows[:, None] * WIDTH + columns, is_cut, 0.0).to(tl.float32)
        towards = tl.load(Codes + drawn[:, None] * WIDTH + columns, is_cut, 0.0).to(tl.float32)
        sides += (x - mean) * (towards - mean)
    tl.store(Moved + rows, tl.where(tl.sum(sides, 1) > 0, roles, labels), is_row)
