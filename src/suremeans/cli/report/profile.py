"""What every form of report says about each cluster."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from suremeans.algorithms.k_sweep import SILHOUETTE_ROWS
from suremeans.api.model import Model
from suremeans.api.segmentation import Segmentation
from suremeans.cli.report.excerpt import EXAMPLES, MOST_SHOWN, drawn_rows, extreme_rows
from suremeans.inputs.tables.cells import as_text
from suremeans.inputs.tables.features import Category, Feature, Vector
from suremeans.inputs.tables.table import Table
from suremeans.util.arrays import dense
from suremeans.util.text import rounded
from suremeans.util.types import Floats, Integers

MOST_POINTS = 3000  # on the map
_TRAITS = 3
_NOTABLE = 0.3  # standard deviations
_MOST_NAMED = 50  # a longer vector's elements are not shown one by one


@dataclass(frozen=True)
class Axis:
    """A number or a level of a category, at one position in the encoded rows."""

    name: str
    level: str | None
    position: int
    centers: Floats  # the means in the original units, or shares of a level; NaN if there is none
    overall: float
    spread: float

    @property
    def label(self) -> str:
        return self.name if self.level is None else f"{self.name} = {self.level}"

    def gap(self, cluster: int) -> float:
        """In standard deviations, from the mean of all rows."""
        excess = float(self.centers[cluster] - self.overall)
        return excess / self.spread if self.spread and not math.isnan(excess) else 0.0

    def show(self, value: float) -> str:
        if np.isnan(value):
            return ""
        if self.level is not None:
            return f"{abs(value):.0%}"
        return rounded(0.0 if abs(value) < 1e-12 * self.spread else value, self.spread)


@dataclass(frozen=True)
class Cluster:
    number: int
    size: int
    share: float  # of the weight
    traits: list[str]
    typical: Integers  # indices of rows
    outlying: Integers


@dataclass(frozen=True)
class Profile:
    result: Segmentation
    clusters: list[Cluster]
    axes: list[Axis]
    mapped: Integers  # the rows on the map
    shown: Integers  # those, and the clusters' examples
    excerpt: Table | None  # the cells of the rows that are shown
    id: list[str]  # the columns that name a row

    def cell(self, row: int, column: str) -> Any:
        if self.excerpt is None:
            return None
        return as_text(self.excerpt.cells[column].slice(int(self.shown.searchsorted(row)), 1))[0]

    def row_name(self, row: int) -> str:
        if self.excerpt is None:
            return f"row {row}"
        if self.id:
            return " ".join(str(self.cell(row, name)) for name in self.id)
        name, number = self.excerpt.place(int(self.shown.searchsorted(row)))
        return f"{Path(name).name} row {number}" if self.excerpt.parts[1:] else f"row {number}"


def profile(result: Segmentation, id: Sequence[str]) -> Profile:
    numbers, shares = result.model.numbers, result.masses / result.masses.sum()
    drawn = drawn_rows(result)
    axes, clusters = _axes(result, drawn), []
    examples = extreme_rows(
        result.labels, result.distances, result.weights, numbers[:MOST_SHOWN][-1]
    )
    examples = examples[np.argsort(result.distances[examples], kind="stable")]
    labels = result.labels[examples]
    for j, number in enumerate(numbers.tolist()):
        rows, traits = examples[labels == number], _traits(axes, j) if shares[j] else []
        size, share = int(result.sizes[j]), float(shares[j])
        clusters.append(
            Cluster(number, size, share, traits, rows[:EXAMPLES], rows[EXAMPLES:][::-1])
        )
    if len(drawn) > MOST_POINTS:
        drawn = np.random.default_rng(0).choice(drawn, MOST_POINTS, replace=False)
    mapped = np.union1d(drawn, np.concatenate([cluster.typical for cluster in clusters]))
    shown, table = np.union1d(mapped, examples), result.table
    cells, id = (table.take(shown), table.sample.find(id)) if table else (None, [])
    return Profile(result, clusters, axes, mapped, shown, cells, id)


def by_feature(model: Model, rows: Any) -> Iterator[tuple[Feature, Floats]]:
    """Each feature with its columns of these rows."""
    ends = list(itertools.accumulate(feature.width for feature in model.features))
    return zip(model.features, np.split(dense(rows), ends[:-1], axis=1), strict=True)


def _axes(result: Segmentation, drawn: Integers) -> list[Axis]:
    spreads, axes, start = _spreads(result, drawn), [], 0
    for feature, means in by_feature(result.model, result.means):
        spread, centers, overall = spreads[start : start + feature.width], means[:-1], means[-1]
        shown: Any = range(feature.width)
        if not isinstance(feature, Category) and feature.scale is not None:
            spread = spread * np.asarray(feature.scale)
        if isinstance(feature, Vector) and feature.width > _MOST_NAMED:
            excess = np.nan_to_num(np.abs(centers - overall))
            shown = np.unique(np.argpartition(-excess, _TRAITS, axis=1)[:, :_TRAITS])[:200].tolist()
        for j in shown:
            level = feature.levels[j] if isinstance(feature, Category) else None
            name = f"{feature.name or 'x'}[{j}]" if isinstance(feature, Vector) else feature.name
            axes.append(Axis(name, level, start + j, centers[:, j], overall[j], spread[j]))
        start += feature.width
    return axes


def _spreads(result: Segmentation, drawn: Integers) -> Floats:
    """The standard deviation of each encoded column among these rows."""
    X = result.encoded.X[drawn].astype(np.float64)
    shares = np.ones(len(drawn)) if result.weights is None else result.weights[drawn]
    X, shares = X if sparse.issparse(X) else X - X[0], shares / shares.sum()
    spreads: Floats = np.sqrt(np.maximum(shares @ (X * X) - (shares @ X) ** 2, 0))
    return spreads


def _traits(axes: list[Axis], cluster: int) -> list[str]:
    """The columns on which the centre is furthest from the whole, one phrase each."""
    notable = [a for a in axes if (a.gap(cluster) if a.level else abs(a.gap(cluster))) > _NOTABLE]
    phrases: dict[str, str] = {}
    for axis in sorted(notable, key=lambda axis: -abs(axis.gap(cluster))):
        way = "" if axis.level else "high " if axis.gap(cluster) > 0 else "low "
        here, overall = axis.show(axis.centers[cluster]), axis.show(axis.overall)
        phrases.setdefault(axis.name, f"{way}{axis.label} ({here}; overall {overall})")
        if len(phrases) == _TRAITS:
            break
    return list(phrases.values())


def as_json(report: Profile) -> dict[str, Any]:
    result, clusters = report.result, report.clusters
    choice = None
    if result.choice:
        scores = ("ks", "costs", "elbows", "silhouettes")
        choice = {name: getattr(result.choice, name).tolist() for name in scores}
        choice |= {"clear": result.choice.clear, "verdict": result.choice.verdict}
    certificate = None
    if proved := result.certificate:
        certificate = {
            "lower_bound": proved.lower_bound,
            "gap": proved.gap if proved.gap < np.inf else None,
            "method": proved.method,
            "statement": str(proved),
        }
    return {
        "k": len(clusters),
        "n_rows": len(result.labels),
        "cost": result.cost,
        "metric": result.model.metric,
        "sizes": [cluster.size for cluster in clusters],
        "columns": result.model.columns,
        "clusters": [cluster.number for cluster in clusters],
        "centers": result.centers,
        "traits": [cluster.traits for cluster in clusters],
        "handling": result.handling,
        "filled": result.encoded.filled,
        "choice": choice,
        "certificate": certificate,
        "notes": list(result.notes),
        "warnings": list(result.warnings),
    }


def cost_text(model: Model, cost: float) -> str:
    return f"{'cosine ' * (model.metric == 'cosine')}cost {cost:.7g}"


def evidence(result: Segmentation) -> list[list[str]]:
    """The scores of each k, under a header."""
    choice = result.choice
    assert choice is not None
    rows = zip(choice.ks, choice.costs, choice.elbows, choice.silhouettes, strict=True)
    return [
        ["k", "cost", "elbow", "silhouette"],
        *([str(k), rounded(cost), f"{elbow:.2f}", f"{s:.2f}"] for k, cost, elbow, s in rows),
    ]


def silhouette_sample(result: Segmentation) -> str:
    is_all = len(result.labels) <= SILHOUETTE_ROWS
    rows = "all rows" if is_all else f"a sample of up to {SILHOUETTE_ROWS} rows"
    return f"The silhouette is measured on {rows}."
