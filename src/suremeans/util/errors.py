"""The errors that several layers raise."""

import math

TOO_LARGE = "X holds values so large that squared distances overflow. Divide X by a constant."
TOO_SMALL = "X holds values so close that squared distances underflow. Multiply X by a constant."
SPARSE_ON_GPU = 'The GPU back end takes no sparse rows. Make X dense, or use device="cpu".'
SIZES_ON_GPU = 'The GPU back end has no size limits. Leave them out, or use device="cpu".'
INPUT_NAME = "Input X"  # what messages call rows that have no name of their own


class NotFiniteError(ValueError):
    """Its arguments are the name of the rows, the row, the column and the value."""

    def __str__(self) -> str:
        name, row, column, value = self.args
        return (
            f"{name} contains {'NaN' if math.isnan(value) else 'infinity'} at row {row}, column "
            f"{column} (counting from 0). Fill or drop missing and infinite values before "
            "clustering."
        )


def require_representable(cost: float) -> None:
    if not math.isfinite(cost):
        raise ValueError(TOO_LARGE)
    if 0 < cost < 1e-270:
        raise ValueError(TOO_SMALL)
