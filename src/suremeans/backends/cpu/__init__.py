"""Rows in this process's memory, and the Numba kernels that work on them."""
