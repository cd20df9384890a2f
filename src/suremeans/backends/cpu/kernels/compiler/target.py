"""The tile shapes and instructions that suit the CPU Numba compiles for.

A tile is a few rows by a few centres, whose running sums all stay in registers.
"""

from typing import Literal, NamedTuple

from numba.core.registry import cpu_target


class Target(NamedTuple):
    lanes: int  # float32 values in one register
    panel: int  # rows in a tile, one to a lane
    float_tile: int  # centres in a float32 tile
    byte_tile: int  # centres in an int8 tile
    byte_dot: Literal["vnni", "madd", "sdot"] | None  # how bytes are multiplied, if at all


def choose_target(cpu: str, features: set[str]) -> Target:
    """The largest tiles whose accumulators and operands stay in registers."""
    if "avx512bw" in features:
        return Target(16, 64, 4, 4, "vnni" if "avx512vnni" in features else "madd")
    if "avx2" in features:
        return Target(8, 16, 4, 4, "vnni" if "avxvnni" in features else "madd")
    # LLVM may list no features on Apple silicon, all of which has the dot product.
    if "dotprod" in features or cpu.startswith("apple-m"):
        return Target(4, 16, 4, 4, "sdot")
    if "neon" in features:
        return Target(4, 16, 4, 4, None)
    return Target(4, 8, 4, 4, None)


# Unlike llvmlite's host query, this obeys NUMBA_CPU_NAME and NUMBA_CPU_FEATURES.
MACHINE: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
_triple, _cpu, _features = MACHINE
_enabled = {name[1:] for name in _features.split(",") if name[:1] == "+"}
TARGET = choose_target(_cpu, _enabled)
# Without an instruction to widen float16, LLVM calls a routine that Numba does not link.
WIDENS_FLOAT16 = "f16c" in _enabled or _triple.startswith(("aarch64", "arm64"))
REGISTER_CLASS = {"x86_64": "v", "aarch64": "w", "arm64": "w"}.get(_triple.partition("-")[0])
