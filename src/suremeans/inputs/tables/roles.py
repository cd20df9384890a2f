"""Decides what each column is: a measurement, a category, or something to leave out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.table import Table
from suremeans.util.text import quoted
from suremeans.util.types import Floats

FEW_LEVELS = 20  # a column with more is a category only on request
MOST_LEVELS = 1000

_THINGS = "customer|cust|client|user|member|account|patient|employee|student|subject|order|invoice"
_OTHER_THINGS = "product|item|row|store|sample|session|transaction"
_IDENTIFIER = re.compile(
    rf"(^| )(id|ids|uuid|guid|identifier|ssn|sku|isbn|iban)( |$)"
    rf"|^({_THINGS}|{_OTHER_THINGS})id$"
    r"|(^| )(zip|zipcode|postcode|postal|plz|phone|telephone|fax)( code| number| no)?$"
    r"|^(index|idx|row|unnamed 0|index level 0)$"
)
_MAYBE_IDENTIFIER = re.compile(
    rf"(^| )(number|num|no|nr|code|key|ref|serial)$|nummer$|^({_THINGS})$"
)
_DATE_NAME = re.compile(r"^(date|datetime|timestamp)( |$)|(?<!to) (date|datetime|timestamp)$")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d"
    rf"|\d\d?[ -]{_MONTH}[ ,-]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(\D|$)"
)


@dataclass(frozen=True)
class LeftOut:
    reason: str


@dataclass(frozen=True)
class Numeric:
    values: Floats


@dataclass(frozen=True)
class Categorical:
    levels: list[str]


@dataclass(frozen=True)
class Lists:
    pass


Role = LeftOut | Numeric | Categorical | Lists
VARIED = LeftOut(f"text with over {FEW_LEVELS} different values")
ADVICE = " To leave the column out or use it as text: --ignore, --categorical."


def find_role(
    table: Table, name: str, missing: Sequence[str], *, requested: bool, categorical: bool
) -> Role:
    """A `requested` column is used even if it looks like an identifier."""
    column = table.cells[name]
    if isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric():
        return Lists() if column.count() else LeftOut("empty")
    if column.dtype.is_temporal() and not categorical:
        return LeftOut("dates or times")
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return LeftOut("neither numbers nor text")
    if not requested and (reason := _named_otherwise(table, name)):
        return LeftOut(reason)
    numbers = None if categorical else cells.plain_numbers(table, name, missing)
    if numbers and np.isnan(numbers.values).all():
        return LeftOut("empty")
    if numbers and (requested or not _is_zero_padded(column)):
        return _number_role(table, name, numbers, requested)

    text = cells.as_text(column)
    shown = _present(cells.sample(text.drop_nulls()), missing)
    if shown.is_empty():  # the sample may have passed over a few cells
        shown = cells.sample(_present(text, missing))
    if shown.is_empty():
        return LeftOut("empty")
    if not categorical:
        if cells.mostly_numbers(shown) and (requested or not _is_zero_padded(shown)):
            numbers = cells.read_numbers(table, name, missing)
            if not _are_codes(column, numbers):
                return _number_role(table, name, numbers, requested)
        if shown.str.contains(_DATE).sum() > len(shown) / 2:
            return LeftOut("dates or times")
    return _text_role(text, shown, missing, requested)


def _present(text: pl.Series, missing: Sequence[str]) -> pl.Series:
    return text.filter(~cells.is_missing(text, missing)).str.strip_chars()


def _is_zero_padded(column: pl.Series) -> bool:
    """Whether a column holds codes such as 007."""
    if column.dtype != pl.String:
        return False
    texts = [text for text in column.head(1000).to_list() if text]
    return all(map(str.isdigit, texts)) and any(text[0] == "0" != text for text in texts)


def _number_role(table: Table, name: str, numbers: cells.Numbers, requested: bool) -> Role:
    values = cells.require_numbers(table, name, numbers, ADVICE)
    if not requested and _numbers_identify(name, values[~np.isnan(values)], table.stride):
        return LeftOut("identifier")
    return Numeric(values)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=ID$)(?<=CUSTOMER)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.replace("#", " number"))).lower()


def names_an_id(name: str) -> bool:
    return bool(_IDENTIFIER.search(_words(name)))


def _named_otherwise(table: Table, name: str) -> str | None:
    """Why a column's name rules it out. Fractions are measurements whatever they are called."""
    column, position = table.cells[name], table.cells.get_column_index(name)
    is_unnamed = not table.headers[position].strip()
    if is_unnamed and 2 * column.count() < len(column):
        return "unnamed and mostly empty" if column.count() else "empty"
    if names_an_id(name) or (is_unnamed and position == 0):  # as pandas' index is
        fractions = cells.as_text(cells.sample(column)).str.contains(r"^-?\d*[.,]\d*[1-9]0*$")
        return None if fractions.any() else "identifier"
    return "dates or times" if _DATE_NAME.search(_words(name)) else None


def _are_codes(column: pl.Series, numbers: cells.Numbers) -> bool:
    """Whether the cells that are not numbers are too many and too varied to be slips."""
    if not len(numbers.strays):
        return False
    if numbers.unit.isalpha() and len(numbers.strays) > max(2, len(column) / 20):  # 1st, 2nd, 3rd
        return True
    strays = cells.as_text(column.gather(numbers.strays))
    varied = strays.n_unique() > 5 and len(strays) > column.count() / 10
    return varied and not cells.mostly_numbers(cells.sample(strays))


def _numbers_identify(name: str, values: Floats, stride: float) -> bool:
    if len(values) < 3 or (values[:100] % 1).any() or (values % 1).any() or values.min() < 0:
        return False
    n, low, high = len(values) * stride, values.min(), values.max()
    if _MAYBE_IDENTIFIER.search(_words(name)):
        distinct = _distinct_share(values, stride)
        return distinct == 1 or distinct > max(FEW_LEVELS / n, 0.3)
    steps = np.diff(values)
    if n < 20:
        return bool(n > 4 and low <= 1 and (steps == 1).all())
    if (steps > 0).all() and high - low < 3 * n:
        return True
    serial, long = high - low < 1.1 * n, low >= 1e8 and high < min(10 * low, 2.0**64)
    if long and low > 2**53:  # too many digits to tell apart
        return True
    return bool((serial or long) and _distinct_share(values, stride) > 0.99)


def _distinct_share(values: Floats, stride: float) -> float:
    """A repeat is `stride` times rarer in a sample than among all the rows."""
    distinct = len(np.unique(values))
    return distinct / (distinct + stride * (len(values) - distinct))


def too_many_levels(name: str, count: str) -> ValueError:
    return ValueError(
        f"Column {quoted(name)} has {count} different values; a category may have {MOST_LEVELS:,}."
    )


def level_role(
    name: str, counts: pl.DataFrame, n_rows: int, missing: Sequence[str], requested: bool
) -> Categorical | LeftOut | None:
    """From the "count" of each "text". None if the column is too varied for a category."""
    levels, present = _levels(counts, n_rows, missing)
    if requested and len(levels) > MOST_LEVELS:
        raise too_many_levels(name, f"{len(levels):,}")
    if not (requested or 0 < len(levels) <= min(FEW_LEVELS, max(1, 0.7 * present))):
        return None
    return (
        Categorical(levels) if requested or 2 * present >= n_rows else LeftOut("mostly empty text")
    )


def _text_role(text: pl.Series, shown: pl.Series, missing: Sequence[str], requested: bool) -> Role:
    if requested or cells.level_keys(shown).n_unique() <= FEW_LEVELS:
        counts = text.drop_nulls().rename("text").value_counts()
        if role := level_role(text.name, counts, len(text), missing, requested):
            return role
    if shown.str.contains(" ").sum() > len(shown) / 2:
        return LeftOut("free text")
    if shown.n_unique() > len(shown) / 2:
        return LeftOut("identifier")
    return VARIED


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
