"""The hot loops, or kernels, and what compiles them. No other package imports Numba.

`ids` are row numbers in the whole data set, and index labels and weights. `rows` may be just a
converted copy of some rows, so `at` says where each lies in it: row ids[p] is rows[at[p]].
A "row" is always a point; a row of any other array is a "line". A range a..b leaves out b.
"""
