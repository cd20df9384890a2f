"""Turns a table's columns into a matrix: learns how from one table, and repeats it on others."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from suremeans.backends.cpu.rows import narrowest_float
from suremeans.inputs.tables import cells, roles
from suremeans.inputs.tables.features import (
    Category,
    Encoded,
    Feature,
    Number,
    Vector,
    as_whole,
    scaled,
)
from suremeans.inputs.tables.statistics import Statistics
from suremeans.inputs.tables.table import Table
from suremeans.util.text import counted, listed, quoted
from suremeans.util.types import Floats

MOST_VALUES = 2**31  # in the matrix, after categories are spread over their levels
_MOST_UNSEEN = 1000  # that are remembered for each column
_CONSTANT = roles.LeftOut("constant")
_SCALED = {
    "standard": "standardised",
    "robust": "scaled by its quartiles",
    "minmax": "scaled from 0 to 1",
    "none": "left as it is",
}


@dataclass(frozen=True)
class ColumnOptions:
    """What the user says about the columns."""

    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    id: Sequence[str] = ()
    missing: Sequence[str] = ()
    weight: str | None = None
    scale: str | None = None


@dataclass(frozen=True)
class Column:
    """One column, read but not yet scaled. Its arrays may lie in a file."""

    feature: Feature
    values: Any  # for a category, each row's level, or -1
    absent: Any
    unseen: Sequence[str] = ()

    def part(self, rows: slice) -> Column:
        return replace(self, values=self.values[rows], absent=self.absent[rows])


class Gaps:
    """The cells that had to be filled, in runs of rows that come in order."""

    def __init__(self) -> None:
        self._absent: dict[str, int] = {}
        self._unseen: dict[str, list[str]] = {}
        self._n_rows = self._n_blank = self._first_blank = 0

    def add(self, blocks: Sequence[Column]) -> None:
        for block in blocks:
            name = str(block.feature.name)
            self._absent[name] = self._absent.get(name, 0) + int(np.count_nonzero(block.absent))
            if block.unseen:
                unseen = {*self._unseen.get(name, ()), *block.unseen}
                self._unseen[name] = sorted(unseen)[:_MOST_UNSEEN]
        blank = np.flatnonzero(np.logical_and.reduce([block.absent for block in blocks]))
        if len(blank) and not self._n_blank:
            self._first_blank = self._n_rows + int(blank[0])
        self._n_blank += len(blank)
        self._n_rows += len(blocks[0].absent)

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


def learn(table: Table, choices: ColumnOptions) -> tuple[Encoded, Floats | None, dict[str, str]]:
    """The matrix, the rows' weights, and what was done with each column."""
    weights = None if choices.weight is None else read_weights(table, choices)
    require_some_weight(weights, choices)
    handling: dict[str, str] = {}
    learnt = {
        name: _learn_column(table, name, role, choices, weights)
        for name, role in find_roles(table, choices, handling)
    }
    encoded = _assemble(table, in_use(table, learnt, handling))
    return encoded, weights, handling | described(encoded.features, encoded.filled, choices.scale)


def find_roles(
    table: Table, choices: ColumnOptions, handling: dict[str, str]
) -> Iterator[tuple[str, roles.Role]]:
    """The columns that may be of use. `handling` gets a line for every column, in their order."""
    categorical, requested = set(table.find(choices.categorical)), set(table.find(choices.columns))
    set_aside = _set_aside(table, choices, requested | categorical)
    for name in table.cells.columns:
        wanted = name in requested or name in categorical
        if (name in set_aside and not wanted) or (requested and not wanted):
            handling[name] = set_aside.get(name, "left out: not in --columns")
            continue
        role = roles.find_role(
            table, name, choices.missing, requested=wanted, categorical=name in categorical
        )
        if not isinstance(role, roles.LeftOut):
            handling[name] = "used"
            yield name, role
        elif wanted:
            raise ValueError(f"Column {quoted(name)} cannot be used: {role.reason}.")
        else:
            handling[name] = f"left out: {role.reason}"


def in_use(
    table: Table, learnt: Mapping[str, Column | roles.LeftOut], handling: dict[str, str]
) -> list[Column]:
    """The blocks. `handling` is told why the other columns have none."""
    for name, outcome in learnt.items():
        if isinstance(outcome, roles.LeftOut):
            handling[name] = f"left out: {outcome.reason}"
    if blocks := [block for block in learnt.values() if isinstance(block, Column)]:
        return blocks
    reasons = "; ".join(f"{quoted(name)} {what}" for name, what in list(handling.items())[:6])
    raise ValueError(
        f"{table.parts[0].name} has no column to cluster by ({reasons}).\n"
        "Choose columns with --columns, or check --separator."
    )


def apply(table: Table, features: Sequence[Feature], missing: Sequence[str]) -> Encoded:
    """The matrix of new rows, whose columns are matched by name."""
    return _assemble(table, read_columns(table, matched(table, features), missing))


def matched(table: Table, features: Sequence[Feature]) -> list[tuple[str, Feature]]:
    """Each feature, after the name of its column."""
    if features[0].name is None:  # the model was fitted to an array
        features = _by_position(table, as_whole(features))
    return list(zip(table.find([str(f.name) for f in features]), features, strict=True))


def read_columns(
    table: Table, named: Sequence[tuple[str, Feature]], missing: Sequence[str]
) -> list[Column]:
    blocks = []
    for name, feature in named:
        block = read_column(table, name, feature, missing)
        if not isinstance(feature, Category) and feature.fill is None and block.absent.any():
            what = "the cell is empty, and this model has no value to fill it with."
            raise table.fault(int(block.absent.argmax()), name, what)
        blocks.append(block)
    return blocks


def read_column(
    table: Table, name: str, feature: Feature, missing: Sequence[str], advice: str = ""
) -> Column:
    if isinstance(feature, Category):
        return _read_levels(table.cells[name], feature, missing)
    if isinstance(feature, Vector):
        return replace(read_lists(table, name, feature.width), feature=feature)
    values = cells.require_numbers(table, name, cells.read_numbers(table, name, missing), advice)
    return Column(feature, values, np.isnan(values))


def _by_position(table: Table, whole: Vector) -> list[Feature]:
    names = table.cells.columns
    lists = [name for name, dtype in table.cells.schema.items() if dtype.is_nested()]
    if len(lists) == 1:
        return [replace(whole, name=lists[0])]
    if len(names) != whole.width:
        raise ValueError(
            f"The model was fitted to an array of {counted(whole.width, 'column')}, "
            f"but {table.parts[0].name} has {len(names):,}."
        )
    offsets, scales = whole.offset or [0.0] * whole.width, whole.scale or [1.0] * whole.width
    return [Number(name, None, *pair) for name, *pair in zip(names, offsets, scales, strict=True)]


def _set_aside(table: Table, choices: ColumnOptions, wanted: set[str]) -> dict[str, str]:
    named = dict.fromkeys(table.find(choices.ignore), "left out: --ignore")
    named |= dict.fromkeys(table.find(choices.id), "left out: identifier (--id)")
    if choices.weight is not None:
        named[table.find([choices.weight])[0]] = "the rows' weights"
    if both := sorted(wanted & named.keys()):
        raise ValueError(f"Column {listed(both)} is named both to be used and to be set aside.")
    names = table.cells.columns
    while len(names) > 2 and [n.rstrip("_0123456789") for n in names[-2:]] == [
        "cluster",
        "distance",
    ]:
        named = dict.fromkeys(names[-2:], "left out: the result of an earlier run") | named
        names = names[:-2]
    return named


def read_weights(table: Table, choices: ColumnOptions) -> Floats:
    [name] = table.find([str(choices.weight)])
    weights = cells.require_numbers(table, name, cells.read_numbers(table, name, choices.missing))
    for index in np.flatnonzero(~(weights >= 0))[:1].tolist():
        raise table.fault(index, name, "a weight must be present, and zero or more.")
    return weights


def require_some_weight(weights: Any, choices: ColumnOptions) -> None:
    if weights is not None and not any(run.any() for run, _ in Statistics(weights).runs()):
        raise ValueError(f"Every weight in column {quoted(choices.weight)} is zero.")


def _learn_column(
    table: Table, name: str, role: roles.Role, choices: ColumnOptions, weights: Floats | None
) -> Column | roles.LeftOut:
    if isinstance(role, roles.Categorical):
        return learn_levels(table.cells[name], role.levels, weights, choices.missing)
    if isinstance(role, roles.Numeric):
        block = Column(Number(name), role.values, np.isnan(role.values))
    else:
        block = read_lists(table, name, None)
    return learn_values(block, weights, choices.scale)


def learn_levels(
    column: pl.Series, levels: list[str], weights: Floats | None, missing: Sequence[str]
) -> Column | roles.LeftOut:
    """Rows of weight zero have no say."""
    block = _read_levels(column, Category(column.name, levels, []), missing)
    totals = np.bincount(block.values + 1, weights, len(levels) + 1)[1:]
    if np.count_nonzero(totals) < 2:
        return _CONSTANT
    levels = [level for level, total in zip(levels, totals, strict=True) if total]
    feature = Category(column.name, levels, (totals[totals > 0] / totals.sum()).tolist())
    return (
        replace(block, feature=feature) if totals.all() else _read_levels(column, feature, missing)
    )


def learn_values(block: Column, weights: Any, scale: str | None) -> Column | roles.LeftOut:
    """The fill and the scale of numbers or lists."""
    feature, known = block.feature, Statistics(block.values, weights, block.absent)
    if not known.vary():
        return _CONSTANT
    if isinstance(feature, Vector):
        feature = replace(feature, fill=known.mean().tolist()).scaled_to(known, scale)
    else:
        fill = known.quantiles(0.5).item()
        offset, divisor = replace(known, fill=fill).scaling(scale or "standard")
        feature = Number(feature.name, fill, offset.item(), divisor.item())
    return replace(block, feature=feature)


def _read_levels(column: pl.Series, feature: Category, missing: Sequence[str]) -> Column:
    text = cells.as_text(column)
    spellings = text.drop_nulls().unique().sort()
    known = {key: j for j, key in enumerate(cells.level_keys(pl.Series(feature.levels)))}
    numbers = cells.level_keys(spellings).replace_strict(known, default=-1, return_dtype=pl.Int32)
    unseen = spellings.filter((numbers < 0) & ~cells.is_missing(spellings, missing)).to_list()
    levels = text.replace_strict(spellings, numbers, default=-1, return_dtype=pl.Int32).to_numpy()
    return Column(feature, levels, levels < 0, unseen)


def read_lists(table: Table, name: str, width: int | None) -> Column:
    column = table.cells[name]
    if not (isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric()):
        raise ValueError(f"Column {quoted(name)} should hold lists of {width} numbers.")
    narrow = column.dtype.inner in (pl.Float32, pl.Float16, pl.Int8, pl.UInt8)
    lists = column.cast(pl.List(pl.Float32 if narrow else pl.Float64))
    lengths = lists.list.len().fill_null(0).to_numpy()
    absent = lengths == 0
    width = width or max(1, int(np.bincount(lengths[~absent], minlength=1).argmax()))
    for index in np.flatnonzero(~absent & (lengths != width))[:1].tolist():
        raise table.fault(index, name, f"the list has {lengths[index]} numbers, not {width}.")
    values = lists.filter(pl.Series(~absent)).list.to_array(width).to_numpy().reshape(-1, width)
    for index in np.flatnonzero(~absent)[~np.isfinite(values).all(axis=1)][:1].tolist():
        raise table.fault(index, name, "the list has a missing or infinite number.")
    if absent.any():
        values, present = np.zeros((len(column), width), values.dtype), values
        values[~absent] = present
    return Column(Vector(name, width), values, absent)


def _assemble(table: Table, blocks: Sequence[Column]) -> Encoded:
    n, features = len(table.cells), tuple(block.feature for block in blocks)
    width = sum(feature.width for feature in features)
    if n * width > MOST_VALUES:
        raise ValueError(
            f"{n:,} rows of {width:,} encoded values are over the limit of {MOST_VALUES:,} values."
        )
    gaps = Gaps()
    gaps.add(blocks)
    return Encoded(matrix(blocks), features, gaps.filled, gaps.warnings(table.place))


def matrix(blocks: Sequence[Column]) -> Floats:
    parts = list(map(_encode, blocks))
    return np.ascontiguousarray(parts[0]) if len(parts) == 1 else _side_by_side(parts)


def _encode(block: Column) -> Floats:
    feature, values = block.feature, block.values
    if isinstance(feature, Category):
        encoded: Floats = np.vstack([np.eye(feature.width), feature.shares])[values.astype(np.intp)]
        return encoded
    encoded = values.reshape(len(values), -1).astype(narrowest_float(values.dtype), copy=False)
    if block.absent.any():
        encoded = np.where(block.absent[:, None], np.asarray(feature.fill, encoded.dtype), encoded)
    return scaled(feature, encoded)


def _side_by_side(parts: Sequence[Floats]) -> Floats:
    """`np.hstack`, in runs of rows that stay in the cache while every column is written."""
    X = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)))
    for start in range(0, len(X), 4096):
        run = slice(start, start + 4096)
        np.concatenate([part[run] for part in parts], axis=1, out=X[run])
    return X


def described(
    features: Sequence[Feature], filled: Mapping[str, int], scale: str | None
) -> dict[str, str]:
    return {str(f.name): _describe(f, filled.get(str(f.name), 0), scale) for f in features}


def _describe(feature: Feature, count: int, scale: str | None) -> str:
    if isinstance(feature, Number):
        what, fill = f"number, {_SCALED[scale or 'standard']}", f"the median, {feature.fill:.6g}"
    elif isinstance(feature, Category):
        what, fill = f"category of {feature.width} levels", "the levels' shares"
    else:
        what, fill = f"list of {feature.width} numbers, {_SCALED[scale or 'none']}", "the mean"
    return what + (f"; {counted(count, 'missing cell')} filled with {fill}" if count else "")
