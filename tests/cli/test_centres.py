import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest


@pytest.mark.parametrize("limit", ["", "--memory 1G"])
def test_a_cluster_without_a_value_shows_none(run, limit):
    rich = np.arange(30) < 15
    columns = {"now": rich * 1e5 + np.arange(30) % 7 * 9.5, "then": np.where(rich, np.nan, 290)}
    columns["then"][20] = 320
    pl.DataFrame(columns, nan_to_null=True).with_columns(soon=pl.col("now")).write_csv("t.csv")
    centers = json.loads(run(f"fit t.csv -k 2 --json {limit}").out)["centers"]
    assert sorted((c["now"] > 1e4, c["then"]) for c in centers) == [(False, 292), (True, None)]
    out = run(f"fit t.csv -k 2 --report r.html {limit}").out
    assert ["then", "292", "292"] in map(str.split, out.splitlines())
    assert "nan" not in out + Path("r.html").read_text().partition("<body>")[2]


def test_overall_does_not_depend_on_k(run):
    mass = pl.read_csv("penguins.csv", null_values="NA")["body_mass_g"].mean()
    for k in 2, 7:
        lines = map(str.split, run(f"fit penguins.csv -k {k}").out.splitlines())
        assert [line[-1] for line in lines if line[:1] == ["body_mass_g"]][1] == f"{mass:,.0f}"


def test_a_size_limit_is_stated_with_what_it_costs(run):
    Path("t.csv").write_text("x,y\n" + "0,0.5\n0,1.5\n" * 3 + "10,0.5\n10,1.5\n")
    out = run("fit t.csv -k 2 --scale none --size-max 4").out
    assert "at most 4 rows" in out
    assert "the cost is 101.5, against 2 without" in out
    assert "cost nothing" in run("fit t.csv -k 2 --size-min 2 --size-max 6").out


def test_values_near_the_largest_float(run):
    values = np.random.default_rng(0).random((60, 3)) * 1.7e308
    pl.DataFrame(values, list("abc")).write_csv("t.csv")
    assert "60 rows in 2 clusters" in run("fit t.csv -k 2").out
