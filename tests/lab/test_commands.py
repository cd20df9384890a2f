import csv
import json
import sys

import pytest
from scipy import stats

from suremeans import lab
from suremeans.cli.main import main


def test_the_audits_status_follows_max_ratio(tmp_path, capsys):
    command = ["audit", "sklearn.cluster:KMeans", "--instance", "trap:16,8", "-o", "n_init=1"]
    files = ["--json", str(tmp_path / "a.json"), "--plot", str(tmp_path / "a.png")]
    assert main([*command, *files]) == 1
    failures = json.loads((tmp_path / "a.json").read_text())["findings"][0]["failures"]
    assert f"{failures}/20" in capsys.readouterr().out
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert main([*command, "--max-ratio", "8"]) == 0


def test_a_noisy_subject_in_the_working_folder_leaves_the_json_clean(tmp_path, monkeypatch, capsys):
    source = "def fit(X, k, seed):\n    print('hello')\n    return [[0, 0.5], [100, 0.5]]\n"
    (tmp_path / "noisy_subject.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["audit", "noisy_subject:fit", "--instance", "rectangle", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["passed"]


def test_greedy_seeding_is_told_from_vanilla(capsys):
    assert main(["audit", "suremeans:kmeans_plusplus", "--law", "vanilla", "--runs", "200"]) == 1
    assert "does not follow the law of vanilla" in capsys.readouterr().out


def test_law_prints_the_analysis(capsys):
    assert main(["lab", "law", "-k", "16", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["exact"] == lab.analyse(16, 9, 3).exact
    assert main(["lab", "law", "-k", "256", "--delta-star", "0.6"]) == 0
    assert "guarantees nothing at this k" in capsys.readouterr().out
    assert main(["lab", "law", "-k", "3000", "--delta-squared", "2", "--ratio", "2"]) == 0
    exponent = lab.analyse(3000, 2, 2).log_exact // 2.302585093
    assert f"e{exponent:.0f}\n" in capsys.readouterr().out


def test_save_reports_what_a_csv_file_cannot_hold(tmp_path, capsys):
    assert main(["lab", "save", "simplex:3,4", str(tmp_path / "s.csv")]) == 0
    assert "k = 3, optimum = 3.0" in capsys.readouterr().out


def test_reproduce_writes_every_table_and_figure(tmp_path):
    assert main(["lab", "reproduce", "--out", str(tmp_path / "new"), "--runs", "10"]) == 0
    figures = {path.stem for path in tmp_path.glob("new/*.png")}
    assert figures == {"chance", "ratio", "bounds", "seedings", "dimensions", "passes"}
    assert {path.stem for path in tmp_path.glob("new/*.csv")} == figures | {"inequalities", "trap"}
    rows = csv.DictReader((tmp_path / "new/chance.csv").read_text().splitlines())
    simulated = [row for row in rows if row["simulated"]]
    assert len(simulated) == 6
    for row in simulated:
        fit = stats.binomtest(round(10 * float(row["simulated"])), 10, float(row["exact"]))
        assert fit.pvalue > 1e-4
        assert float(row["simulated_high"]) == pytest.approx(fit.proportion_ci().high)


AUDIT = "audit sklearn.cluster:KMeans --instance rectangle --runs 1"


def not_unicode(_):
    return "\ud800"


def disk_full(*_):
    raise OSError("disk full")


@pytest.mark.parametrize(
    ("command", "name", "writer", "fault"),
    [
        (f"{AUDIT} --json a.json", "a.json", "suremeans.lab.Audit.to_json", not_unicode),
        (
            f"{AUDIT} --plot a.svg",
            "a.svg",
            "matplotlib.backends.backend_svg.RendererSVG.finalize",
            disk_full,
        ),
        ("lab reproduce --out . --runs 2", "chance.csv", "csv.DictWriter.writerows", disk_full),
    ],
)
def test_a_failed_write_leaves_the_old_file(command, name, writer, fault, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(writer, fault)
    (tmp_path / name).write_text("old")
    assert main(command.split()) == 1
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lab reproduce --out figures", "suremeans[lab]"),
        ("audit faiss --plot a.png", "suremeans[lab]"),
        ("audit faiss --plot a.txt", ".png"),
        ("audit faiss --json missing/a.json", "the folder missing does not exist"),
        ("audit faiss --json .", "is a folder"),
        ("audit faiss --json a.png --plot a.png", "two outputs"),
        ("audit faiss -o niter", "NAME=VALUE"),
        ("audit faiss --law greedy --instance hub:4", "--law takes no"),
        ("audit faiss", "pip install faiss-cpu"),
        ("lab law -k 1", "k must be"),
        ("lab save hub:4 hub.xls", ".json, .npz or .csv"),
    ],
)
def test_an_error_names_its_cause(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for missing in ("matplotlib.figure", "faiss"):
        monkeypatch.setitem(sys.modules, missing, None)
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
