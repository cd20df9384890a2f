"""The spectral bound, and sums of eigenvalues that do not rest on the eigensolver's accuracy."""

import numpy as np
from scipy import sparse

from suremeans.certificates.check.problem import Multipliers, Problem, before_moving, error, total
from suremeans.util.types import Floats

MOST_SPECTRAL_COLUMNS = 2000  # for more than one cluster, which takes a matrix of d × d
_BLOCK_VALUES = 1 << 20


def least_trace(matrix: Floats, rank: int, margin: float) -> float:
    """A lower bound on ⟨B, Z⟩, for any projector Z up to this rank and B within `margin` of matrix.

    That is about the sum of the lowest eigenvalues. The eigensolver is not trusted: whatever it
    returns, B = level·I − FFᵀ + LLᵀ + R for some residual R, which is measured and taken off.
    """
    m = len(matrix)
    values, vectors = np.linalg.eigh(matrix)
    level = min(float(values[min(rank, m) - 1]), 0.0)
    factor = vectors * np.sqrt(np.abs(values - level))
    below = values < level
    residual = matrix - (factor * np.where(below, -1.0, 1.0)) @ factor.T
    residual[np.diag_indices(m)] -= level
    squares = (factor**2).sum(axis=0)
    sizes = squares.sum() + np.linalg.norm(matrix) + m * abs(level)
    margin += float(np.linalg.norm(residual) * (1 + error(m * m)) + error(m) * sizes)
    return total(
        np.array([rank * level, -squares[below].sum() * (1 + error(2 * m)), -rank * margin])
    )


def spectral_bound(problem: Problem, multipliers: Multipliers) -> float:
    """The variance, less what k − 1 principal components explain."""
    rows, weights, k = problem.rows, problem.weights, problem.k
    n, d = rows.shape
    if k > 1 and (sparse.issparse(rows) or d > MOST_SPECTRAL_COLUMNS):
        raise ValueError("the spectral bound of sparse or wide rows is for one cluster")
    squares, sums, scatter = 0.0, np.zeros(d), np.zeros((d, d) if k > 1 else 0)
    step = max(1, _BLOCK_VALUES // d)
    if sparse.issparse(rows):  # about zero, as any other origin would make them dense
        squares, sums = float(weights @ rows.power(2).sum(axis=1)), rows.T @ weights
    else:
        for start in range(0, n, step):
            block = rows[start : start + step] - multipliers["origin"]
            sums += weights[start : start + step] @ block
            block *= np.sqrt(weights[start : start + step])[:, None]
            squares += float(np.vdot(block, block))
            if k > 1:
                scatter += block.T @ block
    margin = error(2 * n + min(n, step) * d + d) * squares
    explained = least_trace(-scatter, k - 1, error(n + 4) * squares) if k > 1 else 0.0
    bound = total(np.array([squares, -(sums @ sums) / weights.sum(), explained, -3 * margin]))
    return before_moving(bound, error(1) ** 2 * squares)
