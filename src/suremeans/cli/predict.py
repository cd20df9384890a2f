"""`suremeans predict`: label new rows with a saved model."""

import argparse
from typing import Any

from suremeans.cli.options import add_command, add_device, add_files

EXAMPLES = """\
  suremeans predict seg.model february.csv --out february_segments.csv
  cat new.csv | suremeans predict seg.model - --out -
"""


def register(commands: Any) -> None:
    parser = add_command(commands, "predict", "put new rows in a saved model's clusters", EXAMPLES)
    parser.add_argument("model", metavar="MODEL", help="a file from fit --model, or from save")
    add_files(parser)
    add_device(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from dataclasses import replace

    from suremeans.api.clusters import cluster_sizes
    from suremeans.api.model import assigned, load
    from suremeans.cli import io
    from suremeans.cli.report.profile import cost_text
    from suremeans.cli.report.terminal import indented
    from suremeans.inputs.entry import Resources
    from suremeans.util.text import counted, printable, quoted

    model = load(options.model)
    model = replace(model, missing=(*model.missing, *options.missing))
    inputs = io.input_files(options, io.input_names(options, options.model))
    with io.read(options, inputs, model.missing) as data:
        limit = data.memory_limit if options.memory else None
        result = assigned(model, data, Resources(memory_limit=limit, device=options.device))
        written = io.write(options, inputs, data, model, result, {})

    n, numbers = len(result.labels), model.numbers.tolist()
    notes = data.sample.notes if hasattr(data, "sample") else ()
    sizes = cluster_sizes(result.labels, model.numbers).tolist()
    table = [
        [str(j), f"{size:,}", f"{size / n:.1%}"] for j, size in zip(numbers, sizes, strict=True)
    ]
    cost = cost_text(model, result.cost)
    lines = [
        f"{counted(n, 'row')} in {counted(len(numbers), 'cluster')}, {cost}",
        *notes,
        *(
            f"{quoted(name)}: {counted(count, 'cell')} filled"
            for name, count in result.filled.items()
        ),
        *indented([["cluster", "rows", "share"], *table]),
        *([] if options.out else ["Give --out FILE for each row's cluster."]),
    ]
    record = {
        "k": len(numbers),
        "n_rows": n,
        "cost": result.cost,
        "metric": model.metric,
        "sizes": sizes,
        "columns": model.columns,
        "clusters": numbers,
        "filled": result.filled,
        "notes": notes,
        "warnings": result.warnings,
    }
    summary = "\n".join(map(printable, lines))
    return io.show(options, summary, lambda: record, result.warnings, written)
