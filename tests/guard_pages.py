"""Arrays that lie flush against unreadable memory, so that a stray load ends the process.

The kernels' vector loads are not bounds-checked, and beside an ordinary array they go unnoticed.
"""

import ctypes
import mmap
import os

import numpy as np

PAGE, PROT_NONE = mmap.PAGESIZE, 0


def guarded(array, at_end):
    """A C-ordered copy whose last byte, or else its first, borders on a guard page."""
    if os.name != "posix":
        return array.copy()
    room = -(-array.nbytes // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, PAGE + room + PAGE), np.uint8)
    for guard in memory[:PAGE], memory[PAGE + room :]:
        assert ctypes.CDLL(None).mprotect(guard.ctypes, ctypes.c_size_t(PAGE), PROT_NONE) == 0
    start = PAGE + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
