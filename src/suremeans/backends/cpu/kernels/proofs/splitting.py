"""The entrywise half of a step of the semidefinite search. Nothing here is part of a proof."""

from typing import Any

import numpy as np

from ..compiler.decorators import kernel


@kernel
def relax(state: Any, costs: Any, inverse_penalty: Any, work: Any) -> None:
    """Move `state` towards the projection in `work`, and put the next matrix to project there."""
    for i in range(len(state)):
        # Going 1.6 times as far as plain ADMM is the usual over-relaxation.
        moved = state[i] + np.float32(1.6) * (work[i] - max(state[i], np.float32(0)))
        state[i], work[i] = moved, abs(moved) - inverse_penalty * costs[i]
