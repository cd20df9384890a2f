"""The input and output of the commands that label rows."""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from suremeans.api.fit_table import Segmentation
from suremeans.api.model import Model, Prediction
from suremeans.backends.cpu.rows import NotFiniteError
from suremeans.cli import resources
from suremeans.inputs.labelling import Labelled
from suremeans.inputs.tables import formats, writing
from suremeans.inputs.tables.features import Number
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.table import Table
from suremeans.util.files import STANDARD_STREAM, check_outputs, expand, replacing
from suremeans.util.text import printable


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
    allowance: resources.Allowance | None,
) -> Iterator[Any]:
    """The data: whole, unless there is an allowance to keep to."""
    reading = Reading(
        options.encoding,
        options.separator,
        {"point": ".", "comma": ","}.get(options.decimal),
        options.sheet,
        options.header_row,
        options.skip_footer,
    )
    opened = (
        resources.opened(names, reading, missing, allowance)
        if allowance
        else _whole(names, reading)
    )
    with opened as data:
        if options.out:
            writing.check_size(options.out, data)
        yield data


@contextlib.contextmanager
def _whole(names: Sequence[str], reading: Reading) -> Iterator[Any]:
    shown = list(map(formats.shown_name, names))
    parts = [formats.read_file(*pair, reading) for pair in zip(names, shown, strict=True)]
    data = formats.joined(shown, parts)
    lengths = [part.shape[0] for part in parts if not isinstance(part, Table)]
    del parts
    try:
        yield data
    except NotFiniteError as error:
        row, column, value, _ = error.args
        for name, length in zip(shown, lengths, strict=False):
            if row < length:
                raise NotFiniteError(row, column, value, name) from None
            row -= length
        raise


def write(
    out: str | None,
    data: Any,
    model: Model,
    result: Prediction | Segmentation | Labelled,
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


def _print_json(record: dict[str, Any]) -> None:
    """An item at a time, since the text of many centres is large."""
    for number, (key, value) in enumerate(record.items()):
        print(", " if number else "{", json.dumps(key), ": ", sep="", end="")
        if isinstance(value, list) and value:
            sys.stdout.writelines((", " if j else "[") + json.dumps(x) for j, x in enumerate(value))
            print(end="]")
        else:
            print(end=json.dumps(value))
    print("}")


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
        _print_json(record())
    else:
        print(summary, file=stream)
        if names := [name for name in written if name and name != STANDARD_STREAM]:
            print(f"\nWrote {printable(', '.join(names))}", file=stream)
    stream.flush()
    for warning in warnings:
        print(f"suremeans: warning: {printable(warning)}", file=sys.stderr)
