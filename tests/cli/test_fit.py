import csv
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from python_calamine import CalamineWorkbook
from scipy import sparse
from scipy.spatial.distance import cdist

import suremeans

TYPED = [
    ["code", "cluster", " x ", "note", "note"],
    ["007", "a", "1.50", "=1+1", 'say "hi", twice'],
    ["010", "b", "NA", "two\nlines", " NA "],
    ["123", "a", "9e0", "\x1b[31m", "http://example.org"],
    ["124", "b", " 12", "", "é"],
]


def write_csv(name, rows):
    with open(name, "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)


def test_the_result_agrees_with_pandas(run):
    result = json.loads(
        run("fit penguins.csv -k 3 --ignore species,island --ignore sex --json --out o.csv").out
    )
    out = pd.read_csv("o.csv")
    numbers = out[result["columns"]].fillna(out.median(numeric_only=True))
    assert result["columns"] == list(out.select_dtypes("number").columns[:-2])
    scaled = (numbers - numbers.mean()) / numbers.std(ddof=0)
    squared = ((scaled - scaled.groupby(out.cluster).transform("mean")) ** 2).sum(axis=1)
    assert (result["k"], result["n_rows"]) == (3, 344)
    assert result["sizes"] == out.cluster.value_counts().sort_index().tolist()
    assert result["cost"] == pytest.approx(squared.sum())
    np.testing.assert_allclose(out.distance**2, squared)
    pivot = out.groupby("cluster")[result["columns"]].mean()
    np.testing.assert_allclose(pd.DataFrame(result["centers"]), pivot)


def test_python_and_the_command_are_the_same_code(run):
    run("fit penguins.csv -k 2..6 --model m --out fitted.csv")
    frame = pd.read_csv("penguins.csv")
    suremeans.fit_table(frame, range(2, 7)).save("python")
    assert Path("python").read_bytes() == Path("m").read_bytes()
    assert "further" not in run("predict m penguins.csv --out again.csv").err
    assert Path("again.csv").read_bytes() == Path("fitted.csv").read_bytes()
    assert json.loads(run("fit fitted.csv --align-to m --json").out)["columns"] == list(frame)


def test_the_summary_explains(run):
    out = run("fit penguins.csv --ignore year").out
    for phrase in "left out: --ignore", "2 missing cells filled", "silhouette", "typical: row":
        assert phrase in out
    assert "species = Gentoo (100%; overall 36%)" in out


def test_cells_come_back_as_typed(run):
    write_csv("t.csv", TYPED)
    assert "\x1b" not in run("fit t.csv -k 2 --id note --out o.csv --verbatim").out
    with open("o.csv", newline="", encoding="utf-8") as stream:
        rows = list(csv.reader(stream))
    assert [row[:-2] for row in rows] == TYPED
    assert rows[0][-2:] == ["cluster_2", "distance_2"]


def test_text_stays_text_in_excel(run):
    write_csv("t.csv", TYPED)
    run("fit t.csv -k 2 --columns x --out o.xlsx")
    with CalamineWorkbook.from_path("o.xlsx") as book:
        rows = book.get_sheet_by_name("Sheet1", load_merged_cells=False).to_python()
    assert rows[1][:5] == ["007", "a", 1.5, "=1+1", 'say "hi", twice']
    with zipfile.ZipFile("o.xlsx") as archive:
        sheet = archive.read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet
    assert b"hyperlink" not in sheet


def test_standard_streams_keep_the_dialect(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x;y\n1,5;0\n2,5;0\n9;0\n")))
    out = run("fit - -k 2 --scale none --out -").out
    assert out == "x;y;cluster;distance\n1,5;0;0;0,5\n2,5;0;0;0,5\n9;0;1;0,0\n"


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.parquet"])
def test_arrays_and_embeddings_are_not_scaled(run, name):
    X = reference.blobs(np.random.default_rng(0), 200, 60, k=3) * np.arange(1, 61)
    np.save("x.npy", X)
    sparse.save_npz("x.npz", sparse.csr_array(X))
    pl.DataFrame({"id": range(200), "embedding": X.tolist()}).write_parquet("x.parquet")
    cost = json.loads(run(f"fit {name} -k 3 --json --model m --report r.html --out o.csv").out)[
        "cost"
    ]
    centers = suremeans.load("m").cluster_centers_
    assert cost == pytest.approx(reference.cost(X, centers))
    run("predict m x.npy --out labels.npy")
    run("predict m x.parquet --out o.parquet")
    reference.assert_nearest(X, centers, np.load("labels.npy"))
    np.testing.assert_array_equal(pl.read_parquet("o.parquet")["cluster"], np.load("labels.npy"))


def test_weights_count_in_the_cost(run):
    write_csv("t.csv", [["x", "n"], [0, 3], [4, 1], [50, 2], [1e9, 0]])
    result = json.loads(run("fit t.csv -k 2 --weight n --scale none --json --report r.html").out)
    assert (result["cost"], result["columns"], result["sizes"]) == (12, ["x"], [2, 2])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit absent.csv", 1, "No such file"),
        ("fit penguins.csv -k 345", 1, "more than the number of rows"),
        ("fit penguins.csv -k 0", 2, "-k"),
        ("fit penguins.csv -k 9..2", 2, "upwards"),
        ("fit penguins.csv -k 2..99999999", 1, "up to 1,000"),
        ("fit penguins.csv --effort 12", 2, "--effort"),
        ("fit penguins.csv --id nope --model m", 1, 'no column "nope"'),
        ("fit penguins.csv --out ./penguins.csv", 1, "is an input"),
        ("fit 'p*.csv' --report link", 1, "is an input"),
        ("fit penguins.csv --model a --report a", 1, "two outputs"),
        ("fit penguins.csv --out nowhere/o.csv", 1, "does not exist"),
        ("fit penguins.csv --out o.doc", 1, "must end in"),
        ("predict penguins.csv penguins.csv", 1, "not a suremeans model"),
    ],
)
def test_errors_are_short_and_change_nothing(run, line, status, message):
    os.link("penguins.csv", "link")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    err = run(line, status).err
    assert message in err
    assert len(err.splitlines()) <= 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_late_failure_keeps_every_old_output(run):
    write_csv("t.csv", [["x", "note"], [1, "a" * 40_000], [2, "b"]])
    for name in "m", "o.xlsx":
        Path(name).write_text("old")
    assert "too long for Excel" in run("fit t.csv -k 2 --model m --out o.xlsx", 1).err
    assert sorted(os.listdir()) == ["m", "o.xlsx", "penguins.csv", "t.csv"]
    assert Path("m").read_text() == Path("o.xlsx").read_text() == "old"


def in_new_process(arguments, absent):
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}));"
        f"from suremeans.cli.main import main; sys.exit(main({arguments.split()}))"
    )
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_slow_imports_are_avoided_and_a_missing_extra_is_named(run):
    assert "examples:" in in_new_process("fit --help", ["numpy", "polars"]).stdout
    done = in_new_process("fit penguins.csv -k 3", ["sklearn", "pandas"])
    assert done.returncode == 0
    assert "%|" not in done.stderr  # no bar without a terminal
    done = in_new_process("fit penguins.csv", ["polars"])
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "suremeans[cli]" in done.stderr


@pytest.mark.parametrize("options", ["-k 3", "-k 2..6", "-k 3 --memory 1G", "-k 3 --checkpoint c"])
def test_cosine(run, options):
    rng = np.random.default_rng(0)
    X = (np.eye(3).repeat([90, 60, 30], 0) + rng.normal(size=(180, 3)) / 20) * rng.lognormal(
        size=(180, 1)
    )
    np.save("x.npy", X)
    line = f"fit x.npy {options} --metric cosine --model m --out o.csv --report r.html --json"
    found, rows, model = json.loads(run(line).out), pl.read_csv("o.csv"), suremeans.load("m")
    gaps = cdist(X, model.cluster_centers_, "cosine")
    assert (found["sizes"], found["metric"]) == ([90, 60, 30], "cosine")
    assert found["cost"] == pytest.approx(gaps.min(axis=1).sum())
    assert not found["choice"] or found["choice"]["costs"][1] == pytest.approx(
        found["cost"], rel=0.01
    )
    np.testing.assert_allclose(rows["distance"], gaps.min(axis=1), atol=1e-12)
    np.testing.assert_allclose(model.transform(X), gaps, atol=1e-12)
    for bound in "", "--memory 1G":
        again = json.loads(run(f"predict m x.npy --json {bound}").out)
        assert (again["cost"], again["warnings"]) == (pytest.approx(found["cost"]), [])
    assert "Euclidean" in run(f"{line} --certify", 1).err


@pytest.mark.parametrize("options", ["", "--align-to old"])
def test_size_limits(run, options):
    run("fit penguins.csv -k 3 --seed 1 --columns bill_length_mm,body_mass_g --model old")
    line = f"fit penguins.csv --size-min 110 --size-max 120 {options}"
    found = json.loads(run(f"{line} -k 3 --model m --out o.csv --json").out)
    rows, model = pl.read_csv("o.csv"), suremeans.load("m")
    assert np.bincount(rows["cluster"]).tolist() == found["sizes"]
    assert 110 <= min(found["sizes"]) <= max(found["sizes"]) <= 120
    own = model.transform(rows)[np.arange(len(rows)), rows["cluster"]]
    np.testing.assert_allclose(rows["distance"], own)
    assert found["cost"] == pytest.approx(own @ own)
    assert "344" in run(f"{line} -k 2", 1).err
    assert "one k" in run(f"{line} -k 2..4", 1).err


def test_a_code_is_missing_unless_it_is_said_to_be_true(run):
    Path("t.csv").write_text("a,b\n" + "".join(f"{a},{a % 2}\n" for a in [3, 8, 4, -999, 9, 2, 7]))
    assert "give: --not-missing=-999" in run("fit t.csv -k 2 --model m").out
    assert json.loads(run("fit t.csv -k 2 --not-missing=-999 --json").out)["filled"] == {}
    model, rows = suremeans.load("m"), [[-999, 1], [2, 0]]
    table = pl.DataFrame(rows, ["a", "b"], orient="row")
    np.testing.assert_allclose(model.transform(rows), model.transform(table))
