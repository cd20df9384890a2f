"""Statistics of columns, taken a run of rows at a time, so that the rows may lie in a file."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from suremeans.util.arrays import RUN_VALUES, slices
from suremeans.util.types import Floats, Integers

MOST_SORTED = 1 << 20  # values of a file that are held to find a quantile


@dataclass(frozen=True)
class Statistics:
    """One column or several. Rows of weight zero do not count, nor absent rows with no `fill`."""

    values: Any
    weights: Any = None
    absent: Any = None
    fill: float | None = None

    @property
    def width(self) -> int:
        return math.prod(self.values.shape[1:])

    def _counted(self, rows: slice) -> Any:
        counts = np.ones(rows.stop - rows.start, bool)
        if self.weights is not None:
            counts &= self.weights[rows] > 0
        if self.absent is not None and self.fill is None:
            counts &= ~self.absent[rows]
        return counts

    def _take(self, rows: Any) -> tuple[Floats, Floats | None]:
        values = np.asarray(self.values[rows], np.float64).reshape(-1, self.width)
        if self.fill is not None and (absent := self.absent[rows]).any():
            values = np.where(absent[:, None], self.fill, values)
        return values, None if self.weights is None else self.weights[rows]

    def runs(self) -> Iterator[tuple[Floats, Floats | None]]:
        """The values and weights of the rows that count."""
        is_short = len(self.values) * self.width <= RUN_VALUES
        return iter(self._only_run) if is_short else self._read_runs()

    @functools.cached_property
    def _only_run(self) -> list[tuple[Floats, Floats | None]]:
        return list(self._read_runs())

    def _read_runs(self) -> Iterator[tuple[Floats, Floats | None]]:
        for rows in slices(len(self.values), self.width):
            if (counts := self._counted(rows)).any():
                yield self._take(rows if counts.all() else np.flatnonzero(counts) + rows.start)

    @functools.cached_property
    def count(self) -> int:
        return sum(int(np.count_nonzero(self._counted(rows))) for rows in slices(len(self.values)))

    def drawn(self, most: int) -> Integers:
        """The rows that count, or about this many of them at random."""
        runs = slices(len(self.values))
        counted = (np.flatnonzero(self._counted(rows)) + rows.start for rows in runs)
        if most >= len(self.values):
            return np.concatenate(list(counted))
        rng, chance = np.random.default_rng(0), most / self.count
        return np.concatenate([ids[rng.random(len(ids)) < chance] for ids in counted])

    @functools.cached_property
    def extent(self) -> tuple[Floats, Floats]:
        low, high = np.full(self.width, np.inf), np.full(self.width, -np.inf)
        for values, _ in self.runs():
            low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
        return low, high

    def vary(self) -> bool:
        return bool(np.less(*self.extent).any())

    def mean(self, of: Callable[[Floats], Any] = np.asarray) -> Floats:
        sums, total = np.zeros(self.width), 0.0
        for values, weights in self.runs():
            sums += (of(values) if weights is None else of(values) * weights[:, None]).sum(axis=0)
            total += len(values) if weights is None else float(weights.sum())
        return sums / total

    def quantiles(self, *shares: float) -> Floats:
        """A line for each share. Those of a long file are from a sample of it."""
        in_memory = isinstance(self.values, np.ndarray)
        ids = self.drawn(len(self.values) if in_memory else max(256, MOST_SORTED // self.width))
        values, weights = self._take(ids)
        return np.array([[_quantile(column, s, weights) for column in values.T] for s in shares])

    def scaling(self, scale: str) -> tuple[Floats, Floats]:
        """The offset and the divisor for each column."""
        if scale == "none":
            return np.zeros(self.width), np.ones(self.width)
        low, high = self.extent
        if scale == "minmax":
            return low, np.where(low < high, high - low, 1)
        unit = np.where(low < high, np.maximum(-low, high), 1)  # keeps squares from overflowing
        mean = np.where(low < high, self.mean(lambda values: values / unit) * unit, low)
        deviation = np.sqrt(self.mean(lambda values: ((values - mean) / unit) ** 2)) * unit
        if scale == "robust":
            first, median, third = self.quantiles(0.25, 0.5, 0.75)
            mean, deviation = np.where(third > first, [median, third - first], [mean, deviation])
        return mean, np.where(low < high, deviation, 1)


def _quantile(values: Floats, share: float, weights: Floats | None) -> float:
    """Halfway between the two candidates, so that whole weights equal repeated rows."""
    if weights is None:  # one sort is quicker than `np.quantile`
        rank = share * len(values)
        low, high = np.sort(values)[[math.ceil(rank) - 1, math.floor(rank)]]
    else:
        low = np.quantile(values, share, weights=weights, method="inverted_cdf")
        high = -np.quantile(-values, 1 - share, weights=weights, method="inverted_cdf")
    return float(low / 2 + high / 2)
