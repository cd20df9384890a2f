"""`fit_table` and `Model.assign` for files, in bounded memory.

What has a line for each row goes to temporary files, and the report gets an excerpt of the rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from suremeans.algorithms.k_sweep import Choice, sweep_streamed
from suremeans.algorithms.streamed import solve_streamed
from suremeans.api import fit_table
from suremeans.api.fit_table import Excerpt, Job, Segmentation
from suremeans.api.model import Model, Prediction, Reach
from suremeans.backends.cpu import METRICS
from suremeans.backends.cpu.rows import NotFiniteError
from suremeans.backends.cpu.shard import Assignment
from suremeans.backends.memory import FitOptions, Footprint
from suremeans.backends.streamed.checkpoint import Checkpoint
from suremeans.backends.streamed.sources import Source
from suremeans.backends.streamed.stream import Stream
from suremeans.inputs import labelling
from suremeans.inputs.labelling import Labelled, ScaledSource
from suremeans.inputs.matrices import as_shard
from suremeans.inputs.numeric_files import split
from suremeans.inputs.tables import columns, spilling
from suremeans.inputs.tables.features import Encoded, Vector, as_whole, scaled
from suremeans.inputs.tables.runs import LargeTable
from suremeans.inputs.tables.statistics import Statistics, slices
from suremeans.util.scratch import Joined, Mapped
from suremeans.util.types import Floats, Integers

_MOST_DRAWN = 20_000  # rows for the report


class Arrays(Joined):
    """Files of one width."""

    def __init__(self, files: dict[str, Mapped]) -> None:
        super().__init__(list(files.values()))
        self.files = files

    def sources(self, feature: Vector) -> list[Source]:
        sources = [source for name, X in self.files.items() for source in split(X, name)]
        return [ScaledSource(source, feature) for source in sources] if feature.scale else sources


@dataclass(frozen=True)
class Resources:
    """What a fit may use."""

    room: int  # bytes to allocate
    checkpoint: Checkpoint | None = None
    on_dask: bool = False

    def stream(self, sources: Sequence[Source], k: int, metric: str) -> Stream:
        if not self.on_dask:
            return Stream(sources, k, self.room, metric)
        from suremeans.backends.streamed.dask import DaskStream

        return DaskStream.of_sources(sources, k, self.room, metric)


class _Rows(NamedTuple):
    encoded: Encoded  # for arrays, X is not yet scaled
    weights: Mapped | None
    handling: dict[str, str]
    sources: list[Source]

    def take(self, rows: Any) -> Floats:
        X: Floats = self.encoded.X[rows]
        return scaled(self.encoded.features[0], X) if isinstance(self.encoded.X, Arrays) else X

    def weights_of(self, rows: Any) -> Floats | None:
        return None if self.weights is None else self.weights[rows]


def run_bytes(room: int) -> int:
    """The size of a run of a table's rows. Several are held at once."""
    return min(room // 12, 96 << 20)


def fit(data: LargeTable | Arrays, job: Job, resources: Resources) -> tuple[Segmentation, Labelled]:
    if job.align_to:  # if its columns are not there, say so now
        job.align_to.encode(
            data.sample.take(np.arange(1)) if isinstance(data, LargeTable) else data[:1]
        )
    rows = _encode(data, job.choices, resources)
    n, d = rows.encoded.X.shape
    ks = job.candidates(
        n if rows.weights is None else Statistics(rows.weights, rows.weights).count, d
    )
    if resources.checkpoint:
        resources.checkpoint.require_same({"k": ks})
    stream = resources.stream(rows.sources, ks[-1], job.metric)
    centers, choice, limited = _find_centers(rows, stream, ks, job, resources)

    def label(numbers: Integers) -> Labelled:
        if limited:
            return labelling.recorded([limited], n, numbers, stream.metric)
        # A tie goes to the lower number, as it will in `predict`.
        found = stream.each(partial(labelling.nearest, centers[numbers.argsort()]))
        return labelling.recorded(found, n, np.sort(numbers), stream.metric)

    numbers: Integers = np.arange(len(centers))
    labelled = label(numbers)
    if job.align_to:
        old_rows = _encoded_runs(data, job.align_to, columns.Gaps(), resources.room)
        old_means = fit_table.cluster_means(old_rows, labelled.labels, numbers, rows.weights)
        numbers = fit_table.old_numbers(job.align_to, old_means)
        labelled = label(numbers)
    reach = Reach.of(labelled.distances, rows.weights)
    model = job.model(centers[numbers.argsort()], rows.encoded, np.sort(numbers), reach)
    return _describe(data, rows, job, model, labelled, choice, resources.room), labelled


def _encode(
    data: LargeTable | Arrays, choices: columns.ColumnOptions, resources: Resources
) -> _Rows:
    if isinstance(data, LargeTable):
        most_bytes = run_bytes(resources.room)
        encoded, weights, handling = spilling.learn(
            data, choices, most_bytes, shared=resources.on_dask
        )
        return _Rows(
            encoded, weights, handling, split(encoded.X, data.sample.parts[0].name, weights)
        )
    fit_table.refuse_names(choices)
    whole = Vector(None, data.shape[1])
    if choices.scale not in (None, "none"):
        list(Stream(data.sources(whole), 1, resources.room).each(labelling.require_finite))
        whole = whole.scaled_to(Statistics(data), choices.scale)
    return _Rows(Encoded(data, (whole,)), None, {}, data.sources(whole))


def _find_centers(
    rows: _Rows, stream: Stream, ks: list[int], job: Job, resources: Resources
) -> tuple[Floats, Choice | None, Assignment | None]:
    """The centres, the evidence for k, and under size limits each row's cluster."""
    settings, rng = job.settings(ks[0], stream.footprint.dtype), np.random.RandomState(job.seed)
    plan = FitOptions(1 if ks[1:] else settings.level, settings.max_iter, job.limits_sizes)
    n, footprint = stream.shape[0], stream.footprint.following(plan)
    is_joined = isinstance(rows.encoded.X, Arrays) and len(rows.encoded.X.files) > 1
    copies = n * footprint.row_bytes * (is_joined + isinstance(rows.sources[0], ScaledSource))
    search = settings, rng, job.listener, resources.checkpoint
    choice: Choice | None
    must_stream = resources.checkpoint or resources.on_dask
    if must_stream or not footprint.can_hold(n, resources.room, copies):
        if len(ks) == 1:
            return solve_streamed(stream, *search).centers, None, None
        found, choice = sweep_streamed(stream, ks, *search)
        return found.centers, choice, None
    X, weights = rows.take(slice(None)), rows.weights_of(slice(None))
    try:
        shard = as_shard(X, weights, metric=job.metric, reused=True)
        centers, labels, choice = fit_table.find_centers(shard, ks, settings, rng, job.listener)
    except NotFiniteError:
        list(stream.each(labelling.require_finite))  # names the file
        raise
    limited = Assignment(labels, *shard.measure(centers, labels)) if job.limits_sizes else None
    return centers, choice, limited


def _describe(
    data: LargeTable | Arrays,
    rows: _Rows,
    job: Job,
    model: Model,
    labelled: Labelled,
    choice: Choice | None,
    room: int,
) -> Segmentation:
    table = data if isinstance(data, LargeTable) else None
    n, width = rows.encoded.X.shape
    row_bytes = 48 * width + (4 * table.row_bytes if table else 0)
    most = max(100, min(_MOST_DRAWN, int(room / 4 / row_bytes)))
    drawn = Statistics(labelled.distances, rows.weights).drawn(most)
    ids = np.union1d(drawn, _extremes(labelled, model.numbers[: fit_table.MOST_SHOWN][-1], rows))
    sizes, masses = (
        fit_table.tally(labelled.labels, model.numbers, w) for w in (None, rows.weights)
    )
    runs = (rows.take(run) for run in slices(n, width // 16 + 1))
    return Segmentation(
        model,
        labelled.labels[ids],
        labelled.distances[ids],
        labelled.cost,
        rows.handling,
        choice,
        (*rows.encoded.warnings, *job.doubts(masses)),
        replace(rows.encoded, X=rows.take(ids)),
        rows.weights_of(ids),
        table.take(ids) if table else None,
        tuple(table.sample.find(job.choices.id)) if table else (),
        sizes,
        masses,
        fit_table.shown_centers(model, runs, labelled.labels, rows.weights),
        excerpt=Excerpt(ids, ids.searchsorted(drawn)),
    )


def _extremes(labelled: Labelled, last: int, rows: _Rows) -> Integers:
    """The nearest and furthest rows of the clusters up to this number."""
    kept: Integers = np.empty(0, int)
    near, far = np.full(last + 2, np.inf), np.full(last + 2, -np.inf)
    near[-1], far[-1] = far[0], near[0]  # for the later clusters
    for run in slices(len(labelled.labels)):
        labels, distances = np.minimum(labelled.labels[run], last + 1), labelled.distances[run]
        rivals = (distances < near[labels]) | (distances >= far[labels])
        if rows.weights is not None:
            rivals &= rows.weights[run] > 0
        ids = np.append(kept, np.flatnonzero(rivals) + run.start)
        labels, distances = labelled.labels[ids], labelled.distances[ids]
        order, counts = np.lexsort((distances, labels)), np.bincount(labels, minlength=last + 1)
        ends, few, full = counts.cumsum(), fit_table.EXAMPLES, counts >= fit_table.EXAMPLES
        near[:-1][full] = distances[order[(ends - counts + few - 1)[full]]]
        far[:-1][full] = distances[order[(ends - few)[full]]]
        after = ends[labels[order]] - 1 - np.arange(len(ids))
        before = counts[labels[order]] - 1 - after
        kept = np.sort(ids[order[np.minimum(before, after) < few]])
    return kept


def _encoded_runs(
    data: LargeTable | Arrays, model: Model, gaps: columns.Gaps, room: int
) -> Iterator[Floats]:
    if isinstance(data, LargeTable):
        return spilling.apply(data, model.features, model.missing, gaps, run_bytes(room))
    return (model.encode(data[run]).X for run in slices(len(data), data.shape[1] // 16 + 1))


def assign(data: LargeTable | Arrays, model: Model, room: int) -> Prediction:
    """Its labels and distances lie in a temporary file."""
    gaps, centers = columns.Gaps(), model.cluster_centers_
    found: Iterable[Assignment]
    if isinstance(data, LargeTable):
        Footprint(centers.shape[1], centers.dtype, centers[0].nbytes, len(centers)).block_limits(
            room
        )
        runs, n = _encoded_runs(data, model, gaps, room), data.n_rows
        found = (as_shard(X, metric=model.metric).nearest(centers) for X in runs)
    else:
        model.encode(data[:1])
        stream = Stream(data.sources(as_whole(model.features)), len(centers), room, model.metric)
        found, n = stream.each(partial(labelling.nearest, centers)), len(data)
    labels, distances, cost = labelling.recorded(
        found, n, model.numbers, METRICS[model.metric].metric
    )
    warnings = gaps.warnings(data.place) if isinstance(data, LargeTable) else ()
    warnings += model.reach.warnings(distances)
    return Prediction(labels, distances, cost, gaps.filled, warnings)  # type: ignore[arg-type]
