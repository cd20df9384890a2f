"""Parses the command line and reports errors.

Each command's module has `register(commands)`, which adds a parser whose `run` default takes the
parsed arguments and returns the exit status. Heavy imports wait inside `run`, so help is instant.
"""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from suremeans import __version__
from suremeans.cli import audit, fit, lab, predict, process, quantize
from suremeans.util.extras import needing_extras
from suremeans.util.text import printable

EXAMPLES = """\
examples:
  suremeans fit customers.csv -k 2..10 --out segments.csv --model seg.model --report report.html
  suremeans predict seg.model february.csv --out february_segments.csv
  suremeans quantize photo.jpg -k 16 --out photo.png

Each command has its own --help.
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}\nSee {self.prog} --help.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="suremeans",
        description="K-means you can be sure of.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (fit, predict, quantize, audit, lab):
        module.register(commands)
    with process.standard_streams(), process.tidying_when_killed():
        return _run(parser.parse_args(arguments))


def _run(options: argparse.Namespace) -> int:
    try:
        with needing_extras(), process.at_most(getattr(options, "threads", None)):
            status = int(options.run(options))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return process.CLOSED_PIPE
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror}." if error.strerror else str(error))
    except (ModuleNotFoundError, ValueError) as error:
        return _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if "GPU" in str(error):  # it is missing, or short of memory
            return _fail(str(error))
        if isinstance(error, RuntimeError):
            raise
        return _fail("There is not enough memory for this input.")
    except KeyboardInterrupt:
        return 130


def _fail(message: str) -> int:
    with contextlib.suppress(OSError):  # the status must then speak for itself
        print("suremeans:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 1
