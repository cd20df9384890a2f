"""The one way in: from anything that a user may pass to points, resident or streamed."""

import itertools
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from suremeans.algorithms.allocation import fit_bytes
from suremeans.algorithms.settings import Settings
from suremeans.backends import memory
from suremeans.backends.cpu.build import shard_of
from suremeans.backends.protocol import OnDevice, Points, Resident, Streamed
from suremeans.backends.streamed.checkpoint import Checkpoint
from suremeans.backends.streamed.points import StreamedPoints
from suremeans.backends.streamed.sources import Source, Weighted
from suremeans.backends.streamed.stream import Stream, measure
from suremeans.inputs.checks import as_weights, checked_weights
from suremeans.inputs.devices import HOST, Place, copied_to_host, require_gpu
from suremeans.inputs.matrices import as_matrix, as_rows, center_type, column_names, is_dask
from suremeans.inputs.opening import as_sources, parts_of
from suremeans.inputs.sources import Sources
from suremeans.inputs.stored import is_stored
from suremeans.util.errors import INPUT_NAME, SIZES_ON_GPU, SPARSE_ON_GPU
from suremeans.util.scratch import Mapped
from suremeans.util.tensors import on_host
from suremeans.util.threads import Threads

if TYPE_CHECKING:
    from suremeans.inputs.on_gpu import Upload


@dataclass(frozen=True)
class Resources:
    """What a call may use. The memory limit, or the default, goes to sources as they are opened."""

    threads: Threads = field(default_factory=Threads)
    memory_limit: float | str | None = None
    checkpoint: Checkpoint | None = None
    on_dask: bool = False  # whether Dask's workers read the sources
    device: Any = None  # as the option gives it

    @property
    def limit(self) -> int:
        given = self.memory_limit
        return memory.DEFAULT_LIMIT if given is None else memory.as_bytes(given)


Kind = TypeVar("Kind", bound=Points, covariant=True)


class Opened(NamedTuple, Generic[Kind]):  # noqa: UP046  (mypy would infer it invariant)
    points: Kind
    dtype: np.dtype[np.floating]  # that suits the centres
    weight_unit: float  # the caller's weight, for a weight of one inside
    names: list[Any] | None  # of the columns
    place: Place = HOST

    @property
    def loss_unit(self) -> float:
        """The loss that the caller sees, for a cost of one inside."""
        return self.weight_unit * self.points.metric.loss_unit


def open_points(
    X: Any,
    weights: Any,
    metric: str,
    resources: Resources,
    k: int,
    fit: Settings | None = None,
    *,
    answer_bytes: int = 0,
) -> Opened[Resident | Streamed | OnDevice]:
    """The rows of X, ready for one pass with k centres, or for a `fit` with at most k.

    `answer_bytes` are for each row, if the pass has a larger answer than a label and a distance.
    """
    place = Place.of(X, resources.device)
    if place.gpu and fit and fit.limits_sizes:
        raise ValueError(SIZES_ON_GPU)
    if is_dask(X):
        return _lazy(X, weights, metric, resources, k, fit, place.gpu)
    if place.gpu or place.model is not None:
        X = readable(X, place, resources.limit)
        opened: Opened[Resident | Streamed | OnDevice]
        if place.gpu:
            opened = _on_gpu(X, weights, metric, resources, k, fit, place.gpu, answer_bytes)
        else:  # X is now a copy on the host
            opened = open_points(X, weights, metric, resources, k, fit)
        return opened._replace(place=place)
    is_limited = resources.memory_limit is not None or isinstance(X, np.memmap)
    if _comes_in_parts(X) or (fit and is_limited):
        X = X if isinstance(X, Sources) else as_sources(X, resources.limit)
        if _must_stream(X, k, fit, resources):
            return _streamed(X, weights, metric, resources, k)
    return open_resident(X, weights, metric, resources, is_fit=bool(fit))


def open_resident(
    X: Any, weights: Any, metric: str, resources: Resources, *, is_fit: bool, least_unit: float = 0
) -> Opened[Resident]:
    """The same in memory, as some calls need. `least_unit` is the unit of earlier weights."""
    X, weights, name, names = _in_one_piece(X, weights, resources)
    rows, dtype = as_rows(X, resources.threads, name)
    weights, unit = as_weights(weights, rows.shape[0], least_unit)
    shard = shard_of(rows, weights, metric, resources.threads, reused=is_fit)
    if is_fit and shard.is_weighted and not shard.weights.any():  # the metric has taken all weight
        raise ValueError(shard.metric.weightless)
    return Opened(shard, dtype, unit, names)


def open_whole(
    X: Any, weights: Any, metric: str, resources: Resources
) -> Opened[Resident | OnDevice]:
    """The same for a fit, on the host or on a GPU."""
    place = Place.of(X, resources.device)
    X = readable(X, place, resources.limit)
    if not place.gpu:
        return open_resident(X, weights, metric, resources, is_fit=True)
    from suremeans.inputs.on_gpu import Upload

    if is_dask(X):
        X, weights = load_weighted(X, weights, resources)
    found = X if isinstance(X, Sources) else as_sources(X, resources.limit)
    return _uploaded(Upload(found, place.gpu), weights, metric, resources, is_fit=True)


def readable(X: Any, place: Place, limit: int) -> Any:
    """X as the other modules open it. Tensors become `Sources` for a GPU, and otherwise arrays."""
    if place.model is None:
        return X
    if not place.gpu:
        return copied_to_host(X)
    from suremeans.inputs.on_gpu import tensor_sources

    return tensor_sources(X, limit)


def load_matrix(X: Any, resources: Resources) -> Any:
    """All of X, as an array of numbers or a CSR matrix."""
    return load_weighted(X, None, resources)[0]


def load_weighted(X: Any, weights: Any, resources: Resources) -> tuple[Any, Any]:
    """The same, and the weights, unchecked."""
    X, weights, *_ = _in_one_piece(X, weights, resources)
    return as_matrix(X), weights


def _comes_in_parts(X: Any) -> bool:
    if type(X) is np.ndarray:  # the usual case, in which a small call takes microseconds
        return False
    return isinstance(X, Sources) or bool(parts_of(X)) or is_stored(X)


def _must_stream(found: Sources, k: int, fit: Settings | None, resources: Resources) -> bool:
    limit, is_whole = found.memory_limit, found.whole is not None
    if resources.checkpoint or resources.on_dask:
        return True
    if limit == memory.NO_LIMIT and is_whole:
        return False
    if fit is None or not (found.may_join or fit.limits_sizes):
        return True
    (n, _), footprint = measure(found.parts, k)
    needed = int(fit_bytes(footprint, n, fit) + n * footprint.row_bytes * (not is_whole))
    if needed > limit and fit.limits_sizes:
        raise memory.TooLittleMemoryError(limit, needed, "size limits, which need all rows at once")
    return needed > limit


def _on_gpu(
    X: Any,
    weights: Any,
    metric: str,
    resources: Resources,
    k: int,
    fit: Settings | None,
    gpu: str,
    answer_bytes: int,
) -> Opened[Streamed | OnDevice]:
    """Rows from the host go up once if there is room, and otherwise a block at a time."""
    if not resources.on_dask:  # for which only the workers need a GPU
        require_gpu(gpu)
    found = X if isinstance(X, Sources) else as_sources(X, resources.limit)
    if found.is_sparse:
        raise ValueError(SPARSE_ON_GPU)
    if resources.checkpoint or resources.on_dask:
        return _streamed(found, weights, metric, resources, k, gpu)
    from suremeans.inputs.on_gpu import Upload

    upload = Upload(found, gpu)
    limit = memory.NO_LIMIT if resources.memory_limit is None else resources.limit
    needed = upload.needed_bytes(k) + upload.shape[0] * answer_bytes
    if upload.is_on_gpu:
        if fit and needed > limit:
            raise memory.TooLittleMemoryError(limit, needed, "rows that are on the GPU already")
    elif needed > min(limit, free := upload.free_bytes):
        # Rows in memory have no limit by default.
        room = limit if found.tensors or not _comes_in_parts(X) else found.memory_limit
        room = min(room, max(free, memory.DEFAULT_LIMIT))  # the summary must fit on the GPU
        return _streamed(replace(found, memory_limit=room), weights, metric, resources, k, gpu)
    return _uploaded(upload, weights, metric, resources, is_fit=bool(fit))


def _uploaded(
    upload: Upload, weights: Any, metric: str, resources: Resources, *, is_fit: bool
) -> Opened[OnDevice]:
    points, unit = upload.points(weights, metric, resources.threads)
    if is_fit and points.metric.is_spherical and not points.count:  # the metric took all weight
        raise ValueError(points.metric.weightless)
    return Opened(points, upload.center_type, unit, upload.names)


def _lazy(
    X: Any,
    weights: Any,
    metric: str,
    resources: Resources,
    k: int,
    fit: Settings | None,
    gpu: str | None,
) -> Opened[Streamed]:
    from suremeans.backends.streamed.dask import stream_of

    limit, threads = resources.limit, resources.threads
    lazy = stream_of(X, on_host(weights), k, limit, metric, threads, reused=bool(fit))
    points = StreamedPoints(replace(lazy, gpu=gpu))
    return Opened(points, center_type(lazy.footprint.dtype), 1.0, column_names(X))


def _streamed(
    found: Sources, weights: Any, metric: str, resources: Resources, k: int, gpu: str | None = None
) -> Opened[Streamed]:
    kind, sources, unit = Stream, found.parts, 1.0
    if resources.on_dask:
        from suremeans.backends.streamed.dask import DaskStream

        kind = DaskStream
    shape, footprint = measure(sources, k)
    if weights is not None:
        sources, unit = _weighted(sources, weights)
    stream = kind(sources, shape, footprint, found.memory_limit, metric, resources.threads, gpu=gpu)
    points = StreamedPoints(stream, resources.checkpoint)
    return Opened(points, center_type(footprint.dtype), unit, found.names)


def _weighted(sources: list[Source], weights: Any) -> tuple[list[Source], float]:
    """Weights are converted a block at a time, since a copy of all could pass the limit."""
    cuts, unit = [0, *itertools.accumulate(source.shape[0] for source in sources)], 1.0
    if isinstance(weights, Mapped):  # a table's, which were checked as they were read
        parts: Any = itertools.starmap(weights.part, itertools.pairwise(cuts))
    else:
        weights, unit = checked_weights(weights, cuts[-1])
        parts = np.split(weights, cuts[1:-1])
    return [Weighted(source, own, unit) for source, own in zip(sources, parts, strict=True)], unit


def _in_one_piece(X: Any, weights: Any, resources: Resources) -> tuple[Any, Any, str, Any]:
    """The rows, their weights, their name in messages, and the names of their columns."""
    if is_dask(X):
        from suremeans.backends.streamed.dask import computed

        return *computed(X, weights), INPUT_NAME, column_names(X)
    if not _comes_in_parts(X):
        return X, weights, INPUT_NAME, column_names(X)
    found = X if isinstance(X, Sources) else as_sources(X, resources.limit)
    return found.joined(), weights, found.parts[0].name, found.names
