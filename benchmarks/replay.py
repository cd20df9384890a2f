"""What default fits would gain on 16 ideal threads, and how much of them holds the GIL.

Usage: python benchmarks/replay.py [WORKLOAD ...]. Run nothing else meanwhile.

A fit is cut up for 16 threads and run on one. Each span then goes to the thread that is free first.
Ideal threads share no memory bus, and never wait for the GIL.
"""

import contextlib
import heapq
import sys
import time
from unittest import mock

from numba.core.dispatcher import Dispatcher
from peers import EVERY, milliseconds, row
from workloads import WORKLOADS

from suremeans import KMeans
from suremeans.util.threads import Threads

THREADS = 16


def timed(call, seconds):
    def timing(*arguments):
        start = time.perf_counter()
        result = call(*arguments)
        seconds.append(time.perf_counter() - start)
        return result

    return timing


def replay(fit):
    """The seconds of the fit, those that ideal threads would save, and those in kernels."""
    whole, saved, in_kernels = [], [], []

    def in_turn(_, task, parts):
        seconds, ends = [], [0.0] * THREADS
        results = [timed(task, seconds)(*part) for part in parts]
        for taken in seconds:
            heapq.heappush(ends, heapq.heappop(ends) + taken)
        saved.append(sum(seconds) - max(ends))
        return results

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(Threads, "map", in_turn))
        for module in [m for name, m in sys.modules.items() if name.startswith("suremeans")]:
            kernels = {n: v for n, v in vars(module).items() if isinstance(v, Dispatcher)}
            timers = {name: timed(kernel, in_kernels) for name, kernel in kernels.items()}
            patches.enter_context(mock.patch.dict(vars(module), timers))
        timed(fit, whole)()
    return whole[0], sum(saved), sum(in_kernels)


if __name__ == "__main__":
    row("Workload", "One thread", "Outside kernels", f"Gain on {THREADS} ideal threads")
    for name in sys.argv[1:] or EVERY:
        X, k = WORKLOADS[name]()

        def fit(X=X, k=k):
            KMeans(k, random_state=0, n_threads=THREADS).fit(X)

        fit()  # kernels cannot be compiled once they are wrapped
        whole, saved, in_kernels = min(replay(fit) for _ in range(3))
        gain = whole / (whole - saved)
        row(name, milliseconds(whole), f"{1 - in_kernels / whole:.0%}", f"{gain:.1f}x")
