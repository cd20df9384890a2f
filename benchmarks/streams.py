"""Streamed and Dask fits, for docs/large-data.md. Run nothing else meanwhile.

Usage: python benchmarks/streams.py resident|dask|rounds [WORKLOAD ...]
"""

import pickle
import sys
import time
import tracemalloc
from functools import partial

import numpy as np
from contenders import cost
from workloads import WORKLOADS

from suremeans import KMeans
from suremeans.algorithms.allocation import fit_bytes
from suremeans.algorithms.settings import Settings
from suremeans.backends.memory import Footprint, as_text
from suremeans.backends.streamed import block_tasks
from suremeans.backends.streamed.sources import ArraySource
from suremeans.backends.streamed.stream import Stream, measure
from suremeans.util.threads import Threads


def timed(call, repeats=3):
    """The least seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def sorted_workload(name):
    X, k = WORKLOADS[name]()
    return X[KMeans(k, random_state=9, effort=1).fit(X).labels_.argsort(kind="stable")], k


def resident(*names):
    """The limit is a quarter of the data, beside what the centres need."""
    for name in names or ["grid", "pixels", "heavy_tails", "patches", "embeddings", "noise"]:
        X, k = sorted_workload(name)
        footprint = Footprint(X.shape[1], X.dtype, X[0].nbytes, k)
        limit = int(fit_bytes(footprint, 0, Settings(k)) + max(X.nbytes / 4, 2 << 20))
        whole, expected = timed(partial(KMeans(k, random_state=0).fit, X))
        fit = partial(KMeans(k, random_state=0, memory_limit=limit).fit, X)
        seconds, model = timed(fit)
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes = " | ".join(map(as_text, (X.nbytes, limit, peak)))
        excess = model.inertia_ / expected.inertia_ - 1
        print(f"| {name} | {sizes} | {seconds / whole:.2f} | {excess:+.2%} |", flush=True)


def dask(*names):
    import dask.array as da
    import dask_ml.cluster
    from distributed import Client, wait

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **options):
        for name in names or ["pixels", "heavy_tails", "noise"]:
            X, k = sorted_workload(name)
            rows = da.from_array(X, chunks=(-(-len(X) // 4), -1)).persist()
            wait(rows)

            def fit(kind, rows=rows, k=k):
                model = kind(n_clusters=k, random_state=0).fit(rows)
                wait(model.labels_.persist())
                return model.cluster_centers_

            ours, our_centers = timed(partial(fit, KMeans))
            dask_ml.cluster.KMeans(2, max_iter=1, init_max_iter=1).fit(rows[:1000])
            theirs, their_centers = timed(partial(fit, dask_ml.cluster.KMeans), 1)
            own, whole = cost(X, our_centers), KMeans(k, random_state=0).fit(X).inertia_
            print(
                f"| {name} | {ours:.2f} s | {theirs / ours:.0f}x, "
                f"{own / cost(X, their_centers) - 1:+.2%} | {own / whole - 1:+.2%} |",
                flush=True,
            )


def rounds():
    """One thread's time for a row, and the bytes of one task's answer."""
    rng = np.random.default_rng(0)
    for d, k in (128, 1024), (768, 4096):
        basis = rng.normal(size=(d, d)) / np.arange(1, d + 1)[:, None] ** 0.6
        X = (rng.standard_normal((100_000, d), np.float32) @ basis).astype(np.float16)
        centers = KMeans(k, init=X[:k], max_iter=1).fit(X).cluster_centers_
        sources = [ArraySource(X)]
        stream = Stream(sources, *measure(sources, k), 2 << 30, "euclidean", Threads(1))
        ask = partial(block_tasks.counts, centers)
        seconds, answer = timed(partial(stream.fold, ask, block_tasks.Counts.merged), 2)
        sizes = " | ".join(as_text(len(pickle.dumps(sent))) for sent in (ask, answer))
        print(f"| {d} | {k:,} | {seconds / len(X) * 1e6:.1f} µs | {sizes} |", flush=True)


if __name__ == "__main__":
    {task.__name__: task for task in (resident, dask, rounds)}[sys.argv[1]](*sys.argv[2:])
