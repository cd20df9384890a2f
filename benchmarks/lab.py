"""The timings in docs/paper.md: `python benchmarks/lab.py [laws] [seedings] [lp] [reproduce]`."""

import subprocess
import sys
import tempfile
import time

import numpy as np

from suremeans import lab
from suremeans.algorithms.seeding import SEEDINGS
from suremeans.backends.cpu.build import shard_of


def timed(name, function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    print(f"{name:<60}{time.perf_counter() - start:8.2f} s", flush=True)


def gaussian(n, d):
    X = np.random.default_rng(0).normal(size=(n, d))
    return shard_of(X, reused=True)


def seed(init, shard, k):
    SEEDINGS[init](shard, k, np.random.RandomState(0))


def laws():
    lab.analyse(8, 4, 3)  # these two load the kernels
    lab.simulate(8, 4)
    timed("analyse, k = 10,000", lab.analyse, 10_000, 36, 3)
    timed("simulate, 1,000 runs at k = 1,000,000", lab.simulate, 10**6, 36, 1000)


def seedings():
    for init in SEEDINGS:
        seed(init, gaussian(5000, 32), 20)  # loads the kernels
        timed(f"{init}, k = 100, 100,000 x 32", seed, init, gaussian(100_000, 32), 100)


def lp():
    shards = {"100,000 x 2": gaussian(100_000, 2), "simplex(100, 25)": lab.simplex(100, 25).shard()}
    for name, shard in shards.items():
        timed(f"oversample-lp, k = 100, {name}", seed, "oversample-lp", shard, 100)


def reproduce():
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "suremeans", "lab", "reproduce", "--out", out]
        timed("suremeans lab reproduce", subprocess.check_output, command)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (laws, seedings, lp, reproduce)}
    for name in sys.argv[1:] or parts:
        parts[name]()
