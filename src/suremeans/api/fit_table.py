"""A whole job on a table or an array: handle the columns, choose k, fit, and align."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from suremeans.algorithms.k_sweep import Choice, check_search, checked_ks, sweep
from suremeans.algorithms.solve import Effort, Settings, solve
from suremeans.api.model import Model, Reach
from suremeans.backends.cpu.rows import narrowest_float, numbered
from suremeans.backends.cpu.shard import Shard
from suremeans.inputs.matrices import (
    as_matrix,
    as_shard,
    center_type,
    dense,
    is_table,
    membership,
    require_loaded,
)
from suremeans.inputs.tables.features import SCALES, Encoded, Vector, scaled
from suremeans.inputs.tables.statistics import Statistics, slices
from suremeans.progress import Listener
from suremeans.util.extras import needing_extras
from suremeans.util.files import AnyPath
from suremeans.util.text import counted
from suremeans.util.types import Floats, Integers, Labels

with needing_extras():
    from suremeans.inputs.tables import columns
    from suremeans.inputs.tables.columns import ColumnOptions
    from suremeans.inputs.tables.table import Table, from_frame

if TYPE_CHECKING:
    from suremeans.certificates.certificate import Certificate

DEFAULT_KS = range(2, 11)
MOST_CENTER_VALUES = 2**28
MOST_SHOWN, EXAMPLES = 100, 3  # clusters whose typical and outlying rows are shown, and how many


class Excerpt(NamedTuple):
    """Says that a segmentation holds only some of the rows."""

    ids: Integers  # their numbers among all the rows
    drawn: Integers  # the places of those that are here by chance, not as examples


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
    handling : dict
        For each column, in words, what was done with it.
    choice : Choice or None
        The evidence for k, if several were tried.
    warnings : tuple of str
    certificate : Certificate or None
        With `certify`, how far the cost can be from the least possible.
    """

    model: Model
    labels: Labels
    distances: Floats
    cost: float
    handling: dict[str, str]
    choice: Choice | None
    warnings: tuple[str, ...]
    encoded: Encoded
    weights: Floats | None
    table: Table | None
    id: tuple[str, ...]
    sizes: Integers
    masses: Floats  # the weight of each cluster
    shown_centers: Floats
    certificate: Certificate | None = None
    excerpt: Excerpt | None = None

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def save(self, path: AnyPath) -> None:
        """Write the model's file."""
        self.model.save(path)


@dataclass(frozen=True)
class Job:
    """The options of `fit_table`, checked against each other."""

    k: int | Iterable[int] | None
    choices: columns.ColumnOptions
    metric: str = "euclidean"
    size_min: int | None = None
    size_max: int | None = None
    align_to: Model | None = None
    seed: int = 0
    effort: Effort = "auto"
    time_limit: float | None = None
    certify: bool = False
    listener: Listener | None = None

    def __post_init__(self) -> None:
        check_search(self.metric, self.effort, self.time_limit)
        if self.choices.scale not in (None, *SCALES):
            raise ValueError(
                f"scale must be one of {', '.join(SCALES)}, not {self.choices.scale!r}."
            )
        for name, size, least in ("size_min", self.size_min, 0), ("size_max", self.size_max, 1):
            if size is not None and operator.index(size) < least:
                raise ValueError(f"{name} must be at least {least}, not {size}.")
        if self.certify and (self.metric != "euclidean" or self.limits_sizes):
            raise ValueError(
                "--certify proves a bound for the Euclidean metric without size limits only."
            )
        if self.limits_sizes and isinstance(self._wanted, Iterable):
            raise ValueError("Size limits need one k, not a range to choose from. Give -k.")

    @property
    def limits_sizes(self) -> bool:
        return bool(self.size_min or self.size_max)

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

    def settings(self, k: int, stored: np.dtype[Any]) -> Settings:
        return Settings(
            k,
            "k-means++",
            center_type(stored),
            effort=self.effort,
            time_limit=self.time_limit,
            size_min=self.size_min,
            size_max=self.size_max,
        )

    def doubts(self, masses: Floats) -> list[str]:
        """Warnings about clusters of these weights."""
        if masses.all() or self.limits_sizes:
            return []
        found = counted(int(np.count_nonzero(masses)), "distinct row")
        return [f"There are only {found}, so some clusters are empty."]

    def model(self, centers: Floats, encoded: Encoded, numbers: Integers, reach: Reach) -> Model:
        missing = tuple(self.choices.missing)
        return Model(centers, encoded.features, numbers, reach, missing, self.metric)


def fit_table(
    data: Any,
    k: int | Iterable[int] | None = None,
    *,
    columns: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    id: str | Sequence[str] = (),
    weight: str | None = None,
    scale: str | None = None,
    missing: str | Sequence[str] = (),
    metric: str = "euclidean",
    size_min: int | None = None,
    size_max: int | None = None,
    align_to: Model | None = None,
    seed: int = 0,
    effort: Effort = "auto",
    time_limit: float | None = None,
    certify: bool = False,
    callback: Listener | None = None,
) -> Segmentation:
    """Cluster a pandas or polars data frame exactly as `suremeans fit` clusters a file.

    Each keyword is the command's option of that name. `k` is a number, or several to choose
    from; by default 2 to 10, or the k of `align_to`. Arrays and sparse matrices work too.
    """
    require_loaded(data)
    lists = {
        "columns": columns,
        "ignore": ignore,
        "categorical": categorical,
        "id": id,
        "missing": missing,
    }
    names = {option: [x] if isinstance(x, str) else list(x) for option, x in lists.items()}
    choices = ColumnOptions(weight=weight, scale=scale, **names)
    search = seed, effort, time_limit, certify, callback
    return fit_whole(data, Job(k, choices, metric, size_min, size_max, align_to, *search))


def fit_whole(data: Any, job: Job) -> Segmentation:
    handling: dict[str, str] = {}
    table = from_frame(data) if is_table(data) else None
    if table is None:
        encoded, weights = _from_array(as_matrix(data), job.choices), None
    else:
        encoded, weights, handling = columns.learn(table, job.choices)
    old_rows = job.align_to.encode(table or data).X if job.align_to else None

    X, rng = encoded.X, np.random.RandomState(job.seed)
    shard = as_shard(X, weights, metric=job.metric, reused=True)
    ks = job.candidates(shard.count, X.shape[1])
    centers, places, choice = find_centers(
        shard, ks, job.settings(ks[0], X.dtype), rng, job.listener
    )

    numbers: Integers = np.arange(len(centers))
    if job.align_to:
        numbers = old_numbers(job.align_to, cluster_means([old_rows], places, numbers, weights))
        order = numbers.argsort()
        centers, numbers = centers[order], numbers[order]
        # A tie goes to the lower number, as it will in `predict`.
        places = (
            order.argsort().astype(np.int32)[places] if job.limits_sizes else shard.labels(centers)
        )
    squared, cost = shard.measure(centers, places)
    labels, distances = numbers.astype(np.int32)[places], shard.metric.distances(squared)
    model = job.model(centers, encoded, numbers, Reach.of(distances, weights))
    masses = tally(labels, numbers, weights)
    return Segmentation(
        model,
        labels,
        distances,
        cost * shard.metric.loss_unit,
        handling,
        choice,
        (*encoded.warnings, *job.doubts(masses)),
        encoded,
        weights,
        table,
        tuple(table.find(job.choices.id)) if table else (),
        tally(labels, numbers),
        masses,
        shown_centers(model, (X[run] for run in slices(X.shape[0], 8)), labels, weights),
        _certificate(X, centers, weights) if job.certify else None,
    )


def find_centers(
    shard: Shard,
    ks: list[int],
    settings: Settings,
    rng: np.random.RandomState,
    listener: Listener | None,
) -> tuple[Floats, Labels, Choice | None]:
    choice = sweep(shard, ks, settings, rng, listener) if len(ks) > 1 else None
    found = choice or solve(shard, settings, rng, listener)
    return found.centers, found.labels, choice


def tally(labels: Any, numbers: Integers, weights: Any = None) -> Any:
    """The rows in each cluster, or their weight."""
    return sum(
        np.bincount(
            numbers.searchsorted(labels[run]),
            None if weights is None else weights[run],
            len(numbers),
        )
        for run in slices(len(labels))
    )


def cluster_means(runs: Iterable[Any], labels: Any, numbers: Integers, weights: Any) -> Floats:
    """The mean of each cluster's rows, which come in runs."""
    sums: Any = 0.0
    start = 0
    for X in runs:
        rows = slice(start, start := start + X.shape[0])
        places, own = numbers.searchsorted(labels[rows]), None if weights is None else weights[rows]
        sums += dense(
            membership(places, len(numbers), own) @ X.astype(narrowest_float(X.dtype), copy=False)
        )
    means: Floats = sums / np.maximum(tally(labels, numbers, weights), 1e-300)[:, None]
    return means


def shown_centers(model: Model, runs: Iterable[Any], labels: Any, weights: Any) -> Floats:
    """A direction has no units, so under the cosine a report shows the mean of each cluster."""
    if model.metric == "euclidean":
        return model.cluster_centers_
    return cluster_means(runs, labels, model.numbers, weights)


def _certificate(X: Any, centers: Floats, weights: Floats | None) -> Certificate:
    from suremeans.certificates.deadline import Deadline
    from suremeans.certificates.prove import DEFAULT_SECONDS, prove  # slow to import

    return prove(X, centers, weights, Deadline.after(DEFAULT_SECONDS))


def refuse_names(choices: columns.ColumnOptions) -> None:
    for option, value in vars(choices).items():
        if value and option != "scale":
            raise ValueError(f"--{option} is for tables; an array's columns have no names.")


def _from_array(X: Any, choices: columns.ColumnOptions) -> Encoded:
    refuse_names(choices)
    whole = Vector(None, X.shape[1])
    if choices.scale not in (None, "none"):
        if sparse.issparse(X):
            raise ValueError("--scale would make a sparse matrix dense. Scale it beforehand.")
        as_shard(X).rows.require_finite(numbered(0, len(X)))
        whole = whole.scaled_to(Statistics(X), choices.scale)
    return Encoded(scaled(whole, X), (whole,))


def old_numbers(old: Model, means: Floats) -> Integers:
    """For each new cluster, the number of the old centre that it is paired with, or a new one.

    The means are of the rows as the old model sees them, so the two fits may scale differently.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    k = len(means)
    gaps = as_shard(means, metric=old.metric).distances(old.cluster_centers_, means.dtype)
    if old.metric == "cosine":
        gaps = np.sqrt(gaps)  # in proportion to a straight line
    # The root favours one long move over many short ones, so unmoved clusters keep their numbers.
    new, partner = linear_sum_assignment(np.sqrt(gaps))
    numbers = np.full(k, -1)
    numbers[new] = old.numbers[partner]
    numbers[numbers < 0] = old.numbers.max() + 1 + np.arange(k - len(new))
    return numbers
