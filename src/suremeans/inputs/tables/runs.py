"""A table that is read a run of rows at a time. One that is read whole has a single run."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from suremeans.backends.memory import NO_LIMIT
from suremeans.inputs.tables import cells, layout
from suremeans.inputs.tables.table import FileRows, NoRowsError, Table
from suremeans.util.text import counted
from suremeans.util.types import Floats, Integers

type Runs = Callable[[], Iterable[Table]]  # reads one file from its start

MOST_SAMPLED = 50_000  # rows
MOST_RUN_BYTES = 96 << 20
_MOST_PIECES = 32


def run_bytes(limit: int) -> int | None:
    """The size of a run, of which several are held at once; or None for the whole."""
    return None if limit == NO_LIMIT else min(limit // 12, MOST_RUN_BYTES)


class TableRuns:
    """Reads the files once, to count their rows and to take a `sample` from all over them.

    With no memory limit the sample has every row, and the files are not read again.
    """

    def __init__(
        self, files: Sequence[Runs], reading: layout.Reading, missing: Sequence[str], limit: int
    ) -> None:
        self.memory_limit, self.is_whole, self._missing = limit, limit == NO_LIMIT, missing
        sampler, filled, empty = _Sampler(missing, run_bytes(limit)), [], []
        for file in files:
            try:
                for number, run in enumerate(file()):
                    sampler.add(run, starts_file=number == 0)
                filled.append(file)
            except NoRowsError as error:
                empty.append(str(error))
        if not filled:
            raise NoRowsError(empty[0] + " Nor has any other file a row." * (len(empty) > 1))
        self._files = () if self.is_whole else filled
        sample, self.row_bytes = sampler.sample(), sampler.row_bytes
        if empty:
            note = f"Skipped {counted(len(empty), 'file')} with no rows. {empty[0]}"
            sample = replace(sample, notes=(*sample.notes, note))
        if not self.is_whole:
            stride = sampler.n_rows / len(sample.cells)
            sample = replace(layout.with_decimal(sample, reading), stride=stride)
        self.sample, self.shape = sample, (sampler.n_rows, sample.cells.width)

    def runs(self, numeric: Iterable[str] = ()) -> Iterator[tuple[slice, Table]]:
        """Each run and its rows. Its `numeric` columns are read as they are in the sample."""
        sample, start, n = self.sample, 0, self.shape[0]
        if self.is_whole:
            yield slice(0, n), sample
            return
        notations = {name: cells.notation(sample, name, self._missing) for name in numeric}
        for run in itertools.chain.from_iterable(file() for file in self._files):
            rows = slice(start, start := start + len(run.cells))
            if start > n:
                break
            same = _with_schema(run, sample.cells.schema)
            yield rows, replace(sample, cells=same, parts=run.parts, notations=notations, stride=1)
        if start != n:
            raise ValueError(f"{run.parts[0].name} changed while it was being read.")

    def take(self, ids: Integers) -> Table:
        """These rows, which are in order."""
        if len(self.sample.cells) == self.shape[0]:
            return self.sample.take(ids)
        pieces: list[Table] = []
        for rows, run in self.runs():
            first, last = np.searchsorted(ids, [rows.start, rows.stop])
            pieces.append(run.take(ids[first:last] - rows.start))
            if len(pieces) > _MOST_PIECES:
                pieces = [stack_tables(pieces)]
        return stack_tables(pieces)

    def place(self, index: int) -> tuple[str, int]:
        return next(run.place(index - rows.start) for rows, run in self.runs() if index < rows.stop)


def _with_schema(run: Table, schema: pl.Schema) -> pl.DataFrame:
    if run.cells.schema == schema:
        return run.cells
    columns = {}
    for (name, dtype), own in zip(schema.items(), run.find(schema.names()), strict=True):
        column = run.cells[own]
        columns[name] = cells.as_text(column) if dtype == pl.String else column.cast(dtype)
    return pl.DataFrame(columns)


class _Sampler:
    """Keeps the rows with the lowest random keys, and the first value in each column.

    They take half of `most_bytes`. If that is None, all rows are kept.
    """

    def __init__(self, missing: Sequence[str], most_bytes: int | None) -> None:
        self.n_rows, self.row_bytes = 0, 1.0
        self._missing, self._most_bytes = missing, most_bytes
        self._rng, self._highest_key = np.random.default_rng(0), 1.0
        self._pieces: list[Table] = []
        self._keys: Floats = np.empty(0)
        self._filled: set[str] = set()

    def add(self, run: Table, starts_file: bool) -> None:
        n, width = run.cells.shape
        self.n_rows += n
        self.row_bytes = max(self.row_bytes, run.cells.estimated_size() / n + 16 * width)
        if self._most_bytes is None:
            self._pieces.append(run)
            return
        most_rows = max(100, min(MOST_SAMPLED, int(self._most_bytes // 2 / self.row_bytes)))
        keys = self._rng.random(n)
        keys[list(self._first_values(run))] = -1
        enough = np.sort(np.append(self._keys, keys[keys < self._highest_key]))[most_rows:]
        self._highest_key = max(0, enough[0]) if len(enough) else self._highest_key
        ids = np.flatnonzero(keys < self._highest_key)
        self._pieces.append(run.take(ids))
        self._keys = np.append(self._keys, keys[ids])
        # Stacking a file's first run at once shows whether it has the others' columns.
        if starts_file or len(self._pieces) > _MOST_PIECES or len(enough) > most_rows:
            self.sample()

    def _first_values(self, run: Table) -> Iterator[int]:
        for name in set(run.cells.columns) - self._filled:
            for column in run.cells[name].head(8), run.cells[name]:
                absent = column.is_null()
                if not column.dtype.is_nested():
                    absent = cells.is_missing(cells.as_text(column), self._missing)
                if not absent.all():
                    self._filled.add(name)
                    yield int((~absent).arg_true()[0])
                    break

    def sample(self) -> Table:
        sample, ids = stack_tables(self._pieces), np.flatnonzero(self._keys < self._highest_key)
        if len(ids) < len(self._keys):
            sample = sample.take(ids)
        self._pieces, self._keys = [sample], self._keys[ids]
        return sample


def stack_tables(tables: Sequence[Table]) -> Table:
    """The rows of all, under the first one's columns, which the others must have in any order."""
    first, frames = tables[0], []
    if len(tables) == 1:
        return first
    for table in tables:
        names = table.find(first.cells.columns)
        first.find(table.cells.columns)
        frames.append([table.cells[name] for name in names])
    marks = {table.style.decimal: table.parts[0].name for table in tables}
    if "." in marks and "," in marks:
        raise ValueError(f"{marks['.']} has decimal points, but {marks[',']} has decimal commas.")
    columns = dict(
        zip(first.cells.columns, map(_stack_columns, zip(*frames, strict=True)), strict=True)
    )
    by_file = itertools.groupby((p for table in tables for p in table.parts), lambda p: p.name)
    return Table(
        pl.DataFrame(columns),
        first.headers,
        tuple(FileRows(name, np.concatenate([p.rows for p in parts])) for name, parts in by_file),
        replace(first.style, decimal=next(filter(None, marks), None)),
        tuple(dict.fromkeys(note for table in tables for note in table.notes)),
        first.index,
    )


def _stack_columns(columns: Sequence[pl.Series]) -> pl.Series:
    dtypes = {column.dtype for column in columns}
    if len(dtypes) == 1:
        return pl.concat(columns)
    if not all(d.is_numeric() or d == pl.List for d in dtypes):
        columns = [cells.as_text(column) for column in columns]
    return pl.concat([column.to_frame("") for column in columns], how="vertical_relaxed")[""]
