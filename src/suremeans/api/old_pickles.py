"""Opens the pickles of release 0.1.0, which named classes by private paths that are gone.

Pickle imports the module that a class once lay in, so those modules are made up on request. They
hold only what pickles need. New ones of estimators and results name only `suremeans` itself.
"""

import collections
import pkgutil
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _public(*names: str) -> dict[str, str]:
    return {name: f"suremeans:{name}" for name in names}


# Private state is read into plain records, which the estimators' `__setstate__` then converts.
_RECORD, _UNUSED = "types:SimpleNamespace", "builtins:tuple"
_MODULES: dict[str, dict[str, str]] = {
    "estimator": _public("KMeans"),
    "minibatch": {},
    "minibatch.estimator": _public("MiniBatchKMeans"),
    "minibatch.online": {"Online": _RECORD},
    "minibatch.passes": {"Prepared": _UNUSED},
    "kernels": {},
    "kernels.halves": {"Halves": f"{__name__}:_Halves"},
    "functions": _public("k_means", "kmeans_plusplus"),
    "model": _public("Model", "Prediction") | {"Reach": "suremeans.api.model:Reach"},
    "certificates.certificate": _public("Certificate", "CertificateError"),
    "choosing": _public("Choice"),
    "many": _public("Fits"),
    "segments": _public("Segmentation"),
    "tables": {},
    "tables.table": dict.fromkeys(["Table", "Part", "Style"], _RECORD),
    "tables.features": {
        name: f"suremeans.inputs.tables.features:{name}"
        for name in ("Number", "Category", "Vector", "Encoded")
    },
    "streams": {},
    "streams.stream": {"Reader": _RECORD},
    "streams.questions": {"labels": _UNUSED},
    "streams.cluster": {
        "_answer": f"{__name__}:_label_chunk",
        "_joined": _UNUSED,
        "_chunk_source": _UNUSED,
    },
}
_Halves = collections.namedtuple("_Halves", "means normals sums stats")


def _label_chunk(question: list[Any], _number: int, _make: Any, chunk: Any, _weights: Any) -> Any:
    """A task of the lazy `labels_` of a fit on Dask."""
    reader, labelling, no_labels = question[0].args
    model = pkgutil.resolve_name("suremeans:Model").from_centers
    centers = labelling.args[0]
    return model(centers, metric=reader.metric).predict(chunk) if chunk.shape[0] else no_labels


class OldModules:
    """An entry for `sys.meta_path`."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, path = name.partition(".")
        is_old = package == "suremeans" and path in _MODULES
        return ModuleSpec(name, self, is_package=True) if is_old else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name, home in _MODULES[module.__name__.partition(".")[2]].items():
            setattr(module, name, pkgutil.resolve_name(home))
