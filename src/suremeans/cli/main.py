"""Parses the command line and reports errors.

Each command's module has `register(commands)`, which adds a parser whose `run` default takes the
parsed arguments and returns the exit status. Heavy imports wait inside `run`, so help is instant.
"""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from suremeans import __version__
from suremeans.cli import audit, fit, lab, predict, quantize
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
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks a letter
    try:
        with needing_extras(), _at_most(getattr(options, "threads", None)):
            status = int(options.run(options))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as after `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (ModuleNotFoundError, ValueError) as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("There is not enough memory for this input.")
    except KeyboardInterrupt:
        return 130


@contextlib.contextmanager
def _at_most(threads: int | None) -> Iterator[None]:
    """Our own pool, BLAS, Arrow and polars all obey these variables, if they are set in time."""
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS") if threads else ()
    before = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.update(dict.fromkeys(names, str(min(threads or 0, os.cpu_count() or 1))))
    try:
        yield
    finally:
        for name in names:
            del os.environ[name]
        os.environ.update(before)


def _fail(message: str) -> int:
    print("suremeans:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 1
