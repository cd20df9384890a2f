"""The job behind `fit_table` and `suremeans fit`: handle the columns, choose k, fit, and align.

It is the same for rows in memory and in files. For those, whatever has a line for each row may be
`Mapped`, so it is only ever read a run at a time.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from suremeans.algorithms.ending import Solution
from suremeans.algorithms.k_sweep import DEFAULT_KS, Choice, checked_ks, sweep
from suremeans.algorithms.settings import Settings
from suremeans.algorithms.solve import solve
from suremeans.api import clusters
from suremeans.api.alignment import align
from suremeans.api.certificate import Certificate
from suremeans.api.display import reporting
from suremeans.api.means import observed_means, tallied_means
from suremeans.api.model import Model, Reach
from suremeans.backends.memory import NO_LIMIT
from suremeans.inputs.data import array_sample, seen_through
from suremeans.inputs.devices import gpu_named, require_gpu
from suremeans.inputs.entry import Opened, Resources, load_matrix, open_points
from suremeans.inputs.opening import of_arrays
from suremeans.inputs.sources import Sources
from suremeans.inputs.tables.baseline import Baseline, input_width, sampled_rows
from suremeans.inputs.tables.columns import Column
from suremeans.inputs.tables.features import (
    Category,
    Encoded,
    Feature,
    Number,
    Vector,
    scaled,
    unscaled,
)
from suremeans.inputs.tables.learning import ColumnOptions, Learnt, learn
from suremeans.inputs.tables.runs import TableRuns
from suremeans.inputs.tables.statistics import Statistics
from suremeans.progress import Listener
from suremeans.util.errors import SIZES_ON_GPU
from suremeans.util.files import AnyPath
from suremeans.util.tensors import on_host
from suremeans.util.text import counted, rounded
from suremeans.util.types import Floats, Integers, Labels

MOST_CENTER_VALUES = 2**28


@dataclass(frozen=True, eq=False)
class Segmentation:
    """What `fit_table` found.

    Attributes
    ----------
    model : Model
        Labels new rows, and can be saved.
    labels, distances : ndarray of shape (n_rows,)
        Each row's cluster, and its distance from that cluster's centre after scaling.
    cost : float
        The weighted sum of the squared distances, or of the cosine distances.
    centers : list
        The means of each cluster's rows, in the original units, as `--json` gives them.
    handling : dict
        For each column, in words, what was done with it.
    choice : Choice or None
        The evidence for k, if several were tried.
    notes, warnings : tuple of str
        Choices to check, and doubts about the result.
    certificate : Certificate or None
        With `certify`, how far the cost can be from the least possible.
    """

    __module__ = "suremeans"  # the path that pickles name

    model: Model
    labels: Labels
    distances: Floats
    cost: float
    handling: dict[str, str]
    choice: Choice | None
    warnings: tuple[str, ...]
    certificate: Certificate | None
    encoded: Encoded
    weights: Any
    table: TableRuns | None
    sizes: Integers
    masses: Floats  # the weight of each cluster
    means: Floats = field(repr=False)  # see `observed_means`
    notes: tuple[str, ...] = ()

    @property
    def centers(self) -> list[Any]:
        """For each cluster, a dict of the columns' means, or a list for an array.

        Filled cells do not count. A mean of no cells is None. A category has its levels' shares.
        """
        features, means = self.model.features, self.means[:-1]
        if features[0].name is None and self.model.metric == "cosine":
            means = unscaled(features[0], self.model.cluster_centers_)
        lines = np.where(np.isnan(means), None, means).tolist()  # type: ignore[call-overload]
        return lines if features[0].name is None else [_named(features, line) for line in lines]

    def save(self, path: AnyPath) -> None:
        """Write the model's file.

        Parameters
        ----------
        path : str or path-like
        """
        self.model.save(path)

    def __getstate__(self) -> dict[str, Any]:
        """The rows that were clustered are left out."""
        return vars(self) | {"encoded": None, "table": None, "weights": None}


def _named(features: Sequence[Feature], line: list[float | None]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    values = iter(line)
    for feature in features:
        own: Any = list(itertools.islice(values, feature.width))
        if isinstance(feature, Number) or own[0] is None:
            own = own[0]
        elif isinstance(feature, Category):
            own = dict(zip(feature.levels, own, strict=True))
        named[str(feature.name)] = own
    return named


@dataclass(frozen=True)
class Job:
    """The options of `fit_table`, checked against each other. `settings` lack k and the type."""

    k: int | Iterable[int] | None
    columns: ColumnOptions
    settings: Settings
    metric: str
    align_to: Model | None
    seed: int
    certify: bool

    def __post_init__(self) -> None:
        if self.certify and (self.metric != "euclidean" or self.settings.limits_sizes):
            raise ValueError("A certificate is only for the Euclidean metric without size limits.")
        if self.settings.limits_sizes and isinstance(self._wanted, Iterable):
            raise ValueError("Size limits need one k, not a range to choose from. Give k (-k).")

    def require_suited(self, resources: Resources) -> None:
        """To a GPU, if there is one. It is best known before any file is read."""
        if not (gpu := gpu_named(resources.device)):
            return
        if self.certify:
            raise ValueError('Certificates are proved only on the CPU. Use device="cpu".')
        if self.settings.limits_sizes:
            raise ValueError(SIZES_ON_GPU)
        if not resources.on_dask:
            require_gpu(gpu)

    @property
    def needs_all_rows(self) -> bool:
        return self.certify or self.settings.limits_sizes

    @property
    def _wanted(self) -> int | Iterable[int]:
        if self.k is not None:
            return self.k
        return self.align_to.n_clusters if self.align_to else DEFAULT_KS

    def candidates(self, n: int, d: int) -> list[int]:
        """The values of k to try. A range stops at the number of rows."""
        ks = checked_ks(self._wanted if isinstance(self._wanted, Iterable) else [self._wanted], n)
        if ks[-1] * d > MOST_CENTER_VALUES:
            raise ValueError(
                f"{ks[-1]:,} centres of {d:,} values are over the limit of {MOST_CENTER_VALUES:,}."
            )
        return ks


def segment(
    data: TableRuns | Sources, job: Job, resources: Resources, callback: Listener | None
) -> Segmentation:
    old, threads = job.align_to, resources.threads
    old_rows = seen_through(data, old.features, old.missing).rows if old else None
    table = None if isinstance(data, Sources) else data
    rows, learnt = _encoded(data, job.columns, shared=resources.on_dask)
    encoded, weights, notes = learnt.encoded, learnt.weights, learnt.notes
    opened, found, choice = _fit(rows, weights, job, resources, callback)

    if job.settings.limits_sizes:
        notes += (_size_note(job.settings, found, opened.loss_unit),)

    points, centers = found.points, found.centers
    numbers: Integers = np.arange(len(centers))
    if old and old_rows is not None:
        places = on_host(points.nearest(centers).labels)
        aligned = align(old, old_rows, places, len(centers), weights, resources)
        centers = points.renumber(centers, aligned.numbers.argsort())
        numbers, notes = np.sort(aligned.numbers), notes + aligned.notes
    # Rows on a GPU stay there, and only their sums come to the host.
    means = tallied_means(points, centers) if rows.tensors and opened.points.is_on_device else None
    labels, distances, cost = clusters.labelled(points, centers, numbers)
    cost, weight_unit = cost * opened.loss_unit, opened.weight_unit
    del opened, found, points  # to make room for what follows
    if choice:
        choice = replace(choice, costs=choice.costs * weight_unit, centers=centers, labels=labels)

    reach, missing = Reach.of(distances, weights), tuple(job.columns.missing)
    history = _baseline(data, learnt), old.unused_number if old else 0
    model = Model(centers, encoded.features, numbers, reach, missing, job.metric, *history)
    sizes, masses = (clusters.cluster_sizes(labels, numbers, w) for w in (None, weights))
    if means is None:
        means = observed_means(rows, learnt.columns, labels, numbers, weights, threads)
    warnings, certificate = encoded.warnings, None
    if not (masses.all() or job.settings.limits_sizes):
        distinct = counted(int(np.count_nonzero(masses)), "distinct row")
        warnings += (f"There are only {distinct}, so some clusters are empty.",)
    if job.certify:
        from suremeans.api.certify import certify  # slow to import

        certificate = certify(rows, centers, sample_weight=weights, n_threads=threads.count)
    notes = (*(table.sample.notes if table else ()), *notes)
    public = model, labels, distances, cost, learnt.handling, choice, warnings, certificate
    return Segmentation(*public, encoded, weights, table, sizes, masses, means, notes)


def _encoded(
    data: TableRuns | Sources, options: ColumnOptions, *, shared: bool
) -> tuple[Sources, Learnt]:
    """The rows to cluster, and how they were made. An array counts as one column of lists."""
    if isinstance(data, Sources):
        rows, whole = _scaled(data, options)
        column = Column(whole, data, np.broadcast_to(False, len(data)))
        return rows, Learnt(Encoded(rows, (whole,)), None, {}, [column])
    learnt = learn(data, options, shared=shared)
    return of_arrays({data.sample.parts[0].name: learnt.encoded.X}, data.memory_limit), learnt


def _fit(
    rows: Sources, weights: Any, job: Job, resources: Resources, callback: Listener | None
) -> tuple[Opened[Any], Solution, Choice | None]:
    n, d = rows.shape
    ks = job.candidates(n if weights is None else Statistics(weights, weights).count, d)
    if resources.checkpoint:
        resources.checkpoint.require_same({"k": ks})
    settings, rng = replace(job.settings, k=ks[0]), np.random.RandomState(job.seed)
    planned = replace(settings, effort=1) if ks[1:] else settings  # a sweep is of level 1
    opened = open_points(rows, weights, job.metric, resources, ks[-1], planned)
    settings = replace(settings, dtype=opened.dtype)
    with reporting(0, callback, opened.loss_unit) as listener:
        if ks[1:]:
            return opened, *sweep(opened.points, ks, settings, rng, listener)
        return opened, solve(opened.points, settings, rng, listener), None


def _size_note(settings: Settings, found: Solution, unit: float) -> str:
    limits = {"at least": settings.size_min, "at most": settings.size_max}
    sizes = " and ".join(f"{side} {size:,}" for side, size in limits.items() if size is not None)
    if found.free_cost is None:
        return f"Each cluster has {sizes} rows. The fit met that anyway, so it cost nothing."
    cost, free = (rounded(value * unit) for value in (found.cost, found.free_cost))
    return f"Each cluster has {sizes} rows, so the cost is {cost}, against {free} without limits."


def _baseline(data: TableRuns | Sources, learnt: Learnt) -> Baseline | None:
    if isinstance(data, Sources):
        return Baseline.of(values) if len(values := array_sample(data)) else None
    ids = sampled_rows(data.shape[0], input_width(learnt.encoded.features), data.memory_limit)
    if learnt.weights is not None:
        ids = ids[learnt.weights[ids] > 0]
    return Baseline.of(np.hstack([c.observed(ids) for c in learnt.columns])) if len(ids) else None


def _scaled(rows: Sources, options: ColumnOptions) -> tuple[Sources, Vector]:
    """Of the options for columns, an array takes only the scale."""
    for option, value in vars(options).items():
        if value and option != "scale":
            raise ValueError(
                f"--{option.replace('_', '-')} is for tables; an array's columns have no names."
            )
    whole = Vector(None, rows.shape[1])
    if options.scale in (None, "none"):
        return rows, whole
    if rows.is_sparse:
        raise ValueError("--scale would make a sparse matrix dense. Scale it beforehand.")
    collections.deque(rows.runs(), 0)  # names the place of any NaN, which would spoil its column
    values = load_matrix(rows, Resources()) if rows.memory_limit == NO_LIMIT else rows
    whole = whole.scaled_to(Statistics(values), options.scale)
    return rows.converted(partial(scaled, whole), whole.width), whole
