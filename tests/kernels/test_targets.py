"""The kernels for CPUs other than this one: run where it can, and at least compiled where not."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from suremeans.backends.cpu.kernels.compiler import target
from suremeans.backends.cpu.kernels.compiler.target import MACHINE

HAS_AVX2 = "+avx2" in MACHINE[2]
AVX2 = "+sse4.2,+popcnt,+avx,+avx2,+fma,+bmi,+bmi2"
AVX512 = AVX2 + ",+avx512f,+avx512vl,+avx512dq,+avx512bw"
SEARCH_TESTS = str(Path(__file__).with_name("test_search.py"))
HALF_TESTS = str(Path(__file__).with_name("test_gather.py")) + "::test_every_half"
LANES = "import suremeans.backends.cpu.kernels.compiler.target as t; assert t.TARGET.lanes == {}"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 compiler target")


def run(script, cpu=None, features=None):
    chosen = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features} if cpu else {}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | chosen, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def run_search_tests(setup, cpu=None, features=None):
    """Without float64 rows, which use the same tiles and would double the time to compile."""
    options = ["-q", "-x", "-p", "no:cacheprovider", "-k", "not f8-f", SEARCH_TESTS, HALF_TESTS]
    run(f"{setup}\nimport sys, pytest\nsys.exit(pytest.main({options}))", cpu, features)


def test_generic():
    setup = LANES.format(4)
    run_search_tests(setup, "generic", "")


@pytest.mark.skipif(not HAS_AVX2, reason="needs AVX2")
def test_avx2():
    setup = LANES.format(8)
    run_search_tests(setup, "haswell", AVX2)


# The tile shapes and byte layouts of other CPUs, with their one special instruction spelled out.
EMULATION = """
from suremeans.backends.cpu.kernels.compiler import target
target.TARGET, target.REGISTER_CLASS = target.choose_target("", {features}), None
target.MACHINE += ("emulated",)  # so that these kernels are cached apart from real ones
from suremeans.backends.cpu.kernels.assign import quantized
from suremeans.backends.cpu.kernels.compiler import vector as v

def dot_product(name, kind, lanes, total, rows, weights):
    signed = lambda bytes: (bytes + 128).to(v.I32) - 128
    products = (signed(rows) if "sdot" in name else rows.to(v.I32)) * signed(weights)
    return sum((v.shuffle(products, range(at, 4 * lanes, 4)) for at in range(4)), total)

quantized.instruction = dot_product
assert quantized.TARGET is target.TARGET
"""


@pytest.mark.parametrize("features", [{"avx512bw", "avx512vnni"}, {"neon", "dotprod"}], ids=min)
def test_emulated(features):
    run_search_tests(EMULATION.format(features=features))


@pytest.mark.parametrize(
    ("cpu", "linux_has_it", "expected"),
    [
        ("neoverse-n1", True, "sdot"),
        ("neoverse-v2", True, "sdot"),
        ("cortex-a55", False, None),  # LLVM's model has it, and this core does not
        ("cortex-a72", False, None),
        ("generic", True, None),  # LLVM would abort
    ],
)
def test_linux_on_arm_multiplies_bytes_where_it_can(monkeypatch, cpu, linux_has_it, expected):
    libc = SimpleNamespace(getauxval=lambda _: linux_has_it << 20)
    monkeypatch.setattr(target, "ctypes", SimpleNamespace(CDLL=lambda _: libc))
    features = target.usable_features("aarch64-unknown-linux-gnu", "+crc,+fp-armv8,+lse,+neon")
    assert target.choose_target(cpu, features) == (4, 16, 4, 4, expected)


def test_apple_silicon_needs_no_features():
    assert target.choose_target("apple-m1", set()).byte_dot == "sdot"


def test_without_the_compiler_the_package_imports_and_a_call_says_why_it_fails(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    script = """
from suremeans import certify
try:
    certify([[0], [1], [9]], [[0], [9]])
except ValueError as error:
    print(error)
"""
    assert run(script).startswith("NUMBA_DISABLE_JIT is set")


COMPILE_ONLY = """
import numba, numpy as np
from suremeans.backends.cpu.kernels.compiler import cache, packets, scratch
from suremeans.backends.cpu.kernels.assign import pruning, quantized, nearest
cache.cache_folder = lambda: None
rows, ids = np.zeros((1, 1), np.float32), np.zeros(1, np.uint32)
one = np.float32(1)
screen = quantized.QuantizedScreen(rows, rows.view(np.int32), rows, rows[0], 1.0, one, one, 0)
recorder = pruning.BlockMargins(rows.view(np.int16), rows[0], 64)
state = scratch.Copies(screen.panel()), ids.view(np.int32), recorder, nearest.ENDLESS
arguments = packets.Span(0, 1), rows, ids, ids, rows, screen, *state
signature = tuple(map(numba.typeof, arguments))
nearest.search.compile(signature)
print(nearest.search.inspect_asm(signature))
"""


@on_x86
@pytest.mark.parametrize(
    ("cpu", "features", "instruction", "register"),
    [
        ("icelake-server", AVX512 + ",+avx512vnni", "vpdpbusd", "zmm"),
        ("skylake-avx512", AVX512, "vpmaddubsw", "zmm"),
        ("alderlake", AVX2 + ",+avxvnni", "vpdpbusd", "ymm"),
    ],
)
def test_compiles_to_the_byte_instruction(cpu, features, instruction, register):
    lines = run(COMPILE_ONLY, cpu, features).splitlines()
    assert sum(instruction in line and register in line for line in lines) >= 8
