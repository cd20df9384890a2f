"""Each check against exact arithmetic, on multipliers that are good, perturbed and arbitrary."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from suremeans.algorithms.solve import solve
from suremeans.certificates.check.data import Posed
from suremeans.certificates.check.eigenvalues import least_trace
from suremeans.certificates.check.lagrangian import find_ceiling
from suremeans.certificates.check.methods import check
from suremeans.certificates.check.problem import Problem
from suremeans.certificates.check.reductions import project, spread
from suremeans.certificates.deadline import Deadline
from suremeans.certificates.incumbent import improve, incumbent_of
from suremeans.certificates.lagrangian import lagrangian_proofs
from suremeans.certificates.one_column import exact_proof
from suremeans.certificates.parts import PAIRS, SEMIDEFINITE, Divider
from suremeans.util.threads import Threads


@pytest.fixture
def tiny_problem(tiny):
    def make(seed, d):
        X, weights, k = tiny(seed, d)
        return Problem(X[weights > 0], weights[weights > 0], k, Threads(1))

    return make


@pytest.mark.parametrize("seed", range(24))
def test_the_ceiling_is_just_above_the_best_subset(seed, tiny_problem, subset_costs):
    problem = tiny_problem(seed, d=2 + seed % 3)
    X, weights = problem.rows, problem.weights
    lambdas = np.random.default_rng(seed).normal(1, size=len(X)) * np.median((X - X[0]) ** 2) * 3
    gains = [Fraction(w) * Fraction(each) for w, each in zip(weights, lambdas, strict=True)]
    best = max(
        sum(gain for i, gain in enumerate(gains) if bits >> i & 1) - cost
        for bits, cost in enumerate(subset_costs(X, weights))
    )
    multipliers = {"prices": lambdas, "level": float(best), "slack": 1e-9 * float(best)}
    assert best <= find_ceiling(problem, multipliers, Deadline()).height <= best * 1.001
    # A level that is too low is found out.
    multipliers |= {"level": 0.9 * float(best), "slack": 0.05 * float(best)}
    assert best <= find_ceiling(problem, multipliers, Deadline()).height <= best * 1.06
    assert find_ceiling(problem, multipliers, Deadline(-math.inf)).height == math.inf


def search(method, problem):
    if method == "exact":
        return exact_proof(problem)
    incumbent = improve(
        problem, incumbent_of(problem, problem.rows[: problem.k]), Deadline.after(9)
    )
    if method == "lagrangian":
        return next(lagrangian_proofs(problem, incumbent, Deadline.after(9)))
    chosen = PAIRS if method == "pairs" else SEMIDEFINITE
    return Divider(problem, incumbent, None).prove(chosen, Deadline.after(0.2))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("method", "d", "name", "share"),
    [
        ("exact", 1, "totals", 1 - 1e-9),
        ("lagrangian", 2, "prices", 0.9),
        ("semidefinite", 6, "values", 0.85),
        ("pairs", 6, "values", 0.7),
    ],
)
def test_bounds_are_near_the_optimum_and_no_multipliers_exceed_it(
    seed, method, d, name, share, optimum
):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(8, d)) + 1e6 * (seed % 2), rng.uniform(0.2, 2, 8)
    problem, best = Problem(X, weights, 3, Threads(1)), optimum(X, weights, 3)
    proof = search(method, problem)
    assert share * best < check(problem, method, proof.multipliers) == proof.bound <= best
    for noise in (1e-12, 1e-6, 1e-2, 1):
        good = proof.multipliers[name]
        altered = good * (1 + noise * rng.normal(1, size=len(good)))
        assert check(problem, method, {**proof.multipliers, name: altered}) <= best


@pytest.mark.parametrize("seed", range(12))
def test_the_spectral_bound_holds_about_any_origin(seed, tiny_problem, optimum):
    problem = replace(tiny_problem(seed, d=9), k=1 + seed % 3)
    best = optimum(problem.rows, problem.weights, problem.k)
    for origin in (problem.rows[0], np.zeros(9)):
        assert check(problem, "spectral", {"origin": origin}) <= best


@pytest.mark.parametrize("seed", range(12))
def test_reductions_carry_back_no_more_than_the_optimum(seed, optimum):
    rng = np.random.default_rng(seed)
    X, weights = rng.random((7, 3)) + 1e7 * (seed % 2), rng.uniform(0.1, 2, 7)
    problem = Problem(X, weights, 2, Threads(1))
    flat = replace(problem, rows=X[:, : 1 + seed % 2])
    step = 0.16 if seed % 2 == 0 else 0.55
    for whole, (reduced, carry_back) in [
        (problem, project(problem, 3 * rng.normal(size=(3, 2)))),
        (flat, spread(flat, step, light=seed // 2 % 2)),
    ]:
        bound = carry_back(float(optimum(reduced.rows, reduced.weights, 2)))
        assert bound <= optimum(whole.rows, weights, 2)


@pytest.mark.parametrize("light", [0, 3, 1e9])
def test_spreading_takes_back_exactly_the_variance_it_adds(light):
    X = np.random.default_rng(0).normal(size=(500, 3))
    grid, carry_back = spread(Problem(X, np.ones(500), 1, Threads(1)), 0.3, light)
    offsets = grid.rows - np.average(grid.rows, axis=0, weights=grid.weights)
    variance = 500 * X.var(axis=0).sum()
    assert variance * (1 - 1e-9) < carry_back(grid.weights @ (offsets**2).sum(axis=1)) < variance


def test_narrow_weights_are_checked_in_float64():
    weights = Posed(np.eye(3), np.ones(3, np.float16), 2, Threads(1)).problem.weights
    assert weights.dtype == np.float64


def test_a_short_deadline_improves_the_incumbent_on_a_sample(monkeypatch):
    def spy(shard, *arguments):
        sizes.append(shard.count)
        return solve(shard, *arguments)

    sizes = []
    monkeypatch.setattr("suremeans.certificates.incumbent.solve", spy)
    X = np.random.default_rng(0).random((50_000, 2))
    problem = Posed(X, None, 4, Threads(1)).problem
    incumbent = improve(problem, incumbent_of(problem, X[:4] + 9), Deadline.after(0.01))
    assert 40 <= sizes[0] < 10_000
    assert incumbent.cost < len(X) * X.var(axis=0).sum()


def test_a_wrong_eigensolver_cannot_raise_the_bound(monkeypatch):
    matrix = np.random.default_rng(0).normal(size=(30, 30))
    matrix += matrix.T
    values, vectors = np.linalg.eigh(matrix)
    assert values[:4].sum() - 1e-9 < least_trace(matrix, 4, 0.0) < values[:4].sum()
    monkeypatch.setattr(np.linalg, "eigh", lambda _: (values * 0.9, vectors))
    assert least_trace(matrix, 4, 0.0) < values[:4].sum()


def test_parts_share_far_rows_and_never_overspend_a_weight():
    X = np.random.default_rng(0).normal(size=(400, 8))
    X[0] += 1000
    problem = Posed(X, None, 3, Threads(2)).problem
    incumbent = improve(problem, incumbent_of(problem, X[:3]), Deadline.after(9))
    small = replace(SEMIDEFINITE, working_bytes=50_000)
    proof = Divider(problem, incumbent, np.eye(8)).prove(small, Deadline.after(2))
    assert proof.multipliers["copies"][0] == len(proof.multipliers["member_ends"]) > 2
    assert 0.8 * incumbent.cost < check(problem, "semidefinite", proof.multipliers) < incumbent.cost
    with pytest.raises(ValueError, match="counted too often"):
        check(problem, "semidefinite", {**proof.multipliers, "copies": np.ones(400, int)})
