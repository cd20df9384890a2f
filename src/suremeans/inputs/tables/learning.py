"""Learns how to turn a table into a matrix: which columns to use, and their levels and scales.

The table's sample says what each column is. The columns are then read once, into a temporary file
unless the table is whole, and there every row has its say in their levels, fills and scales.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells, roles
from suremeans.inputs.tables import columns as encoding
from suremeans.inputs.tables.columns import Column, Gaps, read_levels
from suremeans.inputs.tables.features import (
    Category,
    Encoded,
    Feature,
    Number,
    Vector,
    require_few_values,
)
from suremeans.inputs.tables.runs import TableRuns
from suremeans.inputs.tables.statistics import Statistics
from suremeans.inputs.tables.table import Table
from suremeans.util.arrays import slices
from suremeans.util.scratch import gathered, reserver
from suremeans.util.text import counted, listed, quoted
from suremeans.util.types import Floats

Reserve = Callable[..., Any]

_MOST_SPELLINGS = 10 * roles.MOST_LEVELS
_STORED: dict[object, str] = {pl.Float16: "f2", pl.Int8: "i1", pl.UInt8: "u1", pl.Float32: "f4"}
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


class Learnt(NamedTuple):
    encoded: Encoded
    weights: Any
    handling: dict[str, str]  # what was done with each column
    columns: list[Column]  # those in use, before they were filled and scaled
    notes: tuple[str, ...] = ()  # choices for the user to check


def learn(table: TableRuns, options: ColumnOptions, *, shared: bool = False) -> Learnt:
    """Other processes can open the files of the matrix and the weights, if they are `shared`."""
    sample, n, on_disk = table.sample, table.shape[0], not table.is_whole
    reserve = reserver(on_disk=on_disk, shared=shared)
    requested = set(sample.find([*options.columns, *options.categorical]))
    weights = None if options.weight is None else reserve(np.float64, n)
    numeric = sample.find([] if options.weight is None else [options.weight])
    handling: dict[str, str] = {}
    stores: dict[str, _Values | _Spellings] = {}
    for name, role in _find_roles(sample, options, handling):
        if isinstance(role, roles.Categorical):
            stores[name] = _Spellings(n, name, name in requested, reserve)
        else:
            stores[name] = _Values(table, name, role, reserve)
            numeric += [name] * isinstance(role, roles.Numeric)

    for rows, run in table.runs(numeric):
        if weights is not None:
            weights[rows] = _read_weights(run, options)
        for store in stores.values():
            store.add(rows, run, options, weights)
    if weights is not None and not Statistics(weights, weights).count:
        raise ValueError(f"Every weight in column {quoted(options.weight)} is zero.")
    learnt = {name: store.learn(options, weights) for name, store in stores.items()}
    used, gaps = _in_use(sample, learnt, handling), Gaps()

    features, X = tuple(column.feature for column in used), used[0].values
    if not on_disk:
        require_few_values(n, sum(feature.width for feature in features))
    if len(used) > 1 or not _is_matrix(used[0]):
        runs = encoding.encoded_runs(used, gaps, table.memory_limit)
        X = gathered(runs, n, on_disk=on_disk, shared=shared)
    filled = gaps.filled
    handling |= {
        str(f.name): _describe(f, filled.get(str(f.name), 0), options.scale) for f in features
    }
    return Learnt(Encoded(X, features, filled, gaps.warnings(table.place)), weights, handling, used)


def _is_matrix(column: Column) -> bool:
    """Whether it holds lists that need neither filling nor scaling."""
    is_unscaled = isinstance(column.feature, Vector) and column.feature.scale is None
    return is_unscaled and not any(column.absent[rows].any() for rows in slices(len(column.absent)))


class _Values:
    """A column of numbers or of lists."""

    def __init__(self, table: TableRuns, name: str, role: roles.Role, reserve: Reserve) -> None:
        self._sample, self._name, n, stored = table.sample, name, table.shape[0], "f8"
        if isinstance(role, roles.Numeric):
            self._column = Column(Number(name), role.values, np.isnan(role.values))
        else:
            self._column = encoding.read_lists(table.sample, name, None)
            stored = _STORED.get(table.sample.cells.schema[name].inner.base_type(), stored)  # type: ignore[attr-defined]
        if not table.is_whole:  # otherwise the sample's values are all that there are
            values = reserve(stored, n, *self._column.values.shape[1:])
            self._column = Column(self._column.feature, values, reserve(bool, n))

    def add(self, rows: slice, run: Table, options: ColumnOptions, weights: Any) -> None:
        if run is not self._sample:
            feature = self._column.feature
            read = encoding.read_column(run, self._name, feature, options.missing, roles.ADVICE)
            self._column.values[rows], self._column.absent[rows] = read.values, read.absent

    def learn(self, options: ColumnOptions, weights: Any) -> Column | roles.LeftOut:
        return _learn_values(self._column, weights, options.scale)


class _Spellings:
    """A column of text, kept as the number of each spelling. Number 0 is the empty cell."""

    def __init__(self, n: int, name: str, requested: bool, reserve: Reserve) -> None:
        self._name, self._requested = name, requested
        self._codes = reserve(np.int16, n)
        self._absent = reserve(bool, n)
        self._seen = pl.Series(name, [], pl.String)
        self._counts, self._totals = np.zeros((2, _MOST_SPELLINGS + 1))

    def add(self, rows: slice, run: Table, options: ColumnOptions, weights: Any) -> None:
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

    def learn(self, options: ColumnOptions, weights: Any) -> Column | roles.LeftOut:
        seen, used = self._seen, slice(1, len(self._seen) + 1)
        if len(seen) > _MOST_SPELLINGS:
            if self._requested:
                raise roles.too_many_levels(self._name, f"over {_MOST_SPELLINGS:,}")
            return roles.VARIED
        counts = pl.DataFrame({"text": seen, "count": self._counts[used]})
        n = len(self._codes)
        role = roles.level_role(self._name, counts, n, options.missing, self._requested)
        if not isinstance(role, roles.Categorical):
            return role or roles.VARIED
        column = _learn_levels(seen, role.levels, self._totals[used], options.missing)
        if isinstance(column, roles.LeftOut):
            return column
        level_of = np.append(-1, column.values)
        for rows in slices(n):
            levels = level_of[self._codes[rows]]
            self._codes[rows] = levels
            self._absent[rows] = levels < 0
        return Column(column.feature, self._codes, self._absent, column.unseen)


def _find_roles(
    table: Table, options: ColumnOptions, handling: dict[str, str]
) -> Iterator[tuple[str, roles.Role]]:
    """The columns that may be of use. `handling` gets a line for every column, in their order."""
    categorical, requested = set(table.find(options.categorical)), set(table.find(options.columns))
    set_aside = _set_aside(table, options, requested | categorical)
    for name in table.cells.columns:
        wanted = name in requested or name in categorical
        if (name in set_aside and not wanted) or (requested and not wanted):
            handling[name] = set_aside.get(name, "left out: not in --columns")
            continue
        role = roles.find_role(
            table, name, options.missing, requested=wanted, categorical=name in categorical
        )
        if not isinstance(role, roles.LeftOut):
            handling[name] = "used"
            yield name, role
        elif wanted:
            raise ValueError(f"Column {quoted(name)} cannot be used: {role.reason}.")
        else:
            handling[name] = f"left out: {role.reason}"


def _in_use(
    table: Table, learnt: Mapping[str, Column | roles.LeftOut], handling: dict[str, str]
) -> list[Column]:
    """Those that were learnt. `handling` is told why the others were left out."""
    for name, outcome in learnt.items():
        if isinstance(outcome, roles.LeftOut):
            handling[name] = f"left out: {outcome.reason}"
    if used := [read for read in learnt.values() if isinstance(read, Column)]:
        return used
    reasons = "; ".join(f"{quoted(name)} {what}" for name, what in list(handling.items())[:6])
    raise ValueError(
        f"{table.parts[0].name} has no column to cluster by ({reasons}).\n"
        "Choose columns with --columns, or check --separator."
    )


def _set_aside(table: Table, options: ColumnOptions, wanted: set[str]) -> dict[str, str]:
    named = dict.fromkeys(table.find(options.ignore), "left out: --ignore")
    named |= dict.fromkeys(table.find(options.id), "left out: identifier (--id)")
    if options.weight is not None:
        named[table.find([options.weight])[0]] = "the rows' weights"
    if both := sorted(wanted & named.keys()):
        raise ValueError(f"Column {listed(both)} is named both to be used and to be set aside.")
    names = table.cells.columns
    while len(names) > 2 and [n.rstrip("_0123456789") for n in names[-2:]] == [
        "cluster",
        "distance",
    ]:
        named = dict.fromkeys(names[-2:], "left out: the result of an earlier run") | named
        names = names[:-2]
    return dict.fromkeys(table.index, "left out: the rows' names") | named


def _read_weights(table: Table, options: ColumnOptions) -> Floats:
    [name] = table.find([str(options.weight)])
    weights = cells.require_numbers(table, name, cells.read_numbers(table, name, options.missing))
    for index in np.flatnonzero(~(weights >= 0))[:1].tolist():
        raise table.fault(index, name, "a weight must be present, and zero or more.")
    return weights


def _learn_levels(
    column: pl.Series, levels: list[str], weights: Floats | None, missing: Sequence[str]
) -> Column | roles.LeftOut:
    """Rows of weight zero have no say."""
    read = read_levels(column, Category(column.name, levels, []), missing)
    totals = np.bincount(read.values + 1, weights, len(levels) + 1)[1:]
    if np.count_nonzero(totals) < 2:
        return _CONSTANT
    levels = [level for level, total in zip(levels, totals, strict=True) if total]
    feature = Category(column.name, levels, (totals[totals > 0] / totals.sum()).tolist())
    return replace(read, feature=feature) if totals.all() else read_levels(column, feature, missing)


def _learn_values(column: Column, weights: Any, scale: str | None) -> Column | roles.LeftOut:
    """The fill and the scale of numbers or lists."""
    feature, known = column.feature, Statistics(column.values, weights, column.absent)
    if not known.vary():
        return _CONSTANT
    if isinstance(feature, Vector):
        feature = replace(feature, fill=known.mean().tolist()).scaled_to(known, scale)
    else:
        fill = known.quantiles(0.5).item()
        offset, divisor = replace(known, fill=fill).scaling(scale or "standard")
        feature = Number(feature.name, fill, offset.item(), divisor.item())
    return replace(column, feature=feature)


def _describe(feature: Feature, count: int, scale: str | None) -> str:
    if isinstance(feature, Number):
        what, fill = f"number, {_SCALED[scale or 'standard']}", f"the median, {feature.fill:.6g}"
    elif isinstance(feature, Category):
        what, fill = f"category of {feature.width} levels", "the levels' shares"
    else:
        what, fill = f"list of {feature.width} numbers, {_SCALED[scale or 'none']}", "the mean"
    return what + (f"; {counted(count, 'missing cell')} filled with {fill}" if count else "")
