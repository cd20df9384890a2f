"""The bound for one column, where optimal clusters are runs of the sorted values."""

import itertools

import numpy as np

from suremeans.backends.cpu.kernels.proofs.surplus import add_up, greatest_surplus
from suremeans.certificates.check.problem import Multipliers, Problem, error, total
from suremeans.certificates.check.reductions import merge
from suremeans.util.types import Floats


def one_column_bound(problem: Problem, multipliers: Multipliers) -> float:
    if problem.rows.shape[1] != 1:
        raise ValueError("the exact bound is for one column")
    merged, carry_back = merge(problem)
    return carry_back(sorted_bound(merged, multipliers))


def sorted_bound(problem: Problem, multipliers: Multipliers) -> float:
    """The bound for sorted, distinct values, from the `totals` F and the `penalty` z.

    If F(j) − F(i) ≤ cost(i, j) + z for every run, adding over k runs shows that the optimum is at
    least F(n) − F(0) − k z. The most by which a run breaks that rule is taken off for each run.
    """
    (values,), weights = problem.rows.T, problem.weights
    totals, penalty = multipliers["totals"], abs(float(multipliers["penalty"]))
    if totals.shape != (len(values) + 1,):
        raise ValueError("there must be one total for each prefix of the values")
    # Runs across a wide gap need no check, as cutting them there saves more than the penalty.
    # Each stretch between such gaps gets its own origin, so outliers add no rounding to the rest.
    savings = np.diff(values) ** 2 / (1 / weights[1:] + 1 / weights[:-1])
    ends = [0, *np.flatnonzero(savings * (1 - error(8)) > penalty) + 1, len(values)]
    surplus = max(
        _surplus(values[start:stop], weights[start:stop], totals[start : stop + 1])
        for start, stop in itertools.pairwise(ends)
    )
    excess = (problem.k + len(ends) - 2) * max(surplus - penalty, 0)
    return total(np.array([totals[-1], -totals[0], -problem.k * penalty, -excess]))


def _surplus(values: Floats, weights: Floats, totals: Floats) -> float:
    """No less than the greatest F(j) − F(i) − cost(i, j) over the runs of these values."""
    n, values = len(values), values - np.average(values, weights=weights)
    moments = np.column_stack([weights, weights * values, weights * values * values])
    highs, lows = np.zeros((2, n + 1, 3))
    add_up(moments, highs, lows)
    found = greatest_surplus(values, highs, lows, totals.copy(), np.zeros(n + 1, np.int64))
    margin = error(12) * (highs[n, 2] + np.abs(totals).max())
    margin += 16 * error(n) ** 2 * highs[n, 0] * np.abs(values).max() ** 2
    return float(found + (2 * n.bit_length() + 2) * margin)
