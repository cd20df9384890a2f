"""`suremeans audit`: run someone's k-means on the hard instances."""

import argparse
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from suremeans.cli.options import add_threads
from suremeans.util.files import check_outputs, replacing


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "audit",
        help="test any k-means where the optimum is known",
        description="Run a k-means on hard instances. The status is 1 if any run fails.",
    )
    add = parser.add_argument
    add(
        "subject",
        help="faiss, or module:object naming a class like sklearn.cluster:KMeans or a function "
        "f(X, k, seed) that returns centres",
    )
    add(
        "-o",
        "--option",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a keyword argument for the subject; may be repeated",
    )
    add(
        "--instance",
        action="append",
        metavar="NAME",
        help="such as trap:64,8, simplex:16,9, hub:64 or planar:16; may be repeated "
        "(default: a suite of nine)",
    )
    add("--runs", type=int, help="on each instance (default: 20, or 2000 with --law)")
    add("--max-ratio", type=float, help="the most a run may cost, over the optimum (default: 1.01)")
    add("--seed", type=int, default=0, help="of the first run (default: 0)")
    add(
        "--law",
        choices=["vanilla", "greedy"],
        help="instead, test that a seeding function follows this law of k-means++",
    )
    add(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write JSON to this file, or with no file, print it in place of the table",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the results as .png, .svg or .pdf")
    add_threads(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from suremeans import lab
    from suremeans.lab.catalogue import setting

    _refuse_early(options)
    given = {key: getattr(options, key) for key in ("runs", "max_ratio", "seed")}
    settings = {key: value for key, value in given.items() if value is not None}
    settings["options"] = dict(map(setting, options.option))
    sys.path.append(os.getcwd())  # where the subject's module is likely to be
    report: lab.Audit | lab.Conformance
    with contextlib.redirect_stdout(sys.stderr):  # what the subject prints must not spoil the JSON
        if options.law:
            report = lab.check_seeding(options.subject, options.law, **settings)
        else:
            report = lab.audit(options.subject, options.instance, progress=_show, **settings)
            _show("")
    try:
        print(report.to_json() if options.json == "-" else report, flush=True)
    finally:  # a closed pipe must not cost the files
        if options.json not in (None, "-"):
            with replacing(options.json) as file:
                file.write(f"{report.to_json()}\n".encode())
        if options.plot and isinstance(report, lab.Audit):
            report.plot(options.plot)
    return 0 if report.passed else 1


def _refuse_early(options: argparse.Namespace) -> None:
    from suremeans.lab.figures import require_matplotlib

    if options.law and (options.instance or options.plot or options.max_ratio is not None):
        raise ValueError("--law takes no --instance, --max-ratio or --plot.")
    check_outputs([options.json, options.plot], inputs=[])
    if options.plot:
        if options.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError("--plot needs a file name that ends in .png, .svg or .pdf.")
        require_matplotlib()


def _show(instance: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{instance:<60}\r", end="", file=sys.stderr, flush=True)
