"""A histogram of squared distances by their exponent, which gives their median roughly."""

import math
from typing import cast

import numpy as np

from suremeans.util.threads import Threads
from suremeans.util.types import Floats

from .kernels.assign.exact import count_octaves
from .sharing import cut, share

_OCTAVES, _BIAS = 2048, 1023  # of a float64; the last octave is infinity


def octaves_of(squared: Floats, weights: Floats, threads: Threads) -> Floats:
    """The weight of the positive distances in each octave."""
    spans = cut(len(squared), 2, most_spans=len(squared) / (8 * _OCTAVES))
    octaves = np.zeros((len(spans), _OCTAVES))
    share(threads, count_octaves, spans, squared, weights, octaves)
    return cast(Floats, octaves.sum(axis=0))


def rough_median(octaves: Floats) -> float:
    """Rounded down to a power of two, or zero if there is none."""
    below = octaves.cumsum()
    if not below[-1]:
        return 0.0
    octave = int(below.searchsorted(below[-1] / 2, side="right"))
    return 2.0 ** (octave - _BIAS) if octave < _OCTAVES - 1 else math.inf
