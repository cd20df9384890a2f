"""Centres and column handling that outlive a fit, and the file that holds them.

The file is a zip archive of `model.json` and `centers.npy`. Every release reads every earlier
version, so a change to what is written needs a new version and a fixture in the tests.
"""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import IO, Any, BinaryIO
from warnings import warn

import numpy as np
from scipy import sparse

from suremeans.backends.cpu import METRICS
from suremeans.backends.cpu.shard import require_representable
from suremeans.inputs.matrices import as_matrix, as_shard, is_table, require_loaded
from suremeans.inputs.tables.features import (
    Category,
    Encoded,
    Feature,
    Number,
    Vector,
    as_whole,
    scaled,
)
from suremeans.inputs.tables.statistics import Statistics, slices
from suremeans.util.extras import needing_extras
from suremeans.util.files import AnyPath, replacing
from suremeans.util.text import counted, rounded
from suremeans.util.types import Floats, Integers, Labels

VERSION = 1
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
            now, before = (
                rounded(Statistics(distances).quantiles(0.5).item()),
                rounded(self.typical),
            )
            return (f"{start}: a typical distance of {now} against {before}. {end}",)
        beyond = 0 if self.far is None else count_beyond(1.5 * self.far + 1e-9)
        if beyond > n / 20:
            return (f"{start}: {beyond:,} of {n:,} are far outside every cluster. {end}",)
        return ()


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each row's cluster number and its distance, after scaling, from that cluster's centre."""

    labels: Labels
    distances: Floats
    cost: float
    filled: dict[str, int]  # missing cells, by column
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted clustering that labels new data frames, arrays or sparse matrices.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (k, encoded width)
        The centres, after scaling and encoding.
    features : tuple
        How each column that is used becomes numbers.
    numbers : ndarray of shape (k,)
        The label of each centre: 0 to k - 1, unless aligned to a model with more clusters.
    metric : {"euclidean", "cosine"}
        With "cosine", a distance is one minus the cosine, and the cost is their sum.
    """

    cluster_centers_: Floats
    features: tuple[Feature, ...]
    numbers: Integers
    reach: Reach = field(default_factory=Reach)
    missing: tuple[str, ...] = ()  # further spellings of a missing value
    metric: str = "euclidean"

    @classmethod
    def from_centers(
        cls,
        centers: Floats,
        names: Sequence[str] | None = None,
        typical: float | None = None,
        metric: str = "euclidean",
    ) -> Model:
        """A model of unscaled centres. `typical` is a training row's usual distance from them."""
        whole = (Vector(None, centers.shape[1]),)
        features = whole if names is None else tuple(Number(str(name)) for name in names)
        centers = METRICS[metric].metric.project(centers)
        return cls(centers, features, np.arange(len(centers)), Reach(typical), metric=metric)

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_centers_)

    @property
    def columns(self) -> list[str]:
        """The names of the columns used. An array's are their positions."""
        first = self.features[0]
        if first.name is None:
            return [str(position) for position in range(first.width)]
        return [str(feature.name) for feature in self.features]

    def encode(self, data: Any) -> Encoded:
        """The rows as the model sees them, in `.X`: filled, scaled and encoded."""
        require_loaded(data)
        if is_table(data):
            with needing_extras():
                from suremeans.inputs.tables import columns, table
            return columns.apply(table.from_frame(data), self.features, self.missing)
        X, whole = as_matrix(data), as_whole(self.features)
        if X.shape[1] != whole.width:
            have, want = counted(X.shape[1], "column"), f"{whole.width:,}"
            raise ValueError(f"The array has {have}, but the model was fitted to {want}.")
        if sparse.issparse(X) and whole.scale:
            raise ValueError("The model scales its columns, so it cannot take a sparse matrix.")
        return Encoded(scaled(whole, X), self.features)

    def assign(self, data: Any) -> Prediction:
        """Labels, distances, and any doubts about the rows. Columns are matched by name."""
        encoded = self.encode(data)
        shard = as_shard(encoded.X, metric=self.metric)
        nearest = shard.nearest(self.cluster_centers_)
        require_representable(nearest.cost)
        distances = shard.metric.distances(nearest.squared_distances)
        warnings = (*encoded.warnings, *self.reach.warnings(distances))
        labels, cost = nearest.labels, nearest.cost * shard.metric.loss_unit
        if self.numbers[-1] >= self.n_clusters:  # they rise, so otherwise they are the places
            labels = self.numbers.astype(np.int32)[labels]
        return Prediction(labels, distances, cost, encoded.filled, warnings)

    def predict(self, data: Any) -> Labels:
        """Each row's cluster. Unseen categories and distant rows give a `UserWarning`."""
        prediction = self.assign(data)
        for warning in prediction.warnings:
            warn(warning, stacklevel=2)
        return prediction.labels

    def transform(self, data: Any) -> Floats:
        """The distance, after scaling, from each row to each centre."""
        shard = as_shard(self.encode(data).X, metric=self.metric)
        return shard.distances(self.cluster_centers_, np.dtype(np.float64))

    def save(self, path: AnyPath) -> None:
        """Write one file, for `suremeans.load` and `suremeans predict`."""
        with replacing(path) as stream:
            self.write(stream)

    def write(self, stream: BinaryIO) -> None:
        kinds = {kind: name for name, kind in _KINDS.items()}
        header = {
            "format": _FORMAT,
            "version": VERSION,
            "features": [{"kind": kinds[type(f)], **asdict(f)} for f in self.features],
            "numbers": self.numbers.tolist(),
            "reach": asdict(self.reach),
            "missing": self.missing,
            "metric": self.metric,
        }
        with zipfile.ZipFile(stream, "w") as archive:  # undated, so that equal models are equal
            archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(header, allow_nan=False))
            with archive.open(zipfile.ZipInfo("centers.npy"), "w", force_zip64=True) as member:
                np.save(member, self.cluster_centers_, allow_pickle=False)


def load(path: AnyPath) -> Model:
    """Read a file written by `save` or by `suremeans fit --model`. It can hold no code."""
    with open(path, "rb") as stream:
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
            raise ValueError(f"{path} is damaged, or is not a suremeans model.") from error
    raise ValueError(
        f"{path} is a version {header['version']} model, newer than this release reads "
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
        if isinstance(feature, Category):
            _require(all(isinstance(level, str) for level in feature.levels))
            settings: list[Any] = [feature.shares]
        else:
            _require(feature.scale is None or np.all(feature.scale))
            settings = [feature.fill, feature.offset, feature.scale]
        _require(all(s is None or np.isfinite(s).sum() == feature.width for s in settings))
    centers = np.ascontiguousarray(centers, np.float32 if centers.itemsize == 4 else np.float64)
    centers, missing = (
        METRICS[header["metric"]].metric.project(centers),
        map(str, header["missing"]),
    )
    return Model(centers, features, numbers, reach, tuple(missing), header["metric"])
