"""The limits that a program, its libraries and its environment set on threads."""

import os
import sys
import threading
from contextlib import AbstractContextManager
from typing import Any

import threadpoolctl

_OMP = "OMP_NUM_THREADS"
_limited = threading.local()  # as in OpenMP, a limit holds for the thread that set it


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Has threadpoolctl limit our pool as it would OpenMP's, even if no OpenMP is loaded.

    It finds pools by their shared libraries. Ours has none, so NumPy's stands in.
    """

    user_api, internal_api, filename_prefixes = "openmp", "suremeans", ("_multiarray_umath",)

    def get_num_threads(self) -> int:
        return getattr(_limited, "count", None) or os.cpu_count() or 1

    def set_num_threads(self, num_threads: int) -> None:
        is_limit = 0 < num_threads < (os.cpu_count() or 1)  # or else the default is being restored
        _limited.count = num_threads if is_limit else None

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)


def _has_dask_variables() -> bool:
    """A local Dask cluster leaves its workers' variables in its parent, this one among them."""
    return "distributed" in sys.modules and "MALLOC_TRIM_THRESHOLD_" in os.environ


def _variables_before_dask() -> Any:
    if not _has_dask_variables():
        return os.environ
    import psutil  # which Dask requires

    return psutil.Process().environ()  # those that the process started with


_OMP_BEFORE_DASK = _variables_before_dask().get(_OMP, "")


def _in_variables() -> list[int]:
    omp = os.environ.get(_OMP, "")
    if omp == "1" and _has_dask_variables():
        omp = _OMP_BEFORE_DASK
    texts = omp, os.environ.get("NUMBA_NUM_THREADS", "")
    outermost = [text.partition(",")[0].strip() for text in texts]
    return [int(text) for text in outermost if text.isdecimal() and int(text) > 0]


def requested_limits() -> list[int]:
    """Those of the usual variables, of threadpoolctl, and of a PyTorch data-loader worker."""
    limits = _in_variables()
    if count := getattr(_limited, "count", None):
        limits.append(count)
    loading = sys.modules.get("torch.utils.data")
    if loading and loading.get_worker_info():
        limits.append(sys.modules["torch"].get_num_threads())
    return limits


def serial_blas() -> AbstractContextManager[Any]:
    """Holds BLAS to one thread.

    The limit may be process-wide, so a library that is at one already is left alone. Otherwise
    the later of two overlapping calls would restore the earlier one's limit, for good.
    """
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    parallel = [library["filepath"] for library in blas.info() if library["num_threads"] != 1]
    limit: AbstractContextManager[Any] = blas.select(filepath=parallel).limit(limits=1)
    return limit
