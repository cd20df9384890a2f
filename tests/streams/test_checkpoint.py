import sqlite3

import numpy as np
import pytest

from suremeans.algorithms.settings import Settings
from suremeans.algorithms.solve import solve
from suremeans.backends.streamed.checkpoint import Checkpoint
from suremeans.backends.streamed.sources import ArraySource
from suremeans.inputs.entry import Resources, open_points
from suremeans.inputs.sources import Sources

X = np.random.default_rng(0).random((60_000, 6), np.float32)


class Counting(ArraySource):
    """Counts its passes, and fails on one of them."""

    def __init__(self, X, fatal=None):
        super().__init__(X)
        vars(self).update(passes=[], fatal=fatal)

    def blocks(self, *limits):
        self.passes.append(limits)
        if len(self.passes) == self.fatal:
            raise KeyboardInterrupt
        return super().blocks(*limits)


def fit(source, checkpoint=None):
    settings = Settings(30, "k-means++", X.dtype, tol=0)
    resources = Resources(checkpoint=checkpoint)
    points = open_points(
        Sources([source], 6 << 20), None, "euclidean", resources, 30, settings
    ).points
    return solve(points, settings, np.random.RandomState(0))


@pytest.mark.parametrize("fatal", [2, 3, 6])
def test_a_resumed_fit_skips_finished_passes_and_ends_the_same(tmp_path, fatal):
    whole, resumed = Counting(X), Counting(X)
    expected = fit(whole)
    with pytest.raises(KeyboardInterrupt):
        fit(Counting(X, fatal), Checkpoint(tmp_path / "fit", {}))
    found = fit(resumed, Checkpoint(tmp_path / "fit", {}))
    np.testing.assert_array_equal(found.centers, expected.centers)
    assert found.cost == expected.cost
    assert len(resumed.passes) == 1 + len(whole.passes) - (fatal - 2)  # one is for the digest


def test_other_data_and_other_options_are_refused(tmp_path):
    fit(ArraySource(X), Checkpoint(tmp_path / "fit", {"seed": 0}))
    with pytest.raises(ValueError, match="differs in its seed"):
        Checkpoint(tmp_path / "fit", {"seed": 1})
    changed = X.copy()
    changed[45_678, 2] += 1e-3
    with pytest.raises(ValueError, match="differs in its data"):
        fit(ArraySource(changed), Checkpoint(tmp_path / "fit", {"seed": 0}))


def test_an_answer_may_be_longer_than_sqlite_allows(tmp_path, monkeypatch):
    def limited(path, connect=sqlite3.connect):
        database = connect(path)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000)
        return database

    monkeypatch.setattr(sqlite3, "connect", limited)
    Checkpoint(tmp_path / "fit", {}).recall("start", lambda: [X[:5000], X[-9:]])
    first, second = Checkpoint(tmp_path / "fit", {}).recall("start", None)
    np.testing.assert_array_equal(first, X[:5000])
    np.testing.assert_array_equal(second, X[-9:])


def test_another_file_is_left_as_it_was(tmp_path):
    (tmp_path / "notes").write_text("not a checkpoint\n" * 50)
    (tmp_path / "byte").write_text("x")
    database = sqlite3.connect(tmp_path / "shop")
    database.execute("CREATE TABLE orders (id)")
    database.close()
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(ValueError, match="cannot be used as a checkpoint"):
            Checkpoint(path, {})
        assert path.read_bytes() == before
