import io
import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import reference

import suremeans
from suremeans.cli.report import excerpt
from suremeans.inputs import data, opening, paths
from suremeans.inputs.tables import runs
from suremeans.util import arrays

N = 6000


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUN_BYTES", 150_000)
    monkeypatch.setattr(runs, "MOST_SAMPLED", 400)
    monkeypatch.setattr(excerpt, "MOST_DRAWN", 500)
    monkeypatch.setattr(arrays, "RUN_VALUES", 2500)
    monkeypatch.setattr(opening, "SOURCE_ROWS", 2500)


def customers():
    """Sorted, so that the first rows say little about the rest."""
    rng, at = np.random.default_rng(0), np.arange(N)
    group = at * 3 // N
    spend = (500 + 30_000 * group + 300 * rng.random(N)).astype(int)
    return pl.DataFrame(
        {
            "name": [f"c{i}" for i in at],
            "serial": rng.permutation(N) + 100,
            "age": pl.Series(20 + 20 * group + rng.normal(size=N)).scatter(at[4000::7], None),
            "spend": [f"{x:,}" for x in spend],
            "share": [f"{x:.1f}%" for x in 10 * group + rng.random(N)],
            "plan": pl.Series(np.array(["basic", "plus", "Plus "])[group]).scatter(5555, "gold"),
            "rare": pl.Series([None] * N, dtype=pl.Float64).scatter([3000, 5000], [1, 2]),
            "note": ['two\nlines, "quoted" ' + str(i) for i in at],
            "town": [f"t{i % 10 if i % 300 else i}" for i in at],
            "same": [7] * N,
            "w": rng.integers(0, 4, N),
        }
    )


def blobs(dtype=np.float32):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(4, 5)) * 20
    return (means.repeat([2400, 1800, 1200, 600], axis=0) + rng.normal(size=(N, 5))).astype(dtype)


def result(run, line):
    return json.loads(run(f"{line} --json").out)


def examples(text):
    return [line for line in text.splitlines() if "typical" in line or "outlying" in line]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("options", ["", "--weight w --scale robust --id name"])
def test_a_streamed_table_is_handled_as_a_whole_one(run, kind, options):
    for number, part in enumerate([customers()[:2500], customers()[2500:, ::-1]]):
        getattr(part, f"write_{kind}")(f"t{number}.{kind}")
    line = f"fit t?.{kind} -k 3 {options}"
    whole = result(run, f"{line} --model whole --out whole.{kind}")
    streamed = result(run, f"{line} --model m --out o.{kind} --report r.html --memory 1G")
    for key in "handling", "filled", "sizes", "n_rows", "notes", "warnings":
        assert streamed[key] == whole[key]
    assert streamed["handling"]["serial"] == "left out: identifier"
    assert streamed["cost"] == pytest.approx(whole["cost"])
    models = suremeans.load("m"), suremeans.load("whole")
    np.testing.assert_allclose(*(model.encode(customers()).X for model in models), atol=1e-9)
    read = pl.read_parquet if kind == "parquet" else partial(pl.read_csv, infer_schema_length=N)
    found, expected = (read(f"{name}.{kind}") for name in ("o", "whole"))
    assert found.drop("distance").equals(expected.drop("distance"))
    np.testing.assert_allclose(found["distance"], expected["distance"])
    assert examples(run(f"{line} --memory 1G").out) == examples(run(line).out) != []
    assert "6,000 rows" in Path("r.html").read_text()
    run(f"predict m t?.{kind} --memory 1G --out labels.npy")
    np.testing.assert_array_equal(np.load("labels.npy"), expected["cluster"])


def test_weighted_categories_alone(run):
    customers().write_csv("t.csv")
    line = "fit t.csv -k 2 --columns plan,town --weight w"
    whole, streamed = result(run, line), result(run, f"{line} --memory 1G")
    assert streamed["handling"] == whole["handling"]
    assert streamed["cost"] == pytest.approx(whole["cost"])


def test_new_rows_get_the_same_warnings(run):
    customers()[:3000].write_csv("old.csv")
    customers().write_csv("new.csv")
    run("fit old.csv -k 2 --model m")
    whole = result(run, "predict m new.csv")
    streamed = result(run, "predict m new.csv --memory 1G")
    assert streamed == whole | {"cost": pytest.approx(whole["cost"])}
    assert len(whole["warnings"]) == 3


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("1.5,oops\n" + "2.5,3%\n" * 5000, 'row 6002, column "b": "oops" is not a number in %'),
        ("1.5,3\n" * 2000, 'column "b": "3" is not a number in %'),
        ("1.5,2%,3\n" + "2.5,3%\n" * 9, "row 6002 has 3 cells"),
        ('1.5,"2%\n' + "2.5,3%\n" * 5000, "row 6002: a quote"),
        ("12000,15000%\n", "row 6002: the last row holds the totals"),
    ],
    ids=["word", "unit", "width", "quote", "totals"],
)
def test_a_deep_fault_in_a_table(run, tail, message):
    Path("t.csv").write_text("a,b\n" + "1.5,2%\n2.5,3%\n" * 3000 + tail)
    err = run("fit t.csv -k 2 --memory 1G --out o.csv --model m --checkpoint c", 1).err
    assert message in err
    assert sorted(os.listdir()) == ["penguins.csv", "t.csv"]


@pytest.mark.parametrize(
    "options", ["", "--memory 1G", "--checkpoint c", "--memory 1G --scale robust"]
)
def test_a_deep_fault_in_arrays(run, options):
    X, line = blobs(), f"fit ?.npy -k 4 --out o.csv {options}"
    np.save("a.npy", X)
    X[5432, 3] = np.nan
    np.save("b.npy", X)
    assert "b.npy contains NaN at row 5432, column 3" in run(line, 1).err
    np.save("b.npy", X[:, :4])
    assert "b.npy has 4 columns" in run(line, 1).err
    os.truncate("b.npy", 128 + 16 * 100 + 5)
    assert "b.npy is cut short: it ends in row 100 of 6000" in run(line, 1).err
    assert sorted(os.listdir()) == ["a.npy", "b.npy", "penguins.csv"]


@pytest.mark.parametrize("options", ["-k 4", "-k 2..8", "-k 4 --scale standard"])
@pytest.mark.parametrize("bound", ["--memory 1G", "--checkpoint c"])
def test_streamed_arrays(run, options, bound):
    X = blobs(np.float16)
    np.save("a.npy", X[:1000])
    np.save("b.npy", X[1000:])
    found = result(run, f"fit ?.npy {options} {bound} --model m --out labels.npy --report r.html")
    assert found["sizes"] == [2400, 1800, 1200, 600]
    rows = X.astype(float)
    if "scale" in options:
        rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    labels, centers = np.load("labels.npy"), suremeans.load("m").cluster_centers_
    reference.assert_nearest(rows, centers, labels)
    assert found["cost"] == pytest.approx(((rows - centers[labels]) ** 2).sum())
    printed = pl.read_csv(run("predict m ?.npy --memory 1G --out -").out.encode())
    np.testing.assert_array_equal(printed["cluster"], labels)
    assert not os.path.exists("c")


def test_embeddings_with_gaps(run):
    X = blobs(np.int8)
    lists = pl.Series("v", X).cast(pl.List(pl.Int8))
    for gaps in lists, pl.Series("v", [None, *X[1:].tolist()], lists.dtype):
        gaps.to_frame().write_parquet("t.parquet")
        whole, streamed = (result(run, f"fit t.parquet -k 4 {o}") for o in ("", "--memory 1G"))
        assert (streamed["handling"], streamed["warnings"]) == (
            whole["handling"],
            whole["warnings"],
        )
        assert streamed["cost"] == pytest.approx(whole["cost"], rel=1e-5)


def test_alignment_and_standard_input(run, monkeypatch):
    customers().write_csv("old.csv")
    run("fit old.csv -k 3 --columns share,spend --model m --out old.npy")
    text = customers()[1500:].write_csv()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    run("fit - --columns share,spend --align-to m --memory 1G --out new.npy")
    np.testing.assert_array_equal(np.load("new.npy"), np.load("old.npy")[1500:])


@pytest.mark.parametrize("align", ["", "--align-to m"])
def test_size_limits_within_a_memory_limit(run, align):
    np.save("x.npy", blobs())
    np.save("old.npy", np.vstack([blobs(), *[blobs()[-600:]] * 5]))
    run("fit old.npy -k 4 --model m")
    line = f"fit x.npy -k 4 --size-max 2000 {align}"
    whole = result(run, f"{line} --out whole.npy")
    bounded = result(run, f"{line} --out bounded.npy --memory 1G")
    assert max(bounded["sizes"]) == 2000
    assert bounded["cost"] == pytest.approx(whole["cost"])
    np.testing.assert_array_equal(bounded["centers"], whole["centers"])
    np.testing.assert_array_equal(np.load("bounded.npy"), np.load("whole.npy"))
    np.save("x.npy", np.zeros((500_000, 1), np.int8))
    assert "for size limits" in run("fit x.npy -k 4 --size-min 9 --memory 256M", 1).err


def test_large_files_stream_by_default(run, monkeypatch):
    monkeypatch.setattr(data, "MOST_READ_WHOLE", 1000)
    monkeypatch.setattr(paths, "MOST_BYTES", 1000)
    assert result(run, "fit penguins.csv -k 3 --out o.xlsx")["n_rows"] == 344
    assert "read whole" in run("fit penguins.csv -k 3 --certify", 1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--memory 100M", "for the program itself. Give --memory 343M"),
        ("--memory lots", "Expected a size"),
        ("--memory 1G --certify", "cannot go with --memory"),
        ("--checkpoint c --size-max 200", "cannot go with --checkpoint"),
        ("--checkpoint penguins.csv", "is an input"),
        ("--checkpoint o.csv --out o.csv", "two outputs"),
        ("--checkpoint notes", "cannot be used as a checkpoint"),
    ],
)
def test_refusals(run, options, message):
    Path("notes").write_text("mine")
    assert message in run(f"fit penguins.csv -k 3 {options}", 1).err
    assert sorted(os.listdir()) == ["notes", "penguins.csv"]
    assert Path("notes").read_text() == "mine"


def test_the_advice_on_memory_is_enough(run):
    np.save("x.npy", np.random.default_rng(0).normal(size=(300, 3000)).astype(np.float32))
    advice = run("fit x.npy -k 250 --memory 256M", 1).err.partition("Give ")[2]
    run(f"fit x.npy -k 250 --effort 1 {advice.partition(' or')[0]}")


# Kills itself just after its first Lloyd pass is stored.
KILLED = """
import os, signal, sys
from suremeans.cli.main import main
from suremeans.backends.streamed.checkpoint import Checkpoint

recall, passes = Checkpoint.recall, []
def counted(self, key, work):
    answer = recall(self, key, work)
    passes.extend([key] * key.startswith("pass"))
    if len(passes) == 1:
        assert "sklearn" not in sys.modules
        os.kill(os.getpid(), signal.SIGKILL)
    return answer
Checkpoint.recall = counted
main(sys.argv[1:])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_fit_resumes(run, monkeypatch):
    monkeypatch.setattr(opening, "SOURCE_ROWS", 1 << 18)  # as in the child
    X = np.random.default_rng(0).random((80_000, 5), np.float32)
    np.save("x.npy", X)
    np.save("y.npy", X[::-1])
    line = "fit x.npy -k 20 --checkpoint c --model"
    run(f"{line} unbroken")
    child = subprocess.run([sys.executable, "-c", KILLED, *line.split(), "resumed"], check=False)
    assert child.returncode == -signal.SIGKILL
    assert not os.path.exists("resumed")
    assert "differs in its seed" in run(f"{line} m --seed 1", 1).err
    for option in (
        "--effort 2",
        "--metric cosine",
        "--time-limit 9",
        "--memory 1G",
        "--scale minmax",
    ):
        assert "differs in its" in run(f"{line} m {option}", 1).err
    assert "differs in its k" in run(f"{line} m -k 21", 1).err
    assert "differs in its data" in run(f"{line} m".replace("x.npy", "y.npy"), 1).err
    monkeypatch.setattr(
        "suremeans.backends.streamed.points.summarise", None
    )  # it is not done again
    run(f"{line} resumed")
    assert Path("resumed").read_bytes() == Path("unbroken").read_bytes()
    assert not os.path.exists("c")


def test_a_dask_cluster(run):
    distributed = pytest.importorskip("distributed")
    X = blobs()
    np.save("x.npy", X)
    customers().write_csv("t.csv")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        there = f"--scheduler {cluster.scheduler_address}"
        run(f"fit x.npy -k 4 {there} --model m --out labels.npy")
        reference.assert_nearest(X, suremeans.load("m").cluster_centers_, np.load("labels.npy"))
        assert cluster.scheduler.n_tasks > 0
        table = "fit t.csv -k 3 --weight w"
        assert result(run, f"{table} {there}")["cost"] == pytest.approx(result(run, table)["cost"])
        X[5432, 3] = np.inf
        np.save("x.npy", X)
        assert "x.npy contains infinity at row 5432" in run(f"fit x.npy -k 4 {there}", 1).err


def test_dask_is_optional(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "suremeans[dask]" in run("fit penguins.csv --scheduler unused", 1).err
