"""The random walk that seeding takes on the lab's simplex family.

After t centres, s of the k clusters are covered, which means that they have a centre. The other
u = t − s centres are wasted.
"""

import math
from typing import Any, NamedTuple

from ..compiler.decorators import inlined, kernel


class Walk(NamedTuple):
    k: int
    m: float  # points in a cluster
    delta_squared: float
    trials: int  # draws for each centre
    as_in_paper: bool  # count the covered clusters' cost as if all k centres were placed


@inlined
def waste_chance(walk: Walk, t: int, s: int) -> float:
    """The chance that every draw of a step lands in a covered cluster."""
    covered = max(0.0, s * walk.m - (walk.k if walk.as_in_paper else t))
    return float((covered / (covered + (walk.k - s) * walk.m * walk.delta_squared)) ** walk.trials)


@kernel
def spread_law(
    walk: Walk, first_alone: bool, start: int, stop: int, fractions: Any, exponents: Any
) -> None:
    """Take the law of u, the number of wasted centres, from `start` centres to `stop`.

    Each chance is fractions[u] · 2^exponents[u], so that none underflows.
    With `first_alone`, only the runs count in which the first centre's cluster gets no other.
    """
    for t in range(start, stop):
        wasted = 1.0  # a state that is not yet reached has no mass to keep
        if t >= len(fractions):
            wasted = waste_chance(walk, t, t - len(fractions) + 1)
        else:
            exponents[t] = exponents[t - 1]
        # Downwards, so that state u − 1 still holds its chance from before this step.
        for u in range(min(t, len(fractions) - 1), 0, -1):
            kept, s = fractions[u] * (1 - wasted), t - u + 1
            wasted = waste_chance(walk, t, s)
            arrived = fractions[u - 1] * wasted
            if first_alone and arrived > 0:
                arrived *= 1 - (walk.m - 1) / (s * walk.m - t)
            # Rescaling is slow, so it waits until a fraction is far from 1.
            total = kept + math.ldexp(arrived, exponents[u - 1] - exponents[u])
            if 1e-9 < total < 1e9:
                fractions[u] = total
            else:
                _store(kept, arrived, u, fractions, exponents)
        fractions[0], shift = math.frexp(fractions[0] * (1 - wasted))
        exponents[0] += shift


@inlined
def _store(kept: float, arrived: float, u: int, fractions: Any, exponents: Any) -> None:
    """Set chance u to kept + arrived, which are in the units of u and of u − 1."""
    own, other = exponents[u], exponents[u - 1]
    top = other if kept == 0 else own if arrived == 0 else max(own, other)
    total = math.ldexp(kept, own - top) + math.ldexp(arrived, other - top)
    fractions[u], shift = math.frexp(total)
    exponents[u] = top + shift


@kernel
def run_walks(walk: Walk, first_step: int, uniforms: Any, covered: Any) -> None:
    """Advance each run's count of covered clusters by a step for each of its uniforms."""
    for run in range(len(covered)):
        s = covered[run]
        for step in range(uniforms.shape[1]):
            if uniforms[run, step] >= waste_chance(walk, first_step + step, s):
                s += 1
        covered[run] = s
