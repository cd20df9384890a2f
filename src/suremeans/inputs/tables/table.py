"""A table's cells as they were typed, with enough of their origin to point at one."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from suremeans.inputs.matrices import is_arrow
from suremeans.util.text import listed, quoted
from suremeans.util.types import Integers

MOST_COLUMNS = 50_000
FRAME = "the data frame"  # its name in messages


class NoRowsError(ValueError):
    """A table is empty, which is no fault in one part of several."""


@dataclass(frozen=True)
class FileRows:
    """The rows that came from one file."""

    name: str
    rows: Integers  # numbered as a spreadsheet shows them


@dataclass(frozen=True)
class Style:
    """How a file was written."""

    separator: str | None = None
    decimal: str | None = None  # the mark that the user named, or that the cells reveal
    decimal_is_given: bool = False
    byte_order_mark: bool = False
    is_typed: bool = False  # whether people may have laid it out, as in text or a sheet


class Notation(NamedTuple):
    """How a column writes its numbers. Whatever is None is worked out from the cells."""

    decimal: str | None = None
    unit: str | None = None


@dataclass(frozen=True)
class Table:
    cells: pl.DataFrame  # under names that are tidy and distinct
    headers: tuple[str, ...]  # as typed
    parts: tuple[FileRows, ...]
    style: Style = field(default_factory=Style)
    notes: tuple[str, ...] = ()  # choices made in reading, for the user to check
    index: tuple[str, ...] = ()  # columns that name the rows or their file, and are not data
    stride: float = 1  # of a sample: how many rows each stands for
    notations: Mapping[str, Notation] = field(default_factory=dict)  # of a run: those of the whole

    @property
    def skips(self) -> tuple[str, ...]:
        """The notes on rows below the header that were left out, which shift the later labels."""
        return tuple(note for note in self.notes if ": skipped " in note)

    def take(self, ids: Integers) -> Table:
        """These rows, which are in order."""
        if len(ids) == len(self.cells):
            return self
        parts, start = [], 0
        for part in self.parts:
            first, last = np.searchsorted(ids, [start, start + len(part.rows)])
            parts.append(FileRows(part.name, part.rows[ids[first:last] - start]))
            start += len(part.rows)
        # Gathered text would still point into the buffers of all the rows, and keep them alive.
        packed = self.cells[ids].write_ipc(None, compat_level=pl.CompatLevel.oldest())
        return replace(self, cells=pl.read_ipc(packed.getvalue()), parts=tuple(parts))

    def place(self, index: int) -> tuple[str, int]:
        """The file and the row number of the row at this index."""
        for part in self.parts:
            if index < len(part.rows):
                return part.name, int(part.rows[index])
            index -= len(part.rows)
        raise IndexError(index)

    def fault(self, index: int, column: str, what: str) -> ValueError:
        name, row = self.place(index)
        return ValueError(f"{name}, row {row}, column {quoted(column)}: {what}")

    @functools.cached_property
    def _names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.cells.columns:
            names.setdefault(folded(name), []).append(name)
        return names

    def match(self, name: str) -> str | None:
        """The column of this name, or the only one that differs in case, spaces or underscores."""
        alike = self._names.get(folded(name), [])
        return name if name in alike else alike[0] if len(alike) == 1 else None

    def find(self, names: Sequence[str]) -> list[str]:
        found = [self.match(name) for name in names]
        if missing := [name for name, match in zip(names, found, strict=True) if match is None]:
            raise ValueError(
                f"{self.parts[0].name} has no column {listed(missing)}. "
                f"Its columns are {listed(self.cells.columns, 20)}."
            )
        return [match for match in found if match is not None]


def folded(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def unnamed(position: int) -> str:
    return f"column_{position + 1}"


def _tidy(header: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", header).replace("\0", " ").split())
    # Polars would take these for patterns. `Table.match` overlooks the underscore.
    return f"{name}_" if re.fullmatch(r"\*|\^.*\$", name) else name


def distinct_names(headers: Iterable[str]) -> list[str]:
    tidy = [_tidy(header) or unnamed(position) for position, header in enumerate(headers)]
    taken, copies, names = set(tidy), dict.fromkeys(tidy, 0), []
    for name in tidy:
        copies[name] += 1
        unique = name
        while copies[name] > 1 and (unique := f"{name}_{copies[name]}") in taken:
            copies[name] += 1
        taken.add(unique)
        names.append(unique)
    return names


def require_few_columns(count: int, name: str) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(
            f"{name} has {count:,} columns; the limit is {MOST_COLUMNS:,}. "
            "Wider data can be an .npy file or a list column in Parquet."
        )


def from_frame(frame: Any, name: str = FRAME, first_row: int = 0) -> Table:
    """A polars or pandas data frame as a table. The index of a pandas frame is not used."""
    if is_arrow(frame):
        frame = pl.DataFrame(frame)
    headers = tuple(map(str, frame.columns))
    require_few_columns(len(headers), name)
    if not (headers and len(frame)):
        raise NoRowsError(f"{name} has no rows.")
    if isinstance(frame, pl.DataFrame):
        columns = frame.get_columns()
    else:
        columns = [_from_pandas(column) for _, column in frame.items()]
    cells = pl.DataFrame(dict(zip(distinct_names(headers), columns, strict=True)))
    return Table(cells, headers, (FileRows(name, np.arange(len(cells)) + first_row),))


def numbered_runs(frames: Iterator[Any], name: str, first_row: int) -> Iterator[Table]:
    row = first_row
    for frame in filter(len, frames):
        yield from_frame(frame, name, row)
        row += len(frame)
    if row == first_row:
        raise NoRowsError(f"{name} has no rows.")


def _from_pandas(column: Any) -> pl.Series:
    """Polars' own conversion needs pyarrow, and refuses a column of mixed types."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    if column.dtype.kind in "iuf":
        return pl.Series(column.to_numpy(np.float64, na_value=np.nan))
    values = column.astype(object).where(column.notna(), None).tolist()
    if any(isinstance(value, list | tuple | np.ndarray) for value in values):
        lists = [value.tolist() if isinstance(value, np.ndarray) else value for value in values]
        return pl.Series(lists, strict=False)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
