"""The hot loops and what they stand on. No other package imports Numba."""
