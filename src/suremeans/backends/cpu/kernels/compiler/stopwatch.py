"""A clock that stands still while kernels are compiled or loaded, so time limits ignore that."""

import threading
import time
from typing import Any

from numba.core import event


class _Pauses(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self.guard = threading.Lock()
        self.depth, self.since, self.total = 0, 0.0, 0.0

    def on_start(self, _: Any) -> None:
        with self.guard:
            if self.depth == 0:
                self.since = time.perf_counter()
            self.depth += 1

    def on_end(self, _: Any) -> None:
        with self.guard:
            if self.depth == 1:
                self.total += time.perf_counter() - self.since
            self.depth = max(self.depth - 1, 0)


_pauses = _Pauses()
event.register("numba:compiler_lock", _pauses)


def now() -> float:
    with _pauses.guard:
        return (_pauses.since if _pauses.depth else time.perf_counter()) - _pauses.total
