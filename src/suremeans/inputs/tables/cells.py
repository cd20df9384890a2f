"""What a typed cell means: nothing, a number in one of its many spellings, or a category."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from suremeans.inputs.tables.table import Notation, Table
from suremeans.util.text import quoted
from suremeans.util.types import Floats, Integers

MISSING = (
    *("", "-", "--", "---", "\u2013", "\u2014", "?", ".", "\\n", "<na>", "(blank)", "(null)"),
    *("na", "n/a", "n.a", "n.a.", "nan", "-nan", "nat", "null", "none", "nil", "missing"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *(":", "..", "...", "\u2026", "[x]", "[c]", "[z]", "(x)", "(na)"),  # of statistical offices
)
_NO_NUMBER = ("N", "*", "**", "***", "*****")  # the US Census's; in text they are levels
_SAMPLE = 1000
_BARE = re.compile(r"-?[0-9]+(\.[0-9]+)?")

# These patterns mean the same to Python and to polars.
_MONEY = "(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|CHF|EUR|USD|GBP)"
_WORD = "[^0-9 _.,()+-][^0-9]{0,9}?"
_FLAGGED_GAP = "^: ?[a-z@ ]{1,6}$"
# Eurostat's flags, which it writes in this order: "28080 e" is an estimate.
_LETTERS = "(?:b?c?d?e?f?i?p?r?s?u?|n|z)"
_FLAG = rf"(?: {_LETTERS}| ?[(\[]{_LETTERS}[)\]]| ?[*\u2020\u2021]{{1,3}})"
_FLAGGED = rf"^(.*[0-9%]){_FLAG}$"
_CAPPED = "^([0-9,]+,[05]00)[-+]$"  # "250,000+" and "2,500-" in the US Census
_TIMES = ("s", "d")  # units that are also flags
_ROUGHLY = "^([-+]?)[~\u2248] ?"


def _pattern(decimal: str, suffix: str = _WORD) -> str:
    mark, group = re.escape(decimal), f"[{',' if decimal == '.' else '.'} '\u2019]"
    grouped = (
        f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+,[0-9]{{3}}"
    )
    digits = f"(?:(?:{grouped}|[0-9]+)(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    return (
        f"^(?P<open>[-+(]?) ?(?P<prefix>{_MONEY}?) ?(?P<sign>[-+(]?)(?P<digits>{digits})"
        f" ?(?P<suffix>(?:{suffix})?)(?P<close>[-)]?)$"
    )


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}
_AMOUNTS = [re.compile(_pattern(decimal, f"%|{_MONEY}")) for decimal in ".,"]


@dataclass(frozen=True)
class Numbers:
    values: Floats  # NaN where a cell is missing or is no number
    strays: Integers  # the cells that are neither
    unit: str = ""
    flagged: Integers = field(default_factory=lambda: np.empty(0, int))  # whose flags were dropped


def is_number(cell: str) -> bool:
    if _BARE.fullmatch(cell):  # the usual case
        return True
    cell = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    cell = re.sub(_ROUGHLY, r"\1", re.sub(_FLAGGED, r"\1", cell))
    return any(pattern.match(cell) for pattern in _AMOUNTS)


def is_word(cell: str) -> bool:
    key = cell.strip().lower()
    return not (key in MISSING or re.match(_FLAGGED_GAP, key) or is_number(cell))


def tidy(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFKC").str.strip_chars().str.replace_all("−", "-", literal=True)


def _bare(text: pl.Series) -> pl.Series:
    """Without a flag behind, or a sign for "roughly" in front."""
    return tidy(text).str.replace(_FLAGGED, "${1}").str.replace(_ROUGHLY, "${1}")


def is_missing(text: pl.Series, missing: Sequence[str] = ()) -> pl.Series:
    spellings = [*MISSING, *(word.strip().lower() for word in missing)]
    keys = text.str.strip_chars().str.to_lowercase()
    return (keys.is_in(spellings) | keys.str.contains(_FLAGGED_GAP)).fill_null(True)


def sample(column: pl.Series) -> pl.Series:
    return column if len(column) < _SAMPLE else column.gather_every(len(column) // _SAMPLE + 1)


def are_numbers(text: pl.Series) -> pl.Series:
    """With any unit."""
    text = _bare(text)
    return text.str.contains(_PATTERNS["."]) | text.str.contains(_PATTERNS[","])


def level_keys(text: pl.Series) -> pl.Series:
    """Equal for spellings of one category: "Male", " MALE" and "male.", or "2" and "2.0"."""
    keys = tidy(text).str.to_lowercase().str.replace_all(r"\s+", " ")
    return keys.str.replace(r"^(-?\d+)[.,]0+$", "${1}").str.replace(r"(\w)\.$", "${1}")


def as_bits(text: pl.Series) -> Floats:
    """The numbers in a flag's spellings, such as "1", "1.0" and "TRUE", or else NaN."""
    keys = _bare(level_keys(text)).replace({"false": "0", "true": "1"}).str.replace(",", ".")
    return keys.cast(pl.Float64, strict=False).to_numpy()


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        texts = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, texts, pl.String)
    return column.cast(pl.String)


def _readings(text: pl.Series) -> tuple[pl.Series, int, int]:
    """Cells that are numbers under either decimal mark, and counts of those under only one."""
    if len(text) >= _SAMPLE and sample(text).str.contains("[.,]").sum() > _SAMPLE / 4:
        text = sample(text)
    marked = _bare(sample(text.filter(text.str.contains("[.,]"))))
    point, comma = (marked.str.contains(_PATTERNS[decimal]) for decimal in ".,")
    return marked.filter(point & comma), int((point & ~comma).sum()), int((comma & ~point).sum())


def shown_decimal(cells: pl.DataFrame) -> str | None:
    """The decimal mark of a table, if its cells reveal one and agree."""
    marks, rows = set(), min(_SAMPLE, max(100, 20 * _SAMPLE // max(1, cells.width)))
    for column in cells[:, :200].gather_every(len(cells) // rows + 1):
        if column.dtype == pl.String:
            _, points, commas = _readings(column)
            if max(points, commas) > 0.2 * column.count():
                marks.add("." if points >= commas else ",")
    return marks.pop() if len(marks) == 1 else None


def _decimal(table: Table, text: pl.Series) -> str:
    """Which of 1.234 and 1,234 is a fraction: by the column, the table, then the separator."""
    style = table.style
    if style.decimal and style.decimal_is_given:
        return style.decimal
    if known := table.notations.get(text.name, Notation()).decimal:
        return known
    either, points, commas = _readings(text)
    if points or commas:
        return "." if points >= commas else ","
    if either.is_empty():
        return style.decimal or "."
    mark = "." if "." in either[0] else ","
    # Fractions would not all have three digits beside whole numbers in the hundreds.
    groups_thousands = either.n_unique() >= 20 and sample(text).str.contains(r"^\d{3}$").any()
    if groups_thousands and style.decimal != mark:
        return "," if mark == "." else "."
    if style.decimal == "." or (style.decimal and style.separator != ","):
        return style.decimal
    usual = style.separator == "," or (mark == "." and style.separator != ";")
    if usual and not style.decimal:
        return "."
    raise table.fault(
        int((_bare(text) == either[0]).arg_true()[0]),
        text.name,
        f"{quoted(either[0])} could be a fraction or in the thousands. "
        "Give --decimal point or --decimal comma.",
    )


def plain_numbers(table: Table, name: str, missing: Sequence[str]) -> Numbers | None:
    """The quick way, for a column whose cells are all empty or bare, unambiguous numbers."""
    column = table.cells[name]
    decimal, unit = table.notations.get(name, Notation())
    if unit or decimal == "," or not (column.dtype.is_numeric() or column.dtype == pl.String):
        return None
    parsed = column.cast(pl.Float64, strict=False)
    if parsed.null_count() > column.null_count():
        return None
    in_doubt = column.dtype == pl.String and "." not in (decimal, table.style.decimal)
    if in_doubt and column.str.contains(".", literal=True).any():
        return None
    return _checked(Numbers(parsed.to_numpy(writable=True), np.empty(0, int)), column, missing)


def read_numbers(table: Table, name: str, missing: Sequence[str] = ()) -> Numbers:
    if plain := plain_numbers(table, name, missing):
        return plain
    text = as_text(table.cells[name])
    if table.cells[name].dtype == pl.Boolean:
        text = text.replace({"true": "1", "false": "0"})
    known = table.notations.get(name, Notation()).unit
    return _checked(_parse(text, _decimal(table, text), missing, known), text, missing)


def notation(table: Table, name: str, missing: Sequence[str]) -> Notation:
    """What a sample reveals of a column, so that every run of its rows is read alike."""
    column = table.cells[name]
    if column.dtype != pl.String:
        return Notation()
    if plain_numbers(table, name, missing):
        return Notation("." if column.str.contains(".", literal=True).any() else None, "")
    is_marked = column.str.contains(r"\d[.,]|[.,]\d").any()
    unit = read_numbers(table, name, missing).unit
    return Notation(_decimal(table, column) if is_marked else None, unit)


def _checked(numbers: Numbers, column: pl.Series, missing: Sequence[str]) -> Numbers:
    """An infinity is a stray. The user may name any stray as missing, and any number."""
    values, strays = numbers.values, numbers.strays
    for word in missing:
        with contextlib.suppress(ValueError):
            values[values == float(word)] = np.nan
    if len(infinite := np.flatnonzero(np.isinf(values))):
        values[infinite], strays = np.nan, np.union1d(strays, infinite)
    if missing and len(strays):
        strays = strays[~is_missing(as_text(column.gather(strays)), missing).to_numpy()]
    return replace(numbers, strays=strays)


def _parse(text: pl.Series, decimal: str, missing: Sequence[str], known: str | None) -> Numbers:
    plain = text if decimal == "." else text.str.replace_many({".": "?", ",": "."})
    parsed = plain.str.strip_chars().cast(pl.Float64, strict=False)
    values, odd = parsed.to_numpy(writable=True), parsed.is_null().arg_true()
    odd = odd.filter(~is_missing(text.gather(odd), [*missing, *_NO_NUMBER]))
    rows = odd.to_numpy()
    if not (len(rows) or known):
        return Numbers(values, rows)

    bare, spelled = np.flatnonzero(np.nan_to_num(values)), tidy(text.gather(odd))
    if (values >= 1000).any():  # beside 48210, these are neither bands nor a ledger's minus
        spelled = spelled.str.replace(_CAPPED, "${1}*")
    is_timed = known in _TIMES
    if known is None and not len(bare):
        is_timed = spelled.str.contains(f" ({'|'.join(_TIMES)})$").all()
    flagged = rows[spelled.str.contains(_FLAGGED).to_numpy() & (not is_timed)]
    values[rows], units = _spelled_out(spelled if is_timed else _bare(spelled), decimal)
    named = units.filter(units != "")
    unit = known or str(named.mode().min() or "")
    if unit and not re.fullmatch(_MONEY, unit):
        # "5k" among bare numbers is a fault, and so is a bare number among "5k" and "12k".
        if known or (known is None and len(named) > len(bare) + (units == "").sum()):
            values[bare] = values[rows[(units == "").fill_null(False).to_numpy()]] = np.nan
            rows, units = np.append(rows, bare), units.extend_constant(None, len(bare))
        else:
            unit = ""
    values[rows[~units.is_in(["", unit]).fill_null(False).to_numpy()]] = np.nan
    strays = np.sort(rows[np.isnan(values[rows])])
    return Numbers(values / (100 if unit == "%" else 1), strays, unit, flagged)


def _spelled_out(text: pl.Series, decimal: str) -> tuple[Floats, pl.Series]:
    """The values and units of cells such as "$1,200.50", "(35)", "12-" and "4,5 kg"."""
    parts = text.str.extract_groups(_PATTERNS[decimal]).struct.unnest()
    digits = parts["digits"].str.replace_all(f"[^0-9eE{decimal}+-]", "").str.replace(",", ".")
    signs = (parts["open"] + parts["sign"] + parts["close"]).replace_strict(
        {"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0}, default=None, return_dtype=pl.Float64
    )
    values = digits.cast(pl.Float64, strict=False) * signs
    return values.to_numpy(), parts["prefix"] + parts["suffix"]
