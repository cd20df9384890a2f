"""Pipes, descriptors, signals and full disks."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import suremeans
from suremeans.util.scratch import Scratch

resource = pytest.importorskip("resource")
FIT = "fit penguins.csv -k 3 --effort textbook"


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.mark.parametrize("out", ["-", "/dev/fd/{}", "o.csv"])
def test_a_closed_pipe_costs_no_file(run, out):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, contextlib.redirect_stdout(pipe):
        run(f"{FIT} --model m --report r.html --checkpoint c --out {out.format(writer)}", 141)
    assert len(suremeans.load("m").cluster_centers_) == 3
    assert set(os.listdir()) - {"o.csv"} == {"m", "penguins.csv", "r.html"}


@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_an_open_file_keeps_what_it_holds(run, mode):
    run(f"{FIT} --out o.csv --model m")
    with open("log", mode, buffering=0) as log:
        os.symlink(f"/dev/fd/{log.fileno()}", "link")
        log.write(b"before")
        run(f"{FIT} --out /dev/fd/{log.fileno()}")
        run(f"{FIT} --model link")
        log.write(b"after")
    expected = b"before%b%bafter" % (Path("o.csv").read_bytes(), Path("m").read_bytes())
    assert Path("log").read_bytes() == expected


def test_standard_output_by_name_holds_only_the_rows(run):
    run(f"{FIT} --out o.csv")
    Path("log").write_text("before\n")
    line = f'"$0" -m suremeans {FIT} --out /dev/stdout >> log 2>&-'
    subprocess.run(["sh", "-c", line, sys.executable], check=True)
    assert Path("log").read_text() == "before\n" + Path("o.csv").read_text()


def test_outputs_that_lead_nowhere(run, monkeypatch):
    os.symlink("loop.csv", "loop.csv")
    assert "loop.csv: Too many levels" in run(f"{FIT} --out loop.csv", 1).err
    assert "Cannot write /dev/fd/987" in run(f"{FIT} --out /dev/fd/987", 1).err
    assert "one thing" in run(f"{FIT} --out /dev/stdout --json", 1).err
    monkeypatch.setattr(sys, "__stdout__", None)
    with contextlib.redirect_stdout(None):
        assert "is closed" in run(f"{FIT} --out -", 1).err
        run(f"{FIT} --model m")
    assert os.path.exists("m")


@pytest.mark.parametrize("out", ["o.csv", "o.xlsx", "o.parquet", "o.npy", "-"])
def test_a_full_disk_is_named_and_left_as_it_was(run, out):
    size = len(run(f"{FIT} --out {out}").out)
    if out != "-":
        size = os.path.getsize(out)
        os.remove(out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))
    try:
        err = run(f"{FIT} --out {out}", 1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{'(set by TMPDIR)' if out in ('-', 'o.xlsx') else out}: File too large." in err
    assert os.listdir() == ["penguins.csv"]
    gc.collect()  # a file that was left open warns here


# Signals itself while it writes the sheet.
STOPPED = """
import os, sys
from suremeans.cli.main import main
from suremeans.inputs.tables import workbook

workbook.sheet_cells = lambda *_: os.kill(os.getpid(), int(sys.argv[1]))
main(sys.argv[2:])
"""


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_command_leaves_nothing(run, stop):
    line = f"{stop:d} predict m - --memory 1G --out o.xlsx".split()
    run(f"{FIT} --model m")
    child = subprocess.run(
        [sys.executable, "-c", STOPPED, *line],
        input=Path("penguins.csv").read_bytes(),
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    )
    assert child.returncode == -stop
    assert sorted(os.listdir()) == ["m", "penguins.csv"]


def test_a_shared_scratch_file_is_private_and_ends_with_its_owner(tmp_path):
    scratch = Scratch(shared=True)
    assert [path.stat().st_mode & 0o077 for path in tmp_path.iterdir()] == [0]
    del scratch
    assert not list(tmp_path.iterdir())
