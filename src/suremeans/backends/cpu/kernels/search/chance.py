"""Random numbers inside a kernel, by Steele, Lea and Flood's SplitMix64."""

from typing import Any

import numpy as np

from ..compiler.decorators import kernel


@kernel
def uniform(state: Any) -> float:
    """A number from 0 up to 1. `state` is an array of one uint64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53
