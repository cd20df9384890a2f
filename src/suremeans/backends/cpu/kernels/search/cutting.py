"""Cutting sorted values into runs at the least cost plus a fixed penalty per run.

The best total for each prefix of the values is that of a shorter prefix plus one last run. Run
costs obey the quadrangle inequality: once a later cut beats an earlier one as the start of that
run, it does so for all longer prefixes. So the cuts that may yet be best form a queue.
"""

from typing import Any

from ..assign.exact import two_sum
from ..compiler import vector as v
from ..compiler.decorators import inlined, kernel
from ..compiler.vector import Array, Value, emitted

# A line of `sums` holds running totals of w, w·x and w·x², then what rounding lost from each.
SUMS_SHAPE = (2, 4)


def _product_error(a: Value, b: Value) -> Value:
    return v.call("llvm.fma", a, b, -(a * b))


@emitted()
def _extend(sums: Array, source: Value, target: Value, x: Value, weight: Value) -> None:
    first, zero = weight * x, v.constant(0, v.F64)
    first_low = _product_error(weight, x)
    highs = v.vector_of([weight, first, first * x, zero])
    lows = v.vector_of([zero, first_low, _product_error(first, x) + first_low * x, zero])
    sums[target, 0, 0], lost = two_sum(sums.load((source, 0, 0), 4), highs)
    sums[target, 1, 0] = sums.load((source, 1, 0), 4) + lows + lost


@kernel
def accumulate(values: Any, weights: Any, middle: int, start: int, stop: int, sums: Any) -> None:
    """Extend the running sums by steps start..stop on both sides of the middle.

    Going outwards keeps extreme values out of the sums for all runs that lack them.
    """
    for step in range(start, stop):
        for side in range(2):
            at = middle + step if side else middle - step - 1
            if 0 <= at < len(values):
                weight = weights[at] if side else -weights[at]
                _extend(sums, at + 1 - side, at + side, values[at] - values[middle], weight)


@emitted(float)
def run_cost(sums: Array, start: Value, stop: Value) -> Value:
    high, lost = two_sum(sums.load((stop, 0, 0), 4), -sums.load((start, 0, 0), 4))
    high, low = two_sum(high, sums.load((stop, 1, 0), 4) - sums.load((start, 1, 0), 4) + lost)
    mean = high[1] / high[0]
    remainder = v.call("llvm.fma", -mean, high[0], high[1]) + low[1] - mean * low[0]
    cost = v.call("llvm.fma", -mean, high[1], high[2]) + (low[2] - mean * (low[1] + remainder))
    return v.maximum(cost, 0)


@inlined
def _overtakes(sums: Any, totals: Any, later: int, earlier: int, stop: int) -> Any:
    with_later = totals[later] + run_cost(sums, later, stop)
    return with_later <= totals[earlier] + run_cost(sums, earlier, stop)


@kernel
def cut(
    sums: Any, penalty: float, start: int, stop: int, totals: Any, cuts: Any, queue: Any, ends: Any
) -> None:
    """Find the least total and its last cut for prefixes of start..stop values.

    Each line of `queue` is a cut and the first prefix for which it is best. `ends` holds the
    queue's head and tail between calls.
    """
    n, head, tail = len(totals) - 1, ends[0], ends[1]
    for prefix in range(start, stop):
        while head < tail and queue[head + 1, 1] <= prefix:
            head += 1
        cuts[prefix] = queue[head, 0]
        totals[prefix] = totals[cuts[prefix]] + run_cost(sums, cuts[prefix], prefix) + penalty
        # Find the first prefix for which a cut here beats the queue's tail. That is rarely far
        # from where the tail took over, so search from there in doubling strides.
        loses, wins, stride = prefix, n + 1, 0
        while wins - loses > 1:
            best_from = max(queue[tail, 1], prefix + 1)
            probe = min(
                best_from if stride == 0 else loses + stride,
                (loses + wins + 1) // 2 if stride else n,
            )
            if not _overtakes(sums, totals, prefix, queue[tail, 0], probe):
                loses, stride = probe, 2 * stride + 1
            elif stride == 0 and tail > head:
                wins, tail = probe, tail - 1
            else:
                wins = probe
        if wins <= n:
            tail += 1
            queue[tail, 0], queue[tail, 1] = prefix, wins
    ends[0], ends[1] = head, tail


@kernel
def trace(sums: Any, cuts: Any, path: Any) -> tuple[int, float]:
    """Write the cuts from the end backwards, and return the number of runs and their cost."""
    runs, cost = 0, 0.0
    path[0] = len(cuts) - 1
    while path[runs]:
        path[runs + 1] = cuts[path[runs]]
        cost += run_cost(sums, path[runs + 1], path[runs])
        runs += 1
    return runs, cost
