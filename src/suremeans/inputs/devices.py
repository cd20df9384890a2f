"""Where the work of a call is done, and where its results go."""

from typing import Any, NamedTuple

import numpy as np

from suremeans.inputs.matrices import is_dask
from suremeans.inputs.sources import Sources
from suremeans.util.extras import needing_extras
from suremeans.util.tensors import gpu_of, is_tensor, on_host


class Place(NamedTuple):
    gpu: str | None = None  # that does the work, unless the CPU does
    model: Any = None  # an array of the caller's whose kind results take, unless that is NumPy's

    @staticmethod
    def of(X: Any, device: Any) -> Place:
        """By default the work goes where the rows are. X may be a list of matrices."""
        if device is None and type(X) in (np.ndarray, Sources):  # a small call takes microseconds
            return HOST
        parts = matrices_in(X)
        if device is None and parts is not X and not (gpu_of(X) or is_dask(X)):
            return HOST
        homes = [gpu_of(getattr(part, "_meta", None) if is_dask(part) else part) for part in parts]
        if any(homes) and not all(homes):
            raise ValueError("A list must hold only arrays on a GPU, or only arrays on the host.")
        if is_dask(X):  # each worker has a GPU of its own, and results are lazy
            return Place(gpu_named(device or ("cuda" if homes[0] else None)))
        gpu = gpu_named(device or homes[0])
        if gpu == "cuda" and homes[0]:  # any GPU will do, so the rows stay on theirs
            gpu = homes[0]
        is_foreign = homes[0] or (gpu and all(map(is_tensor, parts)))
        return Place(gpu, parts[0] if is_foreign else None)

    def restored(self, values: Any) -> Any:
        """Values with a line for each row, in the kind and the place of the caller's rows."""
        if self.model is None:
            return values
        with needing_extras():
            from suremeans.backends.gpu.transfer import in_kind_of
        return in_kind_of(self.model, values)


HOST = Place()


def gpu_named(device: Any) -> str | None:
    """The GPU that a valid `device` option names, if any."""
    return None if device is None or str(device).startswith("cpu") else str(device)


def matrices_in(X: Any) -> Any:
    is_list = isinstance(X, (list, tuple)) and X and len(getattr(X[0], "shape", ())) == 2
    return X if is_list else [X]


def copied_to_host(X: Any) -> Any:
    """One array on a GPU, or a list of them."""
    return list(map(on_host, X)) if isinstance(X, (list, tuple)) else on_host(X)


def require_host(X: Any, caller: str) -> None:
    if gpu := Place.of(X, None).gpu:
        raise ValueError(
            f"{caller} works only on the CPU, but X is on a GPU ({gpu}). Copy X to the host first."
        )


def require_gpu(gpu: str) -> None:
    """Raise the error for a missing extra or device now, and not once the rows have been read."""
    with needing_extras():
        from suremeans.backends.gpu.device import open_device
    open_device(gpu)
