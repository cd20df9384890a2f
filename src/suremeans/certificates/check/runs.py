"""The bound for one column, where optimal clusters are runs of the sorted values."""

import itertools

import numpy as np

from suremeans.backends.cpu.kernels.proofs.surplus import add_up, greatest_surplus
from suremeans.certificates.check.problem import Multipliers, Problem, error, total
from suremeans.certificates.check.reductions import merge
from suremeans.util.types import Floats


def line_bound(problem: Problem, multipliers: Multipliers) -> float:
    merged, carry_back = merge(problem)
    return carry_back(sorted_line_bound(merged, multipliers))


def sorted_line_bound(problem: Problem, multipliers: Multipliers) -> float:
    """F(n) − F(0) − k z, less the most by which runs break F(j) − F(i) ≤ cost(i, j) + z."""
    (values,), weights = problem.rows.T, problem.weights
    totals, penalty = multipliers["totals"], abs(float(multipliers["penalty"]))
    if totals.shape != (len(values) + 1,):
        raise ValueError("there must be one total for each prefix of the values")
    # Cutting a run at a wide gap saves more than the penalty. Each stretch gets its own origin,
    # so that far outliers do not blur the costs of the other runs.
    savings = np.diff(values) ** 2 / (1 / weights[1:] + 1 / weights[:-1])
    ends = [0, *np.flatnonzero(savings * (1 - error(8)) > penalty) + 1, len(values)]
    surplus = max(
        _surplus(values[start:stop], weights[start:stop], totals[start : stop + 1])
        for start, stop in itertools.pairwise(ends)
    )
    excess = (problem.k + len(ends) - 2) * max(surplus - penalty, 0)
    return total(np.array([totals[-1], -totals[0], -problem.k * penalty, -excess]))


def _surplus(values: Floats, weights: Floats, totals: Floats) -> float:
    n, values = len(values), values - np.average(values, weights=weights)
    moments = np.column_stack([weights, weights * values, weights * values * values])
    highs, lows = np.zeros((2, n + 1, 3))
    add_up(moments, highs, lows)
    found = greatest_surplus(values, highs, lows, totals.copy(), np.zeros(n + 1, np.int64))
    blur = error(12) * (highs[n, 2] + np.abs(totals).max())
    blur += 16 * error(n) ** 2 * highs[n, 0] * np.abs(values).max() ** 2
    return float(found + (2 * n.bit_length() + 2) * blur)
