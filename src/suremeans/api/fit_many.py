"""Many independent fits in one call, side by side on the threads or on a GPU."""

import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from suremeans.algorithms.settings import Effort, Settings
from suremeans.algorithms.solve import solve
from suremeans.api.base import as_loss
from suremeans.api.problem import Fit, Problem, generator, naming
from suremeans.api.starts import as_start
from suremeans.backends.protocol import Resident
from suremeans.inputs import checks
from suremeans.inputs.devices import Place, copied_to_host
from suremeans.inputs.options import check_options
from suremeans.util.tensors import is_foreign, on_host
from suremeans.util.threads import Span, Threads, spans
from suremeans.util.types import Floats, Integers, Labels

_FEW_ROWS = 500
_LEAST_FOR_A_THREAD = 1e7  # work, below which a fit is mostly Python and threads only queue


@dataclass(frozen=True, eq=False)
class Fits:
    """The results of `fit_many`. Entry i of each field belongs to problem i.

    `centers` and `labels` are stacked arrays if the problems were one array, and otherwise lists.
    """

    __module__ = "suremeans"  # the path that pickles name

    centers: Floats | list[Floats]
    labels: Labels | list[Labels]
    costs: Floats  # as `KMeans.inertia_`
    n_iter: Integers


def fit_many(
    problems: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Any = "k-means++",
    effort: Effort = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    random_state: int | np.random.RandomState | None = None,
    n_threads: int | None = None,
    device: Any = None,
) -> Fits:
    """Cluster each of many matrices on its own, as for the codebooks of a product quantiser.

    A seed gives the same bits on any number of threads, and no problem's result depends on
    another's rows. A problem with too few rows gets a centre on each, and repeated centres beyond
    those. One whose weights are all zero is clustered as if they were equal, and costs zero. Either
    gives a `ConvergenceWarning`.

    Parameters
    ----------
    problems : array of shape (n_problems, n_samples, n_features), or a sequence of matrices
        The array may have any strides, and is not copied as a whole. A matrix is anything that
        `KMeans.fit` takes, and is loaded whole. They may differ in shape.
    n_clusters, max_iter, tol, metric, random_state, n_threads, device
        As for `KMeans`. On a GPU, problems of one shape and type share their launches.
    sample_weight : sequence or None, default=None
        For each problem, the weights of its rows or None.
    init : str or sequence, default="k-means++"
        The name of a seeding, or for each problem its starting centres. There is one run.
    effort : "auto", "textbook" or int from 1 to 9, default="auto"
        "auto" does less than in `KMeans`, where it is 4: see docs/faiss.md. On a GPU it is 3.

    Returns
    -------
    Fits
        With fields `centers`, `labels`, `costs` and `n_iter`.

    Examples
    --------
    >>> from suremeans import fit_many
    >>> fits = fit_many([[[0], [2], [9]], [[1, 1], [1, 1], [5, 5]]], 2, random_state=0)
    >>> [centers.tolist() for centers in fits.centers], fits.costs.tolist()
    ([[[1.0], [9.0]], [[1.0, 1.0], [5.0, 5.0]]], [2.0, 0.0])
    """
    check_options("fit_many", locals())
    count, k, threads = _count(problems), int(n_clusters), Threads(n_threads)
    weights = _one_each("sample_weight", sample_weight, count)
    starts = _one_each("init", on_host(init), count)
    place, is_array = Place.of(problems, device), not isinstance(problems, Sequence)
    seeds = check_random_state(random_state).randint(2**32, size=count, dtype=np.uint32)
    settings = Settings(k, max_iter=max_iter, tol=tol, effort=effort)
    if place.gpu:
        from suremeans.api.stacks import StackFitter

        fits = StackFitter(place, settings, metric, threads).fit_all(
            problems, weights, starts, seeds
        )
    else:
        problems = copied_to_host(problems) if is_array or place.model is not None else problems
        fits = _fit_on_cpu(problems, weights, starts, seeds, settings, metric, threads)
    _warn_of_empty_clusters(fits, k)
    centers, labels = [fit.centers for fit in fits], [fit.labels for fit in fits]
    return Fits(
        _stacked(centers, threads) if is_array else centers,
        place.restored(_stacked(labels, threads)) if is_array else [*map(place.restored, labels)],
        np.array([fit.cost for fit in fits]),
        np.array([fit.n_iter for fit in fits]),
    )


def _fit_on_cpu(
    problems: Any,
    weights: Sequence[Any],
    starts: Sequence[Any],
    seeds: Any,
    settings: Settings,
    metric: str,
    threads: Threads,
) -> list[Fit]:
    k, effort, posed = settings.k, settings.effort, []
    for number, X in enumerate(problems):  # all are checked first, so that a fault wastes no fits
        with naming(number):
            posed.append(problem := Problem.checked(X, on_host(weights[number]), metric, threads))
            if not isinstance(starts[number], str):
                checks.as_centers(starts[number], k, problem.X.shape[1], np.float64)

    def fit(number: int, threads: Threads) -> Fit:
        problem, start, rng = posed[number], starts[number], generator(seeds[number])
        with naming(number):
            is_weightless = not problem.counts(threads)
            opened = (problem.substitute(threads) if is_weightless else problem).opened(k, threads)
            rows, start = opened.points, as_start(start, k, problem.X, opened, rng)
            level = _usual_level(rows) if effort == "auto" and isinstance(start, str) else effort
            found = solve(
                rows, replace(settings, init=start, dtype=opened.dtype, effort=level), rng
            )
            if is_weightless:
                labels, cost = problem.measured(found.centers, threads)
            else:
                labels = rows.labels(found.centers)[: problem.X.shape[0]]
                cost = as_loss(found.cost, opened.loss_unit)
        n_filled = 0 if is_weightless else int(np.count_nonzero(found.descent.weights))
        return Fit(found.centers, labels, cost, found.descent.n_iter, n_filled)

    return _run_all(fit, [k * (X.size + 8 * X.shape[0]) for X, *_ in posed], threads)


def _stacked(arrays: list[Any], threads: Threads) -> Any:
    """On the threads, since beside fits on a GPU a copy of the centres takes long."""
    if not isinstance(first := arrays[0], np.ndarray):
        from suremeans.backends.gpu.transfer import stacked

        return stacked(arrays)
    whole = np.empty((len(arrays), *first.shape), first.dtype)
    threads.map(
        lambda start, stop: np.stack(arrays[start:stop], out=whole[start:stop]),
        spans(len(arrays), 0.2 * first.nbytes),
    )
    return whole


def _count(problems: Any) -> int:
    is_array = isinstance(problems, np.ndarray) or is_foreign(problems)
    if not (problems.ndim == 3 if is_array else isinstance(problems, Sequence)):
        found = type(problems).__name__
        found = f"an array of shape {tuple(problems.shape)}" if is_array else found
        raise ValueError(
            "problems must be an array of shape (n_problems, n_samples, n_features) or a list of "
            f"matrices, not {found}."
        )
    if len(problems) == 0:
        raise ValueError("problems is empty.")
    return len(problems)


def _one_each(name: str, given: Any, count: int) -> Any:
    if given is None or isinstance(given, str):
        return [given] * count
    if not hasattr(given, "__len__") or len(given) != count:
        raise ValueError(f"{name} must have one entry for each of the {count} problems.")
    if any(np.isscalar(entry) for entry in given):
        raise ValueError(f"{name} must have an array for each problem, not a single value.")
    return list(given)


def _usual_level(rows: Resident) -> int:
    """Many fits add up, so "auto" leaves out the work that one fit would never notice."""
    return 2 if rows.count < _FEW_ROWS else 3


class _Share(Threads):
    """One problem's threads. They refuse more work once the caller has left, as on Ctrl-C."""

    def __init__(self, limit: int, abandoned: threading.Event) -> None:
        super().__init__(limit)
        self._abandoned = abandoned

    def map[Result](
        self, task: Callable[[int, int], Result], parts: Sequence[Span]
    ) -> list[Result]:
        def unless_abandoned(start: int, stop: int) -> Result:
            if self._abandoned.is_set():
                raise InterruptedError
            return task(start, stop)

        return super().map(unless_abandoned, parts)


def _run_all(fit: Callable[[int, Threads], Fit], work: list[float], threads: Threads) -> list[Fit]:
    """Fits that are tiny, or larger than all others together, take turns. The rest run at once."""
    half = sum(work) / 2
    together = [at for at, size in enumerate(work) if _LEAST_FOR_A_THREAD <= size <= half]
    fits = _side_by_side(fit, together, threads) if together else {}
    return [fits[at] if at in fits else fit(at, threads) for at in range(len(work))]


def _side_by_side(
    fit: Callable[[int, Threads], Fit], numbers: list[int], threads: Threads
) -> dict[int, Fit]:
    fits, abandoned = {}, threading.Event()
    # There is a place for each thread, so that the pool has enough. Spare ones go round the fits.
    places = range(max(len(numbers), threads.count))

    def task(place: int) -> None:
        if place < len(numbers):
            share = _Share(len(places[place :: len(numbers)]), abandoned)
            fits[numbers[place]] = fit(numbers[place], share)

    try:
        threads.each(task, places)
    finally:
        abandoned.set()
    return fits


def _warn_of_empty_clusters(fits: list[Fit], k: int) -> None:
    faults = {
        f"fewer than {k} distinct clusters, for lack of distinct rows that count": range(1, k),
        "no row that counts, so their rows were clustered as if of equal weight": range(1),
    }
    for fault, counts in faults.items():
        if numbers := [number for number, fit in enumerate(fits) if fit.n_filled in counts]:
            warnings.warn(
                f"{len(numbers)} of {len(fits)} problems have {fault}. The first is problem "
                f"{numbers[0]}.",
                ConvergenceWarning,
                stacklevel=3,
            )
