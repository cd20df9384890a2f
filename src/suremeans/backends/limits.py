"""The limits on a cluster's number of rows."""

from dataclasses import dataclass

import numpy as np

from suremeans.util.types import Floats, Integers

MOST_ROWS = (2**31 - 1) // 6  # each row lists six clusters, and those entries are numbered in int32


@dataclass(frozen=True)
class Limits:
    n: int
    k: int
    least: int
    most: int

    @classmethod
    def checked(cls, n: int, k: int, size_min: int | None, size_max: int | None) -> Limits:
        least, most = int(size_min or 0), n if size_max is None else int(size_max)
        if size_max is not None and least > most:
            raise ValueError(f"size_min={least} is above size_max={most}.")
        if least * k > n:
            raise ValueError(
                f"size_min={least} is impossible: {k:,} clusters would need {least * k:,} rows, "
                f"and there are {n:,}. It can be at most {n // k}."
            )
        if most * k < n:
            raise ValueError(
                f"size_max={most} is impossible: {k:,} clusters would hold {most * k:,} rows, "
                f"and there are {n:,}. It must be at least {-(-n // k)}."
            )
        if n > MOST_ROWS:
            raise ValueError(f"X has {n:,} rows; with size limits, the most is {MOST_ROWS:,}.")
        if most * k == n:
            least = most
        return cls(n, k, least, least if least * k == n else min(most, n))

    def quotas(self, sizes: Integers, prices: Floats) -> Integers:
        """A cluster that charges must be full, and one that pays must have no row to spare."""
        at_no_price = sizes.clip(self.least, self.most)
        return np.where(prices > 0, self.most, np.where(prices < 0, self.least, at_no_price))

    def displaced(self, sizes: Integers) -> int:
        """The fewest rows that must leave clusters of these sizes."""
        return int(max((sizes - self.most).clip(0).sum(), (self.least - sizes).clip(0).sum()))

    def for_sample(self, per_cluster: int) -> Limits:
        """The same shares of a sample with this many rows for each cluster."""
        n = per_cluster * self.k
        least, most = (round(limit * n / self.n) for limit in (self.least, self.most))
        return Limits(n, self.k, least, most)
