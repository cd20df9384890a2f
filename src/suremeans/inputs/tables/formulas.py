"""Keeps a spreadsheet from running the text of a CSV file, by an apostrophe in front of it.

A cell that starts as a formula does is escaped, unless it has one of a few everyday forms. None of
those can call a function or another program.
"""

import polars as pl

_BLANK = r"[\s\p{Cc}\p{Cf}]*"  # which a spreadsheet may trim
# East Asian spreadsheets take the full-width forms too.
_SIGN, _AT, _EQUALS = r"[-+\uff0d\uff0b]", r"[@\uff20]", r"[=\uff1d]"
_START = rf"^{_BLANK}(?:{_SIGN}|{_AT}|{_EQUALS})"

_CURRENCY = r"(?:[A-Z]{0,3}\p{Sc}|[A-Z]{3}\s|CHF|EUR|GBP|USD)"
_DIGITS = r"[.,]?\d[\d.,:'\u2019\s]*(?:[eE][-+]?\d+)?"
_UNIT = r"(?:[\p{L}\p{Sc}%‰°][\p{L}\p{Sc}°²³./\s]*)"
_NUMBER = rf"{_SIGN}\s?{_CURRENCY}?\s?~?{_DIGITS}\s?{_UNIT}?"
_PHONE = r"\+\s?\(?\d[\d\s()./\p{Pd}]{4,}(?:(?i:,?\s?(?:x|ext\.?|#)\s?\d+)|[A-Z]{3,8}|\(\p{L}+\))?"
_HARMLESS = "|".join(
    [
        rf"{_NUMBER}(?:[,;]\s?{_SIGN}?{_DIGITS})*",  # or several, as in coordinates
        rf"{_SIGN}(?i:inf|infinity|nan)",
        rf"{_PHONE}(?:\s?[,;/]\s?{_PHONE})*",
        rf"{_AT}[\p{{L}}\p{{M}}\p{{N}}\p{{So}}\s_.,;:'\u2019?#@/-]*!*",  # a handle, and any words
        rf"{_EQUALS}|[-+/\s]+",  # signs alone
    ]
)


def escaped(frame: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The frame with its formulas as text, and their count. Its names must not be patterns."""
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    # Parsing is the quickest way to clear a column of numbers, half of which may have a sign.
    unparsed = frame.select(pl.col(pl.String).cast(pl.Float64, strict=False).null_count())
    changed, count = [], 0
    for name, (n_unparsed,) in unparsed.to_dict().items():
        column = frame[name]
        if n_unparsed > column.null_count() and len(rows := _formulas(column)):
            changed.append(column.scatter(rows, "'" + column.gather(rows)))
            count += len(rows)
    return frame.with_columns(changed), count


def _formulas(text: pl.Series) -> pl.Series:
    rows = text.str.contains(_START).arg_true()
    if rows.is_empty():
        return rows
    return rows.filter(~text.gather(rows).str.contains(rf"^{_BLANK}(?:{_HARMLESS}){_BLANK}$"))
