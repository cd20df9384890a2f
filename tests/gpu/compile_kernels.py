"""Compiles the kernels as a fit launches them, for a GPU that need not be there.

Usage: python tests/gpu/compile_kernels.py CAPABILITY. It prints a line of JSON for each.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import types

os.environ["TRITON_INTERPRET"] = "0"

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from suremeans.backends.gpu import crowd, passes, rounding, rows

CAPABILITY, CPU = int(sys.argv[1]), torch.device("cpu")
compiled = {}


def compile_only(function, *arguments, grid, warmup, run=triton.JITFunction.run, **options):
    kernel = run(function, *arguments, grid=grid, warmup=True, **options)
    compiled.setdefault(kernel.hash, (kernel, options.get("WIDTH")))
    for argument in arguments:  # nothing runs, so what was to be written must still be valid
        if torch.is_tensor(argument):
            argument.zero_()


def launch_all(d, k, dtype, *, is_weighted=False, is_trusted=True, searches=True):
    rounding.is_trusted = lambda device: is_trusted
    X = torch.ones(1, 2 * k, d, dtype=dtype)
    weights = torch.ones(1, 2 * k, dtype=torch.float64) if is_weighted else None
    opened = rows.open_rows(X, weights, is_weighted, rows.Names(["X"], 0))
    found = passes.Pass(opened, opened.take(slice(k))[None])
    if searches:
        _ = found.sums, found.squared
        moving = crowd.RowCrowd(opened, k, np.array([0]), None)
        moving.regroup(2, 2)
        moving.step(0.3)


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        return dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))


triton.runtime.driver.set_active(
    types.SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", CAPABILITY, 32),
    )
)
triton.JITFunction.run = compile_only
torch.cuda.device = contextlib.nullcontext
passes.generation = lambda device: CAPABILITY // 10

rounding.share_of_allowance(CPU)
launch_all(128, 300, torch.bfloat16)
launch_all(1024, 300, torch.float32, is_weighted=True)
launch_all(256, 300, torch.float16)
launch_all(96, 3000, torch.float16, searches=False)
launch_all(64, 50, torch.float16, searches=False)
launch_all(300, 50, torch.float32, searches=False)
launch_all(1, 300, torch.float64)
launch_all(128, 300, torch.bfloat16, is_trusted=False, searches=False)
for kernel, width in compiled.values():
    used = resources(kernel)
    line = {"name": kernel.name, "width": width, "shared": kernel.metadata.shared}
    line |= {"registers": int(used["REG"]), "spilled": int(used["STACK"])}
    print(json.dumps(line | {"tensor cores": "mma" in kernel.asm["ptx"]}))
