"""Decides what each column is: a measurement, a category, or something to leave out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells, identifiers
from suremeans.inputs.tables.features import is_flag
from suremeans.inputs.tables.identifiers import DATES, IDENTIFIER, names_an_id
from suremeans.inputs.tables.lists import Lists
from suremeans.inputs.tables.table import Table
from suremeans.util.text import quoted

FEW_LEVELS = 20  # a column with more is a category only on request
MOST_LEVELS = 1000
_HANDFUL = 12  # the most levels, if some are numbers and the others are not bands

_BAND = re.compile(r"\d ?\+|[<>≤≥]=? ?\d|\d ?(-|\u2013|to) ?\d|\d (or|and) |(over|under|than) \d")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d"
    rf"|\d\d?[ -]{_MONTH}[ ,-]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(\D|$)"
)
_PERIOD = (
    rf"(?i)^(\d{{4}}[ -]?({_MONTH}|[qm]\d\d?)|\d{{4}}-(0\d|1[0-2])|({_MONTH}|q\d)[ -]\d{{2,4}})$"
)


@dataclass(frozen=True)
class LeftOut:
    reason: str


@dataclass(frozen=True)
class Numeric:
    numbers: cells.Numbers


@dataclass(frozen=True)
class Categorical:
    levels: list[str]


Role = LeftOut | Numeric | Categorical | Lists
VARIED = LeftOut(f"text with over {FEW_LEVELS} different values")


def find_role(
    table: Table, name: str, missing: Sequence[str], *, requested: bool, categorical: bool
) -> Role:
    """Of a column without lists of numbers. One that is `requested` is used if it can be."""
    column = table.cells[name]
    if not column.count():
        return LeftOut("empty")
    if column.dtype.is_temporal() and not categorical:
        return LeftOut(DATES)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return LeftOut("neither numbers nor text")
    if isinstance(column.dtype, pl.Enum) and len(column.dtype.categories) <= FEW_LEVELS:
        categorical = True  # as the file declares, though the levels may be 1, 2 and 3
    called = name
    if not table.headers[position := table.cells.get_column_index(name)].strip():
        if not requested and 2 * column.count() < len(column):
            return LeftOut("unnamed and mostly empty")
        called = name if position else "id"  # as pandas' index is

    def number_role(numbers: cells.Numbers) -> Role | None:
        return Numeric(numbers) if requested else _number_role(table, column, called, numbers)

    if not categorical and (numbers := cells.plain_numbers(table, name, missing)):
        if np.isnan(numbers.values).all() and not len(numbers.strays):
            return LeftOut("empty")
        if role := number_role(numbers):
            return role

    text = cells.as_text(column)
    shown = _present(cells.sample(text.drop_nulls()), missing)
    if shown.is_empty():  # the sample may have passed over a few cells
        shown = cells.sample(_present(text, missing))
    if shown.is_empty():
        return LeftOut("empty")
    if not categorical:
        if _hold_numbers(shown) and (role := number_role(cells.read_numbers(table, name, missing))):
            return role
        is_named = identifiers.names_a_date(name) and not requested
        if shown.str.contains(r"\d\d" if is_named else _DATE).sum() > len(shown) / 2:
            return LeftOut(DATES)
    return _text_role(text, shown, missing, requested) or LeftOut(_kind_of_text(called, shown))


def _present(text: pl.Series, missing: Sequence[str]) -> pl.Series:
    return text.filter(~cells.is_missing(text, missing)).str.strip_chars()


def _hold_numbers(shown: pl.Series) -> bool:
    """Whether most cells are numbers, or all but a few spellings such as "not measured"."""
    is_number = cells.are_numbers(shown)
    if 2 * is_number.sum() >= len(shown):
        return True
    return (
        shown.filter(is_number).n_unique() > _HANDFUL and shown.filter(~is_number).n_unique() <= 3
    )


def _number_role(table: Table, column: pl.Series, name: str, numbers: cells.Numbers) -> Role | None:
    """None if the column is text after all."""
    if len(numbers.strays) and _is_text(column, name, numbers):
        return None
    is_first = table.cells.get_column_index(column.name) == 0
    if reason := identifiers.why_no_measure(name, numbers.values, table.stride, is_first=is_first):
        return LeftOut(reason)
    return None if _is_zero_padded(column) else Numeric(numbers)


def _is_zero_padded(column: pl.Series) -> bool:
    """Whether a column holds codes such as 007."""
    if column.dtype != pl.String:
        return False
    is_padded = False
    for text in map(str.strip, filter(None, column.head(1000).to_list())):
        if not (text.isdigit() or text.lower() in cells.MISSING):
            return False  # most columns leave at their first cell
        is_padded |= len(text) > 1 and text[0] == "0"
    return is_padded


def _is_text(column: pl.Series, name: str, numbers: cells.Numbers) -> bool:
    """Whether the cells that are not numbers are too many and too varied to be slips."""
    strays = cells.as_text(column.gather(numbers.strays))
    if identifiers.names_a_date(name) and cells.sample(strays).str.contains(r"\d\d").any():
        return True
    if (np.modf(numbers.values)[0] > 0).sum() > column.count() / 4:  # fractions are measurements
        return False
    if numbers.unit[:1].isalpha() and len(strays) > max(2, len(column) / 20):  # 1st, 2nd, 3rd
        return True
    varied = strays.n_unique() > 5 and len(strays) > column.count() / 10
    return varied and 2 * cells.are_numbers(shown := cells.sample(strays)).sum() < len(shown)


def is_handful(n_levels: int, strays: Mapping[str, int], n_cells: int) -> bool:
    """Whether so many different cells make a category, given the counts of the strays in them.

    A word that comes once is a slip, unless it is a band such as "5+". So is another currency.
    """
    words = {text.lower(): count for text, count in strays.items() if _is_answer(text)}
    has_bands = any(map(_BAND.search, words))
    most = min(FEW_LEVELS if has_bands else _HANDFUL, n_cells / 2)
    return n_levels <= most and (has_bands or max(words.values(), default=0) > 1)


def _is_answer(text: str) -> bool:
    return not (cells.is_number(text) or text.lower().lstrip("+-") in ("inf", "infinity"))


def too_many_levels(name: str, count: str) -> ValueError:
    return ValueError(
        f"Column {quoted(name)} has {count} different values; a category may have {MOST_LEVELS:,}."
    )


def level_role(
    name: str, counts: pl.DataFrame, n_rows: int, missing: Sequence[str], requested: bool
) -> Categorical | LeftOut | None:
    """From the "count" of each "text". None if the column is too varied for a category."""
    levels, present = _levels(counts, n_rows, missing)
    if len(levels) > 1 and set(cells.as_bits(pl.Series(levels))) == {0, 1}:
        return Categorical(levels if is_flag(levels) else ["0", "1"])
    if requested and len(levels) > MOST_LEVELS:
        raise too_many_levels(name, f"{len(levels):,}")
    if not (requested or 0 < len(levels) <= min(FEW_LEVELS, max(1, 0.7 * present))):
        return None
    return (
        Categorical(levels) if requested or 2 * present >= n_rows else LeftOut("mostly empty text")
    )


def _text_role(
    text: pl.Series, shown: pl.Series, missing: Sequence[str], requested: bool
) -> Role | None:
    if not requested and cells.level_keys(shown).n_unique() > FEW_LEVELS:
        return None
    counts = text.drop_nulls().rename("text").value_counts()
    return level_role(text.name, counts, len(text), missing, requested)


def _kind_of_text(name: str, shown: pl.Series) -> str:
    """Of text that is too varied for a category."""
    half = len(shown) / 2
    if shown.str.contains(_PERIOD).sum() > half:
        return DATES
    if names_an_id(name) or shown.str.contains(r"^[-+(). /\d]{9,}$").sum() > half:
        return IDENTIFIER
    if cells.are_numbers(shown).sum() >= half and not _is_zero_padded(shown):
        return "numbers mixed with text, or in several units"
    if shown.str.contains(" ").sum() > half:
        return "free text"
    return IDENTIFIER if shown.n_unique() > half else VARIED.reason


def _levels(counts: pl.DataFrame, n_rows: int, missing: Sequence[str]) -> tuple[list[str], int]:
    """The commonest spelling of each category, and the number of cells that have one."""
    counts = counts.with_columns(key=cells.level_keys(counts["text"]))
    absent = cells.is_missing(counts["text"], missing)
    # "None" is often an answer, and "NA" beside "EU" is a place.
    meant = (counts["key"] == "none") & (counts["count"] > n_rows / 10)
    if counts["text"].filter(~absent).str.contains(r"^\s*([A-Z]{2}|APAC|EMEA|LATAM)\s*$").all():
        meant |= counts["key"] == "na"
    meant &= ~counts["key"].is_in([word.lower() for word in missing])
    counts = counts.filter(~absent | meant).sort(
        "key", "count", "text", descending=[False, True, False]
    )
    spellings = counts.unique("key", keep="first", maintain_order=True)["text"]
    return spellings.str.strip_chars().to_list(), int(counts["count"].sum())
