"""Scoring a tile of coded rows against coded centres. A score is half a squared distance.

Narrow rows stay on the chip, as a HEAD and a TAIL of columns, since each must be a power of two.
Wide rows have neither, and are read again for each tile of centres.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .common import INFINITY, loop

CHUNK = constexpr(64)  # columns of wide rows that are multiplied at once
NOTHING = constexpr(0x7F800000_7FFFFFFF)  # an entry with an infinite score


@triton.jit
def hold(
    Codes: tensor, rows: tensor, WIDTH: constexpr, HEAD: constexpr, TAIL: constexpr
) -> tuple[tensor, tensor]:
    """The head and the tail. A pointer to each row stands in for a part that is not held."""
    starts = Codes + rows[:, None] * WIDTH
    head, tail = starts, starts
    if HEAD > 0:
        head = tl.load(starts + tl.arange(0, HEAD)[None, :])
    if TAIL > 0:
        tail = tl.load(starts + HEAD + tl.arange(0, TAIL)[None, :])
    return head, tail


@triton.jit
def _add_products(sums: tensor, x: tensor, starts: tensor, TRUSTED: constexpr) -> tensor:
    centers = tl.load(starts + tl.arange(0, x.shape[1])[:, None])
    if TRUSTED:
        sums = tl.dot(x, centers, sums)
    else:  # on the ordinary units, which round as IEEE 754 says
        sums = tl.dot(x.to(tl.float32), centers.to(tl.float32), sums, input_precision="ieee")
    return sums


@triton.jit
def partial_scores(
    head: tensor, tail: tensor, Centers: tensor, CenterHalves: tensor, first: tensor, stop: tensor,
    WIDTH: constexpr, HEAD: constexpr, TAIL: constexpr, CENTERS: constexpr, TRUSTED: constexpr,
) -> tensor:  # fmt: skip
    """|c|²/2 - x·c for a tile of centres, infinite from `stop` on. Codes are read beyond that."""
    lanes = first + tl.arange(0, CENTERS)
    starts = Centers + first.to(tl.int64) * WIDTH + tl.arange(0, CENTERS)[None, :] * WIDTH
    sums = tl.zeros((head.shape[0], CENTERS), tl.float32)
    if HEAD > 0:
        sums = _add_products(sums, head, starts, TRUSTED)
        if TAIL > 0:
            sums = _add_products(sums, tail, starts + HEAD, TRUSTED)
    else:
        chunk: constexpr = CHUNK if TRUSTED else 16
        for start in range(0, WIDTH, chunk):
            x = tl.load(head + start + tl.arange(0, chunk)[None, :])
            sums = _add_products(sums, x, starts + start, TRUSTED)
    # Triton would start the tensor cores' sum from a term that is added, but not subtracted from.
    return tl.load(CenterHalves + lanes, lanes < stop, INFINITY)[None, :] - sums


@triton.jit
def keyed(scores: tensor, numbers: tensor, LIMIT: constexpr) -> tensor:
    """Ints in the order of the scores' sizes, whose last bits give way to numbers below LIMIT."""
    return scores.to(tl.int32, bitcast=True) & (0x7FFFFFFF - (LIMIT - 1)) | numbers


@triton.jit
def entry(score: tensor, number: tensor) -> tensor:
    """An int64 that is ordered by a score, which is not negative, and then by a number."""
    return score.to(tl.int32, bitcast=True).to(tl.int64) << 32 | number.to(tl.int64)


@triton.jit
def score_of(entries: tensor) -> tensor:
    return (entries >> 32).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def two_nearest(
    head: tensor, tail: tensor, halves: tensor, Centers: tensor, CenterHalves: tensor,
    start: tensor, stop: tensor, WIDTH: constexpr, HEAD: constexpr, TAIL: constexpr,
    CENTERS: constexpr, TRUSTED: constexpr, FLATTEN: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """Entries for the two least scores, cut short by a share of up to CENTERS·2⁻²³."""
    best, second = (
        tl.full(halves.shape, NOTHING, tl.int64),
        tl.full(halves.shape, NOTHING, tl.int64),
    )
    for first in loop(start, stop, CENTERS, flatten=FLATTEN):
        first = first + 0 * start  # the interpreter counts in plain ints
        scores = halves[:, None] + partial_scores(
            head, tail, Centers, CenterHalves, first, stop, WIDTH, HEAD, TAIL, CENTERS, TRUSTED
        )
        keys = keyed(scores, tl.arange(0, CENTERS)[None, :], CENTERS)
        least = tl.min(keys, 1)
        # Without a sign, the least key's own difference wraps round to the top.
        gap = tl.min((keys + ~least[:, None]).to(tl.uint32, bitcast=True), 1)
        runner_up = _unkeyed(least + 1 + gap.to(tl.int32, bitcast=True), first, CENTERS)
        winner = _unkeyed(least, first, CENTERS)
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, winner))
        best = tl.minimum(best, winner)
    return best, second


@triton.jit
def _unkeyed(keys: tensor, first: tensor, CENTERS: constexpr) -> tensor:
    return entry((keys & -CENTERS).to(tl.float32, bitcast=True), first + (keys & CENTERS - 1))


@triton.jit
def least_by_grid(
    head: tensor, tail: tensor, halves: tensor, Centers: tensor, CenterHalves: tensor,
    start: tensor, stop: tensor, WIDTH: constexpr, HEAD: constexpr, TAIL: constexpr,
    CENTERS: constexpr, TRUSTED: constexpr,
) -> tuple[tensor, tensor, tensor]:  # fmt: skip
    """The two least scores and the first one's centre, for two comparisons a score.

    It keeps the least of each tile and of each lane. Those name the winner, and the runner-up
    differs from it in one of them. If the two scores are equal, the centre may be neither's.
    """
    best, second = (
        tl.full(halves.shape, INFINITY, tl.float32),
        tl.full(halves.shape, INFINITY, tl.float32),
    )
    tile = tl.zeros(halves.shape, tl.int32)
    by_lane = tl.full((halves.shape[0], CENTERS), INFINITY, tl.float32)
    for first in loop(start, stop, CENTERS):
        first = first + 0 * start  # the interpreter counts in plain ints
        scores = partial_scores(
            head, tail, Centers, CenterHalves, first, stop, WIDTH, HEAD, TAIL, CENTERS, TRUSTED
        )
        by_lane, least = tl.minimum(by_lane, scores), tl.min(scores, 1)
        second = tl.minimum(second, tl.maximum(best, least))
        tile, best = tl.where(least < best, first, tile), tl.minimum(best, least)
    lanes = tl.arange(0, CENTERS)[None, :]
    lane = tl.min(tl.where(by_lane == best[:, None], lanes, CENTERS - 1), 1)
    second = tl.minimum(second, tl.min(tl.where(lanes == lane[:, None], INFINITY, by_lane), 1))
    return halves + best, halves + second, tile + lane
