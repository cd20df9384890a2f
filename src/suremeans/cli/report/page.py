"""The report as one web page, with no script and nothing to fetch.

It shows only the columns used and those named by `--id`, so ignored columns stay private.
"""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from markupsafe import Markup

from suremeans.cli.report import charts
from suremeans.cli.report.excerpt import MOST_SHOWN
from suremeans.cli.report.markup import tag
from suremeans.cli.report.profile import (
    Axis,
    Cluster,
    Profile,
    cost_text,
    evidence,
    silhouette_sample,
)
from suremeans.inputs.tables.features import Vector
from suremeans.util.text import counted, rounded, shortened

_MOST_AXES, _MOST_CELLS = 300, 30
_HEAD = """<meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


def page(report: Profile, title: str) -> str:
    style = resources.files("suremeans.cli.report").joinpath("style.css").read_text("utf-8")
    head = tag(
        "head", Markup(_HEAD), tag("title", f"Clusters in {title}"), tag("style", Markup(style))
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', *_body(report, title)), lang='en')}"


def _body(report: Profile, title: str) -> Iterator[Markup]:
    result, clusters = report.result, report.clusters[:MOST_SHOWN]
    yield tag("h1", f"{counted(len(report.clusters), 'cluster')} in {title}")
    used = counted(len(result.model.columns), "column")
    cost = cost_text(result.model, result.cost)
    overview = f"{counted(len(result.labels), 'row')}, {used} used, {cost} after scaling."
    if len(clusters) < len(report.clusters):
        overview += f" The first {len(clusters)} clusters are described."
    yield tag("p", overview, class_="soft")
    if result.certificate:
        yield tag("p", str(result.certificate), id="certificate")
    private = result.table.sample.notes if result.table else ()  # they may quote any cell or path
    yield from (tag("p", note, class_="soft") for note in result.notes if note not in private)
    yield from (tag("p", warning, class_="warning") for warning in result.warnings)

    yield tag("h2", "What sets each cluster apart")
    yield tag("div", *(_card(report, j) for j in range(len(clusters))), class_="cards")
    yield tag("h2", "Map")
    yield charts.cluster_map(report)

    yield tag("h2", "Centres")
    yield tag(
        "p",
        "The means of the cells that have a value, in the original units. "
        "Orange is above the mean of all rows, and blue below.",
        class_="soft",
    )
    header = ["cluster", *(cluster.number for cluster in clusters), "all"]
    yield _table(
        header,
        (_center_row(axis, len(clusters)) for axis in report.axes[:_MOST_AXES]),
        id="centres",
    )

    yield tag("h2", "Typical and outlying rows")
    yield tag("p", "The rows nearest to each centre, and furthest from it.", class_="soft")
    yield from (_examples(report, cluster) for cluster in clusters)

    yield tag("h2", "Choice of k")
    yield from _choice(report)
    if result.handling:
        yield tag("h2", "Columns")
        yield _table(["column", "handling"], result.handling.items(), id="columns", class_="words")


def _card(report: Profile, position: int) -> Markup:
    cluster = report.clusters[position]
    share = f"{cluster.share:.1%}{'' if report.result.weights is None else ' of the weight'}"
    return tag(
        "div",
        tag("h3", f"Cluster {cluster.number}"),
        tag("div", f"{counted(cluster.size, 'row')}, {share}", class_="soft"),
        tag(
            "div",
            class_="bar",
            style=f"width:{cluster.share:.1%};background:{charts.color(position)}",
        ),
        tag("ul", *(tag("li", trait) for trait in cluster.traits or ["no column sets it apart"])),
        class_="card",
    )


def _center_row(axis: Axis, k: int) -> list[object]:
    def cell(j: int) -> Markup:
        hue = "230 140 0" if axis.gap(j) > 0 else "0 114 178"
        style = f"background:rgb({hue} / {min(0.6, abs(axis.gap(j)) / 3):.2f})"
        return tag("td", axis.show(axis.centers[j]), style=style)

    return [shortened(axis.label, 60), *map(cell, range(k)), axis.show(axis.overall)]


def _examples(report: Profile, cluster: Cluster) -> Markup:
    result = report.result
    names = [f.name for f in result.model.features if not isinstance(f, Vector)][:_MOST_CELLS]
    rows = []
    for kind, indices in ("typical", cluster.typical), ("outlying", cluster.outlying):
        for i in indices.tolist():
            cells = [report.cell(i, name) for name in names if result.table]
            texts = ["" if cell is None else shortened(str(cell)) for cell in cells]
            rows.append(
                [shortened(report.row_name(i)), kind, rounded(float(result.distances[i])), *texts]
            )
    header = [" ".join(report.id), "", "distance", *map(shortened, names)]
    opened = {"open": ""} if cluster is report.clusters[0] else {}
    return tag(
        "details", tag("summary", f"Cluster {cluster.number}"), _table(header, rows), **opened
    )


def _choice(report: Profile) -> Iterator[Markup]:
    choice = report.result.choice
    if choice is None:
        yield tag("p", "k was given. To compare several, give a range, such as -k 2..10.")
        return
    yield tag("p", choice.verdict, id="verdict")
    scores = {"cost": choice.costs, "elbow": choice.elbows, "silhouette": choice.silhouettes}
    curves = (charts.curve(choice.ks, values, choice.k, name) for name, values in scores.items())
    yield tag("div", *curves, class_="cards")
    yield tag(
        "p",
        "The elbow is how many times more this cluster lowered the cost, in proportion, than any "
        "of the next few do. The silhouette is near 1 when clusters are far apart. "
        + silhouette_sample(report.result),
        class_="soft",
    )
    header, *rows = evidence(report.result)
    yield _table(header, rows)


def _table(header: Sequence[object], rows: Iterable[Sequence[object]], **attributes: str) -> Markup:
    def line(row: Sequence[object]) -> Markup:
        cells = (cell if isinstance(cell, Markup) else tag("td", cell) for cell in row[1:])
        return tag("tr", tag("th", row[0], scope="row"), *cells)

    head = tag("thead", tag("tr", *(tag("th", name, scope="col") for name in header)))
    return tag(
        "div", tag("table", head, tag("tbody", *map(line, rows)), **attributes), class_="scroll"
    )
