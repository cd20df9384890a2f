"""Tells numbers that name something, or that are dates, from numbers that measure.

The values decide. Fractions and flags are measurements whatever they are called. Whole numbers
often fit either reading, and only then does the column's name settle it.
"""

import re

import numpy as np

from suremeans.util.types import Floats

IDENTIFIER, DATES = "identifier", "dates or times"
_NUMBERING = "each number once, as in a numbering or a ranking"
_MANY = 20  # different values

_THINGS = (
    "customer|cust|client|user|member|account|patient|employee|student|subject|order|invoice"
    "|product|item|store|sample|session|transaction|respondent|participant|person|record"
)
_IDS = "id|uuid|guid|identifier|geoid|fips|naics"
_TAIL = "( ?(code|number|num|no|nr))?( ?[0-9]+)?$"
_ID = re.compile(rf"(^| )({_IDS}){_TAIL}|^({_THINGS}|row)id$|fips$|^({_IDS}) .*[^s]$")
# Each of these has at least so many digits.
_LONG_IDS = {
    re.compile(rf"(^| )(zip|postcode|postal|plz|pincode|sku){_TAIL}"): 3,
    re.compile(rf"(^| )(phone|telephone|tel|mobile|fax|ssn|isbn|iban|ean|upc|imei){_TAIL}"): 7,
}
_LABEL = re.compile(
    rf". (number|num|no|nr)$|(^| )(code|key|ref|serial)$|.nummer$|^({_THINGS})(num|no)?$"
)
_COUNTER = re.compile(r"^(number|num|no|nr|nummer|index|idx|row|index level 0)$|id$|(^| )ids? ")
_DATE = re.compile(r"^(date|datetime|timestamp)( |$)|(?<!to) (date|datetime|timestamp)$")
_TIME = re.compile(r"(^| )(year|yr|time|ts|epoch|created|updated)( |$)")
# "Orders per customer ID" and "days since last order date" are not what their last words say.
_DERIVED = re.compile(
    r"^(n|num|count|distinct|total|sum|mean|avg|average|min|max|days|weeks|months|years) |^time to "
    r"|^(number|no|lines) of | (per|since|until|before|after) |(?<!ed) by "
)
_QUANTITIES = (
    "count|total|sum|amount|value|price|cost|revenue|sales|income|profit|spend|budget|gross|rank"
    "|turnover|assets|debt|balance|cap|gdp|population|pop|area|volume|size|length|bytes|views|age"
    "|days|score|ranking|usd|eur|gbp"
)
_QUANTITY = re.compile(rf"(^| )({_QUANTITIES})s?( [0-9]+)?$")
_MAYBE_QUANTITY = re.compile(rf"(^| )({_QUANTITIES})s? |[a-z]{{3}}(?<![siu])s$")


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.replace("#", " number"))).lower()


def _names_a_quantity(words: str) -> bool:
    return bool(_DERIVED.search(words) or _QUANTITY.search(words))


def names_an_id(name: str) -> bool:
    words = _words(name)
    return any(kind.search(words) for kind in (_ID, *_LONG_IDS)) and not _names_a_quantity(words)


def names_a_date(name: str) -> bool:
    return bool(_DATE.search(words := _words(name))) and not _names_a_quantity(words)


def why_no_measure(name: str, values: Floats, stride: float, *, is_first: bool) -> str | None:
    """`values` are NaN where missing. Each stands for `stride` rows, and they are in order."""
    n_rows, words = len(values), _words(name)
    is_date_name = names_a_date(name)
    if not is_date_name and (values[:100] % 1 > 0).any():  # spares most columns a full pass
        return None
    values = values[~np.isnan(values)]
    if not len(values) or _names_a_quantity(words):
        return None
    least = 2 if " " not in words else 1000  # "date range" may be a few days
    if (is_date_name and np.quantile(values, 0.75) >= least) or _are_days(values):
        return DATES
    if (values != np.floor(values)).any() or (values.min() >= 0 and values.max() <= 1):
        return None
    if _is_named_code(words, values, stride):
        return IDENTIFIER
    if len(values) < 0.9 * n_rows or values.min() < 0:
        return None
    reason = _serial(values, stride)
    if not (reason or _MAYBE_QUANTITY.search(words)):
        reason = _long(values, stride)
    if reason == _NUMBERING and not is_first:  # where a ranking is the likelier
        return None
    return DATES if reason and _TIME.search(words) else reason


def _are_days(values: Floats) -> bool:
    """Such as 20240131."""
    if len(values) < 10 or values.min() < 1900_01_01 or values.max() > 2100_01_01:
        return False
    month, day = values // 100 % 100, values % 100
    return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())


def _is_named_code(words: str, values: Floats, stride: float) -> bool:
    """The vaguer the name, the more the values must look like a code."""
    if _ID.search(words):
        return True
    for kind, digits in _LONG_IDS.items():
        if kind.search(words):
            return bool(np.quantile(values, 0.25) >= 10 ** (digits - 1))
    is_label = _LABEL.search(words)
    if not (is_label or _COUNTER.search(words)) or len(values) < 3 or values.min() < 0:
        return False
    distinct, n = _distinct_share(values, stride), len(values) * stride
    if distinct < 1 and distinct * n <= _MANY:
        return False
    is_sorted = (np.diff(values) >= 0).mean() > 0.9
    is_dense = distinct == 1 and np.ptp(values) < 2 * n
    if is_label:
        return bool(is_sorted or distinct > 0.3 or _width(values) > 3 or words.endswith("code"))
    return bool(is_sorted or is_dense or (distinct == 1 and _width(values) > 4))


def _serial(values: Floats, stride: float) -> str | None:
    n, low, span = len(values) * stride, values.min(), np.ptp(values)
    if n < 20:
        return IDENTIFIER if n > 4 and low <= 1 and (np.diff(values) == 1).all() else None
    if span < 3 * n and (np.diff(values) > 0).all():
        return IDENTIFIER
    if 0.9 * n < span + 1 < 1.1 * n and _distinct_share(values, stride) > 0.99:
        return _NUMBERING if low <= 20 * (stride - 1) + 1 else IDENTIFIER
    return None


def _long(values: Floats, stride: float) -> str | None:
    """Sums of money can be as long, but they differ in length or are rounded."""
    width, low, high = _width(values), values.min(), values.max()
    is_long = width > 9 or (width == 9 and high < 1.25 * low)
    if not is_long or len(values) * stride < 20 or high > 2.0**64:
        return None
    if low > 2**53:  # too many digits to tell apart
        return IDENTIFIER
    is_rounded = (values % 100 == 0).mean() > 0.5
    return IDENTIFIER if not is_rounded and _distinct_share(values, stride) > 0.99 else None


def _width(values: Floats) -> int:
    """The number of digits, if all have the same."""
    shortest, longest = (len(f"{end:.0f}") for end in (values.min(), values.max()))
    return longest if shortest == longest else 0


def _distinct_share(values: Floats, stride: float) -> float:
    """A repeat is `stride` times rarer in a sample than among all the rows."""
    distinct = len(np.unique(values))
    return distinct / (distinct + stride * (len(values) - distinct))
