"""The compile cache, on a scratch copy of the package so that sources can be edited."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import suremeans

SCRIPT = """
import numpy as np
from suremeans.backends.cpu.kernels.assign.exact import measure_moves
from suremeans.backends.cpu.kernels.compiler.packets import Span
for dtype in np.float32, np.float64:
    before, after = np.zeros((1, 2), dtype), np.full((1, 2), 3, dtype)
    print(measure_moves(Span(0, 1), before, after, np.empty(1)), end=" ")
print(sum(measure_moves.stats.cache_hits.values()))
"""
COLD, WARM = "18.0 18.0 0", "18.0 18.0 2"


@pytest.fixture
def install(tmp_path):
    source = Path(suremeans.__file__).parent
    shutil.copytree(source, tmp_path / "suremeans", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def run(install, **variables):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {"PYTHONPATH": str(install), **variables}
    command = [sys.executable, "-B", "-c", SCRIPT]
    return subprocess.check_output(command, env=env, cwd=install, text=True).strip()


def test_damaged_swapped_and_stale_entries_are_never_used(install):
    assert [run(install), run(install)] == [COLD, WARM]
    first, second = install.rglob("*.nbc")
    intact = first.read_bytes()
    second.write_bytes(intact)
    first.write_bytes(intact[:2000] + bytes(50) + intact[2050:-1])
    assert [run(install), run(install)] == [COLD, WARM]

    source = install / "suremeans/backends/cpu/kernels/assign/exact.py"
    source.write_text(source.read_text().replace("add(gap, gap,", "add(gap, gap + gap,"))
    assert run(install) == "36.0 36.0 0"


def test_works_with_nowhere_to_write(install):
    # A file in the way stops even the superuser.
    blocker = install / "suremeans/backends/cpu/kernels/compiler/__pycache__"
    blocker.touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker / "cache"))
    assert run(install, **nowhere) == COLD
    assert not list(install.rglob("*.nbc"))
