"""An order of rows in which neighbours lie close together."""

import numpy as np

from suremeans.util.types import Floats, Integers


def tree_order(rows: Floats, leaf: int) -> Integers:
    """The order of a k-d tree's leaves. Each has `leaf` rows, but the last may have fewer."""
    order, pending = np.arange(len(rows)), [(0, len(rows))]
    columns = np.ascontiguousarray(rows.T)
    while pending:
        start, stop = pending.pop()
        if stop - start > leaf:
            block = columns.take(order[start:stop], axis=1)
            widest = (block.max(axis=1) - block.min(axis=1)).argmax()
            half = -(-(stop - start) // (2 * leaf)) * leaf  # rounded up to whole leaves
            order[start:stop] = order[start:stop][block[widest].argpartition(half)]
            pending += [(start, start + half), (start + half, stop)]
    return order
