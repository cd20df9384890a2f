"""Numbers and users' text, as they appear in messages."""

import unicodedata
from collections.abc import Sequence

DEVICE_NAMES = r"(cpu|cuda)(:(0|[1-9][0-9]*))?"  # a pattern
_DIRECTION_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal only shows them."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in _DIRECTION_CONTROLS else c
        for c in text
    )


def shortened(text: str, most: int = 40) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def quoted(text: object) -> str:
    return f'"{printable(shortened(str(text), 60))}"'


def listed(texts: Sequence[str], most: int = 8) -> str:
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float, spread: float = 0.0) -> str:
    """Four digits, or more where the value is large beside the spread of its column."""
    digits = 4
    while digits < 15 and 0 < float(spread) * 10 ** (digits - 3) < abs(value):
        digits += 1
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def aligned(rows: Sequence[Sequence[str]], left: int | None = None) -> list[str]:
    """The lines of a table whose first `left` columns, or all, are text, and the others numbers."""
    from tabulate import tabulate  # slow to import, and only the commands print tables

    sides = ["left" if left is None or j < left else "right" for j in range(len(rows[0]))]
    cells = [list(map(printable, row)) for row in rows]
    return str(tabulate(cells, tablefmt="plain", colalign=sides, disable_numparse=True)).split("\n")
