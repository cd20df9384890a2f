"""Measures the proved gaps in docs/certificates.md, on scikit-learn's data and on generated data.

Usage: python benchmarks/certificates.py [case ...]
"""

import sys
import time

import numpy as np
from sklearn.datasets import load_digits, load_iris, load_sample_image, make_blobs

from suremeans import KMeans, certify
from suremeans.backends.cpu.kernels.compiler.stopwatch import now


def blobs(n, d, centers):
    return make_blobs(n, d, centers=centers, cluster_std=1.5, random_state=0)[0]


def photo(n=None):
    pixels = load_sample_image("china.jpg").reshape(-1, 3).astype(float)
    return np.random.default_rng(0).permutation(pixels)[:n]


def uniform(n, d):
    return np.random.default_rng(0).random((n, d))


def normal(n, d):
    return np.random.default_rng(0).normal(size=(n, d))


CASES = {
    "line": (lambda: normal(1_000_000, 1), 20),
    "iris": (lambda: load_iris().data, 10),
    "square": (lambda: uniform(6000, 2), 50),
    "blobs4": (lambda: blobs(6000, 4, 30), 50),
    "uniform4": (lambda: uniform(6000, 4), 50),
    "pixels": (lambda: photo(6000), 256),
    "photo": (photo, 20),
    "blobs3": (lambda: blobs(1_000_000, 3, 30), 20),
    "normal3": (lambda: normal(1_000_000, 3), 20),
    "digits": (lambda: load_digits().data, 10),
    "normal32": (lambda: normal(20_000, 32), 10),
    "uniform6": (lambda: uniform(20_000, 6), 10),
    "wide": (lambda: blobs(20_000, 128, 100), 500),
}


def main(names):
    print("| Case | Rows × columns | k | Method | Gap | Seconds | To verify |")
    print("|---|---|---|---|---|---|---|")
    for name in names or CASES:
        make, k = CASES[name]
        X = make()
        centers = KMeans(k, effort=6, random_state=0, time_limit=3).fit(X).cluster_centers_
        start = now()  # this clock leaves out compiling
        certificate = certify(X, centers)
        seconds, start = now() - start, time.perf_counter()
        certificate.verify(X)
        print(
            f"| `{name}` | {len(X):,} × {X.shape[1]} | {k} | {certificate.method} "
            f"| {100 * certificate.gap:.2g}% | {seconds:.1f} | {time.perf_counter() - start:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
