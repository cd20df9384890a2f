"""Options that several commands share."""

import argparse
import contextlib
import re
import sys
from typing import Any

from suremeans.util.text import DEVICE_NAMES


def add_command(commands: Any, name: str, summary: str, examples: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary.capitalize()}.",
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_threads(parser)
    return parser


def whole_number(text: str, least: int = 0, most: int = 2**32 - 1) -> int:
    if not (text.strip().isdecimal() and least <= int(text) <= most):
        raise argparse.ArgumentTypeError(
            f"expected a whole number from {least} to {most:,}, not {text!r}"
        )
    return int(text)


def _effort(text: str) -> int | str:
    return text if text in ("auto", "textbook") else whole_number(text, 1, 9)


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("expected a positive number of seconds")
    return float(text)


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text.encode()) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError("expected one character, tab or space")
    return text


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads",
        type=lambda text: whole_number(text, 1),
        metavar="N",
        help="the most threads to use (default: all that the process may)",
    )


def _device(text: str) -> str:
    if not re.fullmatch(DEVICE_NAMES, text):
        raise argparse.ArgumentTypeError(f"expected cpu, cuda or cuda:N, not {text!r}")
    return text


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=_device,
        metavar="NAME",
        help="cpu (the default), or a GPU: cuda or cuda:N",
    )


def add_search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("search").add_argument
    add("--seed", type=whole_number, default=0, metavar="N", help="default: 0")
    add(
        "--effort",
        type=_effort,
        default="auto",
        metavar="LEVEL",
        help="1 (quick) to 9 (deep), textbook, or auto (the default)",
    )
    add("--time-limit", type=seconds, metavar="SECONDS", help="stop searching after this long")


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="CSV, TSV, Excel, Parquet, .npy or .npz; a pattern; or - for standard input",
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="write the rows with their cluster and distance (.csv, .tsv, .xlsx, .parquet, "
        "or - for standard output), or the labels alone (.npy)",
    )
    parser.add_argument(
        "--verbatim",
        action="store_true",
        help="write every cell to CSV as it is, even text that a spreadsheet would run",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--memory",
        metavar="SIZE",
        help="the most that the process may use, such as 1G; files are then read in parts",
    )
    add = parser.add_argument_group("reading (worked out from the file unless given)").add_argument
    add("--encoding", metavar="NAME", help="such as utf-8, cp1252 or utf-16")
    add("--separator", type=_separator, metavar="CHAR", help="such as ';' or tab")
    add("--decimal", choices=["point", "comma"], help="the decimal mark")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--header-row", type=whole_number, metavar="N", help="the row of column names; 0 for none")
    add(
        "--skip-footer",
        type=whole_number,
        metavar="N",
        help="leave out N rows at the end of each file, such as totals",
    )
    add(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="one more spelling of a missing value; may be repeated",
    )


def progress() -> contextlib.AbstractContextManager[Any]:
    """A listener that draws a bar, or None unless a person is watching."""
    from suremeans.api.display import progress_bar

    return progress_bar() if sys.stderr.isatty() else contextlib.nullcontext()
