"""The screen's labels on data that strains its bound, and the kernels as real GPUs get them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from suremeans import KMeans  # noqa: E402
from suremeans.backends.gpu import build, groups, passes, rounding  # noqa: E402
from suremeans.backends.gpu.device import open_device  # noqa: E402
from suremeans.backends.gpu.kernels.coding import DOUBTFUL  # noqa: E402
from suremeans.util.threads import Threads  # noqa: E402

DEVICE = open_device("cuda")
N = 20_000 if DEVICE.type == "cuda" else 400
LAUNCH = r"(?m)^ +(?:\w+\.)?(\w+)\[.*\]\("  # kernel[grid](
MOST_SHARED_BYTES = {80: 166_912, 89: 101_376, 90: 232_448}  # CUDA's programming guide


def points_of(X, weights=None):
    weights = None if weights is None else torch.as_tensor(weights, device=DEVICE)
    X = torch.as_tensor(X, device=DEVICE)
    return build.points_of(X, weights, "euclidean", Threads(1), on_host=True)


def with_outliers(X, rng):
    X[rng.choice(len(X), 3)] *= [[1e4], [1e9], [1e15]]
    return X


STRAINS = {
    "plain": lambda X, rng: X,
    "offset": lambda X, rng: X + 1e5,
    "tiny": lambda X, rng: X * 1e-30,
    "huge": lambda X, rng: X * 1e30,
    "columns": lambda X, rng: X * np.logspace(-6, 6, X.shape[1]),
    "far groups": lambda X, rng: X + 1e4 * rng.integers(2, size=(len(X), 1)),
    "lengths": lambda X, rng: X * rng.lognormal(0, 4, (len(X), 1)),
    "outliers": with_outliers,
    "ties": lambda X, rng: np.sign(X.round()),
}


@pytest.mark.parametrize("d", [2, 90, 300])
@pytest.mark.parametrize("strain", STRAINS)
def test_labels_are_exact(strain, d):
    rng = np.random.default_rng(d)
    X = STRAINS[strain](rng.normal(size=(N, d)), rng).astype(np.float32)
    centers = np.vstack([X[:20], X[np.abs(X).max(axis=1).argmax()]])
    squared = reference.squared_distances(X, centers)
    labels = points_of(X).labels(centers)
    reference.assert_nearest(X, centers, labels)
    if strain == "ties":
        np.testing.assert_array_equal(labels, squared.argmin(axis=1))


@pytest.mark.parametrize("is_trusted", [True, False])
@pytest.mark.parametrize(("d", "k"), [(5, 40), (96, 300), (128, 70), (200, 70), (321, 300)])
def test_rows_a_hair_from_a_boundary(d, k, is_trusted, monkeypatch):
    """Every row is too near the midpoint of two centres for float16 to tell."""
    monkeypatch.setattr(rounding, "is_trusted", lambda device: is_trusted)
    rng = np.random.default_rng(k)
    half = rng.normal(size=(k // 2, d))
    centers = np.vstack([half, half + 0.1 * rng.normal(size=half.shape)])
    pairs = rng.integers(k // 2, size=N // 4)
    shares = 0.5 + rng.normal(size=(len(pairs), 1)) * 10 ** rng.uniform(-9, -2, (len(pairs), 1))
    X = shares * centers[pairs] + (1 - shares) * centers[pairs + k // 2]
    expected = reference.squared_distances(X, centers).argmin(axis=1)
    np.testing.assert_array_equal(points_of(X).labels(centers), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_rows_are_taken_as_they_are(dtype):
    X = torch.tensor(reference.blobs(np.random.default_rng(0), N, 33)).to(dtype)
    exact, centers = X.double().numpy(), X[:9].float().numpy()
    points = points_of(X)
    labels, _, cost = points.nearest(centers)
    reference.assert_nearest(exact, centers, labels)
    assert cost == pytest.approx(reference.cost(exact, centers), rel=1e-12)
    means = points.tally(centers).means(centers)
    np.testing.assert_allclose(means, reference.means(exact, labels, centers), rtol=2e-7)


def test_one_far_row_and_centre_leave_the_others_proved():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 64)).astype(np.float32)
    X[7] = 1e12
    found = points_of(X).memo(X[:30]).found
    assert int(found._notes[0, DOUBTFUL.value]) < N / 20


def test_doubtful_rows_are_settled_in_parts(monkeypatch):
    monkeypatch.setattr(passes, "MOST_SCRATCH_BYTES", N)
    monkeypatch.setattr(passes, "_SPAN", 128)
    X = np.random.default_rng(0).integers(4, size=(N, 5)).astype(np.float32)
    expected = reference.squared_distances(X, X[:200]).argmin(axis=1)
    np.testing.assert_array_equal(points_of(X).labels(X[:200]), expected)


def test_groups_of_any_size_are_summed():
    rng, sizes = np.random.default_rng(0), [0, 1, 511, 512, 513, 0, 1024, 3000, 2, 0]
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, weights = 1e9 + rng.normal(size=(len(labels), 3)), rng.random(len(labels))
    centers = rng.normal(size=(len(sizes), 3))
    on_device = (
        torch.tensor(array, device=DEVICE) for array in (labels[None], X, weights, centers)
    )
    keys, rows, masses, kept = on_device
    with np.errstate(invalid="ignore"):
        means, totals = groups.Groups.by_label(keys, len(sizes)).means(rows, None, masses, kept)
    np.testing.assert_allclose(
        means.cpu(), reference.means(X, labels, centers, weights), rtol=3e-16
    )
    np.testing.assert_allclose(totals.cpu(), np.bincount(labels, weights, len(sizes)), rtol=1e-13)


def test_transform_is_accurate_near_a_far_centre():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 7)) + 1e7 * rng.integers(3, size=(200, 1))
    centers = np.vstack([X[:4], X[4:8] + 1e-6])
    found = points_of(X).distances(centers, np.dtype(np.float64))
    np.testing.assert_allclose(found, np.sqrt(reference.squared_distances(X, centers)), rtol=1e-12)


def test_the_self_test_passes_here_and_fails_a_coarser_device(monkeypatch):
    assert 0 < rounding.share_of_allowance(DEVICE) < 0.5

    class InHalfPrecision:
        def __getitem__(self, grid):
            return lambda rows, centers, halves, scores, **options: scores.copy_(
                (-rows.float() @ centers.float().T).bfloat16()
            )

    monkeypatch.setattr(rounding, "write_scores", InHalfPrecision())
    assert not rounding.is_trusted.__wrapped__(DEVICE)


@pytest.mark.parametrize("capability", MOST_SHARED_BYTES)
def test_every_kernel_fits_the_chip(capability):
    script = Path(__file__).with_name("compile_kernels.py")
    output = subprocess.check_output(
        [sys.executable, "-Werror", script, str(capability)], text=True
    )
    kernels = [json.loads(line) for line in output.splitlines()]
    sources = Path(build.__file__).parent.glob("*.py")
    launched = {name for path in sources for name in re.findall(LAUNCH, path.read_text())}
    assert {kernel["name"] for kernel in kernels} == launched
    for kernel in kernels:
        assert kernel["shared"] <= MOST_SHARED_BYTES[capability], kernel
        # Where no product waits on it, ptxas may park a few words so that more programs fit.
        assert kernel["spilled"] <= (0 if kernel["tensor cores"] else 32), kernel
    assert {kernel["name"] for kernel in kernels if kernel["tensor cores"]} >= {"screen", "meet"}


def test_a_reversed_side_of_one_and_the_least_weights_are_taken():
    X = np.arange(6.0)[:, None]
    model = KMeans(2, init=[[0], [5]], device="cuda").fit(X, sample_weight=np.full(6, 1e-310))
    model.cluster_centers_ = model.cluster_centers_[:, ::-1]
    assert model.predict(X).tolist() == [0, 0, 0, 1, 1, 1]
    assert model.score(X[:1], sample_weight=np.ones(1)[::-1]) == pytest.approx(-1)
