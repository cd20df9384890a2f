import csv
import io
import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from suremeans.inputs.tables import runs

RUN = [
    *('=HYPERLINK("http://example.org","a")', "=1+1", "=A1", "+A1", "-A1", "+1+1", "-2+3", "-1*B2"),
    *("@SUM(1+1)", "+SUM (A1:A9)", "-$A$1", "--A1", "-1e5-A1", "-5+NOW()", "@Sheet2!A1", "- item"),
    *("=cmd|' /C calc'!A0", "-2+3+cmd|' /C calc'!A0", "@cmd|x!A0", "+1 555 010 2030+NOW()"),
    *("\t=1+1", "\r=1+1", "\n@NOW()", "  +NOW()", "\xa0=1", "\u200b=1", "\uff1d1+1", "-5\n=1"),
]
TEXT = [
    *("+1 (555) 010-2030", "+44 20 7946 0958 ext. 12", "+49 (0)30/123456", "+1-800-FLOWERS"),
    *("+1.555.010.2030", "+15550102030", "+1 555 0100; +1 555 0101", "+33 1 23 45 67 89 (home)"),
    *("@name", "@first.last_9", "@name@example.social", "@org/team", "@名前", "@name thanks!"),
    *("-5", "-1,2", "-$3.50", "-5%", "-1.5E-07", "-.5", "-1 234,50 €", "-R$ 5", "-EUR 5", "+5"),
    *("-12.5 °C", "-5 m/s", "-inf", "-05:30", "-73.9, 40.7", " -5 ", "-", "--", "+", "+/-", "="),
    *("a=b", "me@example.org", "'=1+1", "(5)", ""),
]
NOTES = RUN + TEXT
ESCAPED = [f"'{cell}" for cell in RUN] + TEXT


def rows_of(text, separator=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


def notes_in(name, separator=","):
    return [row[1] for row in rows_of(Path(name).read_bytes().decode(), separator)]


@pytest.fixture
def frame(run):
    frame = pl.DataFrame({"x": [j % 7 - 3.5 for j in range(len(NOTES))], "=note": NOTES})
    frame.write_csv("t.csv", quote_style="non_numeric")
    return frame


@pytest.mark.parametrize(("out", "separator"), [("o.csv", ","), ("o.tsv", "\t"), ("o.txt", ",")])
def test_formulas_stay_text_and_the_rest_stays_as_typed(run, frame, out, separator):
    assert f"{len(RUN) + 1} cells that" in run(f"fit t.csv -k 2 --columns x --out {out}").out
    assert notes_in(out, separator) == ["'=note", *ESCAPED]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("options", ["", "--memory 1G"])
def test_predict_counts_them_in_any_input(run, monkeypatch, frame, dtype, options):
    monkeypatch.setattr(runs, "MOST_RUN_BYTES", 2000)
    frame.cast({"=note": dtype}).write_parquet("t.parquet")
    run("fit t.csv -k 2 --columns x --model m")
    record = json.loads(run(f"predict m t.parquet --json --out o.csv {options}").out)
    assert record["escaped_formulas"] == len(RUN) + 1
    assert notes_in("o.csv") == ["'=note", *ESCAPED]
    printed = run(f"predict m t.parquet --out - {options}")
    assert [row[1] for row in rows_of(printed.out)] == ["'=note", *ESCAPED]
    assert f"{len(RUN) + 1} cells that" in printed.err


def test_scripts_can_have_every_cell(run, frame):
    line = "fit t.csv -k 2 --columns x --json --out"
    assert json.loads(run(f"{line} o.csv --verbatim").out)["escaped_formulas"] == 0
    assert notes_in("o.csv") == ["=note", *NOTES]
    assert json.loads(run(f"{line} o.parquet").out)["escaped_formulas"] == 0
    assert pd.read_parquet("o.parquet")["=note"].fillna("").tolist() == NOTES


def test_a_formula_among_numbers(run):
    Path("t.csv").write_text("x,y\n" + "-1.5,2\n-2.5,3\n" * 9 + "=NA(),4\n-1,2\n")
    run("fit t.csv -k 2 --missing '=NA()' --out o.csv")
    assert [row[0] for row in rows_of(Path("o.csv").read_text())[-3:]] == ["-2.5", "'=NA()", "-1"]
