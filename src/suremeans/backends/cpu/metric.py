"""What a metric means for centres and for reported numbers. Inside, distances are Euclidean."""

from __future__ import annotations

import numpy as np

from suremeans.util.types import Floats


class Metric:
    """The Euclidean metric."""

    name = "euclidean"
    weightless = "Sample weights must contain at least one non-zero number."
    loss_unit = 1.0  # the loss that users see, for a cost of one
    is_spherical = False  # whether rows and centres have length one

    def project(self, centers: Floats) -> Floats:
        """The nearest points that may be centres: the same object, if these may."""
        return centers

    def distances(self, squared: Floats) -> Floats:
        """What users see for these squared distances."""
        return np.sqrt(squared)

    def convert(self, euclidean: Floats) -> None:
        """Turn Euclidean distances, in place, into what users see."""
