"""Encodes a large table into a temporary file.

The sample says what each column is. The columns are then read once into a binary file, where
every row has its say in their levels, fills and scales.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from suremeans.backends.cpu.rows import narrowest_float
from suremeans.inputs.tables import cells, columns, roles
from suremeans.inputs.tables.columns import Column, ColumnOptions, Gaps
from suremeans.inputs.tables.features import Encoded, Feature, Number, Vector
from suremeans.inputs.tables.runs import LargeTable
from suremeans.inputs.tables.statistics import slices
from suremeans.inputs.tables.table import Table
from suremeans.util.scratch import Mapped, Scratch
from suremeans.util.types import Floats

_MOST_SPELLINGS = 10 * roles.MOST_LEVELS
_STORED: dict[object, str] = {pl.Float16: "f2", pl.Int8: "i1", pl.UInt8: "u1", pl.Float32: "f4"}


class _Values:
    """A column of numbers or of lists."""

    def __init__(self, table: LargeTable, name: str, scratch: Scratch) -> None:
        self._name, n, dtype = name, table.n_rows, table.sample.cells[name].dtype
        self._feature: Number | Vector = Number(name)
        if isinstance(dtype, pl.List | pl.Array):
            width = columns.read_lists(table.sample, name, None).feature.width
            self._feature = Vector(name, width)
            self._values = scratch.reserve(_STORED.get(dtype.inner.base_type(), "f8"), n, width)
        else:
            self._values = scratch.reserve(np.float64, n)
        self._absent = scratch.reserve(bool, n)

    def add(self, rows: slice, run: Table, choices: ColumnOptions, weights: Mapped | None) -> None:
        block = columns.read_column(run, self._name, self._feature, choices.missing, roles.ADVICE)
        self._values[rows] = block.values
        self._absent[rows] = block.absent

    def learn(self, choices: ColumnOptions, weights: Mapped | None) -> Column | roles.LeftOut:
        block = Column(self._feature, self._values, self._absent)
        return columns.learn_values(block, weights, choices.scale)


class _Spellings:
    """A column of text, kept as the number of each spelling. Number 0 is the empty cell."""

    def __init__(self, table: LargeTable, name: str, requested: bool, scratch: Scratch) -> None:
        self._name, self._requested = name, requested
        self._codes = scratch.reserve(np.int16, table.n_rows)
        self._absent = scratch.reserve(bool, table.n_rows)
        self._seen = pl.Series(name, [], pl.String)
        self._counts, self._totals = np.zeros((2, _MOST_SPELLINGS + 1))

    def add(self, rows: slice, run: Table, choices: ColumnOptions, weights: Mapped | None) -> None:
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
            self._totals += np.bincount(found, None if weights is None else weights[rows], size)
            self._codes[rows] = found

    def learn(self, choices: ColumnOptions, weights: Mapped | None) -> Column | roles.LeftOut:
        seen, used = self._seen, slice(1, len(self._seen) + 1)
        if len(seen) > _MOST_SPELLINGS:
            if self._requested:
                raise roles.too_many_levels(self._name, f"over {_MOST_SPELLINGS:,}")
            return roles.VARIED
        counts = pl.DataFrame({"text": seen, "count": self._counts[used]})
        n = len(self._codes)
        role = roles.level_role(self._name, counts, n, choices.missing, self._requested)
        if not isinstance(role, roles.Categorical):
            return role or roles.VARIED
        block = columns.learn_levels(seen, role.levels, self._totals[used], choices.missing)
        if isinstance(block, roles.LeftOut):
            return block
        level_of = np.append(-1, block.values)
        for rows in slices(n):
            levels = level_of[self._codes[rows]]
            self._codes[rows] = levels
            self._absent[rows] = levels < 0
        return Column(block.feature, self._codes, self._absent, block.unseen)


def learn(
    table: LargeTable, choices: ColumnOptions, most_bytes: int, *, shared: bool = False
) -> tuple[Encoded, Mapped | None, dict[str, str]]:
    """As `columns.learn`. If the result is `shared`, other processes can open it."""
    sample, scratch = table.sample, Scratch(shared=shared)
    requested = set(sample.find([*choices.columns, *choices.categorical]))
    weights = None if choices.weight is None else scratch.reserve(np.float64, table.n_rows)
    numeric = sample.find([] if choices.weight is None else [choices.weight])
    handling: dict[str, str] = {}
    stores: dict[str, _Values | _Spellings] = {}
    for name, role in columns.find_roles(sample, choices, handling):
        if isinstance(role, roles.Categorical):
            stores[name] = _Spellings(table, name, name in requested, scratch)
        else:
            stores[name] = _Values(table, name, scratch)
            numeric += [name] * isinstance(role, roles.Numeric)

    for rows, run in table.runs(numeric):
        if weights is not None:
            weights[rows] = columns.read_weights(run, choices)
        for column in stores.values():
            column.add(rows, run, choices, weights)
    columns.require_some_weight(weights, choices)
    learnt = {name: column.learn(choices, weights) for name, column in stores.items()}
    blocks = columns.in_use(sample, learnt, handling)
    features, gaps = tuple(block.feature for block in blocks), Gaps()
    X = _encoded(blocks, gaps, most_bytes, shared)
    handling |= columns.described(features, gaps.filled, choices.scale)
    return Encoded(X, features, gaps.filled, gaps.warnings(table.place)), weights, handling


def _encoded(blocks: Sequence[Column], gaps: Gaps, most_bytes: int, shared: bool) -> Mapped:
    first, n = blocks[0], len(blocks[0].values)
    if len(blocks) == 1 and isinstance(first.feature, Vector) and first.feature.scale is None:
        if not any(first.absent[rows].any() for rows in slices(n)):
            stored: Mapped = first.values
            return stored
        dtype = narrowest_float(first.values.dtype)
    else:
        dtype = np.dtype(np.float64)
    width = sum(block.feature.width for block in blocks)
    X, step = Scratch(shared=shared).reserve(dtype, n, width), _rows_at_once(width, most_bytes)
    for start in range(0, n, step):
        parts = [block.part(slice(start, start + step)) for block in blocks]
        gaps.add(parts)
        X[start : start + step] = columns.matrix(parts)
    return X


def _rows_at_once(width: int, most_bytes: int) -> int:
    return max(1, most_bytes // (32 * width))


def apply(
    table: LargeTable,
    features: Sequence[Feature],
    missing: Sequence[str],
    gaps: Gaps,
    most_bytes: int,
) -> Iterator[Floats]:
    """As `columns.apply`, a run at a time."""
    named = columns.matched(table.sample, features)
    step = _rows_at_once(sum(feature.width for feature in features), most_bytes)
    for _, run in table.runs(name for name, feature in named if isinstance(feature, Number)):
        blocks = columns.read_columns(run, named, missing)
        gaps.add(blocks)
        for start in range(0, len(run.cells), step):
            yield columns.matrix([block.part(slice(start, start + step)) for block in blocks])
