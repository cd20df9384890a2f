"""Turns a column of any Arrow type into one that polars can hold, compare and print."""

import json
import re
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from suremeans.inputs.array_files import usual_time_type
from suremeans.inputs.tables.table import distinct_names

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FARTHEST_DAY = 70_000_000  # from 1970. Polars fails a little beyond
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # 0001-01-01 and 9999-12-31
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_NUMPY_UNITS = {"H": "h", "T": "m", "min": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType


def plain(array: Any, field: Any) -> Any:
    """The same values, in a type that is as near to theirs as polars allows."""
    name, parameters = _extension(field)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if name == "pandas.period":
        array = _period_starts(array, json.loads(parameters)["freq"])
    elif name == "arrow.uuid":
        return _uuid_text(array)
    elif name == "arrow.bool8":
        return array.cast(pa.bool_())
    kind = array.type
    if pa.types.is_nested(kind):
        return _plain_nested(array)
    if pa.types.is_temporal(kind):
        return _with_known_zone(_within_calendar(array))
    if pa.types.is_decimal256(kind):
        fits = kind.precision <= 38
        return array.cast(pa.decimal128(kind.precision, kind.scale) if fits else pa.large_string())
    if not pa.types.is_decimal(kind):
        array.validate(full=True)  # polars trusts that text is UTF-8
    return array


def _extension(field: Any) -> tuple[str, bytes]:
    """Its name and parameters. One that no imported library knows stays in the metadata."""
    kind, metadata = field.type, field.metadata or {}
    if isinstance(kind, pa.BaseExtensionType):
        return kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
    name = metadata.get(b"ARROW:extension:name", b"")
    return name.decode(), metadata.get(b"ARROW:extension:metadata", b"")


def _plain_nested(array: Any) -> Any:
    kind, absent = array.type, array.is_null()
    if pa.types.is_struct(kind):
        members = list(map(_plain_member, array.flatten(), kind, strict=True))
        return pa.StructArray.from_arrays(members, distinct_names(kind.names), mask=absent)
    if pa.types.is_map(kind):
        array = array.cast(pa.large_list(pa.struct([kind.key_field, kind.item_field])))
    elif isinstance(kind, _LISTS) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    ):
        return array
    offsets = np.append(0, np.cumsum(array.value_lengths().fill_null(0), dtype=np.int64))
    values = _plain_member(array.flatten(), array.type.value_field)
    if pa.types.is_map(kind) and not pa.types.is_nested(
        kind.key_type
    ):  # a list is no key to Python
        return pa.MapArray.from_arrays(offsets, *values.flatten(), mask=absent)
    return pa.LargeListArray.from_arrays(offsets, values, mask=absent)


def _plain_member(array: Any, field: Any) -> Any:
    """A nested cell is printed by Python, which has fewer years than Arrow."""
    array = plain(array, field)
    is_dated = pa.types.is_date(array.type) or pa.types.is_timestamp(array.type)
    return pl.Series(array).cast(pl.String).to_arrow() if is_dated else array


def is_beyond_calendar(array: Any) -> bool:
    """Whether `plain` changes some dates or durations: databases store infinity as an extreme."""
    if not pa.types.is_temporal(array.type):
        return False
    ticks, day = _ticks(array)
    low, high = (end.as_py() or 0 for end in pc.min_max(ticks).values())
    return bool(max(-low, high) > _FARTHEST_DAY * day)


def _ticks(array: Any) -> tuple[Any, int]:
    """The stored integers, and how many make a day."""
    unit = getattr(array.type, "unit", None)
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return ticks, 86_400 * _TICKS_A_SECOND[unit] if unit else 1


def _within_calendar(array: Any) -> Any:
    if not is_beyond_calendar(array):
        return array
    ticks, day = _ticks(array)
    values, far = ticks.fill_null(0).to_numpy(), _FARTHEST_DAY * day
    ends = np.select([values < -far, values > far], [_FIRST_DAY * day, _LAST_DAY * day], values)
    return pa.array(ends, ticks.type, mask=np.asarray(array.is_null())).view(array.type)


def _with_known_zone(array: Any) -> Any:
    """Polars knows only named zones. An offset such as +05:30 is kept as text, others are UTC."""
    if zone := getattr(array.type, "tz", None):
        try:
            pl.Series(array[:0])
        except pl.exceptions.ComputeError:
            if re.fullmatch(r"[-+]\d\d:?\d\d", zone):
                return array.cast(pa.large_string())
            return array.cast(pa.timestamp(array.type.unit, "UTC"))
    return array


def _uuid_text(array: Any) -> Any:
    digits = pl.Series(array).bin.encode("hex")
    return digits.str.replace("^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-").to_arrow()


def _period_starts(array: Any, frequency: str) -> Any:
    """Pandas counts periods from 1970. A frequency such as Q-MAR or W-SUN says where they end."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    counts = array.fill_null(0).to_numpy()
    if unit in ("Y", "A", "Q"):
        months = counts * (3 if unit == "Q" else 12) + _MONTHS.index(end or "DEC") - 11
        starts = months.view("M8[M]")
    elif unit == "W":
        starts = (7 * counts + _DAYS.index(end or "SUN") - 10).view("M8[D]")
    elif unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), counts)
    else:
        starts = counts.view(f"M8[{_NUMPY_UNITS.get(unit, unit)}]")
    return pa.array(starts.astype(usual_time_type(starts.dtype)), mask=np.asarray(array.is_null()))
