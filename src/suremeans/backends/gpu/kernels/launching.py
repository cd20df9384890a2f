"""Launching a compiled kernel without Triton's dispatcher, which takes longer than most kernels.

CUDA graphs would save more. But while one is captured, other threads of the caller's can neither
wait for the device nor draw random numbers on it.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor
from triton.runtime import driver

from .common import IS_INTERPRETED


def traits(argument: Tensor | float | None) -> object:
    """All that Triton may assume about an argument when it compiles."""
    if isinstance(argument, Tensor):
        return argument.dtype, argument.data_ptr() % 16 == 0
    if isinstance(argument, int):
        return type(argument), argument == 1, argument % 16 == 0, argument >> 31 in (0, -1)
    return type(argument)


class Launcher:
    """Decorates a kernel. Its constants, and nothing else, must be passed by name."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._compiled: dict[Hashable, Any] = {}

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., object]:
        return self._kernel[grid] if IS_INTERPRETED else functools.partial(self._launch, grid)

    def _launch(self, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        device, count = driver.active.get_current_device(), len(arguments)
        key = device, *map(traits, arguments), *options.items()
        if (compiled := self._compiled.get(key)) is None:
            assert all(p.is_constexpr == (p.num >= count) for p in self._kernel.params)
            self._compiled[key] = self._kernel[grid](*arguments, **options)
            return
        # Given a tensor, Triton would ask the driver about its address.
        values = [value.data_ptr() if isinstance(value, Tensor) else value for value in arguments]
        values += [options[name] for name in self._kernel.arg_names[count:]]
        compiled[(*grid, 1, 1)[:3]](*values, stream=driver.active.get_current_stream(device))
