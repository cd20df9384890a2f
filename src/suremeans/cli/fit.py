"""`suremeans fit`: from a file to explained clusters."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from suremeans.cli.options import add_command, add_files, add_search, progress, whole_number

if TYPE_CHECKING:
    from suremeans.api.fit_table import Job, Segmentation
    from suremeans.api.large import Resources

_BOUNDING = ("memory", "checkpoint", "scheduler")
EXAMPLES = """\
  suremeans fit penguins.csv -k 3
  suremeans fit customers.csv -k 2..10 --id customer_id --out fit_table.csv \\
      --model seg.model --report report.html
  suremeans fit 'sales/*.xlsx' --ignore notes,year --json
  suremeans fit march.csv --align-to seg.model --model march.model
  suremeans fit 'parts/*.npy' -k 4096 --metric cosine --memory 2G --out labels.npy
"""


def register(commands: Any) -> None:
    parser = add_command(
        commands, "fit", "cluster the rows of a file, and explain the clusters", EXAMPLES
    )
    parser.add_argument(
        "-k", type=_ks, help="the number of clusters, or a range to choose from (default: 2..10)"
    )
    add_files(parser)
    parser.add_argument("--model", metavar="FILE", help="save the model, for predict")
    parser.add_argument("--report", metavar="FILE", help="write a report as one HTML page")
    parser.add_argument(
        "--align-to",
        metavar="MODEL",
        help="keep the cluster numbers of an earlier model, and by default its k",
    )
    parser.add_argument(
        "--certify",
        action="store_true",
        help="spend up to 10 seconds proving how far the cost can be from the least possible",
    )
    add = parser.add_argument_group("columns (NAMES are separated by commas)").add_argument
    for option, effect in {
        "--columns": "use these, and no others",
        "--ignore": "leave these out",
        "--id": "leave these out, and name rows by them",
        "--categorical": "use these as categories, even if they hold numbers",
    }.items():
        add(option, action="append", default=[], metavar="NAMES", help=effect)
    add("--weight", metavar="NAME", help="the column that says how much each row counts")
    add(
        "--scale",
        choices=["standard", "robust", "minmax", "none"],
        help="default: standard for a table's numbers, none for arrays and lists",
    )
    add = parser.add_argument_group("clusters").add_argument
    add("--metric", choices=["euclidean", "cosine"], default="euclidean", help="default: euclidean")
    add("--size-min", type=whole_number, metavar="N", help="the fewest rows in a cluster")
    add(
        "--size-max",
        type=partial(whole_number, least=1),
        metavar="N",
        help="the most rows in a cluster",
    )
    add_search(parser)
    add = parser.add_argument_group("large files (see also --memory)").add_argument
    add("--checkpoint", metavar="FILE", help="keep progress here, and resume from it")
    add("--scheduler", metavar="ADDRESS", help="a Dask cluster whose workers see the same files")
    parser.set_defaults(run=run)


def _ks(text: str) -> int | range:
    first, *last = (
        whole_number(part, 1) for part in re.split(r"\.\.|(?<=\d)[-:]", text, maxsplit=1)
    )
    if last and last[0] < first:
        raise argparse.ArgumentTypeError("a range goes upwards, as in 2..10")
    return range(first, last[0] + 1) if last else first


def run(options: argparse.Namespace) -> int:
    from suremeans.api import large
    from suremeans.cli import io, resources
    from suremeans.cli.report import page, profile, terminal

    job = _job(options)
    outputs = [options.model, options.report, options.checkpoint]
    names = io.input_names(options, options.align_to, outputs)
    on_dask, allowance = options.scheduler is not None, None
    if _is_bounded(options, job, names):
        allowance = resources.Allowance(options.memory, on_dask=on_dask)
    with contextlib.ExitStack() as stack:
        stack.enter_context(resources.cluster(options.scheduler))
        checkpoint = stack.enter_context(
            resources.checkpoint(options.checkpoint, _essentials(options))
        )
        data = stack.enter_context(io.read(options, names, options.missing, allowance))
        room = large.Resources(allowance.room, checkpoint, on_dask) if allowance else None
        result, labelled = _fit(data, _with_names(job, options, data), room)
        report = profile.profile(result)
        files: dict[str, Callable[[BinaryIO], object]] = {}
        if options.model:
            files[options.model] = result.model.write
        if options.report:
            html = page.page(report, _title(options.files)).encode()
            files[options.report] = lambda stream: stream.write(html)
        io.write(options.out, data, result.model, labelled, files)
    summary = terminal.summary(report)
    io.show(
        options, summary, lambda: profile.as_json(report), result.warnings, [options.out, *files]
    )
    return 0


def _fit(data: Any, job: Job, resources: Resources | None) -> tuple[Segmentation, Any]:
    """The result, and whatever has the labels and distances of all rows."""
    from suremeans.api import fit_table, large

    with progress() as listener:
        job = replace(job, listener=listener)
        if resources:
            return large.fit(data, job, resources)
        result = fit_table.fit_whole(data, job)
        return result, result


def _with_names(job: Job, options: argparse.Namespace, data: Any) -> Job:
    kinds = "columns", "ignore", "categorical", "id"
    named: dict[str, Any] = {kind: _names(getattr(options, kind), data) for kind in kinds}
    return replace(job, choices=replace(job.choices, **named))


def _job(options: argparse.Namespace) -> Job:
    from suremeans.api.fit_table import Job
    from suremeans.api.model import load
    from suremeans.inputs.tables.columns import ColumnOptions

    return Job(
        options.k,
        ColumnOptions(missing=options.missing, weight=options.weight, scale=options.scale),
        options.metric,
        options.size_min,
        options.size_max,
        load(options.align_to) if options.align_to else None,
        options.seed,
        options.effort,
        options.time_limit,
        options.certify,
    )


def _is_bounded(options: argparse.Namespace, job: Job, names: list[str]) -> bool:
    from suremeans.cli.resources import is_large

    given = [option for option in _BOUNDING if getattr(options, option) is not None]
    for option in given:
        if job.certify or (job.limits_sizes and option != "memory"):
            what = "--certify" if job.certify else "A size limit"
            raise ValueError(f"{what} needs all the rows at once, so it cannot go with --{option}.")
    return bool(given) or (not (job.certify or job.limits_sizes) and is_large(names))


def _essentials(options: argparse.Namespace) -> dict[str, Any]:
    """What a resumed fit must repeat, besides k and the encoded rows."""
    from suremeans.backends.memory import as_bytes

    names = "metric", "seed", "effort", "time_limit"
    return {
        **{name.replace("_", " "): str(getattr(options, name)) for name in names},
        "memory limit": options.memory and as_bytes(options.memory),
        "use of a scheduler": options.scheduler is not None,
    }


def _title(files: list[str]) -> str:
    names = [Path(name).name if name != "-" else "standard input" for name in files]
    return names[0] + (f" and {len(names) - 1} more" if names[1:] else "")


def _names(values: list[str], data: Any) -> list[str]:
    """Values are split at commas, unless a column's own name has one."""
    match = getattr(data, "match", lambda _: None)
    return [
        name for value in values for name in ([value] if match(value) else value.split(",")) if name
    ]
