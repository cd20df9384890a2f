import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from suremeans.inputs.data import open_data
from suremeans.inputs.tables import learning

N = 101
rng = np.random.default_rng(0)


def learn(data, **choices):
    frame = pl.DataFrame(data) if isinstance(data, dict) else data
    return learning.learn(open_data(frame, ()), learning.ColumnOptions(**choices))


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("CustomerID", rng.integers(5, size=N), "identifier"),
        (" ", rng.choice(10**4, N, replace=False), "identifier"),
        ("zip code", rng.integers(10_000, 99_999, N), "identifier"),
        ("Sample Number", np.arange(N) % 60, "identifier"),
        ("x", rng.permutation(N) + 1000, "identifier"),
        ("x", [f"{i:05}" for i in rng.integers(9999, size=N)], "identifier"),
        ("x", [f"C{i}" for i in range(N)], "identifier"),
        ("x", rng.integers(10**9, 10**10, N), "identifier"),
        ("x", [f"a remark about {i}" for i in range(N)], "free text"),
        ("x", [f"2024-01-0{i % 3 + 1}" for i in range(N)], "dates"),
        ("x", [5.0] * (N - 1) + [None], "constant"),
        ("x", ["Yes", " yes"] * 50 + ["YES."], "constant"),
        ("x", ["NA"] * N, "empty"),
        ("amount_paid", rng.choice(10**6, N, replace=False), "number"),
        ("number of children", rng.integers(5, size=N), "number"),
        ("body_mass_index", rng.integers(15, 45, N), "number"),
        ("x", rng.choice(["1st", "2nd", "3rd"], N), "category of 3"),
        ("x", rng.choice(["None", "Light", "Heavy"], N), "category of 3"),
        ("x", rng.choice(["NA", "EU", "APAC"], N), "category of 3"),
        ("x", rng.choice(["NA", "male", "female"], N), "category of 2"),
        ("x", rng.random(N) < 0.5, "category of 2"),
        ("FIPS", rng.integers(1001, 56_045, N), "identifier"),
        ("state_fips", rng.integers(1, 56, N), "identifier"),
        ("created_by_id", rng.integers(1, 9, N), "identifier"),
        ("Phone", rng.integers(2_000_000, 9_999_999, N), "identifier"),
        ("x", [f"(555) 010-{i:04}" for i in range(N)], "identifier"),
        ("zip", ["12345-6789", *map(str, rng.integers(10_000, 99_999, N - 1))], "identifier"),
        ("Invoice No", 536_365 + np.arange(N) // 3, "identifier"),
        ("index", np.arange(N) % 40, "identifier"),
        ("x", 708_000_000 + rng.choice(10**8, N, replace=False), "identifier"),
        ("x", rng.permutation(N) + 1, "each number once"),
        ("Order Date", rng.integers(45_000, 45_400, N), "dates"),
        ("date", [f"2020Q{i % 4 + 1}" for i in range(N)], "dates"),
        ("x", 20_240_100 + rng.integers(1, 29, N), "dates"),
        ("year", np.arange(N) + 1900, "dates"),
        ("NO", rng.integers(4, 170, N), "number"),
        ("index", rng.integers(80, 140, N), "number"),
        ("phone", rng.integers(10, size=N), "number"),
        ("SKU Count", rng.integers(1, 30, N), "number"),
        ("ID checks", rng.integers(9, size=N), "number"),
        ("Orders per customer ID", rng.integers(1, 30, N), "number"),
        ("Days Since Last Order Date", rng.integers(4000, size=N), "number"),
        ("Umsatz", rng.integers(10**8, 10**9, N), "number"),
        ("market cap", rng.integers(10**9, 10**10, N), "number"),
        ("rank", rng.permutation(N) + 1, "number"),
        ("has_phone", rng.choice(["yes", "no"], N), "category of 2"),
        ("has_id", rng.integers(2, size=N), "category of 2"),
        ("store_id", rng.choice(["north", "south", "west"], N), "category of 3"),
        ("x", rng.choice(["1", "2", "3", "4", "5+"], N), "category of 5"),
        ("x", [*rng.choice(["0", "1", "2"], N - 1), "3 or more"], "category of 4"),
        ("x", rng.choice(["1st class", "2nd class", "3rd class"], N), "category of 3"),
        ("x", rng.choice(["< 1 year", "1 year", "2 years", "10+ years"], N), "category of 4"),
        ("x", rng.choice(["1", "2", "3", "Don't know"], N), "category of 4"),
        ("x", rng.choice(["[0, 10]", "[10, 20]", "[20, 30]"], N), "category of 3"),
        ("x", rng.choice(["(0.0, 1.5]", "(1.5, 3.0]"], N), "category of 2"),
        ("x", rng.choice(["1", "2", "3", "4", "5"], N), "number"),
        ("downloads", rng.integers(10**9, 10**10, N), "number"),
        ("x", ["NA", *(f"{i:05}" for i in rng.integers(9999, size=N - 1))], "identifier"),
    ],
)
def test_each_column_gets_its_role(name, values, expected):
    handling = learn({name: values, "other": np.sin(np.arange(N))})[2]
    assert next(iter(handling.values())).removeprefix("left out: ").startswith(expected)


def test_a_ranking_after_the_names_is_a_measure():
    ranks = np.random.default_rng(4).permutation(N) + 1
    learnt = learn({"country": [f"L{i}" for i in range(N)], "ease": ranks}, scale="none")
    np.testing.assert_array_equal(learnt.encoded.X[:, 0], ranks)


@pytest.mark.parametrize(
    ("scale", "scaler"),
    [(None, StandardScaler), ("minmax", MinMaxScaler), ("robust", RobustScaler)],
)
def test_filling_and_scaling_agree_with_scikit_learn(scale, scaler):
    X = np.random.default_rng(1).lognormal(size=(N, 3)) * [1, 1e6, 1e-6] + [1e3, 0, 0]
    X[::7, 1] = np.nan
    encoded = learn(pd.DataFrame(X, columns=list("abc")), scale=scale)[0]
    expected = scaler().fit_transform(SimpleImputer(strategy="median").fit_transform(X))
    np.testing.assert_allclose(encoded.X, expected, atol=1e-10)
    assert encoded.filled == {"b": 15}


@pytest.mark.parametrize("scale", ["standard", "robust", "minmax"])
def test_whole_weights_equal_repeated_rows(scale):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": rng.normal(size=N), "c": rng.choice(["a", "b", None], N)})
    frame["w"] = rng.integers(4, size=N)
    frame.loc[0], frame.loc[1] = (1e200, "z", 0), (np.nan, "a", 2)
    weighted = learn(frame, weight="w", scale=scale)[0].X
    repeated = learn(frame.loc[frame.index.repeat(frame.w)], ignore=["w"], scale=scale)[0].X
    np.testing.assert_allclose(weighted.repeat(frame.w, axis=0), repeated, atol=1e-12)


def test_the_user_has_the_last_word():
    columns = {"id": np.arange(N), "grade": np.arange(N) % 3, "x": np.sin(np.arange(N))}
    encoded = learn(columns, columns=["grade", "ID"], categorical=["grade"])[0]
    assert [(f.name, f.width) for f in encoded.features] == [("id", 1), ("grade", 3)]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"columns": ["y"]}, 'no column "y"'),
        ({"columns": ["x"], "ignore": ["x"]}, "named both"),
        ({"ignore": ["x", "w"]}, "no column to cluster by"),
        ({"weight": "w"}, 'row 1, column "w": a weight'),
    ],
)
def test_bad_choices(choices, message):
    with pytest.raises(ValueError, match=message):
        learn({"x": [1.5, 2, 4], "w": [1.0, -1, 2]}, **choices)


def test_embeddings_are_left_as_they_are():
    vectors = np.random.default_rng(3).normal(size=(N, 7)).astype(np.float32)
    for frame in {"id": np.arange(N), "v": vectors}, pd.DataFrame({"v": list(vectors)}):
        np.testing.assert_array_equal(learn(frame)[0].X, vectors)
    assert learn({"v": [[1.0, 2], None, [3.0, 6]]})[0].X[1].tolist() == [2, 4]
    with pytest.raises(ValueError, match=r"row 2.*1 numbers, not 2"):
        learn({"v": [[1.0, 2], [3.0, 4], [5.0]]})
    with pytest.raises(ValueError, match=r"row 1.*missing or infinite"):
        learn({"v": [[1.0, 2], [3.0, None]]})
