"""Columns of lists of numbers, stored as such or printed as text."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.table import Table
from suremeans.util.text import quoted

SHORT = 3  # numbers, as in a position or a colour
FEWEST_BYTES = 16  # of an embedding of whole numbers
_MOST_BANDS = 20
_GLANCE = 200  # cells

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?inf|nan|null|none|\.\.\.)"
_NUMBERS = rf"\s*(?:{_NUMBER}(?:[\s,;]+{_NUMBER})*[\s,]*)?"
_FRACTION = r"-?\d\.\d+(?:e[-+]?\d+)?"
# Brackets must match, which those of a band such as (0, 10] do not.
_LIST = (
    rf"(?i)^(?:\[{_NUMBERS}\]|\[\[{_NUMBERS}\]\]|\{{{_NUMBERS}\}}|\({_NUMBER},{_NUMBERS}\)"
    rf"|{_FRACTION}(?:[\s,;]+{_NUMBER}){{{SHORT + 1},}})$"
)
# What Python prints around the numbers: array([...], dtype=float32), or [np.float32(0.5), ...].
_WRAPPERS = r"^(?:array|tensor)\(([^)]*\])[^\]]*$|np\.\w+\(([^)]*)\)"


class Lists(enum.Enum):
    """What a column's lists seem to be."""

    EMBEDDING = enum.auto()
    BYTES = enum.auto()  # a quantised embedding, or pixels
    MEASURES = enum.auto()
    WHOLE = enum.auto()
    RAGGED = enum.auto()
    RARE = enum.auto()
    ALIKE = enum.auto()

    @property
    def doubt(self) -> str | None:
        """Why other columns are better to cluster by."""
        return {
            Lists.WHOLE: "lists of whole numbers, such as tags or tokens (--columns overrides)",
            Lists.RAGGED: "lists of different lengths",
            Lists.RARE: "mostly empty lists (--columns overrides)",
            Lists.ALIKE: "the same list, or nearly (--columns overrides)",
        }.get(self)


def kind_of(column: pl.Series, missing: Sequence[str] = ()) -> Lists | None:
    """None unless it holds lists of numbers."""
    is_text = column.dtype == pl.String
    if not (is_text or _is_stored(column)) or (is_text and _starts_with_numbers(column)):
        return None
    shown = column.drop_nulls()
    shown = shown.gather_every(len(shown) // _GLANCE + 1)
    share = column.count() / len(column) / max(1, len(shown))  # of the rows, for each one shown
    if is_text:
        shown = _unwrapped(shown.filter(~cells.is_missing(shown, missing)))
        if 2 * shown.str.contains(_LIST).sum() <= len(shown):
            return None
        is_whole, lists = not shown.str.contains(r"\d\.|\.\d|\de").any(), _parsed(shown)
    else:
        is_whole, lists = shown.explode().dtype.is_integer(), shown.cast(pl.List(pl.Float64))
    lengths = lists.list.len().to_numpy()
    if not len(lengths := lengths[lengths > 0]):
        return None
    width = np.bincount(lengths).argmax()
    if is_text and width <= SHORT and shown.n_unique() <= min(len(shown) / 3, _MOST_BANDS):
        return None  # a handful of bands, such as [0, 10]
    if (lengths == width).mean() < (0.9 if is_whole else 0.6):
        return Lists.RAGGED
    if share * len(lengths) < 0.5:
        return Lists.RARE
    if len(shown) > 1 and lists.n_unique() == 1:
        return Lists.ALIKE
    if is_whole:
        are_bytes = width >= FEWEST_BYTES and lists.explode().is_between(-128, 255).all()
        return Lists.BYTES if are_bytes else Lists.WHOLE
    return Lists.EMBEDDING if width > SHORT else Lists.MEASURES


def _starts_with_numbers(text: pl.Series) -> bool:
    return all(cell and cells.is_number(cell) for cell in text.head(2))


def _is_stored(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric()


def _unwrapped(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.replace_all(_WRAPPERS, "${1}${2}")


def _parsed(text: pl.Series) -> pl.Series:
    """Whatever is no number becomes null."""
    items = text.str.strip_chars("[]{}()").str.replace_many([",", ";", "\n", "\r", "\t"], [" "] * 5)
    numbers = pl.element().filter(pl.element() != "").cast(pl.Float64, strict=False)
    return items.str.split(" ").list.eval(numbers)


def _as_lists(table: Table, name: str, missing: Sequence[str]) -> pl.Series:
    column = table.cells[name]
    if _is_stored(column):
        narrow = column.dtype.inner in (pl.Float32, pl.Float16, pl.Int8, pl.UInt8)  # type: ignore[attr-defined]
        return column.cast(pl.List(pl.Float32 if narrow else pl.Float64))
    if column.dtype != pl.String and column.count():
        raise ValueError(f"Column {quoted(name)} should hold lists of numbers.")
    text = column.cast(pl.String)
    text = _unwrapped(text.set(cells.is_missing(text, missing), None))
    for index in text.str.contains(r"\.\.\.|…").arg_true()[:1]:
        what = 'the list was cut short with "..." when it was printed, so its numbers are lost.'
        raise table.fault(index, name, f"{what}\nExport it again, as JSON lists or as Parquet.")
    for index in text.str.contains(r"^[\[{(].*[^\]})]$").arg_true()[:1]:
        raise table.fault(index, name, "the list has no closing bracket, so it was cut short.")
    return _parsed(text)


def read_lists(
    table: Table, name: str, width: int | None, missing: Sequence[str]
) -> tuple[Any, Any]:
    """A line for each row, of the usual width if none is given, and which rows have no list."""
    lists = _as_lists(table, name, missing)
    lengths = lists.list.len().fill_null(0).to_numpy()
    absent = lengths == 0
    width = width or max(1, int(np.bincount(lengths[~absent], minlength=1).argmax()))
    for index in np.flatnonzero(~absent & (lengths != width))[:1].tolist():
        what = f"the list has {lengths[index]} numbers, not {width}."
        if lists[index].null_count() == lengths[index]:
            what = f"{quoted(table.cells[index, name])} is not a list of numbers. "
            what += "Correct it, or name it with --missing."
        raise table.fault(index, name, what)
    values = lists.filter(pl.Series(~absent)).list.to_array(width).to_numpy().reshape(-1, width)
    for index in np.flatnonzero(~absent)[~np.isfinite(values).all(axis=1)][:1].tolist():
        raise table.fault(index, name, "the list has a missing or infinite number.")
    if absent.any():
        values, present = np.zeros((len(lists), width), values.dtype), values
        values[~absent] = present
    return values, absent
