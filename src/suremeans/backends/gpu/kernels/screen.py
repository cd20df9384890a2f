"""Labels from float16 scores, and the centres that a rigorous bound leaves as candidates."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .coding import DOUBTFUL, LONGEST, NOTES, ROUGHNESS, SURELY_FITS, flushed_length
from .common import INFINITY, loop, own_places
from .launching import Launcher
from .scores import hold, least_by_grid, partial_scores, score_of, two_nearest

# The error allowed in a dot product, for each column, as a share of |x||c|. See `rounding.py`.
ALLOWANCE = constexpr(2.0**-22)
WORD = constexpr(32)  # centres whose marks share an int32


@triton.jit
def _threshold(
    best: tensor, halves: tensor, errors: tensor, notes: tensor, WIDTH: constexpr
) -> tensor:
    """No centre with a higher score can be as near as the one that scored `best`.

    Lengths are those of codes. By the triangle inequality, a distance between codes is within the
    sum of their errors of the true one. Only centres that could win count towards those, so that
    one far centre does not put every row in doubt.
    """
    rate: constexpr = ALLOWANCE * WIDTH
    length, flushed = tl.sqrt(2 * halves), flushed_length(WIDTH)
    best = tl.maximum(best, 0.0) * (1 + 2.0**-14)
    # The winner is no further than this, whatever its length, and a rival is hardly further.
    root: constexpr = (2 * rate) ** 0.5
    at_most = (tl.sqrt(2 * best) + 2 * root * length) / (1 - root)
    reach = 1.01 * (length + at_most + 2 * errors + 4 * flushed)
    reach = tl.minimum(reach, tl.load(notes + LONGEST).to(tl.float32, bitcast=True))
    noise = rate * length * reach + 2.0**-22 * (length + reach) * (length + reach)
    error = errors + tl.load(notes + ROUGHNESS).to(tl.float32, bitcast=True) * reach + flushed
    threshold = best + 2.01 * (noise + error * (tl.sqrt(2 * (best + noise)) + error))
    return tl.where(reach < SURELY_FITS, threshold, INFINITY)


@Launcher
@triton.jit(do_not_specialize=["n", "k"])
def screen(
    Codes: tensor, Halves: tensor, Errors: tensor, Centers: tensor, CenterHalves: tensor,
    Notes: tensor, Labels: tensor, Doubtful: tensor, Thresholds: tensor, n: tensor, k: tensor,
    WIDTH: constexpr, HEAD: constexpr, TAIL: constexpr, ROWS: constexpr, CENTERS: constexpr,
    TRUSTED: constexpr, BY_GRID: constexpr, FLATTEN: constexpr,
) -> None:  # fmt: skip
    """Label each row. List those in doubt, in any order, each with a limit on partial scores."""
    problem, places = own_places(n, ROWS)
    rows, notes = problem * n + tl.minimum(places, n - 1), Notes + problem * NOTES
    head, tail = hold(Codes, rows, WIDTH, HEAD, TAIL)
    halves, start = tl.load(Halves + rows), problem.to(tl.int32) * k
    if BY_GRID:
        best, second, center = least_by_grid(
            head, tail, halves, Centers, CenterHalves, start, start + k,
            WIDTH, HEAD, TAIL, CENTERS, TRUSTED,
        )  # fmt: skip
    else:
        winner, runner_up = two_nearest(
            head, tail, halves, Centers, CenterHalves, start, start + k,
            WIDTH, HEAD, TAIL, CENTERS, TRUSTED, FLATTEN,
        )  # fmt: skip
        best, second, center = score_of(winner), score_of(runner_up), winner.to(tl.int32)
    tl.store(Labels + rows, tl.minimum(center - start, k - 1), places < n)

    threshold = _threshold(best, halves, tl.load(Errors + rows), notes, WIDTH)
    in_doubt = ~(second > threshold) & (places < n)
    count = tl.sum(in_doubt.to(tl.int32))
    if count > 0:
        before = tl.atomic_add(notes + DOUBTFUL, count, sem="relaxed")
        slots = problem * n + before + tl.cumsum(in_doubt.to(tl.int32)) - 1
        tl.store(Doubtful + slots, places, in_doubt)
        tl.store(Thresholds + slots, threshold - halves, in_doubt)


@Launcher
@triton.jit(do_not_specialize=["n", "k", "skipped", "room", "words", "span"])
def mark(
    Codes: tensor, Centers: tensor, CenterHalves: tensor, Notes: tensor, Doubtful: tensor,
    Thresholds: tensor, Marks: tensor, n: tensor, k: tensor, skipped: tensor, room: tensor,
    words: tensor, span: tensor, WIDTH: constexpr, HEAD: constexpr, TAIL: constexpr,
    ROWS: constexpr, CENTERS: constexpr, TRUSTED: constexpr,
) -> None:  # fmt: skip
    """Set a bit for each candidate of the next `room` doubtful rows, in a span of the centres."""
    problem, places = own_places(room, ROWS)
    is_listed = places < tl.minimum(room, tl.load(Notes + problem * NOTES + DOUBTFUL) - skipped)
    if tl.max(is_listed.to(tl.int32)) > 0:
        slots, start = problem * n + skipped + places, problem.to(tl.int32) * k
        rows = problem * n + tl.load(Doubtful + slots, is_listed, 0)
        thresholds = tl.load(Thresholds + slots, is_listed, 0.0)
        head, tail = hold(Codes, rows, WIDTH, HEAD, TAIL)
        lines, lanes = Marks + (problem * room + places) * words, tl.arange(0, CENTERS)
        begin = tl.program_id(1) * span
        for first in loop(begin, tl.minimum(begin + span, k), CENTERS):
            scores = partial_scores(
                head, tail, Centers, CenterHalves, start + first, start + k,
                WIDTH, HEAD, TAIL, CENTERS, TRUSTED,
            )  # fmt: skip
            bits = tl.where(first + lanes < k, 1 << lanes % WORD, 0)
            marks = tl.where(scores > thresholds[:, None], 0, bits[None, :])
            packed = tl.sum(tl.reshape(marks, (ROWS, CENTERS // WORD, WORD)), 2)
            at = first // WORD + tl.arange(0, CENTERS // WORD)[None, :]
            tl.store(lines[:, None] + at, packed, is_listed[:, None] & (at < words))


@triton.jit
def write_scores(
    Codes: tensor, Centers: tensor, CenterHalves: tensor, Scores: tensor, WIDTH: constexpr,
    HEAD: constexpr, TAIL: constexpr, ROWS: constexpr, CENTERS: constexpr, TRUSTED: constexpr,
) -> None:  # fmt: skip
    """The partial scores for one tile of centres, so that their rounding can be tested."""
    rows, first = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    head, tail = hold(Codes, rows, WIDTH, HEAD, TAIL)
    scores = partial_scores(
        head, tail, Centers, CenterHalves, first, CENTERS, WIDTH, HEAD, TAIL, CENTERS, TRUSTED
    )
    tl.store(Scores + rows[:, None] * CENTERS + tl.arange(0, CENTERS)[None, :], scores)
