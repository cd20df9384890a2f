"""Every screen and pruner against the reference. `test_targets` repeats this for other CPUs."""

import numpy as np
import pytest
import reference
from scipy import sparse

from suremeans.backends.cpu.kernels.assign.nearest import DONE, ENDLESS, Patience, search
from suremeans.backends.cpu.kernels.assign.pruning import NEAR, RowBounds
from suremeans.backends.cpu.kernels.compiler.packets import Span
from suremeans.backends.cpu.kernels.compiler.scratch import Copies
from suremeans.backends.cpu.kernels.compiler.target import TARGET
from suremeans.backends.cpu.pruners import BlockPruner, RowPruner
from suremeans.backends.cpu.row_lists import numbered
from suremeans.backends.cpu.rows import SparseRows, dense_rows
from suremeans.backends.cpu.screens import Lookup
from suremeans.backends.cpu.shard import Shard
from suremeans.util.threads import Threads


def normal(rng, n, d):
    return rng.normal(size=(n, d))


def lattice(rng, n, d):
    return rng.integers(-1, 2, size=(n, d)).astype(float)


def signs(rng, n, d):
    """Rows that are nearly parallel and as long as bytes allow, to strain the 16-bit sums."""
    return rng.choice([-1.0, 1.0], size=(n, 1)) * np.where(rng.random((n, d)) < 0.05, -1, 1)


def offset(rng, n, d):
    return 1e6 + rng.normal(size=(n, d))


def far_groups(rng, n, d):
    return rng.normal(size=(3, d))[rng.integers(3, size=n)] * 1e6 + rng.normal(size=(n, d))


def wild_columns(rng, n, d):
    return rng.normal(size=(n, d)) * 10.0 ** rng.integers(-12, 12, size=d)


def wild_rows(rng, n, d):
    return rng.normal(size=(n, d)) * 10.0 ** rng.integers(-25, 25, size=(n, 1))


def heavy_tails(rng, n, d):
    return rng.standard_cauchy(size=(n, d))


KINDS = [normal, lattice, signs, offset, far_groups, wild_columns, wild_rows, heavy_tails]
PAIRINGS = [("f4", "f4"), ("f4", "f8"), ("f8", "f4"), ("f8", "f8")]
IN_BYTES = ["quantized", "triangle"]
WIDTHS = [3, 5, 7, 8, 15, 16, 17, 33, 63, 64, 65, 130]


def cases(kind, row_type, center_type, count=12):
    """Centres are rounded on their own, so float64 ones lie between the values of float32 rows."""
    rng = np.random.default_rng(KINDS.index(kind))
    for d in rng.permutation(WIDTHS)[:count]:
        n, k = rng.choice([1, 15, 17, 63, 65, 200]), rng.choice([1, 2, 3, 5, 9, 31, 70])
        points = kind(rng, n + k, d)
        yield points[:n].astype(row_type), points[rng.permutation(n + k)[:k]].astype(center_type)


def prepare(name, X, centers):
    if name == "sparse":
        screens = Shard(SparseRows(sparse.csr_array(X), Threads(1)), None, Threads(1)).screens
    else:
        screens = Shard(dense_rows(X), None, Threads(1), reused=True).screens
    exact = screens.exact(centers)
    screen = screens.quantized(centers, name == "triangle") if name in IN_BYTES else None
    return screens, exact, screens.floating(exact) if screen is None else screen


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["direct", "sparse"] + IN_BYTES * bool(TARGET.byte_dot))
@pytest.mark.parametrize("types", PAIRINGS, ids="-".join)
def test_labels_are_nearest_and_bounds_hold(name, kind, types):
    for X, centers in cases(kind, *types):
        screens, exact, screen = prepare(name, X, centers)
        n, ids = len(X), numbered(0, len(X))
        labels, bounds = np.full(n + 70, -7, np.int32), np.full((2, n + 70), -7, np.float32)
        block, at = screens.rows.read(ids)
        rows, found = (Span(0, n), block, at, ids), (labels, RowBounds(bounds))
        assert search(*rows, exact, screen, Copies(screen.panel()), *found, ENDLESS) == DONE

        assert (labels[n:] == -7).all()
        assert (bounds[:, n:] == -7).all()
        reference.assert_nearest(X, centers, labels[:n])
        distances = np.sqrt(reference.squared_distances(X, centers)) * screens.scale
        if kind in (lattice, signs):
            np.testing.assert_array_equal(labels[:n], distances.argmin(axis=1))
        assert (bounds[0, :n] >= distances[ids, labels[:n]]).all()
        distances[ids, labels[:n]] = np.inf
        assert (bounds[1, :n] <= distances.min(axis=1)).all()


def test_a_screen_that_excludes_every_centre_still_gives_a_label():
    X, centers = np.split(normal(np.random.default_rng(0), 205, 7).astype(np.float32), [200])
    screens, exact, _ = prepare("direct", X, centers)
    misleading = screens.floating(np.full_like(centers, 100))
    ids, labels = numbered(0, 200), np.full(200, -7, np.int32)
    (block, at), recorder = screens.rows.read(ids), RowBounds(np.empty((2, 0), np.float32))
    panels = Copies(misleading.panel())
    search(Span(0, 200), block, at, ids, exact, misleading, panels, labels, recorder, ENDLESS)
    assert 0 <= labels.min() <= labels.max() < len(centers)


@pytest.mark.parametrize("types", PAIRINGS, ids="-".join)
def test_the_gaps_between_centres_are_lower_bounds(types):
    X, centers = np.split(1e7 + normal(np.random.default_rng(0), 4126, 5), [4096])
    X, centers = X.astype(types[0]), centers.astype(types[1])
    screens = Shard(dense_rows(X), None, Threads(1)).screens
    apart = np.sqrt(np.sort(reference.squared_distances(centers, centers))[:, 1]) * screens.scale
    gaps = Lookup(screens, centers).gaps()
    assert (gaps <= apart).all()
    assert (gaps > 0.99 * apart - 1e-6).all()


@pytest.mark.parametrize("n", [1, 2, 7, 32])
def test_the_origin_is_the_mean_of_the_middle_half(n):
    X = heavy_tails(np.random.default_rng(n), n, 37).astype(np.float32)
    origin = Shard(dense_rows(X), None, Threads(1)).screens.origin
    middle = np.sort(X, axis=0)[n // 4 : n - n // 4]
    np.testing.assert_allclose(origin, middle.mean(axis=0, dtype=float), rtol=1e-6)


@pytest.mark.skipif(not TARGET.byte_dot, reason="this CPU does not multiply bytes")
def test_the_quantized_screen_is_sharp_on_ordinary_data():
    rng = np.random.default_rng(0)
    X, centers = np.split(normal(rng, 600, 130).astype(np.float32), [500])
    screens, exact, screen = prepare("quantized", X, centers)
    ids, labels = numbered(0, 500), np.empty(500, np.int32)
    recorder = RowBounds(np.empty((2, 0), np.float32))
    block, at = screens.rows.read(ids)
    state = Copies(screen.panel()), labels, recorder, Patience.of(2.0, 1)
    assert search(Span(0, 500), block, at, ids, exact, screen, *state) == DONE


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pruner_type", [RowPruner, BlockPruner])
@pytest.mark.parametrize(("n", "d", "k"), [(4500, 3, 20), (777, 17, 9), (900, 130, 200)])
def test_pruned_labels_follow_moving_centres(pruner_type, kind, n, d, k):
    rng = np.random.default_rng(n)
    X = kind(rng, n, d).astype(np.float32)
    screens = Shard(dense_rows(X), None, Threads(2), reused=True).screens
    centers = X[:k].copy()
    pruner = RowPruner(screens, Lookup(screens, centers))
    if pruner_type is BlockPruner:
        pruner = BlockPruner(screens, pruner.labels, k)
    for step in range(6):
        moved = reference.means(X, pruner.labels, centers)
        if step % 2:  # most stay put and one jumps, as in a swap
            moved = centers.copy()
            moved[rng.integers(k)] = X[rng.integers(n)]
        pruner.follow(Lookup(screens, moved), screens.drift(centers, moved))
        centers = moved
        np.testing.assert_array_equal(pruner.labels, Lookup(screens, centers).label_all())
    reference.assert_nearest(X, centers, pruner.labels)


@pytest.mark.parametrize(("d", "k"), [(3, 2), (3, 300), (17, 6), (17, 40)])
def test_lists_of_near_centres(d, k):
    rng = np.random.default_rng(k)
    X, centers = np.split(normal(rng, 333 + k, d).astype(np.float32), [333])
    shard, slots = Shard(dense_rows(X), None, Threads(1)), min(k, NEAR)
    near = np.empty((333, slots), np.int32)
    Lookup(shard.screens, centers).label_all(RowBounds(np.empty((2, 0), np.float32), near))
    distances = np.sqrt(reference.squared_distances(X, centers))
    expected = np.sort(distances)[:, :slots]
    np.testing.assert_allclose(np.take_along_axis(distances, near, axis=1), expected, rtol=0.03)
    assert all(len(set(row)) == slots for row in near)
