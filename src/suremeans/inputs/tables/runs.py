"""Tables that are too large to hold, and are read again, a run of rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells, layout
from suremeans.inputs.tables.formats import stack_tables
from suremeans.inputs.tables.table import Table
from suremeans.util.types import Floats, Integers

Runs: TypeAlias = Callable[[], Iterable[Table]]  # reads one file from its start

MOST_SAMPLED = 50_000  # rows
_MOST_PIECES = 32


class LargeTable:
    """Reads the files once, to count their rows and to take a `sample` from all over them."""

    def __init__(
        self,
        files: Sequence[Runs],
        reading: layout.Reading,
        missing: Sequence[str],
        most_bytes: int,
    ) -> None:
        self._files, self._missing = files, missing
        sampler = _Sampler(missing, most_bytes // 2)
        for file in files:
            for number, run in enumerate(file()):
                sampler.add(layout.with_decimal(run, reading) if number == 0 else run, number == 0)
            if run.style.separator:
                earlier = itertools.islice(file(), number) if number else None
                layout.refuse_footer(layout.with_decimal(run, reading), reading, earlier)
        self.n_rows, self.row_bytes = sampler.n_rows, sampler.row_bytes
        sample = layout.with_decimal(sampler.sample(), reading)
        self.sample = replace(sample, stride=self.n_rows / len(sample.cells))
        self.notes, self.match = sample.notes, sample.match

    def runs(self, numeric: Iterable[str] = ()) -> Iterator[tuple[slice, Table]]:
        """Each run and its rows, with the sample's columns, which are read as they are there."""
        sample, start = self.sample, 0
        notations = {name: cells.notation(sample, name, self._missing) for name in numeric}
        for run in itertools.chain.from_iterable(file() for file in self._files):
            rows = slice(start, start := start + len(run.cells))
            if start > self.n_rows:
                break
            same = _with_schema(run, sample.cells.schema)
            yield rows, replace(sample, cells=same, parts=run.parts, notations=notations, stride=1)
        if start != self.n_rows:
            raise ValueError(f"{run.parts[0].name} changed while it was being read.")

    def take(self, ids: Integers) -> Table:
        """These rows, which are in order."""
        if len(self.sample.cells) == self.n_rows:
            return self.sample.take(ids)
        pieces: list[Table] = []
        for rows, run in self.runs():
            first, last = np.searchsorted(ids, [rows.start, rows.stop])
            pieces.append(run.take(ids[first:last] - rows.start))
            if len(pieces) > _MOST_PIECES:
                pieces = [stack_tables(pieces)]
        return replace(stack_tables(pieces), notes=self.notes)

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
    """Keeps the rows with the lowest random keys, and the first value in each column."""

    def __init__(self, missing: Sequence[str], most_bytes: int) -> None:
        self.n_rows, self.row_bytes = 0, 1.0
        self._missing, self._most_bytes = missing, most_bytes
        self._rng, self._highest_key = np.random.default_rng(0), 1.0
        self._pieces: list[Table] = []
        self._keys: Floats = np.empty(0)
        self._filled: set[str] = set()

    @property
    def _most_rows(self) -> int:
        return max(100, min(MOST_SAMPLED, int(self._most_bytes / self.row_bytes)))

    def add(self, run: Table, starts_file: bool) -> None:
        n, width = run.cells.shape
        self.n_rows += n
        self.row_bytes = max(self.row_bytes, run.cells.estimated_size() / n + 16 * width)
        keys = self._rng.random(n)
        keys[list(self._first_values(run))] = -1
        enough = np.sort(np.append(self._keys, keys[keys < self._highest_key]))[self._most_rows :]
        self._highest_key = max(0, enough[0]) if len(enough) else self._highest_key
        ids = np.flatnonzero(keys < self._highest_key)
        self._pieces.append(run.take(ids))
        self._keys = np.append(self._keys, keys[ids])
        # Stacking a file's first run at once shows whether it has the others' columns.
        if starts_file or len(self._pieces) > _MOST_PIECES or len(enough) > self._most_rows:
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
