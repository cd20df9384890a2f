"""The tile shapes and instructions that suit the CPU Numba compiles for.

A tile is a few rows by a few centres, whose running sums all stay in registers.
"""

import ctypes
from typing import Literal, NamedTuple

from llvmlite import binding as llvm
from numba.core.registry import cpu_target

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20  # how Linux on Arm reports the dot product
_SUM_OF_SQUARED_BYTES = """
define i32 @sum(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
"""


class Target(NamedTuple):
    lanes: int  # float32 values in one register
    panel: int  # rows in a tile, one to a lane
    float_tile: int  # centres in a float32 tile
    byte_tile: int  # centres in an int8 tile
    byte_dot: Literal["vnni", "madd", "sdot"] | None  # how bytes are multiplied, if at all


def choose_target(cpu: str, features: set[str]) -> Target:
    """The largest tiles whose accumulators and operands stay in registers.

    A feature that is turned off keeps its minus sign.
    """
    if "avx512bw" in features:
        return Target(16, 64, 4, 4, "vnni" if "avx512vnni" in features else "madd")
    if "avx2" in features:
        return Target(8, 16, 4, 4, "vnni" if "avxvnni" in features else "madd")
    if "neon" in features or cpu.startswith("apple-"):  # LLVM may list no features for Apple's
        return Target(4, 16, 4, 4, "sdot" if _compiles_to_sdot(cpu, features) else None)
    return Target(4, 8, 4, 4, None)


def _compiles_to_sdot(cpu: str, features: set[str]) -> bool:
    """Whether LLVM gives this Arm CPU the dot product, which it leaves out of a host's features.

    Naming an instruction that the target lacks aborts the process, so portable code is compiled.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    flags = sorted(name if name.startswith("-") else f"+{name}" for name in features)
    machine = llvm.Target.from_triple("aarch64").create_target_machine(cpu, ",".join(flags))
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_SUM_OF_SQUARED_BYTES))


def usable_features(triple: str, flags: str) -> set[str]:
    """LLVM knows an Arm core by its model, but only Linux knows if this one has the dot product."""
    features = {flag.removeprefix("+") for flag in flags.split(",") if flag}
    is_arm_linux = triple.startswith("aarch64") and "linux" in triple
    if is_arm_linux and not ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP:
        features.add("-dotprod")
    return features


# Unlike llvmlite's host query, this obeys NUMBA_CPU_NAME and NUMBA_CPU_FEATURES.
MACHINE: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
_triple, _cpu, _flags = MACHINE
_features = usable_features(_triple, _flags)
TARGET = choose_target(_cpu, _features)
# Without an instruction to widen float16, LLVM calls a routine that Numba does not link.
WIDENS_FLOAT16 = "f16c" in _features or _triple.startswith(("aarch64", "arm64"))
REGISTER_CLASS = {"x86_64": "v", "aarch64": "w", "arm64": "w"}.get(_triple.partition("-")[0])
