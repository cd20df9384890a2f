"""The order in which clusters are numbered."""

import numpy as np
import pytest

from suremeans.algorithms.ending import _falling_weight


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("values", [2, 5, 1000])
def test_ties_go_by_coordinates_and_then_by_number(values, d, dtype):
    rng = np.random.default_rng(0)
    for k in 1, 2, 30, 500:
        signs, weights = rng.choice([-1.0, 1.0], (k, d)), rng.integers(4, size=k).astype(float)
        centers = (signs * rng.integers(values, size=(k, d))).astype(dtype)
        expected = sorted(range(k), key=lambda j: (-weights[j], centers[j].tolist()))
        assert _falling_weight(centers, weights).tolist() == expected
