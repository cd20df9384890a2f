"""Holds all rows of one column, which come a run at a time, and learns its feature from them."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells, roles
from suremeans.inputs.tables.columns import Column, read_levels
from suremeans.inputs.tables.features import Category, Number, Vector, is_coded
from suremeans.inputs.tables.lists import read_lists
from suremeans.inputs.tables.runs import TableRuns
from suremeans.inputs.tables.statistics import Statistics
from suremeans.inputs.tables.strays import Strays
from suremeans.inputs.tables.table import Table
from suremeans.util.arrays import slices
from suremeans.util.types import Floats

Reserve = Callable[..., Any]

_MOST_SPELLINGS = 10 * roles.MOST_LEVELS
_STORED: dict[object, str] = {pl.Float16: "f2", pl.Int8: "i1", pl.UInt8: "u1", pl.Float32: "f4"}
_CONSTANT = roles.LeftOut("constant")


class NumberStore:
    """`sampled` are the numbers of the table's sample."""

    def __init__(
        self,
        table: TableRuns,
        name: str,
        missing: Sequence[str],
        weights: Any,
        reserve: Reserve,
        sampled: cells.Numbers,
    ) -> None:
        self._name, self._missing, self._weights, self._reserve = name, missing, weights, reserve
        self._whole, n = sampled if table.is_whole else None, table.shape[0]
        self._values = sampled.values if table.is_whole else reserve(np.float64, n)
        self._absent = reserve(bool, n)
        self._codes: list[float] | None = None
        self._has_unit = bool(sampled.unit)
        self.strays: Strays | None = None
        self.n_flagged, self.first_flagged = 0, ""

    def add(self, rows: slice, run: Table) -> None:
        numbers = self._whole or cells.read_numbers(run, self._name, self._missing)
        if not self._whole:
            self._values[rows] = numbers.values
        self._absent[rows] = np.isnan(numbers.values)
        if strays := Strays.of(run, self._name, numbers):
            self.strays = strays.after(self.strays)
        if len(numbers.flagged) and not self.n_flagged:
            self.first_flagged = run.cells[int(numbers.flagged[0]), self._name].strip()
        self.n_flagged += len(numbers.flagged)

    def statistics(self) -> Statistics:
        """They are not kept, since those of a short column hold a copy of it."""
        return Statistics(self._values, self._weights, self._absent)

    def count_levels(self) -> int:
        """The different numbers and strays. If they are many, some go uncounted."""
        distinct: Floats = np.empty(0)
        for values, _ in Statistics(self._values, None, self._absent).runs():
            if len(distinct := np.union1d(distinct, values)) > roles.MOST_LEVELS:
                break
        return len(distinct) + (len(self.strays.spellings) if self.strays else 0)

    def is_category(self) -> bool:
        """Whether its strays and its numbers are the levels of one."""
        if not self.strays:
            return False
        n_cells = Statistics(self._values, None, self._absent).count + self.strays.count
        return roles.is_handful(self.count_levels(), self.strays.spellings, n_cells)

    def drop(self, codes: list[float]) -> dict[float, int]:
        """Makes them missing. Returns the count of each that was there."""
        counts: collections.Counter[float] = collections.Counter()
        for rows in slices(len(self._values)):
            values = self._values[rows]
            for code in codes:
                counts[code] += int(np.count_nonzero(found := is_coded(values, [code])))
                values = np.where(found, np.nan, values)
            self._values[rows], self._absent[rows] = values, np.isnan(values)
        self._codes = codes
        return +counts

    def learn(self, scale: str) -> Column | roles.LeftOut:
        known = self.statistics()
        if not known.vary():
            return _CONSTANT
        may_be_flag = [end.item() for end in known.extent] == [0, 1] and not self._has_unit
        if may_be_flag and not any((values % 1).any() for values, _ in known.runs()):
            return self._as_flag()
        fill = known.quantiles(0.5).item()
        offset, divisor = replace(known, fill=fill).scaling(scale)
        feature = Number(self._name, fill, offset.item(), divisor.item(), self._codes)
        return Column(feature, self._values, self._absent)

    def _as_flag(self) -> Column:
        levels, totals = self._reserve(np.int16, len(self._values)), np.zeros(3)
        for rows in slices(len(levels)):
            values = self._values[rows]
            levels[rows] = found = np.where(np.isin(values, [0, 1]), values, -1).astype(np.int16)
            self._absent[rows] = found < 0
            weights = None if self._weights is None else self._weights[rows]
            totals += np.bincount(found + 1, weights, 3)
        shares = (totals[1:] / totals[1:].sum()).tolist()
        return Column(Category(self._name, ["0", "1"], shares, self._codes), levels, self._absent)


class ListStore:
    def __init__(
        self, table: TableRuns, name: str, missing: Sequence[str], weights: Any, reserve: Reserve
    ) -> None:
        self._name, self._missing, self._weights = name, missing, weights
        self._sample = table.sample
        self._values, self._absent = read_lists(table.sample, name, None, missing)
        self.width, n = self._values.shape[1], table.shape[0]
        if not table.is_whole:  # otherwise the sample's values are all that there are
            inner = getattr(table.sample.cells.schema[name], "inner", pl.Float64)
            self._values = reserve(_STORED.get(inner.base_type(), "f8"), n, self.width)
            self._absent = reserve(bool, n)

    def add(self, rows: slice, run: Table) -> None:
        if run is not self._sample:
            read = read_lists(run, self._name, self.width, self._missing)
            self._values[rows], self._absent[rows] = read

    def learn(self, scale: str) -> Column | roles.LeftOut:
        known = Statistics(self._values, self._weights, self._absent)
        if not known.vary():
            return _CONSTANT
        feature = Vector(self._name, self.width, known.mean().tolist()).scaled_to(known, scale)
        return Column(feature, self._values, self._absent)


class TextStore:
    """Keeps the number of each spelling. Number 0 is the empty cell."""

    def __init__(
        self,
        table: TableRuns,
        name: str,
        missing: Sequence[str],
        weights: Any,
        reserve: Reserve,
        requested: bool,
    ) -> None:
        self._name, self._missing, self._weights = name, missing, weights
        self._requested = requested
        self._codes = reserve(np.int16, table.shape[0])
        self._absent = reserve(bool, table.shape[0])
        self._seen = pl.Series(name, [], pl.String)
        self._counts, self._totals = np.zeros((2, _MOST_SPELLINGS + 1))

    def add(self, rows: slice, run: Table) -> None:
        if len(self._seen) > _MOST_SPELLINGS:
            return
        text = cells.as_text(run.cells[self._name])
        new = set(text.drop_nulls().unique().head(_MOST_SPELLINGS + 1)) - set(self._seen)
        self._seen = pl.Series(self._name, [*self._seen, *sorted(new)], pl.String)
        if len(self._seen) <= _MOST_SPELLINGS:
            numbers = np.arange(len(self._seen), dtype=np.int16) + 1
            codes = text.replace_strict(self._seen, numbers, default=0, return_dtype=pl.Int16)
            found, size = codes.to_numpy(), len(self._counts)
            self._counts += np.bincount(found, minlength=size)
            weights = None if self._weights is None else self._weights[rows]
            self._totals += np.bincount(found, weights, size)
            self._codes[rows] = found

    def learn(self, scale: str) -> Column | roles.LeftOut:
        seen, used = self._seen, slice(1, len(self._seen) + 1)
        if len(seen) > _MOST_SPELLINGS:
            if self._requested:
                raise roles.too_many_levels(self._name, f"over {_MOST_SPELLINGS:,}")
            return roles.VARIED
        counts = pl.DataFrame({"text": seen, "count": self._counts[used]})
        n = len(self._codes)
        role = roles.level_role(self._name, counts, n, self._missing, self._requested)
        if not isinstance(role, roles.Categorical):
            return role or roles.VARIED
        column = _learn_levels(seen, role.levels, self._totals[used], self._missing)
        if isinstance(column, roles.LeftOut):
            return column
        level_of = np.append(-1, column.values)
        for rows in slices(n):
            levels = level_of[self._codes[rows]]
            self._codes[rows] = levels
            self._absent[rows] = levels < 0
        return Column(column.feature, self._codes, self._absent, column.unseen)


Store = NumberStore | ListStore | TextStore


def _learn_levels(
    column: pl.Series, levels: list[str], weights: Floats, missing: Sequence[str]
) -> Column | roles.LeftOut:
    """Rows of weight zero have no say."""
    read = read_levels(column, Category(column.name, levels, []), missing)
    totals = np.bincount(read.values + 1, weights, len(levels) + 1)[1:]
    if np.count_nonzero(totals) < 2:
        return _CONSTANT
    levels = [level for level, total in zip(levels, totals, strict=True) if total]
    feature = Category(column.name, levels, (totals[totals > 0] / totals.sum()).tolist())
    return replace(read, feature=feature) if totals.all() else read_levels(column, feature, missing)
