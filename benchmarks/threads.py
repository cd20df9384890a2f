"""Default fits on more and more threads, beside the peers, for docs/benchmarks.md.

Usage: python benchmarks/threads.py [WORKLOAD ...]. Run nothing else meanwhile.
"""

import multiprocessing
import os
import statistics
import sys
import time
import warnings

from contenders import cost, fit
from peers import milliseconds, row, suited
from threadpoolctl import threadpool_limits
from workloads import WORKLOADS

NAMES = ["table", "grid", "pixels", "heavy_tails", "patches", "noise", "text"]
PEERS = ["scikit-learn", "e-means 5"]
COUNTS = [count for count in (1, 2, 4, 8, 16, 32, 64) if count <= os.cpu_count()]
ENOUGH_SECONDS = 0.4  # no further repeat is started after this much


def contenders(workload):
    return ["suremeans", *suited(PEERS, workload)]


def measure(name, workloads):
    """For each workload, the median seconds on each number of threads, and the cost."""
    warnings.simplefilter("ignore")
    results = {}
    for workload in (workload for workload in workloads if name in contenders(workload)):
        X, k = WORKLOADS[workload]()
        centers, medians = fit(name, X, k, seed=0)(), []
        for count in COUNTS:
            seconds = []
            with threadpool_limits(count):
                while len(seconds) < 7 and sum(seconds) < ENOUGH_SECONDS:
                    call, start = fit(name, X, k, seed=0), time.perf_counter()
                    call()
                    seconds.append(time.perf_counter() - start)
            medians.append(statistics.median(seconds))
        results[workload] = medians, cost(X, centers)
    return results


def main(workloads):
    results = {}
    for name in "suremeans", *PEERS:  # each in its own process, so thread pools cannot interfere
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results[name] = pool.apply(measure, (name, workloads))
    row("Workload", "Library", *map(str, COUNTS), "Cost")
    for workload in workloads:
        ours = results["suremeans"][workload][1]
        for name in contenders(workload):
            seconds, theirs = results[name][workload]
            row(workload, name, *map(milliseconds, seconds), f"{theirs / ours - 1:+.2%}")


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
