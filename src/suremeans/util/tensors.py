"""Recognises PyTorch's tensors and other libraries' arrays on a GPU, without importing any."""

import sys
from typing import Any

import numpy as np

DLPACK_CUDA, DLPACK_MANAGED = 2, 13  # DLPack's types of device


def is_tensor(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("torch"), "Tensor", ()))


def gpu_of(X: Any) -> str | None:
    """The name of the GPU that holds this array, or None for anything else."""
    if isinstance(X, (np.ndarray, list)):
        return None
    if is_tensor(X):
        return f"cuda:{X.device.index or 0}" if X.is_cuda else None
    if type(X).__module__.startswith("cupyx.scipy.sparse"):
        X = X.data
    if not hasattr(type(X), "__dlpack_device__"):
        return None
    try:
        kind, index = X.__dlpack_device__()
    except BufferError, TypeError:  # from an array that DLPack cannot describe
        return None
    return f"cuda:{index}" if kind in (DLPACK_CUDA, DLPACK_MANAGED) else None


def is_foreign(X: Any) -> bool:
    """Whether X is a tensor, wherever it lies, or another array on a GPU."""
    return is_tensor(X) or gpu_of(X) is not None


def on_host(X: Any) -> Any:
    """Such an array as NumPy's, with 16-bit floats widened to 32. Anything else stays as it is."""
    if X is None or type(X) is np.ndarray:
        return X
    if is_tensor(X):
        X = X.detach().cpu()
        return (X.float() if X.is_floating_point() and X.element_size() < 4 else X).numpy()
    if gpu_of(X):
        X = X.get() if hasattr(X, "get") else np.from_dlpack(X, device="cpu")  # CuPy has `get`
        return X.astype(np.float32) if X.dtype.kind in "fV" and X.dtype.itemsize < 4 else X
    return X
