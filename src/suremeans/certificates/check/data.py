"""The caller's rows and weights as the checks take them, and a digest that identifies them."""

import hashlib
import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from suremeans.certificates.check.problem import Problem
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

MOST_AXES = 6  # with more columns, branch and bound takes too long
_NARROW = 32  # sparse rows up to this width are made dense
_UNDERFLOW = 1e-100  # far more than underflow can add to a bound, in the units of `Posed`


def as_table(X: Any) -> Any:
    """A float32 or float64 array, or a CSR matrix in canonical form."""
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        return X.toarray() if X.shape[1] <= _NARROW else X
    X = np.asarray(X)
    is_wide = X.ndim == 2 and X.shape[1] > MOST_AXES  # these become float64 a part at a time
    fits = np.can_cast(X.dtype, np.float32)
    return X.astype(np.float32 if is_wide and fits else np.float64, copy=False)


def fingerprint(table: Any, weights: Floats | None, threads: Threads) -> str:
    """A digest of the rows and weights. Blocks are hashed separately, so threads can share them."""
    blocks = []
    arrays = [table.data, table.indices, table.indptr] if sparse.issparse(table) else [table]
    for array in arrays if weights is None else [*arrays, weights]:
        step = 1 + (1 << 16) // max(1, math.prod(array.shape[1:]))
        blocks += [array[start : start + step] for start in range(0, len(array), step)]
    digests = threads.each(_digest, blocks)
    return hashlib.sha256(b"".join([_digest(table.shape), *digests])).hexdigest()


def _digest(values: Any) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(values, "<f8").data).digest()


class Posed:
    """The caller's problem, rescaled so that no check overflows. Powers of two keep it exact."""

    def __init__(self, table: Any, weights: Floats | None, k: int, threads: Threads) -> None:
        largest = max(float(table.max()), -float(table.min()))
        self._length = 0 if 1e-15 < largest < 1e15 else math.frexp(largest)[1]
        self._weight = 0 if weights is None else math.frexp(weights.max())[1]
        weights = np.ones(table.shape[0]) if weights is None else weights.astype(np.float64)
        np.ldexp(weights, -self._weight, out=weights)
        counted = weights > 1e-60  # leaving rows out cannot raise the optimum
        if not counted.all():
            table, weights = table[counted], weights[counted]
        self.problem = Problem(self.shrink(table), weights, k, threads)

    def shrink(self, rows: Any) -> Any:
        """Rows or centres in the units of `problem`."""
        if self._length == 0:
            return rows
        rows = rows.astype(np.float64)
        values = rows.data if sparse.issparse(rows) else rows
        np.ldexp(values, -self._length, out=values)
        return rows

    def claiming(self, bound: float) -> Problem:
        """`problem`, with a claim that is given in the caller's units."""
        claim = math.ldexp(bound, -2 * self._length - self._weight) + _UNDERFLOW
        return replace(self.problem, claim=claim)

    def restore(self, bound: float) -> float:
        """A bound for `problem`, in the caller's units and rounded down."""
        if not _UNDERFLOW < bound < math.inf:
            return 0.0
        restored = math.ldexp(
            math.nextafter(bound - _UNDERFLOW, 0), 2 * self._length + self._weight
        )
        return math.nextafter(restored, 0)
