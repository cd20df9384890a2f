"""A proved ceiling on g(y) = Σ w (t)₊, with t = λ − |x − y|², by branch and bound over boxes.

On a box, a row's term is of one of three kinds. If it is zero throughout, it is dropped. If it is
positive throughout, it is a quadratic in y. Otherwise it is undecided, and (t)₊ is replaced by its
chord over the range of t, which lies above it and is a quadratic too. The greatest value of the sum
is then easy to find. A box whose ceiling is too high is halved, and only its undecided terms are
looked at again. docs/certificates.md derives the rounding margin.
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
# MASS is the sum of w λ over its terms, which bounds their size and so their rounding errors.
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
    """Store the chosen lanes side by side, starting at line[at]."""
    address = Value(line.view(v.F64, line.shape[0], 1).row(at).pointer)
    v.instruction(
        f"llvm.masked.compressstore.v{LANES}f64", ir.VoidType(), 1, values, address, chosen
    )


@emitted()
def _classify_terms(table: Array, axes: tuple[Value, ...], boxes: Any, top: Value) -> None:
    """Sort the top box's terms by kind.

    Positive ones join its quadratic for good. Undecided ones add their chords to `boxes.chords`,
    and are copied to the table's next free columns for the box's halves to look at.
    """
    d, zero, stop = len(axes), v.constant(0, v.F64, LANES), boxes.stops[top]
    positives, chords = ([Cell(zero) for _ in range(LINEAR + d)] for _ in range(2))
    free, lanes = Cell(stop), v.vector_of([v.constant(lane) for lane in range(LANES)])
    for first in v.loop(boxes.starts[top], stop, LANES):
        terms = [table.load((line, first), LANES) for line in range(d + 2)]
        *x, weight, lambdas = terms
        offsets, near, far = [x[axis] - boxes.lows[top, axis] for axis in range(d)], zero, zero
        for axis in range(d):
            below, above = -offsets[axis], x[axis] - boxes.highs[top, axis]
            nearest, furthest = v.maximum(v.maximum(below, above), 0), v.minimum(below, above)
            near, far = near + nearest * nearest, far + furthest * furthest
        # The greatest t on the box, rounded up so that a term is dropped only if surely zero.
        most = lambdas - near * (1 - 2 * (d + 4) * UNIT)
        counts = (most > 0) & (lanes + first < stop)
        positive, undecided = counts & (far <= lambdas), counts & (far > lambdas)
        slope, mass = most / (most + (far - lambdas)), weight * lambdas
        _add(positives, v.where(positive, weight, 0), lambdas, v.where(positive, mass, 0), offsets)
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
def _maximum(boxes: Any, top: int, share: float, d: int) -> Any:
    """The greatest value on the box of its quadratic plus `share` (0 or 1) times the chords."""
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
    # The upper half has a new low corner, so its quadratic is rewritten about that.
    step, low[longest] = middle - low[longest], middle
    quadratic[CONSTANT] += step * (2 * quadratic[LINEAR + longest] - quadratic[WEIGHT] * step)
    quadratic[LINEAR + longest] -= quadratic[WEIGHT] * step
    return True


@kernel
def has_room(table: Any, boxes: Any, size: int) -> Any:
    """Whether the table could take a copy of all the top box's terms."""
    return 2 * boxes.stops[size - 1] - boxes.starts[size - 1] + LANES <= table.shape[1]


@kernel
def bound_boxes(
    table: Any, n: int, axes: Any, boxes: Any, size: int, level: float, allowance: float, peaks: Any
) -> tuple[int, int, float]:
    """Work through the stack of `size` boxes, but return soon, so that the caller sees the clock.

    The table's first n columns are the terms: x, w, λ. The tuple `axes` is as long as x. A box is
    closed, and not halved, once its ceiling is within `allowance` of `level` or of a value that g
    reaches on it. Returns the new size of the stack, the number of `peaks` (middles of closed boxes
    on which g exceeds `level`), and the highest ceiling of a closed box.
    """
    d, work, found, highest = len(axes), 0, 0, 0.0
    while size and work < 1 << 21 and found < len(peaks) and has_room(table, boxes, size):
        top = size - 1
        work += boxes.stops[top] - boxes.starts[top] + 50
        _classify_terms(table, axes, boxes, top)
        ceiling, reached = _maximum(boxes, top, 1.0, d), _maximum(boxes, top, 0.0, d)
        mass = boxes.quadratics[top, MASS] + boxes.chords[MASS]
        margin = 32 * (n + 8 * (boxes.depths[top] + d + 4)) * UNIT * mass
        if ceiling > max(level, reached) + allowance + margin and _split(boxes, top, d):
            size += 1
            continue
        highest = max(highest, ceiling + margin)
        size -= 1
        if ceiling > level + allowance + margin:
            for axis in range(d):
                peaks[found, axis] = (boxes.lows[top, axis] + boxes.highs[top, axis]) / 2
            found += 1
    return size, found, highest
