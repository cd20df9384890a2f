"""Files of numbers as sources: .npy, Parquet and CSV, with their values as they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from suremeans.backends.memory import DEFAULT_LIMIT
from suremeans.backends.streamed.sources import ArraySource, Source, Weighted
from suremeans.util.extras import needing_extras
from suremeans.util.files import expand, kind_of_file
from suremeans.util.scratch import Mapped, open_npy
from suremeans.util.text import listed

# A larger file is several sources, which workers can share.
SOURCE_BYTES, SOURCE_ROWS = 128 << 20, 1 << 18


def open_sources(patterns: Sequence[str], limit: int = DEFAULT_LIMIT) -> list[Source]:
    """Columns that have names are put in the order of the first file that has any."""
    sources: list[Source] = []
    order = ColumnOrder()
    for name in expand(patterns):
        kind = kind_of_file(name, name)
        if kind == "npy":
            sources += split(open_npy(name, name), name)
        elif kind == "parquet":
            sources += _table_files().open_parquet(name, order)
        elif kind == "text":
            sources += _table_files().open_text(name, order, limit)
        else:
            raise ValueError(f"{name} cannot be read in blocks. Use .npy, Parquet or CSV.")
    return sources


def header(patterns: Sequence[str]) -> Any:
    """An empty data frame with the names of the sources' columns, or None if they have none."""
    tables = (name for name in expand(patterns) if kind_of_file(name, name) != "npy")
    return next((_table_files().header(name) for name in tables), None)


def _table_files() -> Any:
    with needing_extras():
        from suremeans.inputs import numeric_tables
    return numeric_tables


class ColumnOrder:
    def __init__(self) -> None:
        self._first: tuple[str, list[str]] | None = None

    def arrange(self, name: str, columns: list[str]) -> list[str]:
        first, order = self._first = self._first or (name, columns)
        if set(columns) != set(order):
            odd = sorted(map(str, set(columns) ^ set(order)))
            raise ValueError(f"Only one of {name} and {first} has the column {listed(odd)}.")
        return order


def split(X: Mapped, name: str, weights: Mapped | None = None) -> list[Source]:
    if X.dtype.names:
        raise ValueError(f"{name} holds records with named fields. Save a plain array of numbers.")
    n = len(X)
    count = max(1, min(n, -(-X.nbytes // SOURCE_BYTES)), -(-n // SOURCE_ROWS))
    sources: list[Source] = []
    for number in range(count):
        start, stop = n * number // count, n * (number + 1) // count
        source = ArraySource(X.part(start, stop), name, start)
        sources.append(source if weights is None else Weighted(source, weights.part(start, stop)))
    return sources
