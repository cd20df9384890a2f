"""Reads a table's columns as the features that they are known to be, and makes a matrix of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from suremeans.backends.streamed.sources import Block
from suremeans.inputs.tables import cells, lists
from suremeans.inputs.tables.baseline import input_width, sampled_rows
from suremeans.inputs.tables.features import (
    Category,
    Feature,
    Number,
    Vector,
    as_whole,
    is_coded,
    scaled,
)
from suremeans.inputs.tables.runs import TableRuns, run_bytes
from suremeans.inputs.tables.strays import Strays, refusal
from suremeans.inputs.tables.table import Table
from suremeans.util.arrays import narrowest_float
from suremeans.util.text import counted, listed, quoted
from suremeans.util.types import Floats, Integers

_MOST_UNSEEN = 1000  # that are remembered for each column
_MOST_SQUARED = 1e153


@dataclass(frozen=True)
class Column:
    """One column, read but not yet scaled. Its arrays may lie in a file."""

    feature: Feature
    values: Any  # for a category, each row's level, or -1
    absent: Any
    unseen: Sequence[str] = ()
    strays: Strays | None = None

    def part(self, rows: slice) -> Self:
        return replace(self, values=self.values[rows], absent=self.absent[rows])

    def observed(self, ids: Integers) -> Floats:
        """These rows for a `Baseline`. A category has no size, so unless it is a flag it is 1."""
        is_plain = not isinstance(self.feature, Category) or self.feature.is_flag
        values = self.values[ids].reshape(len(ids), -1) if is_plain else 1.0
        return np.where(self.absent[ids][:, None], np.nan, values)


class Gaps:
    """The cells that had to be filled, in runs of rows that come in order."""

    def __init__(self) -> None:
        self._absent: dict[str, int] = {}
        self._unseen: dict[str, list[str]] = {}
        self.n_rows = self._n_blank = self._first_blank = 0

    def add(self, columns: Sequence[Column]) -> None:
        for column in columns:
            name = str(column.feature.name)
            self._absent[name] = self._absent.get(name, 0) + int(np.count_nonzero(column.absent))
            if column.unseen:
                unseen = {*self._unseen.get(name, ()), *column.unseen}
                self._unseen[name] = sorted(unseen)[:_MOST_UNSEEN]
        blank = np.flatnonzero(np.logical_and.reduce([column.absent for column in columns]))
        if len(blank) and not self._n_blank:
            self._first_blank = self.n_rows + int(blank[0])
        self._n_blank += len(blank)
        self.n_rows += len(columns[0].absent)

    @property
    def filled(self) -> dict[str, int]:
        return {name: count for name, count in self._absent.items() if count}

    def warnings(self, place: Callable[[int], tuple[str, int]]) -> tuple[str, ...]:
        warnings = [
            f"Column {quoted(name)} has values that the model has not seen ({listed(unseen, 5)}"
            f"{' at least' * (len(unseen) == _MOST_UNSEEN)}). They count as missing."
            for name in self._absent
            if (unseen := self._unseen.get(name))
        ]
        if self._n_blank:
            name, row = place(self._first_blank)
            warnings.append(
                f"No column used has a value in {counted(self._n_blank, 'row')} (first: {name}, "
                f"row {row}), so the cluster given there says nothing."
            )
        return tuple(warnings)


class EncodedTable:
    """New rows as a model's features see them: a source that may be read once."""

    def __init__(
        self, table: TableRuns, features: Sequence[Feature], missing: Sequence[str]
    ) -> None:
        sample, self._table, self._missing, self._gaps = table.sample, table, missing, Gaps()
        if features[0].name is None:  # the model was fitted to an array
            features = _by_position(sample, as_whole(features))
        self._features = list(
            zip(sample.find([str(f.name) for f in features]), features, strict=True)
        )
        self.name, self.dtype = sample.parts[0].name, np.dtype(np.float64)
        self.shape = table.shape[0], sum(feature.width for feature in features)
        self.row_bytes = 8.0 * self.shape[1]
        self._ids = sampled_rows(self.shape[0], input_width(features), table.memory_limit)
        self._sampled: list[Floats] = []

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator[Block]:
        numeric = (name for name, feature in self._features if isinstance(feature, Number))
        for rows, run in self._table.runs(numeric):
            columns = [self._read(run, *named) for named in self._features]
            if len(ids := self._ids[(rows.start <= self._ids) & (self._ids < rows.stop)]):
                self._sampled.append(np.hstack([c.observed(ids - rows.start) for c in columns]))
            for X in encoded_runs(columns, self._gaps, self._table):
                yield Block(X, None, 0)

    def _read(self, run: Table, name: str, feature: Feature) -> Column:
        column = read_column(run, name, feature, self._missing)
        if not isinstance(feature, Category) and feature.fill is None and column.absent.any():
            what = "the cell is empty, and this model has no value to fill it with."
            raise run.fault(int(column.absent.argmax()), name, what)
        return column

    def sample(self) -> Floats:
        return np.vstack(self._sampled or [np.empty((0, 0))])

    def gaps(self) -> tuple[dict[str, int], tuple[str, ...]]:
        return self._gaps.filled, self._gaps.warnings(self._table.place)


def read_column(table: Table, name: str, feature: Feature, missing: Sequence[str]) -> Column:
    """Strays are refused by `encoded_runs`, which sees those of all columns."""
    if isinstance(feature, Category):
        return read_levels(table.cells[name], feature, missing)
    if isinstance(feature, Vector):
        return Column(feature, *lists.read_lists(table, name, feature.width, missing))
    numbers = cells.read_numbers(table, name, missing)
    absent = np.isnan(numbers.values) | is_coded(numbers.values, feature.codes)
    absent[numbers.strays] = False
    return Column(feature, numbers.values, absent, strays=Strays.of(table, name, numbers))


def _by_position(table: Table, whole: Vector) -> list[Feature]:
    names = table.cells.columns
    nested = [c.name for c in table.cells if c.dtype.is_nested() or lists.kind_of(c)]
    if len(nested) == 1:
        return [replace(whole, name=nested[0])]
    if len(names) != whole.width:
        names = [name for name in names if name not in table.index]
    if len(names) != whole.width:
        raise ValueError(
            f"The model was fitted to an array of {counted(whole.width, 'column')}, "
            f"but {table.parts[0].name} has {len(names):,}."
        )
    offsets, scales = whole.offset or [0.0] * whole.width, whole.scale or [1.0] * whole.width
    triples = zip(names, offsets, scales, strict=True)
    return [Number(name, None, offset, scale) for name, offset, scale in triples]


def read_levels(column: pl.Series, feature: Category, missing: Sequence[str]) -> Column:
    text = cells.as_text(column)
    spellings = text.drop_nulls().unique().sort()
    absent = cells.is_missing(spellings, missing)
    if feature.is_flag:
        bits = cells.as_bits(spellings)
        numbers = pl.Series(np.where(np.isin(bits, [0, 1]), bits, -1).astype(np.int32))
        absent |= pl.Series(is_coded(bits, feature.codes))
    else:
        known = {key: j for j, key in enumerate(cells.level_keys(pl.Series(feature.levels)))}
        keys = cells.level_keys(spellings)
        numbers = keys.replace_strict(known, default=-1, return_dtype=pl.Int32)
    unseen = spellings.filter((numbers < 0) & ~absent).to_list()
    levels = text.replace_strict(spellings, numbers, default=-1, return_dtype=pl.Int32).to_numpy()
    return Column(feature, levels, levels < 0, unseen)


def encoded_runs(
    columns: Sequence[Column], gaps: Gaps, table: TableRuns, weights: Any = None
) -> Iterator[Floats]:
    """The matrix, in runs of rows that stay in the cache while every column is written."""
    if strays := [column.strays for column in columns if column.strays]:
        raise refusal(strays)
    width, limit = sum(column.feature.width for column in columns), table.memory_limit
    step = max(1, min(8192, (run_bytes(limit) or limit) // (32 * width)))
    for start in range(0, len(columns[0].absent), step):
        rows = slice(start, start + step)
        gaps.add(parts := [column.part(rows) for column in columns])
        encoded = list(map(_encode, parts))
        for part, values in zip(parts, encoded, strict=True):
            for index in _too_large(values, 1 if weights is None else weights[rows])[:1]:
                name, row = table.place(gaps.n_rows - len(values) + index)
                raise ValueError(
                    f"{name}, row {row}, column {quoted(str(part.feature.name))}: the value is so "
                    "large that squared distances overflow. Correct it, or name it with --missing."
                )
        yield np.concatenate(encoded, axis=1, dtype=np.float64) if encoded[1:] else encoded[0]


def _too_large(values: Floats, weights: Any) -> list[int]:
    """The rows that count, and whose squares would overflow."""
    if float(max(values.max(), -values.min())) <= _MOST_SQUARED:
        return []
    return np.flatnonzero((abs(values).max(axis=1) > _MOST_SQUARED) & (weights > 0)).tolist()


def _encode(column: Column) -> Floats:
    feature, values = column.feature, column.values
    if isinstance(feature, Category):
        encoded: Floats = np.vstack([np.eye(feature.width), feature.shares])[values.astype(np.intp)]
        return encoded
    encoded = values.reshape(len(values), -1).astype(narrowest_float(values.dtype), copy=False)
    if column.absent.any():
        encoded = np.where(column.absent[:, None], np.asarray(feature.fill, encoded.dtype), encoded)
    return scaled(feature, encoded)
