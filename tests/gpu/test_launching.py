"""A compiled kernel is used again only for arguments that Triton would give the same one."""

import itertools
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from triton._C.libtriton import native_specialize_impl  # noqa: E402
from triton.backends.nvidia.compiler import CUDABackend  # noqa: E402

from suremeans.backends.gpu.kernels import launching  # noqa: E402


def test_equal_traits_mean_equal_assumptions():
    wholes = [torch.zeros(300, dtype=dtype) for dtype in (torch.uint8, torch.half, torch.bfloat16)]
    tensors = [whole[offset:] for whole in wholes for offset in (0, 1, 2, 4, 8, 16, 32, 64, 128)]
    ints = [*range(-17, 130), *(2**power + step for power in (31, 32, 40) for step in (-1, 0, 1))]
    for one, other in itertools.combinations([*tensors, *ints, None, 0.0, 1.0, 0.3, True], 2):
        if launching.traits(one) == launching.traits(other):
            first, second = (
                native_specialize_impl(CUDABackend, argument, False, True, True)
                for argument in (one, other)
            )
            assert first == second, (one, other)


def test_only_new_traits_constants_and_devices_go_through_triton(monkeypatch):
    monkeypatch.setattr(launching, "IS_INTERPRETED", False)
    monkeypatch.setattr(launching, "driver", driver := mock.Mock())
    kernel = mock.MagicMock(arg_names=["X", "n", "ROWS", "COLUMNS"], params=[])
    dispatch, X = kernel.__getitem__.return_value, torch.zeros(8)
    compiled, launcher = dispatch.return_value.__getitem__, launching.Launcher(kernel)

    launcher[(1,)](X, 3, COLUMNS=4, ROWS=2, num_warps=1)
    launcher[7, 2](X[4:], 5, COLUMNS=4, ROWS=2, num_warps=1)
    compiled.assert_called_once_with((7, 2, 1))
    stream = driver.active.get_current_stream()
    compiled.return_value.assert_called_once_with(X[4:].data_ptr(), 5, 2, 4, stream=stream)

    launcher[(1,)](X[1:], 3, COLUMNS=4, ROWS=2, num_warps=1)
    launcher[(1,)](X, 3, COLUMNS=8, ROWS=2, num_warps=1)
    driver.active.get_current_device.return_value = 1
    launcher[(1,)](X, 3, COLUMNS=4, ROWS=2, num_warps=1)
    assert (dispatch.call_count, compiled.call_count) == (4, 1)
