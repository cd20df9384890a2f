"""Writes an Excel sheet. A value that Excel's own types would change is written as text."""

import contextlib
import datetime as dt
import io
import os
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import polars as pl

from suremeans.inputs.tables import cells
from suremeans.util.files import discard, naming, temporary_folder, temporary_name
from suremeans.util.text import quoted
from suremeans.util.types import Floats

MOST_ROWS, MOST_COLUMNS = 1_048_576, 16_384
_MOST_CHARACTERS = 32_767  # in UTF-16, where an emoji takes two
_LEAST, _MOST, _MOST_WHOLE = 2.2251e-308, 9.99999999999999e307, 10**15 - 1
# Excel takes 1900 for a leap year, so spreadsheets disagree on the days before its March.
_FIRST, _LAST = dt.datetime(1900, 3, 1), dt.datetime(9999, 12, 31, 23, 59, 59, 999_000)
_PATTERNS = {dt.date: "yyyy-mm-dd", dt.datetime: "yyyy-mm-dd hh:mm:ss", dt.time: "hh:mm:ss"}
_PLAIN_NUMBER = r"^\s*-?(0|[1-9]\d{0,14})([.,]\d+)?([eE][-+]?\d+)?\s*$"


class _Packed(io.BytesIO):
    def close(self) -> None:
        """Stays open: after an error, xlsxwriter's ZipFile writes its end when it is collected."""


def write_sheet(stream: BinaryIO, rows: Iterable[Sequence[Any]]) -> None:
    """The first row is the header."""
    import xlsxwriter

    folder, packed = temporary_name(), _Packed()
    options = {"constant_memory": True, "use_zip64": True, "tmpdir": folder}
    with naming(temporary_folder()), contextlib.ExitStack() as stack:
        stack.callback(discard, folder)
        os.mkdir(folder, 0o700)
        book = xlsxwriter.Workbook(packed, options)
        sheet = book.add_worksheet()
        # An error leaves the sheet's files open, and closing the book would then pack it.
        stack.callback(sheet.row_data_fh.close)
        stack.callback(lambda: sheet.fh.close())  # packing opens another
        _fill(book, sheet, rows)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise OSError(*error.args[0].args) from None
    stream.write(packed.getbuffer())


def _fill(book: Any, sheet: Any, rows: Iterable[Sequence[Any]]) -> None:
    formats = {
        (kind, has_fraction): book.add_format({"num_format": pattern + ".000" * has_fraction})
        for kind, pattern in _PATTERNS.items()
        for has_fraction in (False, True)
    }
    sheet.freeze_panes(1, 0)
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            if isinstance(cell, str):  # `write` would make formulas and links of some
                sheet.write_string(i, j, cell)
            elif isinstance(cell, dt.date | dt.time):
                has_fraction = getattr(cell, "microsecond", 0) > 0
                sheet.write_datetime(i, j, cell, formats[type(cell), has_fraction])
            elif cell is not None:
                sheet.write(i, j, cell)


def sheet_cells(column: pl.Series, name: str, numbers: Floats | None = None) -> list[Any]:
    """Text that was read as these `numbers` becomes them, if Excel will show the same digits."""
    dtype = column.dtype
    if dtype == pl.Boolean:
        return column.to_list()
    if dtype.is_integer():
        values, fits = column, column.cast(pl.Float64).abs() <= _MOST_WHOLE
    elif dtype.is_float():
        # Widened directly, a float32 0.1 would show as 0.100000001.
        values = column if dtype == pl.Float64 else column.cast(pl.String).cast(pl.Float64)
        fits = _is_in_range(values)
    elif dtype in (pl.Date, pl.Time, pl.Datetime) and not getattr(dtype, "time_zone", None):
        values, fits = column, _is_on_calendar(column)
    else:
        column = _short_text(column, name)
        if numbers is None:
            return column.to_list()
        values = pl.Series(numbers)
        fits = column.str.contains(_PLAIN_NUMBER) & _is_in_range(values)
    fits = fits.fill_null(False)
    typed, texts = iter(values.filter(fits)), iter(cells.as_text(column.filter(~fits)))
    return [next(typed if is_typed else texts) for is_typed in fits]


def _is_in_range(values: pl.Series) -> pl.Series:
    return values.abs().is_between(_LEAST, _MOST) | (values == 0)


def _is_on_calendar(column: pl.Series) -> pl.Series:
    """Whether Excel has the day, and a float can count it as finely as the value does."""
    if column.dtype == pl.Date:
        return column.is_between(_FIRST.date(), _LAST.date())
    is_coarse = column.dt.nanosecond() % 1000 == 0
    if column.dtype == pl.Time:
        return is_coarse
    return is_coarse & column.dt.cast_time_unit("ms").is_between(_FIRST, _LAST, "left")


def _short_text(column: pl.Series, name: str) -> pl.Series:
    text = cells.as_text(column)
    long = text.filter(text.str.len_bytes() > _MOST_CHARACTERS)
    if any(len(cell.encode("utf-16-le")) > 2 * _MOST_CHARACTERS for cell in long):
        raise ValueError(
            f"Column {quoted(name)} has a cell too long for Excel "
            f"({_MOST_CHARACTERS:,} characters, of which an emoji takes two). Write CSV or Parquet."
        )
    return text
