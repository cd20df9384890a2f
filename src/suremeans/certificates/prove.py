"""Choose methods by the size of the problem, and keep the best bound that they prove in time."""

from typing import Any

import numpy as np
from scipy import sparse

from suremeans.backends.cpu.kernels.compiler.stopwatch import now
from suremeans.certificates import one_column, semidefinite
from suremeans.certificates.check.data import Posed
from suremeans.certificates.check.eigenvalues import MOST_SPECTRAL_COLUMNS, spectral_bound
from suremeans.certificates.check.problem import NOTHING, Problem, Proof
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.incumbent import CLOSED, Incumbent, assign, improve, incumbent_of
from suremeans.certificates.lagrangian import lagrangian_proofs
from suremeans.certificates.parts import PAIRS, SEMIDEFINITE, Divider
from suremeans.certificates.projection import principal_axes, projection_proofs, shares_along
from suremeans.util.errors import require_representable
from suremeans.util.thread_limits import serial_blas
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

DEFAULT_SECONDS = 10.0
# A claim lies this far below its proof, so that a machine that rounds otherwise accepts it too.
HEADROOM = 1e-10
_LOW_DIMENSION = 4


def prove(
    table: Any, centers: Floats, weights: Floats | None, deadline: Deadline, threads: Threads
) -> tuple[float, Proof]:
    """The cost of the centres on the rows of `as_table`, and the best proof found in time."""
    started = now()
    cost = float(assign(table, weights, centers, threads).cost)
    one_pass = now() - started
    require_representable(cost)
    posed = Posed(table, weights, len(centers), threads)
    prover = _Prover(posed.problem, deadline)
    # A search starts with another pass over the rows, so there must be time for one.
    if cost > 0 and len(centers) < len(posed.problem.weights) and 1.5 * one_pass < deadline.left:
        # Parts run on our own threads, and the other products are too small to share.
        with serial_blas():
            prover.run(incumbent_of(posed.problem, posed.shrink(centers)))
    return cost, prover.best._replace(bound=posed.restore(prover.best.bound) * (1 - HEADROOM))


class _Prover:
    def __init__(self, problem: Problem, deadline: Deadline) -> None:
        self.problem, self.deadline = problem, deadline
        self.best = NOTHING

    def offer(self, *proofs: Proof) -> None:
        self.best = max((self.best, *proofs), key=lambda proof: proof.bound)

    def is_over(self, incumbent: Incumbent) -> bool:
        return self.deadline.passed or incumbent.gap(self.best.bound) <= CLOSED

    def run(self, incumbent: Incumbent) -> None:
        problem, deadline = self.problem, self.deadline
        n, d = problem.rows.shape
        exact_seconds = n * one_column.SECONDS_PER_ROW + problem.k * one_column.SECONDS_PER_CLUSTER
        if d == 1 and exact_seconds < deadline.left:
            self.offer(one_column.exact_proof(problem))
            return
        self._spectral()
        if problem.k == 1 or self.is_over(incumbent):
            return
        incumbent = improve(problem, incumbent, deadline)
        if self.is_over(incumbent):
            return
        if d <= _LOW_DIMENSION:
            self.offer(*lagrangian_proofs(problem, incumbent, deadline))
        else:
            self._high_dimension(incumbent)

    def _spectral(self) -> None:
        """Exact for one cluster, and otherwise a fallback in case nothing else ends in time."""
        rows, weights, k = self.problem.rows, self.problem.weights, self.problem.k
        n, d = rows.shape
        seconds = 4e-11 * n * d * (d + 100) + 3e-10 * d**3
        applies = not sparse.issparse(rows) and k <= d <= MOST_SPECTRAL_COLUMNS
        if k == 1 or (applies and seconds < self.deadline.left / 8):
            multipliers = {}
            if not sparse.issparse(rows):
                multipliers["origin"] = np.einsum("i,ij", weights, rows) / weights.sum()
            self.offer(Proof(spectral_bound(self.problem, multipliers), "spectral", multipliers))

    def _high_dimension(self, incumbent: Incumbent) -> None:
        problem, deadline = self.problem, self.deadline
        n, k = len(problem.weights), problem.k
        if deadline.left < 3e-7 * n:
            return
        axes = principal_axes(problem, deadline)
        shares = np.zeros(1) if axes is None else shares_along(problem, incumbent, axes)
        # If a few axes hold most of the cost, the semidefinite bound proves only about 90% of it.
        # A projection can do better there, so time is kept for one.
        is_flat = shares[-1] > 0.93
        finish = deadline.share(1 if not is_flat else 0.25 if deadline.left > 3 else 0.6)
        parts = Divider(problem, incumbent, axes)
        pairs_first = k > 20
        if pairs_first:
            alone = k > semidefinite.MOST_CLUSTERS or n > 50_000
            self.offer(parts.prove(PAIRS, finish if alone else finish.share(0.2)))
        if k <= semidefinite.MOST_CLUSTERS and not self.is_over(incumbent):
            self.offer(parts.prove(SEMIDEFINITE, finish))
        if not pairs_first and self.best.method != "semidefinite" and not self.is_over(incumbent):
            self.offer(parts.prove(PAIRS, finish))
        if axes is not None:
            self._project(incumbent, axes, shares)

    def _project(self, incumbent: Incumbent, axes: Floats, shares: Floats) -> None:
        """Try more axes while they could raise the bound. Each slows the check several times."""
        for count, share in enumerate(shares, 1):
            possible_gain = share - 1 + incumbent.gap(self.best.bound)
            in_later_axes = shares[-1] - share
            is_too_few = count < _LOW_DIMENSION and in_later_axes > 0.002 * count
            if possible_gain < 0.005 or is_too_few or self.is_over(incumbent):
                continue
            time = self.deadline.share(0.4) if in_later_axes > 0.01 else self.deadline
            self.offer(*projection_proofs(self.problem, incumbent, axes[:, :count], time))
