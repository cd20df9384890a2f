"""Names for the array types that the layers hand each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Labels = NDArray[np.int32]
