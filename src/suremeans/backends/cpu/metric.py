"""The Euclidean metric."""

import numpy as np

from suremeans.util.types import Floats

from .kernels.assign.exact import measure_moves
from .kernels.compiler.packets import Span


class Euclidean:
    name = "euclidean"
    weightless = "Sample weights must contain at least one non-zero number."
    loss_unit, is_spherical = 1.0, False

    def project(self, centers: Floats) -> Floats:
        return centers

    def distances(self, squared: Floats) -> Floats:
        return np.sqrt(squared)

    def shift(self, before: Floats, after: Floats) -> float:
        return measure_moves(Span(0, len(before)), before, after, np.empty(len(before)))
