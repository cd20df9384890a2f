"""The input and output of the commands that label rows."""

import argparse
import contextlib
import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

from suremeans.api.model import Model, Prediction
from suremeans.api.segmentation import Segmentation
from suremeans.cli.process import CLOSED_PIPE
from suremeans.cli.resources import room_for_data
from suremeans.inputs.data import read_files
from suremeans.inputs.paths import InputFile, expand
from suremeans.inputs.sources import Sources
from suremeans.inputs.tables import writing
from suremeans.inputs.tables.features import Category, Number
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.runs import TableRuns
from suremeans.util.files import (
    STANDARD_STREAM,
    check_outputs,
    descriptor,
    is_stream,
    naming,
    replacing,
    spool,
    temporary_folder,
)
from suremeans.util.text import counted, printable

LIMITING = "memory", "checkpoint", "scheduler"  # the options with which files are read in runs


class Written(NamedTuple):
    names: list[str]
    escaped: int  # cells that a spreadsheet would have run
    status: int


def input_names(
    options: argparse.Namespace, model: str | None, outputs: Sequence[str | None] = ()
) -> list[str]:
    """The files, once it is known that the outputs can be written and will replace no input."""
    names = expand(options.files)
    n_printed = options.json + sum(map(_is_printed, [options.out, *outputs]))
    if STANDARD_STREAM in outputs or n_printed > 1:
        raise ValueError("Standard output can take one thing: the summary, --json or --out.")
    if n_printed and sys.__stdout__ is None:
        raise ValueError("Standard output is closed, so the result has nowhere to go.")
    check_outputs([options.out, *outputs], [*names, model])
    if options.out:
        writing.check_suffix(options.out)
    return names


def input_files(options: argparse.Namespace, names: Sequence[str]) -> list[InputFile]:
    return [InputFile(name, may_hold=not _is_limited(options)) for name in names]


def _is_limited(options: argparse.Namespace) -> bool:
    return any(getattr(options, option, None) is not None for option in LIMITING)


@contextlib.contextmanager
def read(
    options: argparse.Namespace,
    files: Sequence[InputFile],
    missing: Sequence[str],
    needs_all: bool = False,
) -> Iterator[TableRuns | Sources]:
    """The data, within a memory limit if an option calls for one or the files are large."""
    given: Any = vars(options) | {"decimal": {"point": ".", "comma": ","}.get(options.decimal)}
    reading = Reading(**{name: given[name] for name in vars(Reading())})
    is_limited = _is_limited(options)
    is_table, on_dask = files[0].kind != "npy", given.get("scheduler") is not None
    size = sum(file.size for file in files)
    with room_for_data(options.memory, size, is_table=is_table, on_dask=on_dask) as room:
        data = read_files(
            files, missing, reading, room if is_limited else None, needs_all=needs_all
        )
        if options.out:
            writing.check_size(options.out, data)
        yield data


def write(
    options: argparse.Namespace,
    inputs: Sequence[InputFile],
    data: Any,
    model: Model,
    result: Prediction | Segmentation,
    others: Mapping[str, Callable[[BinaryIO], object]],
) -> Written:
    """No file is put in place, and no row is printed, until all are complete."""
    out, escaped = options.out, 0
    names = [out, *others] if out else list(others)
    numeric = [
        str(f.name)
        for f in model.features
        if isinstance(f, Number) or (isinstance(f, Category) and f.is_flag)
    ]
    rows = writing.Rows(inputs, data, result.labels, result.distances, numeric)
    try:
        with contextlib.ExitStack() as stack:
            # They close in reverse: files first, so that a reader who leaves a pipe costs none.
            order = sorted(names, key=lambda name: (not _is_printed(name), not is_stream(name)))
            streams = {name: stack.enter_context(_output(name)) for name in order}
            for name in reversed(names):
                with naming(temporary_folder() if _is_printed(name) or is_stream(name) else name):
                    if name == out:
                        escaped = writing.write_rows(streams[out], out, rows, options.verbatim)
                    else:
                        others[name](streams[name])
                    streams[name].flush()
    except BrokenPipeError:
        return Written(names, escaped, CLOSED_PIPE)
    return Written(names, escaped, 0)


def _is_printed(name: str | None) -> bool:
    return name == STANDARD_STREAM or (name is not None and descriptor(name) == 1)


def _output(name: str) -> contextlib.AbstractContextManager[BinaryIO]:
    return _printing() if name == STANDARD_STREAM else replacing(name)


@contextlib.contextmanager
def _printing() -> Iterator[BinaryIO]:
    with spool() as rows:
        yield rows
        rows.seek(0)
        with naming("Standard output"):
            if sys.stdout.isatty():
                for line in rows:
                    print(*map(printable, line.decode().expandtabs().splitlines()), sep="\n")
            else:
                shutil.copyfileobj(rows, sys.stdout.buffer)
            sys.stdout.flush()


def show(
    options: argparse.Namespace,
    summary: str,
    record: Callable[[], dict[str, Any]],
    warnings: Iterable[str],
    written: Written,
) -> int:
    """Returns the exit status. `record` is called only for --json."""
    stream = sys.stderr if any(map(_is_printed, written.names)) else sys.stdout
    try:
        if options.json:
            json.dump(record() | {"escaped_formulas": written.escaped}, stream)
            print(file=stream, flush=True)
        else:
            print(summary, *_account(written), sep="\n", file=stream, flush=True)
    finally:  # a closed pipe must not hide these
        for warning in warnings:
            print(f"suremeans: warning: {printable(warning)}", file=sys.stderr)
    return written.status


def _account(written: Written) -> list[str]:
    lines = []
    if names := [name for name in written.names if name != STANDARD_STREAM]:
        lines.append(f"Wrote {printable(', '.join(names))}")
    if written.escaped:
        lines.append(
            f"{counted(written.escaped, 'cell')} that a spreadsheet would run as a formula got a "
            "leading ' to stay text. --verbatim writes every cell as it is."
        )
    return ["", *lines] if lines else []
