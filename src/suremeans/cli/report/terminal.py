"""The summary that `fit` prints."""

from collections.abc import Iterator, Sequence

from suremeans.cli.report.profile import Profile, cost_text, evidence, silhouette_sample
from suremeans.util.text import aligned, counted, listed, printable, shortened

_MOST_CLUSTERS, _MOST_LINES, _SIDE_BY_SIDE = 30, 40, 8


def summary(report: Profile) -> str:
    return "\n".join(map(printable, _lines(report)))


def _lines(report: Profile) -> Iterator[str]:
    result, clusters = report.result, report.clusters[:_MOST_CLUSTERS]
    rows, k = counted(len(result.labels), "row"), counted(len(report.clusters), "cluster")
    yield f"{rows} in {k}, {cost_text(result.model, result.cost)}"
    yield from [str(result.certificate)] if result.certificate else ()
    yield from result.notes
    yield from ("", "Columns", *_columns(report))
    if result.choice:
        header, *scores = evidence(result)
        chosen = str(result.choice.k)
        marked = [[*row, "chosen" if row[0] == chosen else ""] for row in scores]
        yield from ("", "Choice of k", f"  {result.choice.verdict}")
        yield from indented([[*header, ""], *marked], left=0)
        yield f"  {silhouette_sample(result)}"

    yield from ("", "Centres: the means of the cells that have a value, in the original units")
    for start in range(0, len(clusters), _SIDE_BY_SIDE):
        group = range(start, min(start + _SIDE_BY_SIDE, len(clusters)))
        table = [
            ["cluster", *(str(clusters[j].number) for j in group), "all"],
            ["rows", *(f"{clusters[j].size:,}" for j in group), f"{len(result.labels):,}"],
            *(
                [shortened(a.label, 50), *(a.show(a.centers[j]) for j in group), a.show(a.overall)]
                for a in report.axes[:_MOST_LINES]
            ),
        ]
        yield from [""] * bool(start) + indented(table)
    if len(report.axes) > _MOST_LINES:
        yield "  (--json gives every column)"

    for cluster in clusters:
        share = f"{cluster.share:.1%}{'' if result.weights is None else ' of the weight'}"
        yield from ("", f"Cluster {cluster.number}: {counted(cluster.size, 'row')}, {share}")
        yield from (f"  {trait}" for trait in cluster.traits or ["no column sets it apart"])
        for kind, indices in ("typical", cluster.typical), ("outlying", cluster.outlying):
            if len(indices):
                yield f"  {kind}: {', '.join(shortened(report.row_name(int(i))) for i in indices)}"
    if len(clusters) < len(report.clusters):
        yield from ("", f"(--json gives all {k})")


def _columns(report: Profile) -> list[str]:
    handling = report.result.handling
    if not handling:
        [whole] = report.result.model.features
        treatment = "scaled" if getattr(whole, "scale", None) else "left as they are"
        return [f"  {counted(whole.width, 'column')} of an array, {treatment}"]
    if len(handling) <= _MOST_LINES:
        return indented([[shortened(name), what] for name, what in handling.items()], left=2)
    alike: dict[str, list[str]] = {}
    for name, what in handling.items():
        alike.setdefault(what.partition(";")[0], []).append(name)
    filled = report.result.encoded.filled
    lines = [f"  {what}: {listed(names)}" for what, names in alike.items()]
    total = counted(sum(filled.values()), "missing cell")
    return lines + [f"  {total} filled, in {listed(list(filled))}"] * bool(filled)


def indented(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    return [f"  {line}" for line in aligned(rows, left)]
