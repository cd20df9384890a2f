"""The command's memory and time on large files, for docs/large-files.md. It runs on Linux.

Usage: python benchmarks/large_files.py array [--size 8G] [-k 4096] [--memory 1G] [--cold]
       python benchmarks/large_files.py tables [--size 200M] [-k 8] [--memory 1G] [--cold]

The files are made in the temporary folder. With --cold, every kernel is compiled afresh.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from suremeans.backends.memory import as_bytes

WIDTH, BLOCK = 768, 16_384


def command(options, *arguments):
    """The result, the seconds, and the peak of the memory that no file backs, in MiB."""
    line = [sys.executable, "-m", "suremeans", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile() as out, tempfile.TemporaryDirectory() as cache:
        environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if options.cold else {})
        start, peak = time.perf_counter(), 0
        child = psutil.Popen(line, stdout=out, env=environment)
        while child.poll() is None:
            memory = child.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.003)
        seconds = time.perf_counter() - start
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, line)
        out.seek(0)
        return json.load(out), seconds, peak >> 20


def write_embeddings(path, n):
    """Rows near a space of 32 dimensions, sorted by topic."""
    rng = np.random.default_rng(0)
    topics, basis = (rng.standard_normal(s, np.float32) for s in [(1000, 32), (32, WIDTH)])
    noise = rng.standard_normal((BLOCK, WIDTH), np.float32)
    X = np.lib.format.open_memmap(path, "w+", np.float16, (n, WIDTH))
    for start in range(0, n, BLOCK):
        topic = np.arange(start, min(start + BLOCK, n)) * len(topics) // n
        hidden = topics[topic] + 0.5 * rng.standard_normal((len(topic), 32), np.float32)
        X[start : start + BLOCK] = hidden @ basis + noise[: len(topic)]
    X.flush()


def array(options, folder):
    n, k, path = as_bytes(options.size or "8G") // (2 * WIDTH), options.k or 4096, folder / "x.npy"
    write_embeddings(path, n)
    print(f"{n:,} x {WIDTH} float16, k = {k:,}, --memory {options.memory}")
    bounded = path, "--memory", options.memory, "--out", folder / "labels.npy"
    fit = "fit", "-k", k, "--model", folder / "model", "--report", folder / "report.html"
    for job in fit, ("predict", folder / "model"):
        result, seconds, peak = command(options, *job, *bounded)
        print(f"{job[0]}: {seconds:.1f} s, {peak} MiB, cost {result['cost']:.6g}", flush=True)


def customers(n):
    """Sorted by group, with 18 numbers that have gaps, a category and an identifier."""
    rng = np.random.default_rng(0)
    group = np.arange(n) * 12 // n
    X = (rng.normal(size=(12, 18))[group] * 2 + rng.normal(size=(n, 18))).round(6)
    X[rng.random(X.shape) < 0.001] = np.nan
    frame = pl.DataFrame(X).fill_nan(None)
    plan = pl.Series(["basic", "plus", "family"]).gather(group % 3)
    return frame.with_columns(plan=plan, id=np.arange(n))


def tables(options, folder):
    frame = customers(as_bytes(options.size or "200M") // 180)
    for kind in "csv", "parquet":
        path = folder / f"table.{kind}"
        getattr(frame, f"write_{kind}")(path)
        fit = "fit", path, "-k", options.k or 8, "--out", folder / f"out.{kind}"
        whole, streamed = command(options, *fit), command(options, *fit, "--memory", options.memory)
        print(
            f"{kind}, {len(frame):,} x {frame.width}: whole {whole[1]:.1f} s, {whole[2]} MiB; "
            f"streamed {streamed[1]:.1f} s, {streamed[2]} MiB; time x{streamed[1] / whole[1]:.2f}, "
            f"cost x{streamed[0]['cost'] / whole[0]['cost']:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("case", choices=["array", "tables"])
    parser.add_argument("--size", help="of the file; a table over 512M is never read whole")
    parser.add_argument("-k", type=int)
    parser.add_argument("--memory", default="1G")
    parser.add_argument("--cold", action="store_true")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"array": array, "tables": tables}[chosen.case](chosen, Path(scratch))
