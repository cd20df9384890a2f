"""The greatest surplus, F(j) − F(i) − cost(i, j), over runs i..j of sorted values.

This checks the bound for one column. It shares no code with the solver in `search/cutting.py`, so
that one mistake cannot pass through both. docs/certificates.md bounds its rounding.
"""

import math
from typing import Any

from ..compiler.decorators import inlined, kernel


@kernel
def add_up(moments: Any, highs: Any, lows: Any) -> None:
    """Running sums down each column, with what rounding took from them in `lows`."""
    for i in range(len(moments)):
        for power in range(3):
            before, term = highs[i, power], moments[i, power]
            after = before + term
            added = after - before
            highs[i + 1, power] = after
            lows[i + 1, power] = lows[i, power] + ((before - (after - added)) + (term - added))


@inlined
def _between(highs: Any, lows: Any, i: int, j: int, power: int) -> Any:
    return (highs[j, power] - highs[i, power]) + (lows[j, power] - lows[i, power])


@kernel
def greatest_surplus(values: Any, highs: Any, lows: Any, totals: Any, best: Any) -> float:
    """`totals` is F, and `best[j]` receives the best start for the end j.

    The best start never falls as the end rises. So ends are taken coarse to fine, and each tries
    only the starts between those of its two finished neighbours.
    """
    n, stride, greatest = len(values), 1, -math.inf
    while 2 * stride <= n:
        stride *= 2
    while stride:
        for j in range(stride, n + 1, 2 * stride):
            most = -math.inf
            last = min(best[j + stride], j - 1) if j + stride <= n else j - 1
            for i in range(best[j - stride], last + 1):
                weight, first = _between(highs, lows, i, j, 0), _between(highs, lows, i, j, 1)
                # The true mean lies within the run, whatever rounding does to the quotient.
                mean = min(max(first / weight if weight > 0 else 0.0, values[i]), values[j - 1])
                cost = _between(highs, lows, i, j, 2) - mean * (2 * first - mean * weight)
                surplus = totals[j] - totals[i] - cost
                if surplus > most:
                    most, best[j] = surplus, i
            greatest = max(greatest, most)
        stride //= 2
    return greatest
