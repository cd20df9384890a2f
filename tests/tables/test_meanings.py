"""Codes, flags, odd cells and lists, in tables that are read whole and a few rows at a time."""

import argparse
import json
import re
import shlex

import numpy as np
import pandas as pd
import polars as pl
import pytest

import suremeans
from suremeans.inputs.data import open_data, read_files
from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables import learning
from suremeans.inputs.tables.features import Number

N = 300
rng = np.random.default_rng(0)
X = rng.normal(size=N).round(3)
AGES = rng.integers(18, 80, N).astype(float)
VECTORS = rng.normal(size=(N, 6)).round(3)


@pytest.fixture(params=[None, 100_000], ids=["whole", "streamed"])
def learn(request, tmp_path):
    def learn(data, kind="csv", **choices):
        path = tmp_path / f"t.{kind}"
        getattr(pl.DataFrame(data), f"write_{kind}")(path)
        options = learning.ColumnOptions(**choices)
        table = read_files([InputFile(str(path))], options.missing, None, request.param)
        return learning.learn(table, options)

    return learn


def matrix(learnt):
    return np.asarray(learnt.encoded.X[:])


def model_of(learnt):
    return suremeans.Model(matrix(learnt)[:2], learnt.encoded.features, np.arange(2))


def with_cells(values, cells):
    values = list(values)
    for row, cell in cells.items():
        values[row] = cell
    return values


def every_tenth(values, code):
    return np.where(np.arange(N) % 10 == 3, code, values)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (X * 10 + 15, -200),
        (np.exp(X) * 4000, -200),
        (np.exp(X) * 50_000, -999),
        (X, -99),
        (X, -999.9),
        (X, 1e20),
        (AGES, 999),
        (AGES, -1),
        (AGES * 50 + 1000, 9999),
        (AGES * 100, 99_999),
        (AGES % 5 + 1, 99),
        (AGES % 5 + 1, -9),
        (AGES * 100, -222_222_222),
    ],
)
def test_a_code_counts_as_missing_and_is_remembered(learn, values, code):
    coded = {"a": every_tenth(values, code), "b": X}
    found, expected = learn(coded), learn({"a": every_tenth(values, np.nan), "b": X})
    np.testing.assert_array_equal(matrix(found), matrix(expected))
    assert "counts as missing" in found.handling["a"]
    np.testing.assert_array_equal(model_of(found).encode(pl.DataFrame(coded)).X, matrix(expected))
    option, _, value = found.notes[0].split("give: ")[1].replace("=", " ").partition(" ")
    assert (option, float(value)) == ("--not-missing", code)
    kept = learn(coded, not_missing=[value], scale="none")
    np.testing.assert_array_equal(matrix(kept)[:, 0], coded["a"])


@pytest.mark.parametrize(
    "values",
    [
        every_tenth(AGES, 0),
        every_tenth(-abs(X) / 10, -1),
        AGES % 5 - 1,
        np.minimum(AGES * 2, 99),
        np.maximum(X * 150, -200),
        every_tenth(np.where(X > 1, X**3 * 1500, 0), 99_999),
        rng.choice([9.0, 19, 29, 99], N),
        rng.choice([92.0, 95, 99], N),
        rng.choice([-200.0, -100, 0, 100, 200], N),
        np.array(with_cells(AGES, {7: -500})),
    ],
)
def test_true_values_are_not_taken_for_codes(learn, values):
    found = learn({"a": values, "b": X}, scale="none")
    np.testing.assert_array_equal(matrix(found)[:, 0], values)
    assert found.notes == ()


def test_a_code_holds_for_other_columns_that_it_cannot_belong_to(learn, tmp_path):
    table = {"a": with_cells(AGES, {4: -999, 5: -998}), "b": AGES, "c": X * 1000}
    model_of(learn(table)).save(tmp_path / "m")
    new = pl.DataFrame({"a": [-998.0, 20], "b": [-999.0, 20], "c": [-999.0, 20]})
    assert suremeans.load(tmp_path / "m").encode(new).filled == {"a": 1, "b": 1}


def test_a_code_is_known_in_float32(learn):
    found = learn({"a": every_tenth(X, -999.9).astype(np.float32)}, "parquet")
    assert (found.encoded.filled, found.encoded.features[0].codes) == ({"a": 30}, [-999.9])


def test_the_marks_of_statistical_offices(learn):
    marks = {0: "28080 e", 1: ": ", 2: ": c", 3: "..", 4: "~0", 5: "-~0.0", 6: "7 bep", 299: "3*"}
    values = dict(zip(marks, [28080, np.nan, np.nan, np.nan, 0, 0, 7, 3], strict=True))
    found = learn({"a": with_cells(map(str, AGES), marks), "b": X})
    np.testing.assert_array_equal(found.columns[0].values[:], with_cells(AGES, values))
    assert found.notes == ('Flags were dropped from 3 numbers, such as "28080 e", in "a".',)


def test_the_marks_of_the_us_census(learn):
    marks = {0: "N", 1: "**", 2: "*****", 3: "(X)", 4: "250,000+", 5: "2,500-"}
    values = dict(zip(marks, [*[np.nan] * 4, 250_000, 2500], strict=True))
    stars = ["*" * int(1 + age % 3) for age in AGES]
    found = learn({"a": with_cells(map(str, AGES * 1000), marks), "stars": stars})
    np.testing.assert_array_equal(found.columns[0].values[:], with_cells(AGES * 1000, values))
    assert found.encoded.features[1].levels == ["*", "**", "***"]


def test_numbered_answers_are_levels(learn, tmp_path):
    found = learn({"a": with_cells(["0_no"] * N, {9: "1_yes"}), "b": X})
    assert found.encoded.features[0].levels == ["0_no", "1_yes"]
    path = tmp_path / "t.arff"
    path.write_text("@relation r\n@attribute region {1,2,3}\n@data\n" + "1\n3\n2\n?\n" * 5)
    found = learning.learn(open_data(str(path), ()), learning.ColumnOptions())
    assert found.encoded.features[0].levels == ["1", "2", "3"]


def test_a_value_too_large_to_square_is_named(learn):
    table = {"b": X, "a": with_cells(AGES, {250: -1e200})}
    with pytest.raises(ValueError, match=r't.csv, row 252, column "a": the value is so large'):
        learn(table, scale="robust")
    with pytest.raises(ValueError, match='row 250, column "a"'):
        model_of(learn({"a": AGES})).predict(pl.DataFrame(table))
    assert learn(table, scale="robust", missing=["-1e200"]).encoded.filled == {"a": 1}


@pytest.mark.parametrize("cell", ["5k", "12 m", "5 bn", "3 kg", "1O"])
def test_a_unit_or_a_slip_is_no_flag(learn, cell):
    with pytest.raises(ValueError, match=f'row 252, column "a": "{cell}" is not a number'):
        learn({"a": with_cells(map(str, AGES), {250: cell}), "b": X})


def test_seconds_and_days_are_units(learn):
    seconds = [f"{age} s" for age in AGES]
    found = learn({"a": seconds, "b": X}, scale="none")
    assert (matrix(found)[:, 0].tolist(), found.notes) == (AGES.tolist(), ())
    with pytest.raises(ValueError, match='"3 d" is not a number in s'):
        learn({"a": with_cells(seconds, {9: "3 d"}), "b": X})


def test_one_band_makes_a_category_but_one_slip_does_not(learn):
    ratings = [str(int(age % 4)) for age in AGES]
    found = learn({"a": with_cells(ratings, {250: "4+"}), "b": X})
    assert found.encoded.features[0].levels == ["0", "1", "2", "3", "4+"]
    slip = {"a": with_cells(ratings, {250: "two"}), "b": X}
    with pytest.raises(ValueError, match=r'(?s)"two" is not a number.*give: --categorical a$'):
        learn(slip)
    assert learn(slip, categorical=["a"]).encoded.features[0].width == 5


def test_a_measure_that_is_mostly_a_remark_is_not_dropped(learn):
    with pytest.raises(ValueError, match="--missing 'not measured'"):
        learn({"a": np.where(AGES < 60, "not measured", X.astype(str)), "b": X})


ODD = {
    "a": with_cells(map(str, X), {5: "n. d.", 120: "-x", 290: "it's", 291: "-Infinity"}),
    "-b c": with_cells((f"{age} kg" for age in AGES), {30: "$HOME", 280: "800"}),
    "d": X,
}


def test_all_odd_cells_are_listed_with_advice_that_works(learn):
    with pytest.raises(ValueError, match=r'row 7, column "a".*\n.*row 32, column "-b c"') as error:
        learn(ODD)
    parser = argparse.ArgumentParser()
    for option in "--missing", "--ignore":
        parser.add_argument(option, action="append")
    advice = " ".join(re.findall("give: (.*)", str(error.value)))
    missing, ignore = vars(parser.parse_args(shlex.split(advice))).values()
    assert missing == ["n. d.", "-x", "it's", "-Infinity", "$HOME", "800"]
    assert learn(ODD, missing=missing).encoded.filled == {"a": 4, "-b c": 2}
    assert [feature.name for feature in learn(ODD, ignore=ignore).encoded.features] == ["d"]


def test_new_rows_have_their_odd_cells_listed_too():
    model = suremeans.Model.from_centers([[0.0, 0]], ["a", "-b c"])
    with pytest.raises(ValueError, match=r"--missing=-x .* --missing '\$HOME'"):
        model.predict(pl.DataFrame(ODD))


def test_the_message_has_a_bound(learn):
    table = {
        f"c{j}": with_cells(map(str, X), {i: f"slip {i}-{j}" for i in range(9, 60)})
        for j in range(15)
    }
    with pytest.raises(ValueError, match="--ignore c14") as error:
        learn(table)
    assert len(str(error.value)) < 4000
    assert "--missing" not in str(error.value)


BITS = with_cells((AGES > 72).tolist(), dict.fromkeys(range(5, 200)))
SPELLINGS = {
    "booleans": BITS,
    **{
        yes: [None if bit is None else [no, yes][bit] for bit in BITS]
        for no, yes in [("0", "1"), ("0.0", "1.0"), ("FALSE", "True"), ("0e+00", "1e+00")]
    },
    "integers": pl.Series(BITS).cast(pl.UInt8),
    "floats": pl.Series(BITS).cast(pl.Float32),
}


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_flag_is_a_category_however_it_is_spelled(learn, kind):
    share = np.mean([bit for bit in BITS if bit is not None])
    ones = np.array([share if bit is None else bit for bit in BITS], float)
    expected = np.column_stack([X, 1 - ones, ones])
    for flag in SPELLINGS.values():
        found = learn({"x": X, "flag": flag}, kind, scale="none")
        assert found.handling["flag"].startswith("category of 2")
        np.testing.assert_allclose(matrix(found), expected, rtol=1e-15)


@pytest.mark.parametrize("fitted", ["booleans", "integers"])
def test_a_model_takes_every_spelling_of_its_flag(fitted):
    frame = pd.DataFrame({"x": X, "flag": list(SPELLINGS[fitted])}).convert_dtypes()
    found = learning.learn(open_data(frame, ()), learning.ColumnOptions())
    for flag in SPELLINGS.values():
        encoded = model_of(found).encode(pl.DataFrame({"x": X, "flag": flag}))
        np.testing.assert_array_equal(encoded.X, matrix(found))
        assert not encoded.warnings
    assert model_of(found).encode(pl.DataFrame({"x": [1.0], "flag": [None]})).filled == {"flag": 1}


def test_a_late_third_value_makes_a_flag_a_number(learn):
    found = learn({"n": with_cells(AGES % 2, {298: 2.0}), "x": X})
    assert isinstance(found.encoded.features[0], Number)


def test_an_array_stands_for_numbers_flags_and_codes(learn):
    table = {"x": every_tenth(X, -999), "flag": every_tenth(AGES % 2, -999), "age": AGES}
    found = learn(table)
    assert found.handling["flag"].startswith("category of 2")
    array = np.column_stack(list(table.values()))
    np.testing.assert_allclose(model_of(found).encode(array).X, matrix(found))


PRINTED = {
    "json": lambda v: json.dumps(v.tolist()),
    "numpy": lambda v: np.array2string(v, max_line_width=20),
    "repr": lambda v: repr(v.astype(np.float32)),
    "scalars": lambda v: str(list(v)),
    "postgres": lambda v: "{" + ",".join(map(str, v)) + "}",
    "tuple": lambda v: str(tuple(v.tolist())),
    "bare": lambda v: " ".join(f"{x:.3e}" for x in v),
}


@pytest.mark.parametrize("style", PRINTED)
def test_lists_that_were_printed_are_read(learn, style):
    table = {"stars": AGES, "v": with_cells(map(PRINTED[style], VECTORS), {200: "NA"})}
    expected = with_cells(VECTORS, {200: np.delete(VECTORS, 200, axis=0).mean(axis=0)})
    found = learn(table)
    np.testing.assert_allclose(matrix(found), expected)
    np.testing.assert_allclose(model_of(found).encode(pl.DataFrame(table)).X, expected)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[0.1 0.2 ... 0.3 0.4]", 'cut short with "..."'),
        ("[0.1, 0.2, 0.3, 0.4, 0.5, 0.", "no closing bracket"),
        ("[0.1, 0.2]", "2 numbers, not 6"),
        ("failed", '"failed" is not a list'),
    ],
)
def test_a_damaged_list_is_named(learn, cell, message):
    with pytest.raises(ValueError, match=f"row 252.*{message}"):
        learn({"x": X, "v": with_cells(map(PRINTED["json"], VECTORS), {250: cell})})


def test_an_embedding_is_clustered_alone_unless_told_otherwise(learn):
    table = {"v": VECTORS, "width": AGES, "odd": ODD["a"], "kind": AGES % 3}

    def used(**choices):
        return [feature.name for feature in learn(table, "parquet", **choices).encoded.features]

    found = learn(table, "parquet")
    np.testing.assert_array_equal(matrix(found), VECTORS)
    assert "--columns" in found.handling["width"]
    assert used(columns=["v", "width"]) == ["v", "width"]
    assert used(categorical=["kind"]) == ["v", "kind"]
    assert used(ignore=["v", "odd"]) == ["width", "kind"]


TOKENS = rng.integers(30_000, size=(N, 8))
TAGS = [list(range(int(age % 4))) for age in AGES]


@pytest.mark.parametrize(
    "other", [TOKENS, TOKENS.repeat(2, axis=1) % 2, TAGS], ids=["tokens", "mask", "ragged"]
)
def test_a_second_column_of_lists_needs_a_choice(learn, other):
    table = {"other": other, "my text": VECTORS}
    with pytest.raises(ValueError, match=r"--columns 'my text'$"):
        learn(table, "parquet")
    np.testing.assert_array_equal(matrix(learn(table, "parquet", ignore=["other"])), VECTORS)


def test_short_lists_and_tags_do_not_take_over(learn):
    rare = with_cells([None] * N, {row: VECTORS[row].tolist() for row in range(0, N, 9)})
    assert "mostly empty" in learn({"age": AGES, "v": rare}, "parquet").handling["v"]
    assert "same list" in learn({"age": AGES, "v": VECTORS[[0] * N]}, "parquet").handling["v"]
    table = {"age": AGES, "at": VECTORS[:, :2] * 1e5, "tags": TAGS, "tokens": TOKENS}
    found, measures = learn(table, "parquet"), np.column_stack([AGES, VECTORS[:, :2]])
    np.testing.assert_allclose(matrix(found), (measures - measures.mean(0)) / measures.std(0))
    assert found.handling["tags"] == "left out: lists of different lengths"
    np.testing.assert_array_equal(matrix(learn({"tokens": TOKENS}, "parquet")), TOKENS)
