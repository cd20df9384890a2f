import numpy as np
import polars as pl
import pytest

import suremeans


def groups(places, sizes, seed=0):
    group = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(size=(len(group), 2))
    return pl.DataFrame(np.array(places, float)[group] + noise, ["x", "y"]), group


def numbers(places, sizes, old, k=None):
    """The number that each group gets, and the result."""
    frame, group = groups(places, sizes, seed=1)
    result = suremeans.fit_table(frame, k or len(sizes), scale="none", align_to=old)
    return [np.bincount(result.labels[group == j]).argmax() for j in range(len(sizes))], result


A, B, C = (0, 0), (30, 0), (0, 30)


@pytest.fixture(scope="module")
def old():
    return suremeans.fit_table(groups([A, B, C], [300, 200, 100])[0], 3, scale="none").model


def test_segments_that_grow_or_drift_keep_their_numbers(old):
    found, result = numbers([(4, 3), (33, 2), (3, 35)], [20, 200, 900], old)
    assert (found, result.notes) == ([0, 1, 2], ())


@pytest.mark.parametrize("stranger", [(0, 90), (-70, -70)])
def test_a_new_segment_never_takes_the_number_of_one_that_has_gone(old, stranger):
    found, result = numbers([A, B, stranger], [100, 100, 900], old)
    assert found == [0, 1, 3]
    assert "no predecessor in the old model: 3." in result.notes[0]
    assert "no longer used: 2." in result.notes[1]


def test_the_larger_part_of_a_split_keeps_the_number(old):
    found, result = numbers([(-5, 0), (5, 0), B, C], [90, 110, 200, 100], old)
    assert found == [3, 0, 1, 2]
    assert "over a third of the rows have changed: 0." in result.notes[1]


def test_a_splinter_gets_a_new_number(old):
    # A and B merge, and the third centre goes to a few far rows that the old model gave to B.
    assert numbers([A, B, C, (900, 0)], [300, 200, 300, 5], old, k=3)[0] == [0, 0, 2, 3]


def test_a_retired_number_is_not_given_again(old, tmp_path):
    numbers([A, B], [100, 100], old)[1].save(tmp_path / "m")
    assert numbers([A, B, (90, 90)], [100] * 3, suremeans.load(tmp_path / "m"))[0] == [0, 1, 3]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(6))
def test_a_kept_number_keeps_its_rows(seed, metric):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(sigma=1.3, size=(1500, 6))
    first, second = (X[rng.random(len(X)) < 0.6] for _ in range(2))
    old = suremeans.fit_table(first, 6, metric=metric).model
    result = suremeans.fit_table(second, metric=metric, align_to=old)
    before, after = old.assign(second).labels, result.labels
    for number in np.intersect1d(before, after):
        assert np.mean(before[after == number] == number) >= 1 / 3
        assert np.mean(after[before == number] == number) >= 1 / 4
    has_new = result.model.numbers[-1] >= 6
    assert has_new == any("no predecessor" in note for note in result.notes)


def test_rows_that_a_neighbour_absorbs_still_count_as_the_old_clusters():
    old = suremeans.Model.from_centers([[0.0, 0], [30, 0]], ["x", "y"])
    # Of the 220 rows that the old model labels 1, 200 join cluster 0 and only 20 stay apart.
    found, result = numbers([(12, 0), (18, 0), (44, 0)], [900, 200, 20], old, k=2)
    assert found == [0, 0, 2]
    assert "no longer used: 1." in result.notes[1]


def test_a_new_segment_does_not_cost_its_neighbour_its_number(old):
    found, result = numbers([A, B, C, (0, 90)], [100, 100, 100, 900], old)
    assert (found, len(result.notes)) == ([0, 1, 2, 3], 1)
