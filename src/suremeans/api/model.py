"""Centres and column handling that outlive a fit, and the file that holds them.

The file is a zip archive of `model.json` and `centers.npy`. Every release reads every earlier
version, so a change to what is written needs a new version and a fixture in the tests.
"""

import io
import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import IO, Any, BinaryIO
from warnings import warn

import numpy as np

from suremeans.api.clusters import labelled
from suremeans.backends.cpu.build import METRICS
from suremeans.backends.memory import NO_LIMIT
from suremeans.backends.protocol import Points
from suremeans.inputs.checks import as_centers
from suremeans.inputs.data import Seen, open_data, seen_through
from suremeans.inputs.devices import Place, require_host
from suremeans.inputs.entry import Resources, load_matrix, open_points, readable
from suremeans.inputs.matrices import as_matrix, center_type
from suremeans.inputs.options import check_options
from suremeans.inputs.sources import Sources
from suremeans.inputs.tables.baseline import Baseline, ColumnSummary, input_width
from suremeans.inputs.tables.features import (
    Category,
    Encoded,
    Feature,
    Number,
    Vector,
    as_whole,
    require_few_values,
)
from suremeans.inputs.tables.statistics import Statistics
from suremeans.util.arrays import slices
from suremeans.util.files import AnyPath, replacing
from suremeans.util.tensors import on_host
from suremeans.util.text import rounded
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Integers, Labels

VERSION = 2
_FORMAT = "suremeans model"
_KINDS: dict[str, type[Feature]] = {"number": Number, "category": Category, "vector": Vector}


@dataclass(frozen=True)
class Reach:
    """How far the training rows lay from their centres, where that is known."""

    typical: float | None = None  # the median distance
    far: float | None = None  # the 99th percentile

    @classmethod
    def of(cls, distances: Any, weights: Any) -> Reach:
        return cls(*Statistics(distances, weights).quantiles(0.5, 0.99).ravel().tolist())

    def warnings(self, distances: Any) -> tuple[str, ...]:
        n = len(distances)
        start = "The new rows lie much further from the centres than the training rows did"
        end = "Check the units, or fit again."

        def count_beyond(edge: float) -> int:
            return sum(int(np.count_nonzero(distances[run] > edge)) for run in slices(n))

        if self.typical and count_beyond((2 if n >= 20 else 10) * self.typical) > n / 2:
            now = rounded(Statistics(distances).quantiles(0.5).item())
            before = rounded(self.typical)
            return (f"{start}: a typical distance of {now} against {before}. {end}",)
        beyond = 0 if self.far is None else count_beyond(1.5 * self.far + 1e-9)
        if beyond > n / 20:
            return (f"{start}: {beyond:,} of {n:,} are far outside every cluster. {end}",)
        return ()


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each row's cluster number and its distance, after scaling, from that cluster's centre."""

    __module__ = "suremeans"  # the path that pickles name

    labels: Labels
    distances: Floats
    cost: float
    filled: dict[str, int]  # missing cells, by column
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted clustering that labels new rows: tables by their columns' names, or arrays.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (k, encoded width)
        The centres, after scaling and encoding.
    features : tuple
        How each column that is used becomes numbers.
    numbers : ndarray of shape (k,)
        The label of each centre: 0 to k - 1, unless the fit was aligned to an earlier model.
    metric : {"euclidean", "cosine"}
        With "cosine", a distance is one minus the cosine, and the cost is their sum.
    device : str, torch.device or None
        Where its methods work unless they are told otherwise. Files and pickles do not hold it.

    Examples
    --------
    >>> from suremeans import Model
    >>> Model.from_centers([[0.0, 0], [9, 9]]).predict([[8, 7], [1, 0]]).tolist()
    [1, 0]
    """

    __module__ = "suremeans"  # the path that pickles name

    cluster_centers_: Floats
    features: tuple[Feature, ...]
    numbers: Integers
    reach: Reach = field(default_factory=Reach)
    missing: tuple[str, ...] = ()  # further spellings of a missing value
    metric: str = "euclidean"
    baseline: Baseline | None = None
    retired: int = 0  # numbers below this were given by the models that this one is aligned to
    device: Any = None

    @classmethod
    def from_centers(
        cls,
        centers: Floats,
        names: Sequence[str] | None = None,
        typical: float | None = None,
        metric: str = "euclidean",
    ) -> Model:
        """Make a model that neither fills nor scales its rows.

        Parameters
        ----------
        centers : array-like of shape (n_clusters, n_features)
        names : sequence of str, default=None
            Those of the columns.
        typical : float, default=None
            A training row's usual distance from its centre, for warnings about distant rows.
        metric : {"euclidean", "cosine"}, default="euclidean"

        Returns
        -------
        Model
        """
        check_options("from_centers", {"metric": metric})
        centers = as_matrix(on_host(centers))
        centers = as_centers(centers, None, centers.shape[1], center_type(centers.dtype), "centers")
        whole = (Vector(None, centers.shape[1]),)
        features = whole if names is None else tuple(Number(str(name)) for name in names)
        centers = METRICS[metric].project(centers)
        return cls(centers, features, np.arange(len(centers)), Reach(typical), metric=metric)

    @property
    def n_clusters(self) -> int:
        """The number of centres."""
        return len(self.cluster_centers_)

    @property
    def unused_number(self) -> int:
        """The lowest cluster number above all that this model and its predecessors have given."""
        return max(self.retired, int(self.numbers[-1]) + 1)

    @property
    def columns(self) -> list[str]:
        """The names of the columns used. An array's are their positions."""
        first = self.features[0]
        if first.name is None:
            return [str(position) for position in range(first.width)]
        return [str(feature.name) for feature in self.features]

    def encode(self, data: Any) -> Encoded:
        """Fill, scale and encode rows as the model does.

        Parameters
        ----------
        data : data frame, array-like or file names
            Anything that `fit_table` takes.

        Returns
        -------
        Encoded
            With the matrix in `X`.
        """
        require_host(data, "encode")
        rows, gaps, _ = seen_through(open_data(data, self.missing), self.features, self.missing)
        if rows.whole is None and not rows.is_sparse:
            require_few_values(*rows.shape)
        return Encoded(load_matrix(rows, Resources()), self.features, *gaps())

    def assign(self, data: Any, *, n_threads: int | None = None, device: Any = None) -> Prediction:
        """Label the rows, with their distances and any doubts about them.

        Parameters
        ----------
        data, n_threads, device
            As for `fit_table`. The default device is the model's own, if it has one.

        Returns
        -------
        Prediction
            With `labels`, `distances`, `cost`, `filled` and `warnings`.
        """
        opened, place, resources = self._open(data, n_threads, device)
        found = assigned(self, opened, resources)
        skips = () if isinstance(opened, Sources) else opened.sample.skips
        labels = place.restored(np.asarray(found.labels))
        distances = place.restored(np.asarray(found.distances))
        return Prediction(labels, distances, found.cost, found.filled, skips + found.warnings)

    def predict(self, data: Any, *, n_threads: int | None = None, device: Any = None) -> Labels:
        """Label the rows. Unseen categories, moved columns and distant rows give a `UserWarning`.

        Parameters
        ----------
        data, n_threads, device
            As for `fit_table`. The default device is the model's own, if it has one.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
        """
        prediction = self.assign(data, n_threads=n_threads, device=device)
        for warning in prediction.warnings:
            warn(warning, stacklevel=2)
        return prediction.labels

    def transform(self, data: Any, *, n_threads: int | None = None, device: Any = None) -> Floats:
        """Measure the distance, after scaling, from each row to each centre.

        Parameters
        ----------
        data, n_threads, device
            As for `fit_table`. The default device is the model's own, if it has one.

        Returns
        -------
        distances : ndarray of shape (n_rows, n_clusters)
        """
        opened, place, resources = self._open(data, n_threads, device)
        points, _ = _points(self, opened, resources, answer_bytes=8 * self.n_clusters)
        distances = points.distances(self.cluster_centers_, np.dtype(np.float64))
        return np.asarray(distances) if place.model is None else place.restored(distances)

    def _open(self, data: Any, n_threads: int | None, device: Any) -> tuple[Any, Place, Resources]:
        device = self.device if device is None else device
        if n_threads is not None or device is not None:
            check_options("Model", {"n_threads": n_threads, "device": device})
        place = Place.of(data, device)
        opened = open_data(readable(data, place, NO_LIMIT), self.missing)
        return opened, place, Resources(Threads(n_threads), device=place.gpu)

    def save(self, path: AnyPath) -> None:
        """Write one file, for `suremeans.load` and `suremeans predict`.

        Parameters
        ----------
        path : str or path-like
        """
        with replacing(path) as stream:
            self.write(stream)

    def __getstate__(self) -> bytes:
        """A pickle holds the model's file, which every later release reads."""
        self.write(stream := io.BytesIO())
        return stream.getvalue()

    def __setstate__(self, state: bytes | dict[str, Any]) -> None:
        """Release 0.1.0 stored the fields."""
        is_file = isinstance(state, bytes)
        vars(self).update(vars(_read(io.BytesIO(state), "The pickle")) if is_file else state)  # type: ignore[arg-type]

    def write(self, stream: BinaryIO) -> None:
        """Write what `save` does to an open file.

        Parameters
        ----------
        stream : binary file
        """
        kinds = {kind: name for name, kind in _KINDS.items()}
        header = {
            "format": _FORMAT,
            "version": VERSION,
            "features": [{"kind": kinds[type(f)], **asdict(f)} for f in self.features],
            "numbers": self.numbers.tolist(),
            "reach": asdict(self.reach),
            "missing": self.missing,
            "metric": self.metric,
            "baseline": self.baseline and [self.baseline.count, self.baseline.summaries.tolist()],
            "retired": self.retired,
        }
        with zipfile.ZipFile(stream, "w") as archive:  # undated, so that equal models are equal
            archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(header, allow_nan=False))
            with archive.open(zipfile.ZipInfo("centers.npy"), "w", force_zip64=True) as member:
                np.save(member, self.cluster_centers_, allow_pickle=False)


def _points(
    model: Model, data: Any, resources: Resources, answer_bytes: int = 0
) -> tuple[Points, Seen]:
    """The rows of `open_data` as the model sees them."""
    seen, k = seen_through(data, model.features, model.missing), model.n_clusters
    opened = open_points(seen.rows, None, model.metric, resources, k, answer_bytes=answer_bytes)
    return opened.points, seen


def assigned(model: Model, data: Any, resources: Resources) -> Prediction:
    """For the rows of `open_data`. If they are many, the labels and distances are `Mapped`."""
    points, seen = _points(model, data, resources)
    labels, distances, cost = labelled(points, model.cluster_centers_, model.numbers)
    filled, warnings = seen.gaps()
    if model.baseline:
        warnings += model.baseline.warnings(seen.sample(), model.features)
    warnings += model.reach.warnings(distances)
    return Prediction(labels, distances, cost * points.metric.loss_unit, filled, warnings)


def load(path: AnyPath, *, device: Any = None) -> Model:
    """Read a model's file. It can hold no code.

    Parameters
    ----------
    path : str or path-like
        Written by a model's or an estimator's `save`, or by `suremeans fit --model`.
    device : str, torch.device or None, default=None
        Where the model will work, as for `KMeans`.

    Returns
    -------
    Model
    """
    check_options("load", {"device": device})
    with open(path, "rb") as stream:
        return replace(_read(stream, path), device=device)


def _read(stream: BinaryIO, name: AnyPath) -> Model:
    try:
        archive = zipfile.ZipFile(stream)
        header = json.load(_member(archive, "model.json"))
        _require(header["format"] == _FORMAT and header["version"] >= 1)
        if header["version"] <= VERSION:
            member = _member(archive, "centers.npy")
            centers = np.lib.format.read_array(member)
            _require(not member.read(1))  # the checksum is tested at the end
            return _checked(header, centers)
    except Exception as error:  # zipfile, json and NumPy share no class of error
        raise ValueError(f"{name} is damaged, or is not a suremeans model.") from error
    raise ValueError(
        f"{name} is a version {header['version']} model, newer than this release reads "
        f"(version {VERSION}). Upgrade suremeans."
    )


def _member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    _require(archive.getinfo(name).compress_type == zipfile.ZIP_STORED)  # cannot outgrow the file
    return archive.open(name)


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError("The parts of the model do not fit together.")


def _checked(header: Any, centers: Any) -> Model:
    features = tuple(_KINDS[fields.pop("kind")](**fields) for fields in header["features"])
    numbers, reach = np.array(header["numbers"]), Reach(**header["reach"])
    _require(centers.shape == (len(numbers), sum(f.width for f in features)) and centers.size)
    _require(centers.dtype.kind == "f" and np.isfinite(centers).all())
    _require(numbers.dtype.kind == "i" and (np.diff(numbers, prepend=-1) > 0).all())
    _require(all(value is None or math.isfinite(value) for value in vars(reach).values()))
    for feature in features:
        _require(isinstance(feature.name, str) or as_whole(features) is feature)
        _require(all(map(math.isfinite, getattr(feature, "codes", None) or ())))
        if isinstance(feature, Category):
            _require(all(isinstance(level, str) for level in feature.levels))
            settings: list[Any] = [feature.shares]
        else:
            _require(feature.scale is None or np.all(feature.scale))
            settings = [feature.fill, feature.offset, feature.scale]
        _require(all(s is None or np.isfinite(s).sum() == feature.width for s in settings))
    centers = np.ascontiguousarray(centers, np.float32 if centers.itemsize == 4 else np.float64)
    centers, missing = METRICS[header["metric"]].project(centers), map(str, header["missing"])
    baseline, retired = None, 0
    if header["version"] >= 2:
        baseline = header["baseline"] and _checked_baseline(features, *header["baseline"])
        _require(isinstance(retired := header["retired"], int) and 0 <= retired < 2**31)
    return Model(
        centers, features, numbers, reach, tuple(missing), header["metric"], baseline, retired
    )


def _checked_baseline(features: Sequence[Feature], count: int, lines: Any) -> Baseline:
    summaries = np.array(lines, np.float64)
    _require(summaries.shape == (input_width(features), len(ColumnSummary._fields)))
    present, nonzero, distinct = summaries.T[:3]
    _require(np.isfinite(summaries).all() and nonzero.min() >= 0)
    _require((nonzero <= present).all() and (distinct <= np.maximum(present, 1)).all())
    _require(isinstance(count, int) and present.max() <= count < 2**31)
    return Baseline(count, summaries)
