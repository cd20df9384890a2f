"""What default fits would gain on 16 ideal threads, and how much of them holds the GIL.

Usage: python benchmarks/replay.py [WORKLOAD ...]. Run nothing else meanwhile.

A fit is cut up for 16 threads and run on one. Each span then goes to the thread that is free first.
Ideal threads share no memory bus, and never wait for the GIL.
"""

import contextlib
import heapq
import sys
import time
from functools import partial
from unittest import mock

from numba.core.dispatcher import Dispatcher
from peers import EVERY, milliseconds, row
from workloads import WORKLOADS

from suremeans import KMeans
from suremeans.backends.cpu import sharing
from suremeans.backends.cpu.kernels.compiler import crew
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
    """The seconds of the fit, those that ideal threads would take, and those in kernels."""
    whole, in_kernels, replayed, in_spans, in_parallel = [], [], [], [], []
    lead = timed(crew.lead, in_kernels)

    def dealt_out(calls, threads):
        seconds, ends = [], [0.0] * threads
        results = [timed(call, seconds)() for call in calls]
        for taken in seconds:
            heapq.heappush(ends, heapq.heappop(ends) + taken)
        in_spans.append(sum(seconds))
        in_parallel.append(max(ends))
        return results

    def map_in_turn(_, task, parts):
        return dealt_out([partial(task, *part) for part in parts], THREADS)

    def lead_in_turn(board, packet, spans, first, last, seats, results):
        # Many short spans are timed in runs, or the timing would take as long as they do.
        step = max((last - first) // (4 * seats), 1)
        runs = [(at, min(at + step, last)) for at in range(first, last, step)]
        calls = [partial(lead, board, packet, spans, *run, 1, results) for run in runs]
        return any(dealt_out(calls, seats))

    with contextlib.ExitStack() as patches:
        for module in [m for name, m in sys.modules.items() if name.startswith("suremeans")]:
            kernels = {n: v for n, v in vars(module).items() if isinstance(v, Dispatcher)}
            timers = {name: timed(kernel, in_kernels) for name, kernel in kernels.items()}
            patches.enter_context(mock.patch.dict(vars(module), timers))
        patches.enter_context(mock.patch.object(Threads, "map", timed(map_in_turn, replayed)))
        patches.enter_context(mock.patch.object(crew, "lead", timed(lead_in_turn, replayed)))
        patches.enter_context(mock.patch.object(sharing._crew, "call", abs))  # wakes no helper
        timed(fit, whole)()
    serial = whole[0] - sum(replayed)
    return serial + sum(in_spans), serial + sum(in_parallel), sum(in_kernels)


if __name__ == "__main__":
    row("Workload", "One thread", "Outside kernels", f"Gain on {THREADS} ideal threads")
    for name in sys.argv[1:] or EVERY:
        X, k = WORKLOADS[name]()

        def fit(X=X, k=k):
            KMeans(k, random_state=0, n_threads=THREADS).fit(X)

        fit()  # kernels cannot be compiled once they are wrapped
        whole, ideal, in_kernels = min(replay(fit) for _ in range(3))
        gain = whole / ideal
        row(name, milliseconds(whole), f"{1 - in_kernels / whole:.0%}", f"{gain:.1f}x")
