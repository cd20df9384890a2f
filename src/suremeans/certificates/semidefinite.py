"""The search for the semidefinite bound's multipliers, by ADMM in float32.

Peng and Wei relax a clustering to a matrix Z with two properties: its eigenvalues lie in [0, 1] and
sum to k, and no entry is negative. ADMM projects on each set in turn. The first projection needs
only the leading eigenvectors, which change slowly, so each step refines the last ones once. The
multipliers of Z ≥ 0 amount to shortening some distances, and those distances are the result.
"""

import math

import numpy as np
from scipy.spatial.distance import squareform

from suremeans.backends.cpu.kernels.proofs.splitting import relax
from suremeans.certificates.check.pairwise import Part
from suremeans.certificates.deadline import Deadline
from suremeans.util.types import Floats, Integers

MOST_CLUSTERS = 200
_MOST_RANK = 400
_LARGEST = 1e6  # of an entry; a cluster of next to no weight would overflow float32


def shorten(
    part: Part, labels: Integers, distances: Floats, steps: int, deadline: Deadline
) -> Floats:
    """Shortened distances, in the form that `semidefinite_part` takes."""
    splitting = _Splitting(part, labels, distances)
    for step in range(1, steps + 1):
        if deadline.passed:
            break
        before = splitting.state.copy() if step % 50 == 0 else None
        level = splitting.step()
        if before is not None and np.linalg.norm(splitting.state - before) < 2e-5:
            break
        if step in (10, 20, 40, 80):  # the best penalty grows with what one more cluster would save
            splitting.set_penalty(min(max(10 * level**2, 0.5), 8))
    return splitting.shortened()


class _Splitting:
    """The state of ADMM, in units in which the weights sum to k and a cluster costs about 1.

    One matrix holds both unknowns: the positive entries of `state` are Z, and the negative ones say
    by how much distances are shortened. `work` is the next matrix to project.
    """

    def __init__(self, part: Part, labels: Integers, distances: Floats) -> None:
        self.k, self.rng = part.k, np.random.default_rng(0)
        weights = part.weights * (part.k / part.weights.sum())
        self.exponent = math.frexp(float(weights @ distances) / part.k)[1]
        unit, roots = 2.0**self.exponent, np.sqrt(weights)
        self.scales = np.outer(roots, roots)
        # √w is an eigenvector of every Z, so only the others have to be found.
        self.fixed = (roots / math.sqrt(part.k)).astype(np.float32)[:, None]
        # Start from the incumbent's clusters, with distances between them as short as those within.
        sizes = np.bincount(labels, weights)[labels]
        offsets = (distances / unit + 0.5 / sizes) / 2
        tight = offsets + offsets[:, None]
        halves = np.minimum(part.distances / (2 * unit), 8 * tight)
        state = np.where(labels == labels[:, None], 1 / sizes, np.minimum(tight - halves, 0))
        self.costs = np.minimum(halves * self.scales, _LARGEST).astype(np.float32)
        self.state: Floats = np.maximum(state * self.scales, -_LARGEST).astype(np.float32)
        self.penalty = 1.0
        self.set_penalty(1.5)
        self.most = min(len(labels) - 1, _MOST_RANK)
        self.basis = self._random(min(self.most, 2 * part.k + 20))
        for _ in range(2):
            self._leading()

    def set_penalty(self, penalty: float) -> None:
        ratio = np.float32(self.penalty / penalty)
        self.state = np.maximum(self.state, 0) + np.minimum(self.state, 0) * ratio
        self.penalty = penalty
        self.work = np.abs(self.state) - self.costs / np.float32(penalty)

    def step(self) -> float:
        """One step of ADMM. Returns the multiplier of the constraint that there are k clusters."""
        values = self._leading()
        shares, level = _capped_shares(values, self.k - 1)
        rank = int(np.count_nonzero(shares))
        lengths = np.sqrt(shares[:rank]).astype(np.float32)
        factor = np.hstack([self.fixed, self.basis[:, :rank] * lengths])
        np.matmul(factor, factor.T.copy(), out=self.work)
        inverse = np.float32(1 / self.penalty)
        relax(self.state.ravel(), self.costs.ravel(), inverse, self.work.ravel())
        # Track a few more eigenvectors than are in use, in case the rank grows.
        missing = min(self.most, rank + rank // 4 + 8) - len(values)
        if missing > 3:
            self.basis = np.hstack([self.basis, self._random(missing)])
        elif missing < -3:
            self.basis = np.ascontiguousarray(self.basis[:, :-2])
        return level * self.penalty

    def shortened(self) -> Floats:
        halves = (self.costs + np.minimum(self.state, 0) * np.float32(self.penalty)) / self.scales
        pairs = np.clip(squareform(halves, checks=False), -1e30, 1e30)
        return np.concatenate([[self.exponent + 1], pairs], dtype=np.float32)

    def _random(self, count: int) -> Floats:
        return self.rng.standard_normal((len(self.fixed), count), np.float32)

    def _leading(self) -> Floats:
        """Refine the leading eigenvectors at right angles to √w, and return their eigenvalues."""
        basis = self.work @ self.basis + np.float32(0.02) * self.basis
        basis -= self.fixed @ (self.fixed.T @ basis)
        # Make the columns nearly orthonormal. The added diagonal keeps Cholesky from failing.
        gram = (basis.T @ basis).astype(np.float64)
        gram += np.diag(1e-4 * gram.diagonal() + 1e-20)
        basis = basis @ np.linalg.inv(np.linalg.cholesky(gram)).T.astype(np.float32)
        values, turn = np.linalg.eigh(basis.T @ (self.work @ basis))
        self.basis = basis @ turn[:, ::-1]
        return values[::-1].astype(np.float64)


def _capped_shares(values: Floats, total: int) -> tuple[Floats, float]:
    """The nearest numbers in [0, 1] with this sum, and what was subtracted to get them."""
    levels = np.sort(np.r_[values, values - 1])[::-1]
    sums = np.clip(values - levels[:, None], 0, 1).sum(axis=1)
    level = float(np.interp(total, sums, levels))
    return np.clip(values - level, 0, 1), level
