"""Turns someone's k-means, however it is called, into one function of an instance and a seed."""

import copy
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any

import numpy as np

from suremeans.lab.instance import Instance
from suremeans.util.types import Floats

_Runner = Callable[[Floats, int, int, dict[str, Floats]], Any]  # X, k, seed, weights by keyword


@dataclass(frozen=True)
class Subject:
    name: str
    fit: _Runner
    weight_keyword: str | None
    insists_on_weights: bool = False

    def prepare(self, instance: Instance) -> Instance:
        """The instance in a form that this subject takes."""
        return (instance if self.weight_keyword else instance.repeated()).dense()

    def run(self, X: Floats, weights: Floats, k: int, seed: int) -> Any:
        """The subject gets copies, so it cannot change what it is judged on."""
        by_keyword = {}
        if self.weight_keyword and (self.insists_on_weights or (weights != 1).any()):
            by_keyword[self.weight_keyword] = weights.copy()
        return self.fit(X.copy(), k, seed, by_keyword)


def as_subject(given: Any, options: Mapping[str, Any] | None = None) -> Subject:
    options = dict(options or {})
    name = given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    if options:
        name += f"({', '.join(f'{key}={value!r}' for key, value in options.items())})"
    if isinstance(given, str):
        if given == "faiss":
            return Subject(name, _faiss(options), "weights")
        given = _load(given)
    if hasattr(given, "fit"):
        fit, taker = _estimator(given, options), given.fit
    elif callable(given):
        fit, taker = _function(given, options), given
    else:
        raise ValueError(f"{name!r} is neither a class with a fit method nor a function.")
    keyword = _keyword(taker, "sample_weight", "weights")
    insists = keyword is not None and _parameters(taker)[keyword].default is Parameter.empty
    return Subject(name, fit, keyword, insists)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _load(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise ValueError(
            f"Cannot load {name!r} ({describe(error)}). Name it as module:object, like "
            "sklearn.cluster:KMeans."
        ) from error


def _parameters(function: Any) -> dict[str, Parameter]:
    """Those that can be passed by keyword."""
    try:
        parameters = signature(function).parameters.values()
    except ValueError:  # compiled functions may not tell
        return {}
    return {each.name: each for each in parameters if each.kind != each.POSITIONAL_ONLY}


def _keyword(function: Any, *names: str) -> str | None:
    return next((name for name in names if name in _parameters(function)), None)


def _estimator(given: Any, options: dict[str, Any]) -> _Runner:
    is_class = isinstance(given, type)
    kind = given if is_class else type(given)
    k_keyword = _keyword(kind, "n_clusters", "k") or "n_clusters"
    seed_keyword = _keyword(kind, "random_state", "seed")
    if not seed_keyword and any(p.kind == p.VAR_KEYWORD for p in _parameters(kind).values()):
        seed_keyword = "random_state"
    if taken := options.keys() & {k_keyword, seed_keyword}:
        raise ValueError(f"The audit sets {taken.pop()} itself; leave it out of the options.")

    def fit(X: Floats, k: int, seed: int, weights: dict[str, Floats]) -> Any:
        settings = options | {k_keyword: k} | ({seed_keyword: seed} if seed_keyword else {})
        if is_class:
            model = kind(**settings)
        else:
            model = copy.deepcopy(given)
            vars(model).update(settings)
        model.fit(X, **weights)
        return model.cluster_centers_

    return fit


def _function(function: Callable[..., Any], options: dict[str, Any]) -> _Runner:
    seed_keyword = _keyword(function, "random_state", "seed")

    def fit(X: Floats, k: int, seed: int, weights: dict[str, Floats]) -> Any:
        if seed_keyword:
            answer = function(X, k, **{seed_keyword: seed}, **weights, **options)
        else:
            answer = function(X, k, seed, **weights, **options)
        # As from scikit-learn's functions, a tuple may hold the centres and then other results.
        return answer[0] if isinstance(answer, tuple) and np.ndim(answer[0]) == 2 else answer

    return fit


def _faiss(options: dict[str, Any]) -> _Runner:
    try:
        kmeans = pkgutil.resolve_name("faiss:Kmeans")
    except ImportError as error:
        raise ValueError("Auditing faiss needs it installed: pip install faiss-cpu") from error

    def fit(X: Floats, k: int, seed: int, weights: dict[str, Floats]) -> Any:
        quiet = {"min_points_per_centroid": 1}  # silences a warning about small inputs
        model = kmeans(X.shape[1], k, **quiet | options | {"seed": seed})
        model.train(X, **{key: value.astype(np.float32) for key, value in weights.items()})
        return model.centroids

    return fit
