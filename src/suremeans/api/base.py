"""What the scikit-learn estimators share: everything that is done with fitted centres."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn import base, get_config
from sklearn.utils.validation import check_is_fitted

from suremeans.api.model import Model
from suremeans.backends.cpu.build import METRICS
from suremeans.backends.protocol import Points
from suremeans.inputs.checks import as_centers
from suremeans.inputs.entry import Opened, Resources, open_points
from suremeans.inputs.matrices import center_type, is_dask
from suremeans.inputs.options import check_options
from suremeans.util.errors import require_representable
from suremeans.util.files import AnyPath
from suremeans.util.tensors import is_foreign, on_host
from suremeans.util.threads import Threads
from suremeans.util.types import Floats


class Clusterer(
    base.ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    base.TransformerMixin,  # type: ignore[misc]
    base.ClusterMixin,  # type: ignore[misc]
    base.BaseEstimator,  # type: ignore[misc]
):
    metric = "euclidean"
    memory_limit: float | str | None = None
    device: Any = None
    n_threads: int | None
    cluster_centers_: Floats
    labels_: Any

    def predict(self, X: Any) -> Any:
        """Find each row's nearest centre, the lowest index on a tie.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            A lazy array if X is Dask's. For X on a GPU, an array of its kind on that GPU.
        """
        opened, centers = self._open_new(X)
        return opened.place.restored(opened.points.labels(centers))

    def transform(self, X: Any) -> Any:
        """Measure the distance from each row to each centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `fit` takes.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            A lazy array if X is Dask's. For X on a GPU, an array of its kind on that GPU.
        """
        opened, centers = self._open_new(X, bytes_per_center=8)
        distances = opened.points.distances(centers, np.promote_types(opened.dtype, centers.dtype))
        if opened.place.model is not None and self._makes_frames():
            return on_host(distances)
        return opened.place.restored(distances)

    def _makes_frames(self) -> bool:
        """Whether `set_output` asks for data frames, which live on the host."""
        own = getattr(self, "_sklearn_output_config", {})
        return bool(own.get("transform", get_config()["transform_output"]) != "default")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure how well the centres suit these rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        score : float
            Minus the loss that `inertia_` measures, for these rows and their nearest centres.
        """
        opened, centers = self._open_new(X, sample_weight)
        return -as_loss(opened.points.cost(centers), opened.loss_unit)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and label the rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and measure the distance from each row to each centre.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def save(self, path: AnyPath) -> None:
        """Write one file without pickle, for `suremeans.load` and `suremeans predict`.

        Parameters
        ----------
        path : str or path-like
        """
        check_is_fitted(self, "cluster_centers_")
        names, typical = getattr(self, "feature_names_in_", None), None
        if hasattr(self, "_mean_cost"):
            typical = float(METRICS[self.metric].distances(self._mean_cost))
        centers = np.asarray(on_host(self.cluster_centers_))
        Model.from_centers(centers, names, typical, self.metric).save(path)

    @property
    def _resources(self) -> Resources:
        return Resources(Threads(self.n_threads), self.memory_limit, device=self.device)

    def _open_new(
        self, X: Any, sample_weight: Any = None, bytes_per_center: int = 0
    ) -> tuple[Opened[Points], Floats]:
        """New rows, and the centres for them, which the user may have assigned."""
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        if self.n_threads is not None or self.device is not None:  # perhaps set since the fit
            check_options(type(self).__name__, {"n_threads": self.n_threads, "device": self.device})
        centers, resources = np.asarray(on_host(self.cluster_centers_)), self._resources
        k, dtype = len(centers), center_type(centers.dtype)
        opened = open_points(
            X, sample_weight, self.metric, resources, k, answer_bytes=k * bytes_per_center
        )
        self._check_columns(opened)
        centers = as_centers(
            centers, None, opened.points.shape[1], dtype, "init", resources.threads
        )
        # Dask's answers are computed later, so they need centres that the user cannot change.
        return opened, opened.points.metric.project(centers.copy() if is_dask(X) else centers)

    def _record_columns(self, opened: Opened[Points]) -> None:
        names, self.n_features_in_ = _text_names(opened.names), opened.points.shape[1]
        if names:
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _check_columns(self, opened: Opened[Points]) -> None:
        """With scikit-learn's wording, which its users' warning filters know."""
        who, names, d = type(self).__name__, _text_names(opened.names), opened.points.shape[1]
        known = list(getattr(self, "feature_names_in_", ()))
        if names and known and names != known:
            raise ValueError(_difference(names, known))
        if bool(names) != bool(known):
            has, was = ("has", "without") if names else ("does not have valid", "with")
            message = f"X {has} feature names, but {who} was fitted {was} feature names"
            warnings.warn(message, stacklevel=4)
        if d != (expected := getattr(self, "n_features_in_", d)):
            raise ValueError(
                f"X has {d} features, but {who} is expecting {expected} features as input."
            )

    def _set_labels(self, labels: Any, X: Any) -> None:
        """Lazy labels are a graph of private functions, so a pickle holds what makes them again."""
        self.labels_, self._lazy = labels, None
        if is_dask(X):
            from suremeans.backends.streamed.dask import snapshot

            rows = snapshot(X, labels.chunks[0])
            self._lazy = labels.name, rows, self.cluster_centers_.copy(), self.metric

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        for name in "labels_", "init", "cluster_centers_":  # so that it opens without a GPU
            if is_foreign(state.get(name)):
                state[name] = on_host(state[name])
        if state.get("device") is not None:  # and without PyTorch
            state["device"] = str(state["device"])
        lazy = state.pop("_lazy", None)
        if lazy and getattr(state.get("labels_"), "name", None) == lazy[0]:  # not since replaced
            del state["labels_"]
            state["_lazy"] = lazy
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if lazy := state.get("_lazy"):
            _, rows, centers, metric = lazy
            points = open_points(rows, None, metric, self._resources, len(centers)).points
            self.labels_ = points.labels(centers)
            self._lazy = self.labels_.name, rows, centers, metric

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _text_names(names: list[Any] | None) -> list[str]:
    """Names count only if they are text. A frame made from an array has numbers."""
    texts = [name for name in names or () if isinstance(name, str)]
    if 0 < len(texts) < len(names or ()):
        raise TypeError(
            "Feature names are only supported if all input features have string names. "
            "Convert them with X.columns = X.columns.astype(str)."
        )
    return texts


def _difference(names: list[str], known: list[str]) -> str:
    unseen, absent = sorted(set(names) - set(known)), sorted(set(known) - set(names))
    lines = ["The feature names should match those that were passed during fit."]
    for title, odd in ("unseen at fit time", unseen), ("seen at fit time, yet now missing", absent):
        lines += [f"Feature names {title}:", *(f"- {name}" for name in odd[:5])] * bool(odd)
    if not lines[1:]:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join([*lines, ""])


def as_loss(cost: float, loss_unit: float) -> float:
    require_representable(cost)
    if not math.isfinite(cost * loss_unit):
        raise ValueError("The weighted cost overflows. Divide sample_weight by a constant.")
    return cost * loss_unit
