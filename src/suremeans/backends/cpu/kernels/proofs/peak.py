"""A proved ceiling on g(y) = Σ w (λ − |x − y|²)₊, by branch and bound over boxes.

On a box, a term is zero throughout, or positive throughout and so a quadratic, or undecided and
so below its chord. The sum of quadratics and chords peaks at a clipped mean. docs/certificates.md
derives the rounding margin.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.vector import Array, Cell, Value, emitted

UNIT = 2.0**-53  # the largest relative error of one operation
DEEPEST = 400
LANES = 8
# A quadratic in δ = y − (the box's low corner) is CONSTANT + 2 LINEAR·δ − WEIGHT |δ|².
# MASS is the sum of w λ over its terms, which bounds their size.
CONSTANT, WEIGHT, MASS, LINEAR = range(4)


class Boxes(NamedTuple):
    """A stack of boxes that are yet to be bounded."""

    lows: Any
    highs: Any
    quadratics: Any  # the terms known to be positive throughout
    starts: Any  # the table's columns start..stop hold the terms that may be undecided
    stops: Any
    depths: Any
    chords: Any  # scratch for one quadratic


def _add(sums: list[Cell], weight: Value, height: Value, mass: Value, offsets: list[Value]) -> None:
    """Add weight · (height − |offset − δ|²) to a quadratic in each lane."""
    for axis, offset in enumerate(offsets):
        height -= offset * offset
        sums[LINEAR + axis].value += weight * offset
    sums[CONSTANT].value += weight * height
    sums[WEIGHT].value += weight
    sums[MASS].value += mass


def _store_chosen(line: Array, at: Value, values: Value, chosen: Value) -> None:
    address = Value(line.view(v.F64, line.shape[0], 1).row(at).pointer)
    v.instruction(
        f"llvm.masked.compressstore.v{LANES}f64", ir.VoidType(), 1, values, address, chosen
    )


@emitted()
def _sort_terms(table: Array, axes: tuple[Value, ...], boxes: Any, top: Value) -> None:
    """Absorb the positive terms, and copy the undecided ones to the table's next free columns."""
    d, zero, stop = len(axes), v.constant(0, v.F64, LANES), boxes.stops[top]
    positives, chords = ([Cell(zero) for _ in range(LINEAR + d)] for _ in range(2))
    free, lanes = Cell(stop), v.vector_of([v.constant(lane) for lane in range(LANES)])
    for first in v.loop(boxes.starts[top], stop, LANES):
        terms = [table.load((line, first), LANES) for line in range(d + 2)]
        *x, weight, price = terms
        offsets, near, far = [x[axis] - boxes.lows[top, axis] for axis in range(d)], zero, zero
        for axis in range(d):
            below, above = -offsets[axis], x[axis] - boxes.highs[top, axis]
            nearest, furthest = v.maximum(v.maximum(below, above), 0), v.minimum(below, above)
            near, far = near + nearest * nearest, far + furthest * furthest
        most = price - near * (1 - 2 * (d + 4) * UNIT)
        counts = (most > 0) & (lanes + first < stop)
        positive, undecided = counts & (far <= price), counts & (far > price)
        slope, mass = most / (most + (far - price)), weight * price
        _add(positives, v.where(positive, weight, 0), price, v.where(positive, mass, 0), offsets)
        _add(
            chords, v.where(undecided, slope * weight, 0), far, v.where(undecided, mass, 0), offsets
        )
        for line, values in enumerate(terms):
            _store_chosen(table.row(line), free.value, values, undecided)
        free.value += v.call("llvm.ctpop", undecided.mask())
    for part in range(LINEAR + d):
        boxes.quadratics[top, part] += positives[part].value.fold()
        boxes.chords[part] = chords[part].value.fold()
    boxes.starts[top], boxes.stops[top] = stop, free.value


@inlined
def _summit(boxes: Any, top: int, share: float, d: int) -> Any:
    """The greatest value on the box of its quadratic plus a share of the chords."""
    quadratic, chords = boxes.quadratics[top], boxes.chords
    weight = quadratic[WEIGHT] + share * chords[WEIGHT]
    value = quadratic[CONSTANT] + share * chords[CONSTANT]
    for axis in range(d if weight > 0 else 0):
        linear = quadratic[LINEAR + axis] + share * chords[LINEAR + axis]
        step = min(max(linear / weight, 0.0), boxes.highs[top, axis] - boxes.lows[top, axis])
        value += step * (2 * linear - weight * step)
    return value


@inlined
def _split(boxes: Any, top: int, d: int) -> bool:
    """Halve the longest side, unless that is beyond floating point."""
    low, high, quadratic, longest = boxes.lows[top], boxes.highs[top], boxes.quadratics[top], 0
    for axis in range(d):
        if high[axis] - low[axis] > high[longest] - low[longest]:
            longest = axis
    middle = (low[longest] + high[longest]) / 2
    if not low[longest] < middle < high[longest] or boxes.depths[top] == DEEPEST:
        return False
    boxes.depths[top] += 1
    boxes.depths[top + 1] = boxes.depths[top]
    boxes.starts[top + 1], boxes.stops[top + 1] = boxes.starts[top], boxes.stops[top]
    for axis in range(d):
        boxes.lows[top + 1, axis], boxes.highs[top + 1, axis] = low[axis], high[axis]
    for part in range(LINEAR + d):
        boxes.quadratics[top + 1, part] = quadratic[part]
    boxes.highs[top + 1, longest] = middle
    step, low[longest] = middle - low[longest], middle
    quadratic[CONSTANT] += step * (2 * quadratic[LINEAR + longest] - quadratic[WEIGHT] * step)
    quadratic[LINEAR + longest] -= quadratic[WEIGHT] * step
    return True


@kernel
def has_room(table: Any, boxes: Any, size: int) -> Any:
    return 2 * boxes.stops[size - 1] - boxes.starts[size - 1] + LANES <= table.shape[1]


@kernel
def bound_boxes(
    table: Any, n: int, axes: Any, boxes: Any, size: int, level: float, slack: float, peaks: Any
) -> tuple[int, int, float]:
    """Bound boxes of the stack for a moment. The table's columns are n terms: x, w, λ.

    A box is closed once its ceiling is within `slack` of `level` or of a value that g reaches on
    it. The length of the tuple `axes` is the dimension. Returns the size of the stack, the number
    of `peaks` (middles of closed boxes on which g exceeds `level`), and the highest ceiling.
    """
    d, work, found, highest = len(axes), 0, 0, 0.0
    while size and work < 1 << 21 and found < len(peaks) and has_room(table, boxes, size):
        top = size - 1
        work += boxes.stops[top] - boxes.starts[top] + 50
        _sort_terms(table, axes, boxes, top)
        ceiling, reached = _summit(boxes, top, 1.0, d), _summit(boxes, top, 0.0, d)
        mass = boxes.quadratics[top, MASS] + boxes.chords[MASS]
        margin = 32 * (n + 8 * (boxes.depths[top] + d + 4)) * UNIT * mass
        if ceiling > max(level, reached) + slack + margin and _split(boxes, top, d):
            size += 1
            continue
        highest = max(highest, ceiling + margin)
        size -= 1
        if ceiling > level + slack + margin:
            for axis in range(d):
                peaks[found, axis] = (boxes.lows[top, axis] + boxes.highs[top, axis]) / 2
            found += 1
    return size, found, highest
