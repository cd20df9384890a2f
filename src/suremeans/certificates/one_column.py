"""The multipliers that prove the optimum of one column.

Charge a penalty z for each cluster, and let F(i) be the least cost plus penalties for the first i
sorted values. Then F(n) − k z is a bound, and is the optimum if z is what one more cluster saves.
"""

from dataclasses import replace

import numpy as np

from suremeans.backends.cpu.build import shard_of
from suremeans.backends.cpu.kernels.search import cutting
from suremeans.certificates.check.problem import Problem, Proof
from suremeans.certificates.check.reductions import merge
from suremeans.certificates.check.runs import sorted_bound

SECONDS_PER_ROW, SECONDS_PER_CLUSTER = 2e-6, 5e-5


def exact_proof(problem: Problem) -> Proof:
    merged, carry_back = merge(problem)
    centered = replace(merged, rows=merged.rows - merged.rows[len(merged.rows) // 2])
    shard = shard_of(centered.rows, centered.weights, threads=problem.threads)
    cost, with_one_more = (
        shard.cost(shard.optimal_centers(k, np.dtype(np.float64)))
        for k in (problem.k, problem.k + 1)
    )
    penalty, n = max(cost - with_one_more, 0.0), len(merged.rows)
    sums, totals = np.zeros((n + 1, *cutting.SUMS_SHAPE)), np.zeros(n + 1)
    cutting.accumulate(centered.rows.ravel(), merged.weights, n // 2, 0, n, sums)
    cuts, queue = np.zeros(n + 1, np.uint32), np.zeros((n + 1, 2), np.uint32)
    cutting.cut(sums, penalty, 1, n + 1, totals, cuts, queue, np.zeros(2, np.int64))
    multipliers = {"totals": totals, "penalty": np.array(penalty)}
    return Proof(carry_back(sorted_bound(merged, multipliers)), "exact", multipliers)
