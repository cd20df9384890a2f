"""The GPU libraries that `gpu.py` times. Each function prepares a call that returns centres."""

import importlib
import importlib.util

import torch

PACKAGES = {"e-means": "faiss", "flash-kmeans": "flash_kmeans", "FlashLib": "flashlib"}


def is_installed(name):
    return importlib.util.find_spec(PACKAGES.get(name, name)) is not None


def emeans_kernels():
    """CuTe's are the faster, but need an H100 and two more packages."""
    is_hopper = torch.cuda.get_device_capability()[0] == 9
    return ["triton"] + ["cute"] * (is_hopper and is_installed("cutlass") and is_installed("quack"))


def emeans(X, k, epochs, kernels):
    kind = importlib.import_module("faiss.contrib.e_means").Emeans

    def call():
        model = kind(X.shape[1], k, nepochs=epochs, assignment_backend=kernels)
        centers, _ = model.train(X)
        model.assign(X)
        return centers

    return call


def lloyd(name, X, k, steps, start=None):
    """X is a matrix or a stack of them. Both libraries keep their centres in its type."""
    stack = X if X.ndim == 3 else X[None]
    options = {"max_iters": steps, "init_centroids": None if start is None else start[None]}
    if name == "FlashLib":
        fit = importlib.import_module("flashlib.primitives.kmeans").flash_kmeans
        options["backend"] = "triton"
    else:
        fit = importlib.import_module("flash_kmeans").batch_kmeans_Euclid
    return lambda: fit(stack, k, **options)[1].view(*X.shape[:-2], k, -1)


def unchecked_labels(X, centers):
    """flash-kmeans needs the rows' squared lengths, which are not timed."""
    assign = importlib.import_module("flash_kmeans.assign_euclid_triton").euclid_assign_triton
    lengths = torch.linalg.vector_norm(X, dim=1, dtype=torch.float32).square()
    return lambda: assign(X[None], centers[None], lengths[None])[0]
