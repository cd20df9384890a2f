"""Rows that are not read in place, against NumPy's own conversion."""

import numpy as np
import pytest
from scipy import sparse

from suremeans.backends.cpu.kernels.assign.sparse import is_canonical
from suremeans.backends.cpu.rows import ArrayRows, ColumnRows, SparseRows, read_only
from suremeans.util.threads import Threads

IDS = np.r_[3:20, 49, 0, 0, 1, 48:40:-1].astype(np.uint32)


@pytest.mark.parametrize("width", [1, 4, 128])
def test_every_half(width):
    X = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, width)
    ids = np.random.default_rng(0).permutation(len(X)).astype(np.uint32)
    found, expected = ArrayRows(X).take(ids), X[ids].astype(np.float32)
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "u2", "i4", "u8", "f2", ">f2"])
def test_whole_range_at_awkward_widths(dtype):
    for width in (1, 3, 37, 131):
        X = np.random.default_rng(width).integers(2**64, size=(50, width), dtype=np.uint64)
        X = (X % 2 if dtype == "?" else X % 999 if "f" in dtype else X).astype(dtype)
        rows = ArrayRows(X)
        np.testing.assert_array_equal(rows.take(IDS), X[IDS].astype(rows.dtype), strict=True)


def test_sparse_integers():
    X = np.random.default_rng(0).integers(-99, 99, (50, 70)) * (np.arange(50)[:, None] % 4)
    X[X < -50] = 0
    block, at = SparseRows(sparse.csr_array(X), Threads()).read(IDS)
    found = sparse.csr_array(tuple(block), (len(IDS), 70)).toarray()[at]
    np.testing.assert_array_equal(found, X[IDS].astype(float), strict=True)


@pytest.mark.parametrize("part", [np.s_[:, :37], np.s_[::-1, ::2], np.s_[:, ::-3], np.s_[:, 4:5]])
def test_views_by_row_and_by_column(part):
    X = np.random.default_rng(0).random((50, 60), np.float32)[part]
    np.testing.assert_array_equal(ArrayRows(X).take(IDS), X[IDS], strict=True)
    np.testing.assert_array_equal(ColumnRows([list(X.T)]).take(IDS), X[IDS], strict=True)


def test_columns_of_two_types_in_turn():
    X = np.random.default_rng(0).random((50, 14), np.float32)
    columns = [X[:, c].astype(np.float32 if c in (2, 7, 12) else float) for c in range(14)]
    np.testing.assert_array_equal(ColumnRows([columns]).take(IDS), X[IDS])


def test_the_quick_check_of_sparse_indices():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(2000):
        rows = [rng.integers(-1, 12, rng.integers(3), np.int32) for _ in range(4)]
        indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        expected = all((np.diff([-1, *row, 11]) > 0).all() for row in rows[1:])
        indices = read_only(np.concatenate(rows))
        assert is_canonical(indices, read_only(indptr), 1, 4, 11) == expected
        seen.add(expected)
    assert seen == {True, False}
