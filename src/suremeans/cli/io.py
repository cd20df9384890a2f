"""The input and output of the commands that label rows."""

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from suremeans.api.model import Model, Prediction
from suremeans.api.segmentation import Segmentation
from suremeans.cli.resources import room_for_data
from suremeans.inputs.data import read_files
from suremeans.inputs.paths import InputFile, expand
from suremeans.inputs.sources import Sources
from suremeans.inputs.tables import writing
from suremeans.inputs.tables.features import Number
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.runs import TableRuns
from suremeans.util.files import STANDARD_STREAM, check_outputs, replacing
from suremeans.util.text import printable

LIMITING = "memory", "checkpoint", "scheduler"  # the options with which files are read in runs


def input_names(
    options: argparse.Namespace, model: str | None, outputs: Sequence[str | None] = ()
) -> list[str]:
    """The files, once it is known that the outputs can be written and will replace no input."""
    names = expand(options.files)
    if STANDARD_STREAM in outputs or (options.json and options.out == STANDARD_STREAM):
        raise ValueError("Standard output can take one thing: the summary, --json or --out.")
    check_outputs([options.out, *outputs], [*names, model])
    if options.out:
        writing.check_suffix(options.out)
    return names


@contextlib.contextmanager
def read(
    options: argparse.Namespace,
    names: Sequence[str],
    missing: Sequence[str],
    needs_all: bool = False,
) -> Iterator[TableRuns | Sources]:
    """The data, within a memory limit if an option calls for one or the files are large."""
    given: Any = vars(options) | {"decimal": {"point": ".", "comma": ","}.get(options.decimal)}
    reading = Reading(**{name: given[name] for name in vars(Reading())})
    is_limited = any(given.get(option) is not None for option in LIMITING)
    files = [InputFile(name, may_hold=not is_limited) for name in names]
    is_table, on_dask = files[0].kind != "npy", given.get("scheduler") is not None
    with room_for_data(options.memory, is_table=is_table, on_dask=on_dask) as room:
        data = read_files(
            files, missing, reading, room if is_limited else None, needs_all=needs_all
        )
        if options.out:
            writing.check_size(options.out, data)
        yield data


def write(
    out: str | None,
    data: Any,
    model: Model,
    result: Prediction | Segmentation,
    others: Mapping[str, Callable[[BinaryIO], object]],
) -> None:
    """No file is put in place, and no row is printed, until all are complete."""
    numeric = [feature.name for feature in model.features if isinstance(feature, Number)]
    with contextlib.ExitStack() as stack:
        for path, write_other in others.items():
            stream = stack.enter_context(replacing(path))
            write_other(stream)
            stream.flush()
        if out:
            is_piped = out == STANDARD_STREAM
            target: Any = tempfile.TemporaryFile() if is_piped else replacing(out)  # noqa: SIM115
            stream = stack.enter_context(target)
            writing.write_rows(stream, out, data, result.labels, result.distances, numeric)
            if is_piped:
                stream.seek(0)
                _print_rows(stream)


def _print_rows(rows: BinaryIO) -> None:
    if sys.stdout.isatty():
        for line in rows:
            print(*map(printable, line.decode().expandtabs().splitlines()), sep="\n")
    else:
        shutil.copyfileobj(rows, sys.stdout.buffer)


def show(
    options: argparse.Namespace,
    summary: str,
    record: Callable[[], dict[str, Any]],
    warnings: Iterable[str],
    written: Iterable[str | None],
) -> None:
    """`record` is called only for --json."""
    stream = sys.stderr if options.out == STANDARD_STREAM else sys.stdout
    if options.json:
        json.dump(record(), sys.stdout)
        print()
    else:
        print(summary, file=stream)
        if names := [name for name in written if name and name != STANDARD_STREAM]:
            print(f"\nWrote {printable(', '.join(names))}", file=stream)
    stream.flush()
    for warning in warnings:
        print(f"suremeans: warning: {printable(warning)}", file=sys.stderr)
