"""Workbooks. A column whose cells share a type keeps it; any other becomes text."""

import datetime
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, Any
from xml.etree import ElementTree

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables.header import HEAD_ROWS, find_top
from suremeans.inputs.tables.layout import Block, Grid, Reading
from suremeans.inputs.tables.table import NoRowsError, Style, Table
from suremeans.util.text import listed, quoted

MOST_CELLS = 100_000_000
MOST_UNPACKED_BYTES = 4 << 30


def read_excel(file: InputFile, reading: Reading) -> Table:
    name = file.name
    try:
        with file.open() as stream:
            if stream.read(2) == b"PK":
                _require_modest(zipfile.ZipFile(stream), name)
            stream.seek(0)
            book = CalamineWorkbook.from_filelike(stream)
        sheet = _choose_sheet(book, name, reading.sheet)
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
        raise ValueError(f"{name} is damaged, locked or not a workbook ({error}).") from None
    grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    margin = sheet.start[1] if sheet.start else 0
    head = grid[: max(HEAD_ROWS, reading.header_row or 0)]
    top = find_top(
        [[_text(cell) for cell in row[margin:]] for row in head], name, reading.header_row
    )
    names = list(map(str, range(sheet.width)))
    body = _frame(grid[top.first :], margin, names)
    [table] = Grid(name, top, Style(), reading).runs([Block(body)].copy)
    if len(table.cells) < len(body):  # the rows that were skipped have no say in the types
        rows = [grid[number - 1] for number in table.parts[0].rows]
        table = replace(table, cells=_frame(rows, margin, table.cells.columns))
    if reading.sheet or len(book.sheet_names) == 1:
        return table
    others = listed([title for title in book.sheet_names if title != sheet.name])
    note = f"{name}: read the sheet {quoted(sheet.name)}, not {others} (--sheet overrides)."
    return replace(table, notes=(note, *table.notes))


def _require_modest(archive: zipfile.ZipFile, name: str) -> None:
    """A sheet is read as a full rectangle, so one cell in a far corner could exhaust memory."""
    if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
        raise ValueError(f"{name} unpacks to over {MOST_UNPACKED_BYTES >> 30} GiB. Save it as CSV.")
    for member in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            with archive.open(member) as sheet:
                stated = re.search(rb'dimension ref="\w+:(\w+)"', sheet.read(4096))
                if not stated or math.prod(_position(stated[1].decode())) <= MOST_CELLS:
                    continue
                sheet.seek(0)  # the stated corner counts cells that have only a format
                height = width = 0
                for cell in _filled_cells(sheet):
                    height, width = map(max, (height, width), _position(cell), strict=True)
                    if height * width > MOST_CELLS:
                        raise ValueError(
                            f"{name} has a sheet that reaches cell {cell}; the limit is "
                            f"{MOST_CELLS:,} cells. Delete stray cells, or save it as CSV."
                        )


def _filled_cells(sheet: IO[bytes]) -> Iterator[str]:
    for _, element in ElementTree.iterparse(sheet):
        if element.tag.endswith("}row"):
            yield from (cell.get("r", "") for cell in element if len(cell))
            element.clear()


def _position(cell: str) -> tuple[int, int]:
    """The row and the column of a cell such as AB12, counted from 1."""
    letters = cell.rstrip("0123456789")
    column = sum(26**i * (ord(letter) - 64) for i, letter in enumerate(letters[::-1]))
    return int(cell[len(letters) :] or 0), column


def _choose_sheet(book: CalamineWorkbook, name: str, wanted: str | None) -> CalamineSheet:
    """The named sheet, or the first visible one that is not a mere cover beside the others."""
    if wanted is not None:
        if wanted not in book.sheet_names:
            raise ValueError(
                f"{name} has no sheet {quoted(wanted)}, only {listed(book.sheet_names)}."
            )
        return book.get_sheet_by_name(wanted, load_merged_cells=False)
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in visible]
    enough = min(200, max((sheet.height * sheet.width for sheet in sheets), default=0) / 2)
    for sheet in sheets:
        if sheet.height * sheet.width >= enough:
            return sheet
    raise NoRowsError(f"{name} is empty.")


def _frame(rows: Sequence[Sequence[Any]], margin: int, names: Sequence[str]) -> pl.DataFrame:
    columns = list(zip(*rows, strict=True))[margin:]
    return pl.DataFrame(dict(zip(names, map(_column, columns), strict=False)))


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18:
        return str(int(cell))
    return "" if cell is None else cell.value if isinstance(cell, CellError) else str(cell)


def _column(column: Sequence[Any]) -> pl.Series:
    types = set(map(type, column)) - {type(None)}
    if types and types <= {int, float}:
        numbers = pl.Series(column, dtype=pl.Float64, strict=False)
        whole = ((numbers == numbers.round()) & (numbers.abs() < 1e18)).all()
        return numbers.cast(pl.Int64) if whole else numbers
    if types == {datetime.date, datetime.datetime}:  # midnight comes as a date
        return pl.Series(column, dtype=pl.Datetime, strict=False)
    if len(types) == 1 and CellError not in types:
        return pl.Series(column)
    return pl.Series([_text(cell) or None for cell in column], dtype=pl.String)
