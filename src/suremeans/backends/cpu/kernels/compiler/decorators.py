"""The one decorator that compiles a kernel."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn, cast

import numba
from numba.core import compiler, config
from numba.core.compiler_lock import global_compiler_lock

from .cache import KernelCache

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compile would wait for this lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    """Numba optimises each function and then the whole module again. Once is enough here."""

    def compile_extra(self, function: Any) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library.enable_object_caching()
        library._optimize_functions = lambda module: setattr(
            module, "data_layout", library.codegen._data_layout
        )
        self.state.library = library
        return super().compile_extra(function)


def _off_the_main_thread(work: Callable[..., Any], *arguments: Any) -> Any:
    """LLVM holds Ctrl-C back for as long as it runs, and its callbacks can swallow it."""
    if threading.current_thread() is not threading.main_thread():
        return work(*arguments)
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="suremeans compiler").start()
    return outcome.result()


def _refuse(*_: Any) -> NoReturn:
    raise ValueError(
        "NUMBA_DISABLE_JIT is set, but the kernels of suremeans are vector code that Python cannot "
        "run. Unset it."
    )


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, to run without the GIL.

    A kernel holds loops and scalars only. It cannot allocate, which spares it reference counting,
    and it gets no fast-math flags, because the error bounds rest on IEEE arithmetic.
    """
    if config.DISABLE_JIT:  # a program that only imports the package may still be debugged so
        return cast(Function, _refuse)
    dispatcher = numba.njit(
        nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False, pipeline_class=_Compiler
    )(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    dispatcher._compile_for_args = functools.partial(
        _off_the_main_thread, dispatcher._compile_for_args
    )
    return cast(Function, dispatcher)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of a kernel, compiled as if it were written in its caller."""
    return cast(Function, numba.njit(inline="always")(function))
