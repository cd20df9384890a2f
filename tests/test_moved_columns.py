import numpy as np
import polars as pl
import pytest

import suremeans


def customers(n, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "balance": rng.lognormal(7, 1.5, n),
        "advance": rng.lognormal(6, 1.5, n) * (rng.random(n) < 0.15),
        "celsius": rng.normal(15, 4, n),
        "change": rng.normal(0, 30, n),
        "member": (rng.random(n) < 0.3).astype(int),
        "plan": rng.choice(["basic", "plus"], n),
    }
    return pl.DataFrame(columns)


@pytest.fixture(scope="module", params=["standard", "none"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("moved") / "m"
    suremeans.fit_table(customers(3000, 0), 5, scale=request.param).save(path)
    return suremeans.load(path)


def moved(model, rows):
    return [text.split('"')[1] for text in model.assign(rows).warnings if "has moved" in text]


FAULTS = {
    "zeros": lambda column: column * 0,
    "thousands": lambda column: column / 1000,
    "thousandths": lambda column: column * 1000,
    "empty": lambda column: column * np.nan,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["balance", "advance", "celsius", "change"])
def test_the_column_that_moved_is_named(model, name, fault):
    assert moved(model, customers(400, 1).with_columns(FAULTS[fault](pl.col(name)))) == [name]


@pytest.mark.parametrize(
    "change",
    [
        {"member": 0},
        {"balance": 1000.0},
        {"celsius": pl.col("celsius") * 1.8 + 32},
        {"balance": -pl.col("balance") * 30},
        {"plan": pl.lit(None, pl.String)},
    ],
)
def test_other_broken_columns(model, change):
    assert moved(model, customers(400, 1).with_columns(**change)) == list(change)


def test_ordinary_rows_and_single_segments_raise_no_alarm(model):
    for seed, n in enumerate([1, 9, 10, 11, 15, 30, 100, 5000] * 3, 1):
        assert moved(model, customers(n, seed)) == []
    rows = customers(4000, 1)
    for part in pl.col("balance") > 8000, pl.col("balance") < 150, pl.col("plan") == "plus":
        assert moved(model, rows.filter(part)) == []


def test_arrays_and_tables_are_compared_by_position():
    numbers = ["balance", "advance", "celsius"]
    old, new = customers(3000, 0)[numbers], customers(400, 1)[numbers].with_columns(celsius=0.0)
    assert moved(suremeans.fit_table(old, 3).model, new.to_numpy()) == ["celsius"]
    by_position = suremeans.fit_table(old.to_numpy(), 3).model
    assert moved(by_position, new.to_numpy()) == moved(by_position, new) == ["x[2]"]


def test_a_model_without_a_baseline_has_no_opinion():
    assert moved(suremeans.Model.from_centers([[1.0, 5], [2, 9]]), np.zeros((50, 2))) == []


def test_a_few_rows_may_all_have_the_commonest_value():
    counts = np.random.default_rng(0).integers(1, 2000, (2000, 2)).clip(max=[255, 2000])
    model = suremeans.fit_table(counts, 2).model
    capped = counts[counts[:, 0] == 255]
    assert (moved(model, capped[:12]), moved(model, capped[:400])) == ([], ["x[0]"])


def test_a_dead_embedding_is_named():
    vectors = np.random.default_rng(0).normal(size=(200, 384))
    model = suremeans.fit_table(pl.DataFrame({"text": vectors[:100]}), 2).model
    assert moved(model, pl.DataFrame({"text": vectors[100:]})) == []
    assert moved(model, pl.DataFrame({"text": vectors[100:] / 1000}))[:2] == ["text[0]", "text[12]"]
