"""Lists of row numbers: made, moved together, sorted and renumbered by several threads."""

from typing import Any

import numpy as np

from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.packets import Span, packs
from ..compiler.vector import Array, Value, emitted


@kernel
def write_cuts(count: int, unit: int, spans: Any) -> None:
    units = (count + unit - 1) // unit
    for number in range(len(spans)):
        for side in range(2):
            spans[number, side] = min((number + side) * units // len(spans) * unit, count)


@kernel
def count_up(span: Span, first: int, ids: Any) -> None:
    if packs(span):
        return
    for at in range(np.uint64(span.start), np.uint64(span.stop)):
        ids[at] = np.uint32(first) + np.uint32(at)


@emitted()
def _move_bytes(entries: Array, target: Value, source: Value, size: Value) -> None:
    v.move_bytes(entries.view(v.I8, 1), target, source, size)


@kernel
def close_up(entries: Any, spans: Any, counts: Any) -> int:
    """Move what each span has listed from its own start to the front. Returns the total."""
    count, width, line = 0, entries.itemsize, entries.shape[-1]
    for number in range(len(spans)):
        for first in range(0, entries.size, max(line, 1)):
            source, size = first + spans[number, 0], counts[number] * width
            _move_bytes(entries, (first + count) * width, source * width, size)
        count += counts[number]
    return count


@kernel
def translate(span: Span, labels: Any, new_label: Any, out: Any) -> None:
    """No label may be negative."""
    if packs(span):
        return
    for row in range(np.uint64(span.start), np.uint64(span.stop)):
        out[row] = new_label[np.uint32(labels[row])]


@kernel
def count_or_place(span: Span, labels: Any, places: Any, ids: Any, out: Any) -> None:
    """Two passes of a counting sort, with a line of `places` for each span and a column by label.

    With no `out`, it counts. Otherwise it places `ids`, or if there are none, the positions.
    """
    if packs(span):
        return
    own = places[span.number]
    for at in range(np.uint64(span.start), np.uint64(span.stop)):
        label = np.uint32(labels[at])
        if len(out):
            out[own[label]] = ids[at] if len(ids) else np.uint32(at)
        own[label] += np.uint32(1)


@kernel
def plan_places(places: Any, unit: int, stops: Any) -> int:
    """Turn counts into first places. Each label's run starts on a whole unit; returns their end."""
    end = 0
    for label in range(len(stops)):
        for number in range(len(places)):
            places[number, label], end = end, end + places[number, label]
        stops[label], end = end, (end + unit - 1) // unit * unit
    return end


@kernel
def pad_runs(stops: Any, unit: int, out: Any) -> None:
    """Repeat the last entry of each run up to a whole unit."""
    for label in range(len(stops)):
        for at in range(stops[label], (stops[label] + unit - 1) // unit * unit):
            out[at] = out[at - 1]
