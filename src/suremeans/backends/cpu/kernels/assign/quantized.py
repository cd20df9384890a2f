"""The screen for wide dense rows that multiplies bytes, four times as fast as float32.

A row v and a centre w are rounded to whole multiples v' and w' of a step of their own, and

    |v·w - v'·w'|  <=  |v - v'| |w| + |v'| |w - w'|

turns the exact integer product into bounds on |v - w|² = |v|² + |w|² - 2 v·w. Where centres are
much nearer to rows than the origin is, the triangle inequality is sharper: |v - w| is within
|v - v'| + |w - w'| of |v' - w'|.

Without VNNI instructions, x86 multiplies bytes at full speed only into 16-bit sums. Those may wrap
around on the way, as long as each final sum fits. So the columns go in chunks. Each sum takes half
of a chunk's bytes, its share, and the step is large enough to limit a share's Euclidean length.
By Cauchy-Schwarz, the product of two shares then fits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.target import TARGET
from ..compiler.vector import Array, Cell, Value, emitted, instruction
from .panel import (
    FLOAT32_EPSILON,
    LEAST_SLACK,
    LONGEST_SQUARED,
    PANEL,
    Incoming,
    Lookahead,
    Panel,
    Scores,
    centered,
    fill_columns,
    in_lane,
    slack_for,
    stored_scores,
    thread_panel,
)

MOST_COLUMNS = 1 << 16  # so that 32-bit sums cannot overflow
_SHORT_SUMS = TARGET.byte_dot == "madd"
_CHUNK = 64 if _SHORT_SUMS else MOST_COLUMNS
_OFFSET = 0 if TARGET.byte_dot == "sdot" else 128  # x86 takes one operand unsigned
_STRIDE = 16  # columns coded at a time
_UNDERFLOW = 2.0**-55  # more than underflow can take from a length
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in a float32's low bits

# A coded vector is its bytes, four to a word, and then four floats: its step, |v|², |v| and
# |v - v'|. A row stores |v'|² as its _LENGTH, and `load` takes the root.
_STEP, _SQUARED, _LENGTH, _ERROR = range(4)


class _Limits(NamedTuple):
    code: int  # the largest magnitude of a byte
    share: int  # the greatest length of the bytes that meet in one 16-bit sum
    offset: int


# 2 * 255 * 64 and 204 * 160 both fit in 16 bits.
_ROW = _Limits(127, 204, _OFFSET)
_CENTER = _Limits(64 if _SHORT_SUMS else 127, 160, 0)


def coded_words(d: Any) -> Any:
    return (d + (_STRIDE - 1)) // _STRIDE * (_STRIDE // 4) + 4


def _stats(coded: Array) -> Array:
    return coded.view(v.F32, coded.shape[0] // 4, 4).row(coded.shape[0] // 4 - 1)


def _rounding(d: Value) -> Value:
    """The relative error of a float32 sum over one vector, with room for the steps after it."""
    return (d // _STRIDE + 32).to(v.F32) * FLOAT32_EPSILON


def _encode(point: Array, screen: Any, limits: _Limits, stage: Array, coded: Array) -> None:
    d, origin = point.shape[0], screen.origin
    padded = (coded.shape[0] - 4) * 4
    stage[padded - _STRIDE] = v.constant(0, v.F32, _STRIDE)
    for column, lanes in v.sweep(d, (_STRIDE, 1)):
        values = centered(point.load(column, lanes), origin.load(column, lanes), screen.scale)
        stage[column] = values.to(v.F32)

    peaks = Cell(v.constant(0, v.F32, _STRIDE))
    squares, shares = Cell(v.constant(0, v.F32, 4)), Cell(v.constant(0, v.F32, 4))
    for chunk in v.loop(0, padded, _CHUNK):
        in_chunk = Cell(v.constant(0, v.F32, _STRIDE))
        for column in v.loop(chunk, v.minimum(chunk + _CHUNK, padded), _STRIDE):
            values = stage.load(column, _STRIDE)
            peaks.value = v.maximum(abs(values), peaks.value)
            in_chunk.value = v.multiply_add(values, values, in_chunk.value)
        by_byte = in_chunk.value.fold(lanes=4)
        squares.value += by_byte
        shares.value = v.maximum(by_byte + v.shuffle(by_byte, (1, 0, 3, 2)), shares.value)
    step = v.maximum(peaks.value.fold(v.maximum) / limits.code, 2.0**-60)
    if _SHORT_SUMS:
        rounding_adds = math.sqrt(_CHUNK / 2) / 2 + 0.01
        longest_share = v.sqrt(shares.value.fold(v.maximum))
        step = v.maximum(longest_share / (limits.share - rounding_adds), step)

    per_step = v.constant(1, v.F32) / step
    errors, code_squares = (Cell(v.constant(0, v.F32, _STRIDE)) for _ in range(2))
    for column in v.loop(0, padded, _STRIDE):
        values = stage.load(column, _STRIDE)
        rounded = v.multiply_add(values, per_step, _ROUNDER + limits.offset)
        codes = rounded - (_ROUNDER + limits.offset)
        code_squares.value = v.multiply_add(codes, codes, code_squares.value)
        error = v.multiply_add(codes, -step, values)
        errors.value = v.multiply_add(error, error, errors.value)
        coded.view(v.I8, padded)[column] = rounded.view(v.I32).to(v.I8)
    stats, rounding = _stats(coded), _rounding(d)
    squared, coded_squared = squares.value.fold(), code_squares.value.fold() * step * step
    error = v.sqrt(errors.value.fold()) * (rounding + 1) + _UNDERFLOW
    if limits is _ROW:
        squared, coded_squared = (total - total * rounding for total in (squared, coded_squared))
        found = [step, squared, coded_squared, error]
    else:  # with the factors by which they enter a score
        length = v.sqrt(squared) * (rounding + 1) + _UNDERFLOW
        squared = v.where(screen.by_triangle > 0, coded_squared, squared)
        found = [step * -2, squared - squared * rounding, length * -2, error * -2]
    stats[0] = v.vector_of(found)


def _add_products(sums: Value, rows: Value, center: Value) -> Value:
    """Add to each 32-bit lane the four products of its bytes, as two 16-bit sums if need be."""
    lanes, weights = TARGET.lanes, center.broadcast(TARGET.lanes).view(v.I8)
    parts = []
    for total, words in zip(sums.split(lanes), rows.split(lanes), strict=True):
        if _SHORT_SUMS:
            name = "avx512.pmaddubs.w.512" if lanes == 16 else "avx2.pmadd.ub.sw"
            pairs = instruction(f"llvm.x86.{name}", v.I16, 2 * lanes, words.view(v.I8), weights)
            parts.append((total.view(v.I16) + pairs).view(v.I32))
        else:
            vnni = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
            name = vnni if _OFFSET else "llvm.aarch64.neon.sdot.v4i32.v16i8"
            parts.append(instruction(name, v.I32, lanes, total, words.view(v.I8), weights))
    return v.join(parts)


def _to_32_bits(sums: Value) -> Value:
    if not _SHORT_SUMS:
        return sums
    lanes = TARGET.lanes
    name = "llvm.x86.avx512.pmaddw.d.512" if lanes == 16 else "llvm.x86.avx2.pmadd.wd"
    ones = v.constant(1, v.I16, 2 * lanes)
    parts = [instruction(name, v.I32, lanes, part.view(v.I16), ones) for part in sums.split(lanes)]
    return v.join(parts)


class QuantizedScreen(NamedTuple):
    centers: Any  # coded
    starts: Any  # for each centre and chunk, initial sums that cancel the rows' _OFFSET
    memo: Any  # every row coded, or zeros until its first use; empty if memory does not allow it
    origin: Any
    scale: Any
    widen: Any
    least_slack: Any
    by_triangle: Any  # 1 to bound the error by the triangle inequality, otherwise 0

    def panel(self) -> Panel:
        k, words = self.centers.shape
        return thread_panel((PANEL + 4) * words, words, k, np.float32)

    def load(self, incoming: Incoming, panel: Panel) -> Value:
        rows, at, ids, first = incoming
        words, remembers = self.centers.shape[1], self.memo.shape[0] > 0
        stage = panel.stage.view(v.F32, PANEL + 4, words)
        store = v.either(remembers, self.memo, stage).view(v.F32, 0, words)

        def coded(lane: Value) -> Array:
            return store.row(v.where(remembers, in_lane(ids, first, lane), lane))

        for lane in v.loop(0, PANEL):
            with v.when(~remembers | _stats(coded(lane))[_STEP].equals(0)):
                row = rows.row(in_lane(at, first, lane))
                _encode(row, self, _ROW, stage.row(PANEL), coded(lane))
        fill_columns(panel, coded, words)
        _, squared, coded_squared, error = self._row_stats(panel)
        length = v.sqrt(coded_squared) * (_rounding(self.origin.shape[0]) * 2 + 1) + _UNDERFLOW
        by_triangle = self.by_triangle > 0
        panel.columns[words - 4 + _SQUARED, 0] = v.where(by_triangle, coded_squared, squared)
        panel.columns[words - 4 + _LENGTH, 0] = v.where(by_triangle, 0, length)
        panel.columns[words - 4 + _ERROR, 0] = v.where(by_triangle, 0, error)
        return slack_for((length + error) * (length + error), self) + v.where(by_triangle, error, 0)

    def _row_stats(self, panel: Panel) -> list[Value]:
        return [panel.columns.load((self.centers.shape[1] - 4 + at, 0), PANEL) for at in range(4)]

    def _lookahead(self, incoming: Incoming, steps: Value) -> Lookahead:
        """Prefetch from the memo if the next panel's first row is in it, or else the originals."""
        rows, at, ids, first = incoming
        coded = Cell(self.memo.shape[0] > 0)
        with v.when(coded.value):
            coded.value = _stats(self.memo.row(in_lane(ids, first, PANEL)))[_STEP] > 0
        original = rows.view(v.F32, rows.shape[0], rows.shape[1] * (rows.itemsize // 4))
        source, index = v.either(coded.value, self.memo, original), v.either(coded.value, ids, at)
        return Lookahead(source, index, first, steps)

    def scores(self, incoming: Incoming, panel: Panel, listed: Array) -> Scores:
        lookahead = self._lookahead(incoming, listed.shape[0] // TARGET.byte_tile + 1)
        for start, count in v.sweep(listed.shape[0], (TARGET.byte_tile, 1)):
            lookahead.step()
            numbers = [listed[start + offset] for offset in range(count)]
            products = self._products(panel, numbers)
            step, squared, length, error = self._row_stats(panel)
            for offset, (product, j) in enumerate(zip(products, numbers, strict=True)):
                stats = _stats(self.centers.row(j))
                score = v.multiply_add(error, stats[_LENGTH], squared + stats[_SQUARED])
                score = v.multiply_add(length, stats[_ERROR], score)
                score = v.multiply_add(product.to(v.F32), step * stats[_STEP], score)
                panel.scores[start + offset, 0] = v.maximum(score.view(v.I32), 0).view(v.F32)
        return stored_scores(panel, listed.shape[0])

    def _products(self, panel: Panel, numbers: list[Value]) -> list[Value]:
        words = self.centers.shape[1] - 4
        products = [Cell(v.constant(0, v.I32, PANEL)) for _ in numbers]
        for chunk in v.loop(0, self.starts.shape[1]):
            sums = [Cell(self.starts[j, chunk].broadcast(PANEL)) for j in numbers]
            first = chunk * (_CHUNK // 4)
            for word in v.loop(first, v.minimum(first + _CHUNK // 4, words), 2):
                for offset in range(2):
                    rows = panel.columns.load((word + offset, 0), PANEL).view(v.I32)
                    for total, j in zip(sums, numbers, strict=True):
                        center = self.centers.row(j)[word + offset].view(v.I32)
                        total.value = v.in_order(_add_products(total.value, rows, center))
            for product, total in zip(products, sums, strict=True):
                product.value += _to_32_bits(total.value)
        return [product.value for product in products]

    def set_center(self, j: Value, center: Array, panel: Panel) -> None:
        _code_center(center, j, self, panel.stage)

    def underestimate(self, labels: Value, panel: Panel) -> Value:
        _, squared, length, error = self._row_stats(panel)
        stats = [_stats(self.centers.row(labels[lane])) for lane in range(PANEL)]
        its_squared, its_length, its_error = (
            v.vector_of([of[at] for of in stats]) for at in (_SQUARED, _LENGTH, _ERROR)
        )
        rounding = _rounding(self.origin.shape[0]) * (squared + its_squared)
        return (error * its_length + length * its_error) * -2 + rounding * 4


def _code_center(center: Array, j: Value, screen: QuantizedScreen, stage: Array) -> None:
    coded = screen.centers.row(j)
    _encode(center, screen, _CENTER, stage, coded)
    padded = (coded.shape[0] - 4) * 4
    for chunk in v.loop(0, screen.starts.shape[1]):
        sums = Cell(v.constant(0, v.I32, _STRIDE))
        for column in v.loop(chunk * _CHUNK, v.minimum((chunk + 1) * _CHUNK, padded), _STRIDE):
            unsigned = (coded.view(v.I8, padded).load(column, _STRIDE) + 128).to(v.I32)
            sums.value += (unsigned - 128) * -_OFFSET
        by_byte = sums.value.fold(lanes=4)
        halves = v.shuffle(by_byte, (0, 2)) + v.shuffle(by_byte, (1, 3))
        screen.starts[j, chunk] = halves.to(v.I16).view(v.I32) if _SHORT_SUMS else halves.fold()


@emitted(bool)
def _encode_center(centers: Array, j: Value, screen: QuantizedScreen, stage: Array) -> Value:
    _code_center(centers.row(j), j, screen, stage)
    return _stats(screen.centers.row(j))[_SQUARED] < LONGEST_SQUARED


@kernel
def _encode_centers(centers: Any, screen: Any, stage: Any) -> bool:
    in_range = True
    for j in range(len(centers)):
        in_range &= _encode_center(centers, j, screen, stage)
    return in_range


def quantized_screen(
    centers: Any, origin: Any, scale: float, memo: Any, by_triangle: bool
) -> QuantizedScreen | None:
    """None if a centre lies too far out for float32."""
    k, d = centers.shape
    screen = QuantizedScreen(
        np.empty((k, coded_words(d)), np.float32),
        np.empty((k, -(-d // _CHUNK)), np.int32),
        memo,
        origin,
        scale,
        np.float32(1 + 16 * FLOAT32_EPSILON),
        np.float32(LEAST_SLACK),
        int(by_triangle),
    )
    stage = np.empty(4 * coded_words(d), np.float32)
    if not _encode_centers(centers, screen, stage):
        return None
    worst_error = screen.centers[:, _ERROR - 4].min() * np.float32(-0.501) if by_triangle else 0
    return screen._replace(least_slack=screen.least_slack + worst_error)
