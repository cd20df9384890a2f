"""The Lagrangian bound for wide rows whose cost lies mostly along a few principal axes."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from suremeans.certificates.check.data import MOST_AXES
from suremeans.certificates.check.problem import Problem, Proof
from suremeans.certificates.check.reductions import project
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.incumbent import Incumbent, improve, incumbent_of
from suremeans.certificates.lagrangian import MOST_GRID_AXES, lagrangian_proofs
from suremeans.util.types import Floats

_SKETCH = 16  # axes to find
_MOST_VALUES = 30_000_000
_MOST_WITHOUT_GRID = 30_000  # rows


def principal_axes(problem: Problem, deadline: Deadline) -> Floats | None:
    """The leading axes, roughly, by power iteration on a sample. None if that costs too much."""
    rows, (n, d) = problem.rows, problem.rows.shape
    if sparse.issparse(rows) or n * d > min(_MOST_VALUES, 1e7 * deadline.left):
        return None
    step = 1 + n * d // 2_000_000
    sample = (rows[::step] - rows[::step].mean(axis=0, dtype=np.float64)) * np.sqrt(
        problem.weights[::step, None]
    )
    axes = np.random.default_rng(0).normal(size=(d, min(d, 2 * _SKETCH)))
    for _ in range(3):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    sketch = sample @ axes
    leading: Floats = axes @ np.linalg.eigh(sketch.T @ sketch)[1][:, ::-1][:, :_SKETCH]
    return leading


def shares_along(problem: Problem, incumbent: Incumbent, axes: Floats) -> Floats:
    """The share of the cost along the first one, two, ... axes: the most that they can prove."""
    axes = axes[:, : MOST_AXES if len(problem.weights) <= _MOST_WITHOUT_GRID else MOST_GRID_AXES]
    offsets = problem.rows @ axes - (incumbent.centers @ axes)[incumbent.labels]
    return np.asarray(np.cumsum(problem.weights @ offsets**2) / incumbent.cost)


def projection_proofs(
    problem: Problem, incumbent: Incumbent, axes: Floats, deadline: Deadline
) -> Iterator[Proof]:
    axes, whole = np.ascontiguousarray(axes), incumbent.cost
    projected, carry_back = project(problem, axes)
    incumbent = improve(projected, incumbent_of(projected, incumbent.centers @ axes), deadline)
    if incumbent.cost > 0:
        unprovable = max(1 - incumbent.cost / whole, 0)
        for proof in lagrangian_proofs(projected, incumbent, deadline, unprovable):
            yield Proof(carry_back(proof.bound), "projection", {**proof.multipliers, "axes": axes})
