"""`suremeans lab`: the hard instances and their exact laws."""

import argparse
import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from suremeans.cli.options import add_threads
from suremeans.util.text import aligned


def register(commands: Any) -> None:
    parser = commands.add_parser("lab", help="hard instances for k-means++, and their exact laws")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    law = actions.add_parser("law", help="how likely k-means++ is to reach a ratio on the simplex")
    law.add_argument("-k", "--k", type=int, default=64, help="clusters (default: 64)")
    law.add_argument("--ratio", type=float, help="to the optimum (default: 3)")
    gap = law.add_mutually_exclusive_group()
    gap.add_argument("--delta-squared", type=float, help="default: the hardest for this ratio")
    gap.add_argument(
        "--delta-star", type=float, help="follow the paper's schedule for ratio = DELTA_STAR * ln k"
    )
    law.add_argument("--confidence", type=float, default=0.95, help="of restarts (default: 0.95)")
    law.add_argument("--json", action="store_true", help="print JSON")
    law.set_defaults(run=_law)

    reproduce = actions.add_parser("reproduce", help="write the tables and figures")
    reproduce.add_argument("--out", type=Path, required=True, metavar="DIR")
    reproduce.add_argument("--runs", type=int, default=500, help="per chance (default: 500)")
    reproduce.add_argument("--seed", type=int, default=0, help="default: 0")
    add_threads(reproduce)
    reproduce.set_defaults(run=_reproduce)

    save = actions.add_parser("save", help="write an instance to a file")
    save.add_argument("instance", help="such as trap:64,8, simplex:16,9, hub:64 or slow_lloyd:8")
    save.add_argument("file", type=Path, help=".json, .npz or .csv")
    save.set_defaults(run=_save)


def _law(options: argparse.Namespace) -> int:
    from suremeans import lab
    from suremeans.lab import text

    k, delta_squared, plan = options.k, options.delta_squared, None
    ratio = 3 if options.ratio is None else options.ratio
    if options.delta_star is not None:
        if options.ratio is not None:
            raise ValueError("--delta-star sets the ratio, so leave out --ratio.")
        plan = lab.schedule(k, options.delta_star)
        ratio, delta_squared = plan.ratio, plan.delta_squared
    elif delta_squared is None:
        delta_squared = lab.hardest_delta_squared(k, ratio)
    found = lab.analyse(k, delta_squared, ratio, options.confidence)
    if options.json:
        print(text.as_json(dataclasses.asdict(found)))
        return 0
    restarts = "no number is enough" if ratio < 2 else text.from_log(found.log_restarts)
    rows = [
        ("mean ratio", f"{found.mean_ratio:.5g}"),
        (f"chance of ratio <= {ratio:.5g}", text.from_log(found.log_exact)),
        (f"restarts for {100 * found.confidence:g}% confidence", restarts),
        ("clusters to cover, s*", str(found.s_star)),
        ("bound: Markov chain", text.from_log(found.log_chain)),
        ("bound: Hoeffding", text.from_log(found.log_hoeffding)),
        ("E[X], E[Y]", f"{found.expected_x:.6g}, {found.expected_y:.6g}"),
    ]
    print(f"Vanilla k-means++ on simplex(k={k}, delta_squared={delta_squared:.12g})")
    print(*aligned(rows), sep="\n")
    if plan and not plan.proved:
        unmet = ", ".join(f"({number})" for number, holds in plan.holds.items() if not holds)
        print(f"Theorem 1 guarantees nothing at this k: its proof needs {unmet}, false here.")
    return 0


def _reproduce(options: argparse.Namespace) -> int:
    from suremeans import lab

    def show(path: Path) -> None:
        with contextlib.suppress(BrokenPipeError):  # the other files are still wanted
            print(path, flush=True)

    lab.reproduce(options.out, options.runs, options.seed, show)
    return 0


def _save(options: argparse.Namespace) -> int:
    from suremeans.lab.catalogue import named

    instance = named(options.instance)
    instance.save(options.file)
    (n, d), relation = instance.X.shape, "=" if instance.proved else "<="
    print(f"{n} rows, {d} columns, k = {instance.k}, optimum {relation} {instance.optimum!r}")
    return 0
