"""`fit_many` on a GPU. Problems of one shape and type form a stack, which shares its launches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from suremeans.algorithms.settings import Settings
from suremeans.algorithms.solve import solve_together
from suremeans.api.base import as_loss
from suremeans.api.problem import Fit, Problem, generator, naming
from suremeans.backends.cpu.build import METRICS
from suremeans.inputs import on_gpu
from suremeans.inputs.checks import as_centers, unit_of
from suremeans.inputs.devices import Place
from suremeans.inputs.matrices import as_matrix, center_type
from suremeans.util.errors import INPUT_NAME, SPARSE_ON_GPU
from suremeans.util.extras import needing_extras
from suremeans.util.tensors import gpu_of, is_foreign, on_host
from suremeans.util.threads import Threads

with needing_extras():
    from suremeans.backends.gpu import transfer
    from suremeans.backends.gpu.build import stack_of
    from suremeans.backends.gpu.device import free_bytes, naming_shortage, needed_bytes, open_device

_USUAL_LEVEL = 3


class _Posed(NamedTuple):
    """One checked problem."""

    number: int
    X: Any  # a tensor or a NumPy array, perhaps of no rows
    weights: Any  # as the caller gave them
    settings: Settings
    rng: np.random.RandomState


class StackFitter:
    """`settings` lack the start and the type of the centres, which each problem has for itself."""

    def __init__(self, place: Place, settings: Settings, metric: str, threads: Threads) -> None:
        self._device, self._is_on_gpu = open_device(str(place.gpu)), bool(gpu_of(place.model))
        self._settings, self._metric, self._threads = settings, metric, threads

    @naming_shortage()
    def fit_all(
        self, problems: Any, weights: Sequence[Any], starts: Sequence[Any], seeds: Sequence[Any]
    ) -> list[Fit]:
        """Labels are tensors on the device if the problems were on a GPU."""
        whole = on_gpu.as_numbers(problems) if is_foreign(problems) else None
        given = zip(problems if whole is None else whole, weights, starts, seeds, strict=True)
        posed = [self._posed(number, *problem) for number, problem in enumerate(given)]
        if whole is not None and self._is_on_gpu:
            rows = transfer.moved(whole, self._device, transfer.row_type(whole.dtype))
            return self._fit(rows, posed)
        fits: dict[int, Fit] = {}
        for group in self._groups(posed):
            numbers = [problem.number for problem in group]
            fits.update(zip(numbers, self._fit(self._joined(group), group), strict=True))
        return [fits[number] for number in range(len(posed))]

    def _posed(self, number: int, X: Any, weights: Any, start: Any, seed: int) -> _Posed:
        with naming(number):
            if is_foreign(X):
                X = on_gpu.as_tensor_matrix(X, may_be_empty=True)
                dtype = center_type(on_gpu.host_type(X))
            else:
                X, weights, _ = Problem.checked(X, on_host(weights), self._metric, self._threads)
                if sparse.issparse(X):
                    raise ValueError(SPARSE_ON_GPU)
                dtype = center_type(X.dtype)
                if not X.shape[1]:
                    as_matrix(X)  # which has the message
            settings = self._settings
            if not isinstance(start, str):
                start = as_centers(start, settings.k, X.shape[1], dtype).copy
        effort = _USUAL_LEVEL if settings.effort == "auto" and isinstance(start, str) else None
        settings = replace(settings, init=start, dtype=dtype, effort=effort or settings.effort)
        return _Posed(number, X, weights, settings, generator(seed))

    def _groups(self, posed: list[_Posed]) -> Iterator[list[_Posed]]:
        """Problems of one shape and type, and as many of them as the device has room for."""
        alike: dict[Any, list[_Posed]] = {}
        for problem in posed:
            alike.setdefault((tuple(problem.X.shape), problem.X.dtype), []).append(problem)
        for ((n, d), dtype), group in alike.items():
            size, free, k = len(group), free_bytes(self._device), self._settings.k
            each = n * d * transfer.row_type(dtype).itemsize
            while size > 1 and size * each + needed_bytes(size * max(n, k), d, size * k) > free:
                size = math.ceil(size / 2)
            yield from (group[start : start + size] for start in range(0, len(group), size))

    def _joined(self, group: list[_Posed]) -> Any:
        matrices = [problem.X for problem in group]
        shape, dtype = (len(group), *matrices[0].shape), transfer.row_type(matrices[0].dtype)
        return transfer.joined(matrices, shape, dtype, self._device, self._threads)

    def _fit(self, X: Any, group: list[_Posed]) -> list[Fit]:
        """X has the rows of the group, on the device."""
        count, n, d = X.shape
        if n:
            weights, units = self._weights(group, n)
        else:  # a row of no weight stands in
            X = X.new_full((count, 1, d), METRICS[self._metric].is_spherical)
            weights, units = transfer.weights_on(np.zeros((count, 1)), self._device), [0.0] * count
        names = [f"Problem {problem.number}: {INPUT_NAME}" for problem in group]
        stack = self._stack(X, weights, names)
        settings, rngs = [p.settings for p in group], [p.rng for p in group]
        solutions = solve_together(self._substitute(stack, X, weights, names), settings, rngs)
        labels = stack.labels([found.centers for found in solutions])[:, :n]
        labels = labels if self._is_on_gpu else on_host(labels)

        fits = []
        for problem, rows, found, own, unit in zip(
            group, stack.problems, solutions, labels, units, strict=True
        ):
            cost, n_filled = found.cost, int(np.count_nonzero(found.descent.weights))
            if not rows.count:  # the solution is that of a substitute
                cost, n_filled = unit and rows.cost(found.centers), 0
            with naming(problem.number):
                cost = as_loss(cost, unit * rows.metric.loss_unit)
            fits.append(Fit(found.centers, own, cost, found.descent.n_iter, n_filled))
        return fits

    def _weights(self, group: list[_Posed], n: int) -> tuple[Any, list[float]]:
        """A line for each problem, or None; and their units, which are zero for no weight."""
        if all(problem.weights is None for problem in group):
            return None, [1.0] * len(group)
        lines, units = [], []
        for number, _, given, *_ in group:
            with naming(number):
                lines.append(on_gpu.weight_line(1 if given is None else given, n, self._device))
        weights = transfer.stacked(lines)
        for problem, line, extremes in zip(group, weights, transfer.ranges(weights), strict=True):
            with naming(problem.number):
                heaviest = on_gpu.heaviest_of(line, extremes)
            units.append(unit := heaviest and unit_of(heaviest))
            if unit not in (0, 1):
                line.copy_(transfer.in_unit(line, unit))
        return weights, units

    def _stack(self, X: Any, weights: Any, names: list[str]) -> Any:
        """The rows are followed by weightless copies if it takes those to make k."""
        if (n := X.shape[1]) < (k := self._settings.k):
            padded = transfer.weights_on(np.zeros((len(X), k)), self._device)
            padded[:, :n] = 1 if weights is None else weights
            X, weights = X.repeat(1, math.ceil(k / n), 1)[:, :k].contiguous(), padded
        return stack_of(X, weights, self._metric, self._threads, names)

    def _substitute(self, stack: Any, X: Any, weights: Any, names: list[str]) -> Any:
        """Where no row counts: the rows at equal weights, or else the diagonal, under cosine."""
        if weights is not None and (idle := _idle(stack)):
            weights = weights.clone()
            weights[idle] = 1
            stack = self._stack(X, weights, names)
        if idle := _idle(stack):
            X = X.clone()
            X[idle] = 1
            stack = self._stack(X, weights, names)
        return stack


def _idle(stack: Any) -> list[int]:
    return [at for at, rows in enumerate(stack.problems) if not rows.count]
