"""Without a GPU, Triton's interpreter runs the kernels. It must be chosen before any import."""

import os
import shutil

if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")
