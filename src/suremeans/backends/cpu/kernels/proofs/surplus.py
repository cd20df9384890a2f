"""The greatest F(j) − F(i) − cost(i, j) over runs of sorted values, to check one column.

It shares nothing with the solver in `line`. docs/certificates.md bounds its rounding.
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
    """The best start never falls as the end rises, so ends halfway between two others come next."""
    n, stride, greatest = len(values), 1, -math.inf
    while 2 * stride <= n:
        stride *= 2
    while stride:
        for j in range(stride, n + 1, 2 * stride):
            most = -math.inf
            last = min(best[j + stride], j - 1) if j + stride <= n else j - 1
            for i in range(best[j - stride], last + 1):
                weight, first = _between(highs, lows, i, j, 0), _between(highs, lows, i, j, 1)
                mean = min(max(first / weight if weight > 0 else 0.0, values[i]), values[j - 1])
                cost = _between(highs, lows, i, j, 2) - mean * (2 * first - mean * weight)
                surplus = totals[j] - totals[i] - cost
                if surplus > most:
                    most, best[j] = surplus, i
            greatest = max(greatest, most)
        stride //= 2
    return greatest
