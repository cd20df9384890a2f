"""How the lines of a text file are cut into cells."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.column_types import MOST_JUDGED, Row, filled, has_cells
from suremeans.inputs.tables.header import HEAD_ROWS, Top, find_top
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.table import require_few_columns
from suremeans.util.text import quoted

SPACES = " "  # as a separator: any run of spaces and tabs
_SEPARATORS = "\t;,|\x01"  # in order of preference; the last is Hive's
_BARE = rf"[^\s{_SEPARATORS}]"  # what cannot touch a quoted cell
_QUOTED = re.compile(rf'(?<!{_BARE})"[^"]*(?:""[^"]*)*(?:"(?!{_BARE})|\Z)')


@dataclass(frozen=True)
class Dialect:
    separator: str
    spaced: bool  # a space follows the separators
    top: Top
    lines_above: int  # the first row of data
    width: int
    cells_per_character: float

    def is_padded(self, text: str) -> bool:
        return self.separator == SPACES or (self.spaced and '"' in text)


def reader(
    lines: Iterable[str], separator: str, *, padded: bool = False, strict: bool = False
) -> Any:
    if separator == SPACES:
        lines, padded = map(_with_spaces, lines), True
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _with_spaces(line: str) -> str:
    if "\t" in line:
        line = re.sub(r'("[^"]*")|\t', lambda found: found[1] or " ", line)
    return line.strip().replace('\\"', '""') + "\n"  # R puts a backslash before an inner quote


def find_dialect(head: Sequence[str], name: str, reading: Reading) -> Dialect:
    """From a file's first lines."""
    comments = next((i for i, line in enumerate(head) if line.strip()[:1] not in ("", "#")), 0)
    # What is in quotes says nothing of the separator. The last comment may be the header.
    masked = _QUOTED.sub('"text"', "".join(head[max(0, comments - 1) :]))
    start = list(itertools.islice(io.StringIO(masked, newline=""), HEAD_ROWS))
    declared = re.match(r'"?sep=([^"\r\n])', "".join(head[:1]))  # as Excel allows
    separator = reading.separator or (declared[1] if declared else _separator(start))
    text = "".join(start)
    spaced = text.count(separator + " ") > 0.9 * text.count(separator)

    lines = reader(head, separator, padded=spaced and any('"' in line for line in head))
    rows, lines_before = [], [0]
    for row in itertools.islice(lines, max(comments + HEAD_ROWS, reading.header_row or 0)):
        require_few_columns(len(row), name)
        rows.append(row)
        lines_before.append(lines.line_num)
    width = _usual_width(rows[comments:])[0]
    rows[:comments] = [_comment(row, separator, width) for row in rows[:comments]]
    if not reading.separator:
        _refuse_wrapped(rows[comments:], name)
    may_be_decimal = separator == "," and not text.startswith('"')
    top = _top_with_row_names(rows, name, reading.header_row, may_be_decimal)
    top = top or find_top(rows, name, reading.header_row)
    width = len(top.header) if top.header else _width(rows[top.first :])
    density = width * len(head) / sum(map(len, head))
    return Dialect(separator, spaced, top, lines_before[top.first], width, density)


def _comment(row: list[str], separator: str, width: int) -> list[str]:
    """Stays in one cell, unless it has as many as the table and so may be the header."""
    if separator == SPACES:
        names = row[1:] if row[:1] == ["#"] else row
        return names if len(names) == width else [" ".join(row)]
    text = separator.join(row)
    is_prose = text.startswith(("# ", "##")) and abs(len(row) - width) > 1  # a separator may trail
    return [text] if is_prose else row


def _usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _width(rows: Sequence[Row]) -> int:
    """Without a header. A row that is long only by its empty cells may have a doubled separator."""
    usual = _usual_width(rows)[0]
    longer = [row for row in rows if len(row) > usual and len(filled(row)) > usual]
    return max([usual, *(len(row) for row in longer if any(map(cells.is_number, row)))])


def _split(lines: Iterable[str], separator: str) -> list[Row]:
    return [row for row in reader(lines, separator) if has_cells(row)]


def _separator(lines: Sequence[str]) -> str:
    """The separator that splits the most rows alike, the header among them."""
    splits = {separator: _split(lines, separator) for separator in _SEPARATORS}

    def agreement(separator: str) -> int:
        rows = splits[separator]
        is_rare = sum(len(row) > 1 for row in rows) <= len(rows) / 3
        if is_rare or (separator == "," and _is_one_column(rows)):
            return 0
        return _usual_width(rows)[1]

    best, by_spaces = max(splits, key=agreement), _split(lines, SPACES)
    if not agreement(best):
        if _is_aligned(by_spaces, lines):
            return SPACES
        return ";" if any("," in line and '"' not in line for line in lines) else ","
    # Spaces win where they do as well and find numbers inside cells, or mend doubled tabs.
    gain = _usual_width(by_spaces)[1] - agreement(best)
    packed = sum(any(map(_is_packed, row[:MOST_JUDGED])) for row in splits[best])
    is_packed = packed > len(splits[best]) / 2
    is_uneven = best == "\t" and any(re.search(r"\t\t|\d +[-.\d]", line.strip()) for line in lines)
    return SPACES if (is_packed and gain >= 0) or (is_uneven and gain > 0) else best


def _is_one_column(rows: Sequence[Row]) -> bool:
    """A lone name above numbers with decimal commas."""
    return len(rows[0]) == 1 and not any(cells.is_word(",".join(row)) for row in rows[1:])


def _is_packed(cell: str) -> bool:
    """Whether it has numbers side by side."""
    parts = cell.split()[:20]
    pairs = itertools.pairwise(map(cells.is_number, parts))
    return len(parts) > 1 and any(map(all, pairs)) and not cells.is_number(cell)


def _is_aligned(rows: Sequence[Row], lines: Sequence[str]) -> bool:
    """Whether spaces part columns, and not the words of a single column."""
    width, count = _usual_width(rows)
    if count <= len(rows) / 2:
        return False
    last = next(row for row in reversed(rows) if len(row) == width)
    numbers, is_even = sum(map(cells.is_number, last)), count == len(rows)
    if any(re.match(r'"[^"]*" +\S', line) for line in lines):
        return True
    if len(rows[0]) == 1:  # a title, or a name above cells such as "5 kg" or "1 200"
        return numbers > 1 and width > 2
    return numbers > 0 or (is_even and width > 2 and count > 2)


def _top_with_row_names(
    rows: Sequence[Row], name: str, header_row: int | None, may_be_decimal: bool
) -> Top | None:
    """R writes no name above the names of the rows, so its header is one cell short."""
    width = _usual_width(rows)[0]
    uneven = [i for i, row in enumerate(rows) if has_cells(row) and len(row) != width]
    at = max(uneven, default=None)
    if at is None or len(rows[at]) != width - 1 or (at and width == 2):
        return None
    data = list(filter(has_cells, rows[at + 1 :]))
    names = [row[0].strip() for row in data]
    are_serial = all(map(str.isdigit, names)) and len(set(names)) == len(names)
    are_words = not any(map(cells.is_number, names))
    if not ((are_serial or are_words) and any(row[-1].strip() for row in data)):
        return None
    if may_be_decimal and all((row[-2] + row[-1]).isdigit() for row in data):
        return None  # the extra comma may be a decimal mark
    top = find_top([*rows[:at], ["", *rows[at]], *rows[at + 1 :]], name, header_row)
    return replace(top, has_row_names=True) if top.named == range(at, at + 1) else None


def _refuse_wrapped(rows: Sequence[Row], name: str) -> None:
    """A spreadsheet that expects another separator saves each line of a CSV file in one cell."""
    rows = list(filter(has_cells, rows))
    lone = [row[0] for row in rows if not has_cells(row[1:]) and cells.is_word(row[0])]
    for separator in _SEPARATORS if len(lone) > 1 else "":
        inner = list(_cells_within(lone, separator))
        is_all = _usual_width(inner)[1] > len(rows) / 2 and separator in rows[0][0]
        width, count = _usual_width(row for row in inner if any(map(cells.is_number, row)))
        if is_all or (count > 2 and 2 < width == _usual_width(rows)[0]):
            which = "each line" if is_all else f"a line such as {quoted(separator.join(inner[0]))}"
            raise ValueError(
                f"{name}: {which} is one quoted cell, with its {separator!r} inside the quotes. "
                "Export the file again, or split that column in a spreadsheet (Text to Columns). "
                "If it is a single column, give --separator."
            )


def _cells_within(texts: Iterable[str], separator: str) -> Iterator[Row]:
    for text in texts:
        if not (text.startswith("[") or "\n" in text or "\r" in text):  # a vector, or prose
            yield next(reader([text], separator))
