"""Tests the GPU back end, times its tile shapes, and times it beside whichever peers are installed.

Usage: python benchmarks/gpu.py [tests|tiles|fits|labels|steps|many|shapes ...]

The peers are faiss-cpu (for e-means), flash-kmeans and flashlib. All get the same tensors, on the
device. With TRITON_INTERPRET=1 it makes a tiny dry run of our part, whose times mean nothing.
"""

import contextlib
import functools
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import gpu_peers
import torch
import triton
from peers import milliseconds, row
from sklearn.datasets import load_sample_image

from suremeans import KMeans, fit_many
from suremeans.backends.gpu import rounding, tiles
from suremeans.backends.gpu.device import generation, open_device
from suremeans.backends.gpu.tiles import Tile

DEVICE = open_device("cuda")
IS_REAL = DEVICE.type == "cuda"
PEERS = [name for name in gpu_peers.PACKAGES if IS_REAL and gpu_peers.is_installed(name)]
ENOUGH_SECONDS = 0.5  # no further repeat is started after this much
SCORED_ROWS, CHECKED_ROWS = 1_000_000, 20_000
EFFORTS = 1, 2, 3, 4, 5


def normal(seed):
    generator = torch.Generator(DEVICE).manual_seed(seed)
    return lambda *shape: torch.randn(shape, generator=generator, device=DEVICE)


def gaussian(n, d, seed=0):
    """One cloud, whose variance falls as a power along its axes, as that of embeddings does."""
    draw, spreads = normal(seed), torch.arange(1, d + 1, device=DEVICE)[:, None] ** -0.6
    return draw(n, d) @ (draw(d, d) * spreads / d**0.5)


def topics(n, d):
    """Directions around 3,000 topics of unequal size, each stretched in its own way."""
    draw, count = normal(1), 3000
    middles = 0.6 * (draw(60, d).repeat(count // 60, 1) + draw(count, d))
    shares = (torch.arange(10, count + 10, device=DEVICE) ** -0.8).cumsum(0)
    labels = torch.searchsorted(shares, torch.special.ndtr(draw(n)) * shares[-1])
    X = middles[labels] + draw(n, d) / 2 + draw(n, 24) @ draw(24, d) * draw(count, d)[labels] / 7
    return X / X.norm(dim=1, keepdim=True)


def patches(n, d):
    """Squares of 8 by 8 pixels from scikit-learn's two photographs."""
    photos = (torch.tensor(load_sample_image(f"{name}.jpg")) for name in ("china", "flower"))
    X = torch.cat([p.to(DEVICE).unfold(0, 8, 1).unfold(1, 8, 1).reshape(-1, d) for p in photos])
    return X[normal(2)(len(X)).argsort()[:n]] / 256


LARGE = [
    (gaussian, 1_000_000, 128, 16_384),
    (gaussian, 1_000_000, 1024, 16_384),
    (gaussian, 10_000_000, 96, 65_536),
]
OTHERS = [(topics, 1_000_000, 384, 8192), (patches, 500_000, 192, 8192)]


def made(make, n, d, k):
    """The rows in bfloat16, which e-means' fastest kernels need; k; and a title."""
    n, k = (n, k) if IS_REAL else (200, 5)
    return make(n, d).bfloat16(), k, f"{make.__name__}, {n:,} × {d:,}, k = {k:,}"


def timed(call, warm=None):
    """The median seconds after a call that compiles, and the result."""
    result, seconds = (warm or call)(), []
    while len(seconds) < (9 if IS_REAL else 1) and sum(seconds) < ENOUGH_SECONDS:
        del result
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        result = call()
        torch.get_device_module(DEVICE).synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


@contextlib.contextmanager
def unless_too_large(*cells):
    """A kernel that this GPU cannot hold gets a row that says so."""
    try:
        yield
    except triton.OutOfResources:
        row(*cells, "its kernel is too large for this GPU")


def nearest(X, centers, dtype):
    """Squared distances and labels, by plain PyTorch."""
    centers = torch.as_tensor(centers, device=DEVICE).to(dtype)
    lengths, squared, labels = centers.square().sum(1), [], []
    for rows in X.split(max(1, (1 << 28) // len(centers))):
        labels.append(torch.addmm(lengths, rows.to(dtype), centers.T, alpha=-2).argmin(1))
        squared.append((rows.double() - centers[labels[-1]]).square().sum(1))
    return torch.cat(squared), torch.cat(labels)


def cost(X, centers):
    if X.ndim == 3:
        return statistics.fmean(map(cost, X, centers, strict=True))
    return float(nearest(X[:SCORED_ROWS], centers, torch.float32)[0].mean())


def mislabelled(X, centers, labels):
    squared, _ = nearest(rows := X[:CHECKED_ROWS], centers, torch.float64)
    own = (rows.double() - centers[labels[:CHECKED_ROWS].long()].double()).square().sum(1)
    return float((own > squared * (1 + 1e-12)).double().mean())


def estimator(k, **options):
    return KMeans(k, random_state=0, device="cuda", **options)


def predictor(centers):
    model = estimator(len(centers))
    model.cluster_centers_ = centers.float().cpu().numpy()
    return model


def compare(title, X, fit, peers):
    """Each peer against our quickest effort whose cost is no higher."""
    ours = {}
    for effort in EFFORTS if IS_REAL else EFFORTS[:1]:
        seconds, centers = timed(functools.partial(fit, effort))
        ours[effort] = seconds, cost(X, centers)
        row(title, f"effort {effort}", milliseconds(seconds), f"{ours[effort][1]:.5g}", "")
    for name, calls in peers.items():
        with unless_too_large(title, name, "", ""):
            seconds, centers = timed(*calls)
            theirs = cost(X, centers)
            time_taken, effort = min(
                ((taken, effort) for effort, (taken, own) in ours.items() if own <= theirs),
                default=(None, None),
            )
            lead = f"{seconds / time_taken:.1f}x at effort {effort}" if effort else "not reached"
            row(title, name, milliseconds(seconds), f"{theirs:.5g}", lead)


def flash_kmeans(X, k):
    if "flash-kmeans" not in PEERS:
        return {}
    calls = [gpu_peers.lloyd("flash-kmeans", X.half(), k, steps) for steps in (25, 1)]
    return {"flash-kmeans, 25 steps": calls}


def fits():
    row("Data", "Fit, with labels", "Time", "Cost", "Our lead")
    for X, k, title in (made(*job) for job in LARGE + OTHERS):
        peers = flash_kmeans(X, k)
        for kernels in gpu_peers.emeans_kernels() if "e-means" in PEERS else []:
            for epochs in 2, 5:
                peers[f"e-means ({kernels}), {epochs} epochs"] = [
                    gpu_peers.emeans(X, k, epochs, kernels)
                ]

        def fit(effort, X=X, k=k):
            return estimator(k, effort=effort).fit(X).cluster_centers_

        compare(title, X, fit, peers)


def many():
    count, n, k = (32, 75_600, 1000) if IS_REAL else (2, 100, 4)
    X = torch.stack([gaussian(n, 128, seed) for seed in range(count)]).half()

    def fit(effort):
        return fit_many(X, k, effort=effort, random_state=0, device="cuda").centers

    compare(f"{count} problems of {n:,} × 128, k = {k:,}", X, fit, flash_kmeans(X, k))


def rough_centers(X, k):
    centers = estimator(k, effort=1).fit(X[:SCORED_ROWS]).cluster_centers_
    return torch.as_tensor(centers, device=DEVICE).half()


def labels():
    row("Data", "Labels", "Time", "Wrong")
    for X, k, title in (made(*job) for job in LARGE + OTHERS):
        X, centers = X.half(), rough_centers(X, k)
        calls = {"suremeans": functools.partial(predictor(centers).predict, X)}
        if "flash-kmeans" in PEERS:
            calls["flash-kmeans"] = gpu_peers.unchecked_labels(X, centers)
        for name, call in calls.items():
            with unless_too_large(title, name, ""):
                seconds, found = timed(call)
                wrong = mislabelled(X, centers, found)
                row(title, name, milliseconds(seconds), f"{wrong:.2%}")
                if name == "suremeans" and wrong:
                    raise AssertionError("Some of our labels are not the nearest centre.")


def steps():
    X, k, title = made(gaussian, 1_000_000, 64, 64)
    X, start = X.half(), X[:k].half()
    model = estimator(k, init=start.float().cpu().numpy(), max_iter=30, tol=0)
    calls = {"suremeans": lambda: model.fit(X).cluster_centers_}
    calls |= {name: gpu_peers.lloyd(name, X, k, 30, start) for name in PEERS if name != "e-means"}
    row("Data", "30 Lloyd steps", "Time", "Cost")
    for name, call in calls.items():
        with unless_too_large(title, name, ""):
            seconds, centers = timed(call)
            row(title, name, milliseconds(seconds), f"{cost(X, centers):.5g}")


def shapes():
    """The default fit on the GPU and on the CPU, from a NumPy array."""
    row("Data", "GPU", "CPU", "Cost on the GPU")
    jobs = [(gaussian, 10_000, 16, 8), (gaussian, 1_000_000, 64, 64), (topics, 200_000, 384, 100)]
    for X, k, title in (made(*job) for job in [*jobs, (patches, 200_000, 192, 1024)]):
        X = X.float().cpu().numpy()
        models = estimator(k), KMeans(k, random_state=0)
        (here, _), (there, _) = (timed(functools.partial(model.fit, X)) for model in models)
        excess = models[0].inertia_ / models[1].inertia_ - 1
        row(title, milliseconds(here), milliseconds(there), f"{excess:+.2%}")


def tile_shapes():
    narrow = [
        Tile(128, *shape, grid) for shape in [(128, 8, 3), (64, 8, 3)] for grid in (True, False)
    ]
    wide = [Tile(128, 128, 8, 3), Tile(256, 128, 8, 3), Tile(128, 256, 8, 4, flatten=True)]
    row("Data", "Tile", "Time", "")
    for X, k, title in (made(*job) for job in LARGE[:2]):
        used = tiles.screen_tile(d := X.shape[1], k, generation(DEVICE))
        model, seconds = predictor(rough_centers(X, k)), {}
        for tile in dict.fromkeys([used, *(narrow if d <= 256 else wide)]):
            patch = mock.patch.object(tiles, "screen_tile", return_value=tile)
            with patch, unless_too_large(title, str(tile), ""):
                seconds[tile] = timed(functools.partial(model.predict, X))[0]
        for tile, taken in seconds.items():
            remarks = ["in use"] * (tile == used) + ["fastest"] * (taken == min(seconds.values()))
            row(title, str(tile), milliseconds(taken), ", ".join(remarks))


def tests():
    selection = ["tests/backends", "tests/gpu", "-k", "gpu and not fits_the_chip"]
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "-p", "no:benchmark"]
    subprocess.run(command + selection, cwd=Path(__file__).parents[1], check=True)


if __name__ == "__main__":
    tasks = {"tests": tests, "tiles": tile_shapes}
    tasks |= {task.__name__: task for task in (fits, labels, steps, many, shapes)}
    name = torch.cuda.get_device_name() if IS_REAL else "Triton's interpreter"
    print(f"{name}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    print(f"Rounding takes {rounding.share_of_allowance(DEVICE):.0%} of its allowance.", flush=True)
    for task in sys.argv[1:] or tasks:
        tasks[task]()
