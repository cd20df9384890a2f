"""Learns how to turn a table into a matrix: which columns to use, and their levels and scales.

The table's sample says what each column is. The columns are then read once, into a temporary file
unless the table is whole, and there every row has its say in their levels, fills and scales.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from suremeans.inputs.tables import cells, lists, roles
from suremeans.inputs.tables import columns as encoding
from suremeans.inputs.tables.codes import find_codes
from suremeans.inputs.tables.columns import Column, Gaps
from suremeans.inputs.tables.features import (
    Category,
    Encoded,
    Feature,
    Number,
    Vector,
    require_few_values,
)
from suremeans.inputs.tables.lists import Lists
from suremeans.inputs.tables.runs import TableRuns
from suremeans.inputs.tables.statistics import Statistics
from suremeans.inputs.tables.stores import ListStore, NumberStore, Reserve, Store, TextStore
from suremeans.inputs.tables.strays import Strays, options_for, refusal
from suremeans.inputs.tables.table import Table
from suremeans.util.arrays import slices
from suremeans.util.scratch import gathered, reserver
from suremeans.util.text import counted, listed, quoted
from suremeans.util.types import Floats

_MOST_ADVISED = 25  # levels, for --categorical to be worth a mention
_RESULTS = ["cluster", "distance"]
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
    not_missing: Sequence[str | float] = ()  # numbers that only look like codes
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
    weights = None if options.weight is None else reserve(np.float64, n)
    handling: dict[str, str] = {}
    stores = _read(table, options, handling, reserve, weights)
    numbers = {name: store for name, store in stores.items() if isinstance(store, NumberStore)}
    notes = (*_drop_codes(numbers, options), *_flag_notes(numbers))
    scales = {name: _scale(stores, name, options) for name in stores}
    learnt = {name: store.learn(scales[name]) for name, store in stores.items()}
    used, gaps = _in_use(sample, learnt, handling), Gaps()

    features, X = tuple(column.feature for column in used), used[0].values
    if not on_disk:
        require_few_values(n, sum(feature.width for feature in features))
    if len(used) > 1 or not _is_matrix(used[0]):
        runs = encoding.encoded_runs(used, gaps, table, weights)
        X = gathered(runs, n, on_disk=on_disk, shared=shared)
    filled = gaps.filled
    for feature in features:
        name = str(feature.name)
        handling[name] = _describe(feature, filled.get(name, 0), scales[name])
    encoded = Encoded(X, features, filled, gaps.warnings(table.place))
    return Learnt(encoded, weights, handling, used, notes)


def _read(
    table: TableRuns,
    options: ColumnOptions,
    handling: dict[str, str],
    reserve: Reserve,
    weights: Any,
) -> dict[str, Store]:
    """All rows of the columns that may be of use, and the weights."""
    sample, missing = table.sample, options.missing
    requested = set(sample.find([*options.columns, *options.categorical]))
    stores: dict[str, Store] = {}
    for name, role in _find_roles(sample, options, handling):
        if isinstance(role, roles.Numeric):
            stores[name] = NumberStore(table, name, missing, weights, reserve, role.numbers)
        elif isinstance(role, Lists):
            stores[name] = ListStore(table, name, missing, weights, reserve)
        else:
            stores[name] = TextStore(table, name, missing, weights, reserve, name in requested)
    numbers = {name: store for name, store in stores.items() if isinstance(store, NumberStore)}
    weight = sample.find([] if options.weight is None else [options.weight])
    for rows, run in table.runs([*weight, *numbers]):
        for name in weight:
            weights[rows] = _read_weights(run, name, missing)
        for store in stores.values():
            store.add(rows, run)
    if weight and not Statistics(weights, weights).count:
        raise ValueError(f"Every weight in column {quoted(options.weight)} is zero.")

    # Only all rows show whether numbers and words are a handful, which is read again as text.
    again = [name for name, store in numbers.items() if store.is_category()]
    if strays := [s.strays for name, s in numbers.items() if s.strays and name not in again]:
        are_few = all(numbers[s.column].count_levels() <= _MOST_ADVISED for s in strays)
        raise refusal(strays, ["--ignore"] * (not options.columns) + ["--categorical"] * are_few)
    stores |= {name: TextStore(table, name, missing, weights, reserve, True) for name in again}
    for rows, run in table.runs() if again else ():
        for name in again:
            stores[name].add(rows, run)
    return stores


def _drop_codes(stores: Mapping[str, NumberStore], options: ColumnOptions) -> Iterator[str]:
    """Makes them missing, and gives a note for each."""
    try:
        real = list(map(float, options.not_missing))
    except ValueError:
        raise ValueError("--not-missing takes a number, such as -999.") from None
    holders: dict[float, dict[str, int]] = {}
    found = find_codes({name: store.statistics for name, store in stores.items()}, real)
    for name, codes in found.items():
        for code, count in stores[name].drop(codes).items():
            holders.setdefault(code, {})[name] = count
    for code, counts in sorted(holders.items()):
        yield (
            f"{_spelled(code)} counts as missing, in {counted(sum(counts.values()), 'cell')} of "
            f"{listed(list(counts), 5)}. If it is a true value, give: "
            + options_for("--not-missing", [_spelled(code)])
        )


def _spelled(code: float) -> str:
    return repr(code).removesuffix(".0")


def _flag_notes(stores: Mapping[str, NumberStore]) -> Iterator[str]:
    if flagged := {name: store for name, store in stores.items() if store.n_flagged}:
        count = counted(sum(store.n_flagged for store in flagged.values()), "number")
        example = quoted(next(iter(flagged.values())).first_flagged)
        yield f"Flags were dropped from {count}, such as {example}, in {listed(list(flagged), 5)}."


def _scale(stores: Mapping[str, Store], name: str, options: ColumnOptions) -> str:
    """A short list is a few more measurements, and would drown the others if it kept its units."""
    store = stores[name]
    is_kept = isinstance(store, ListStore) and (store.width > lists.SHORT or len(stores) == 1)
    return options.scale or ("none" if is_kept else "standard")


def _is_matrix(column: Column) -> bool:
    """Whether it holds lists that need neither filling nor scaling."""
    is_unscaled = isinstance(column.feature, Vector) and column.feature.scale is None
    return is_unscaled and not any(column.absent[rows].any() for rows in slices(len(column.absent)))


def _find_roles(
    table: Table, options: ColumnOptions, handling: dict[str, str]
) -> Iterator[tuple[str, roles.Role]]:
    """The columns that may be of use. `handling` gets a line for every column, in their order."""
    categorical, requested = set(table.find(options.categorical)), set(table.find(options.columns))
    wanted = requested | categorical
    set_aside = _set_aside(table, options, wanted)
    for name in table.cells.columns:
        is_open = name in wanted or not (requested or name in set_aside)
        handling[name] = "used" if is_open else set_aside.get(name, "left out: not in --columns")
    names = [name for name, what in handling.items() if what == "used"]
    free = [name for name in names if name not in categorical]
    kinds = {n: kind for n in free if (kind := lists.kind_of(table.cells[n], options.missing))}
    found = kinds | ({} if requested else _beside_embedding(table, kinds, free))
    for name in (name for name in names if name not in found):
        found[name] = roles.find_role(
            table, name, options.missing, requested=name in wanted, categorical=name in categorical
        )
    if not requested and any(
        isinstance(r, roles.Numeric | roles.Categorical) for r in found.values()
    ):
        found |= {name: roles.LeftOut(kind.doubt) for name, kind in kinds.items() if kind.doubt}
    for name in names:
        if not isinstance(role := found[name], roles.LeftOut):
            yield name, role
        elif name in wanted:
            raise ValueError(f"Column {quoted(name)} cannot be used: {role.reason}.")
        else:
            handling[name] = f"left out: {role.reason}"


def _beside_embedding(
    table: Table, kinds: Mapping[str, Lists], names: Sequence[str]
) -> dict[str, roles.Role]:
    """The columns that give way to an embedding, whose small numbers they would drown."""
    embeddings = [n for best in (Lists.EMBEDDING, Lists.BYTES) for n in kinds if kinds[n] is best]
    if not embeddings:
        return {}
    if len(kinds) > 1:
        raise ValueError(
            f"{table.parts[0].name} has several columns of lists: {listed(list(kinds))}.\n"
            f"Choose what to cluster by, as in: {options_for('--columns', embeddings[:1])}"
        )
    reason = f"the embedding {quoted(embeddings[0])} is clustered alone (--columns overrides)"
    return {name: roles.LeftOut(reason) for name in names if name not in kinds}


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
    while len(names) > 2 and [n.rstrip("_0123456789") for n in names[-2:]] == _RESULTS:
        named = dict.fromkeys(names[-2:], "left out: the result of an earlier run") | named
        names = names[:-2]
    return dict.fromkeys(table.index, "left out: the rows' names, or a partition") | named


def _read_weights(table: Table, name: str, missing: Sequence[str]) -> Floats:
    numbers = cells.read_numbers(table, name, missing)
    if strays := Strays.of(table, name, numbers):
        raise ValueError(f"{strays} A weight must be a number.")
    weights = numbers.values
    for index in np.flatnonzero(~(weights >= 0))[:1].tolist():
        raise table.fault(index, name, "a weight must be present, and zero or more.")
    return weights


def _describe(feature: Feature, count: int, scale: str) -> str:
    if isinstance(feature, Number):
        what, fill = f"number, {_SCALED[scale]}", f"the median, {feature.fill:.6g}"
    elif isinstance(feature, Category):
        what, fill = f"category of {feature.width} levels", "the levels' shares"
    else:
        what, fill = f"list of {feature.width} numbers, {_SCALED[scale]}", "the mean"
    if not isinstance(feature, Vector) and feature.codes:
        what += f"; {' or '.join(map(_spelled, feature.codes))} counts as missing"
    return what + (f"; {counted(count, 'missing cell')} filled with {fill}" if count else "")
