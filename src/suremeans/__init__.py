"""K-means that you can be sure of."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from suremeans.api.old_pickles import OldModules
from suremeans.util import thread_limits  # noqa: F401 - tells threadpoolctl of our threads

if TYPE_CHECKING:
    from suremeans.algorithms.k_sweep import Choice as Choice
    from suremeans.api.certificate import Certificate, CertificateError
    from suremeans.api.certify import certify
    from suremeans.api.choose_k import choose_k
    from suremeans.api.fit_many import Fits as Fits
    from suremeans.api.fit_many import fit_many
    from suremeans.api.fit_table import fit_table as fit_table
    from suremeans.api.functions import k_means, kmeans_plusplus
    from suremeans.api.kmeans import KMeans
    from suremeans.api.minibatch import MiniBatchKMeans
    from suremeans.api.model import Model, load
    from suremeans.api.model import Prediction as Prediction
    from suremeans.api.segmentation import Segmentation as Segmentation

__version__ = "0.1.0"
# `fit_table` needs the cli extra. It is left out, since a star import and `help` load every name.
__all__ = [
    "Certificate",
    "CertificateError",
    "KMeans",
    "MiniBatchKMeans",
    "Model",
    "certify",
    "choose_k",
    "fit_many",
    "k_means",
    "kmeans_plusplus",
    "load",
]

# Loaded on first use, so that the command need not import scikit-learn.
_HOMES = {
    "KMeans": "api.kmeans",
    "MiniBatchKMeans": "api.minibatch",
    "fit_many": "api.fit_many",
    "k_means": "api.functions",
    "kmeans_plusplus": "api.functions",
    "Fits": "api.fit_many",
    "choose_k": "api.choose_k",
    "Choice": "algorithms.k_sweep",
    "fit_table": "api.fit_table",
    "Segmentation": "api.fit_table",
    "Prediction": "api.model",
    "Model": "api.model",
    "load": "api.model",
    "certify": "api.certify",
    "Certificate": "api.certificate",
    "CertificateError": "api.certificate",
}

sys.meta_path.append(OldModules())


def __getattr__(name: str) -> Any:
    if name == "lab":
        return importlib.import_module(f"{__name__}.lab")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
