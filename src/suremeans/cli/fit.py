"""`suremeans fit`: from a file to explained clusters."""

import argparse
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from suremeans.cli.options import (
    add_command,
    add_device,
    add_files,
    add_search,
    progress,
    whole_number,
)

EXAMPLES = """\
  suremeans fit penguins.csv -k 3
  suremeans fit customers.csv -k 2..10 --id customer_id --out segments.csv \\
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
    add_device(parser)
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
    add(
        "--not-missing",
        action="append",
        default=[],
        metavar="NUMBER",
        help="a true value that looks like a code for a missing one, such as -999; may be repeated",
    )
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
    from suremeans.algorithms.settings import Settings
    from suremeans.api.model import load
    from suremeans.api.segmentation import Job, segment
    from suremeans.cli import io, resources
    from suremeans.cli.report import page, profile, terminal
    from suremeans.inputs.entry import Resources
    from suremeans.inputs.tables.learning import ColumnOptions

    sizes = {"size_min": options.size_min, "size_max": options.size_max}
    settings = Settings(1, effort=options.effort, time_limit=options.time_limit, **sizes)
    columns = ColumnOptions(
        missing=options.missing,
        not_missing=options.not_missing,
        weight=options.weight,
        scale=options.scale,
    )
    old = load(options.align_to) if options.align_to else None
    job = Job(options.k, columns, settings, options.metric, old, options.seed, options.certify)
    outputs = [options.model, options.report, options.checkpoint]
    names = io.input_names(options, options.align_to, outputs)
    for option in (option for option in io.LIMITING if getattr(options, option) is not None):
        if job.certify or (job.needs_all_rows and option != "memory"):
            what = "--certify" if job.certify else "A size limit"
            raise ValueError(f"{what} needs all the rows at once, so it cannot go with --{option}.")
    allowed = Resources(on_dask=options.scheduler is not None, device=options.device)
    job.require_suited(allowed)

    inputs = io.input_files(options, names)
    with (
        resources.cluster(options.scheduler),
        resources.checkpoint(options.checkpoint, _essentials(options)) as checkpoint,
        io.read(options, inputs, options.missing, job.needs_all_rows) as data,
    ):
        kinds = "columns", "ignore", "categorical", "id"
        named: dict[str, Any] = {kind: _names(getattr(options, kind), data) for kind in kinds}
        job = replace(job, columns=replace(columns, **named))
        with progress() as listener:
            limit = data.memory_limit if options.memory else None
            allowed = replace(allowed, memory_limit=limit, checkpoint=checkpoint)
            result = segment(data, job, allowed, listener)
        report = profile.profile(result, named["id"])
        files: dict[str, Callable[[BinaryIO], object]] = {}
        if options.model:
            files[options.model] = result.model.write
        if options.report:
            html = page.page(report, _title(options.files)).encode()
            files[options.report] = lambda stream: stream.write(html)
        written = io.write(options, inputs, data, result.model, result, files)
    summary = terminal.summary(report)
    return io.show(options, summary, lambda: profile.as_json(report), result.warnings, written)


def _essentials(options: argparse.Namespace) -> dict[str, Any]:
    """What a resumed fit must repeat, besides k and the encoded rows."""
    from suremeans.backends.memory import as_bytes

    names = "metric", "seed", "effort", "time_limit"
    return {
        **{name.replace("_", " "): str(getattr(options, name)) for name in names},
        "memory limit": options.memory and as_bytes(options.memory),
        "use of a scheduler": options.scheduler is not None,
        "use of a GPU": options.device is not None and options.device.startswith("cuda"),
    }


def _title(files: list[str]) -> str:
    names = [Path(name).name if name != "-" else "standard input" for name in files]
    return names[0] + (f" and {len(names) - 1} more" if names[1:] else "")


def _names(values: list[str], data: Any) -> list[str]:
    """Values are split at commas, unless a column's own name has one."""
    match = data.sample.match if hasattr(data, "sample") else lambda _: None
    return [
        name for value in values for name in ([value] if match(value) else value.split(",")) if name
    ]
