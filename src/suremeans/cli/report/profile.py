"""The report about each cluster that every form of report shows."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from suremeans.api.fit_table import EXAMPLES, Segmentation
from suremeans.api.model import Model
from suremeans.inputs.matrices import dense
from suremeans.inputs.tables.features import Category, Feature, Number, Vector, unscaled
from suremeans.util.text import rounded
from suremeans.util.types import Floats, Integers

_TRAITS = 3
_NOTABLE = 0.3  # standard deviations
_MOST_NAMED = 50  # a longer vector's elements are not shown one by one
_SAMPLE_VALUES = 20_000_000


@dataclass(frozen=True)
class Axis:
    """A number or a level of a category, at one position in the encoded rows."""

    name: str
    level: str | None
    position: int
    centers: Floats  # in the original units; a share for a level
    overall: float
    spread: float

    @property
    def label(self) -> str:
        return self.name if self.level is None else f"{self.name} = {self.level}"

    def gap(self, cluster: int) -> float:
        """In standard deviations, from the mean of all rows."""
        return float(self.centers[cluster] - self.overall) / self.spread if self.spread else 0.0

    def show(self, value: float) -> str:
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
    positions: Integers  # each row's place among the clusters
    clusters: list[Cluster]
    axes: list[Axis]

    def row_name(self, index: int) -> str:
        table = self.result.table
        if table is None:
            return f"row {self.result.excerpt.ids[index] if self.result.excerpt else index}"
        if self.result.id:
            return " ".join(str(table.cells[index, name]) for name in self.result.id)
        name, row = table.place(index)
        return f"{Path(name).name} row {row}" if len(table.parts) > 1 else f"row {row}"


def profile(result: Segmentation) -> Profile:
    model, weights = result.model, result.weights
    k = model.n_clusters
    positions = np.searchsorted(model.numbers, result.labels)
    held, shares = np.bincount(positions, minlength=k), result.masses / result.masses.sum()
    axes = _axes(result, shares)
    by_cluster = np.argsort(positions.astype(np.min_scalar_type(k)), kind="stable")
    clusters = []
    for j, rows in enumerate(np.split(by_cluster, held.cumsum()[:-1])):
        if weights is not None:
            rows = rows[weights[rows] > 0]
        typical, outlying = _extremes(rows, result.distances)
        traits = _traits(axes, j) if shares[j] else []
        number, size = int(model.numbers[j]), int(result.sizes[j])
        clusters.append(Cluster(number, size, float(shares[j]), traits, typical, outlying))
    return Profile(result, positions, clusters, axes)


def in_original_units(model: Model, rows: Any) -> list[tuple[Feature, Floats]]:
    """Each feature with its part of these encoded rows, in the units of the input."""
    features = model.features
    ends = list(itertools.accumulate(feature.width for feature in features))
    parts = np.split(dense(rows), ends[:-1], axis=1)
    return [(f, unscaled(f, part)) for f, part in zip(features, parts, strict=True)]


def _axes(result: Segmentation, shares: Floats) -> list[Axis]:
    spreads, axes, start = _spreads(result), [], 0
    for feature, centers in in_original_units(result.model, result.shown_centers):
        spread, overall = spreads[start : start + feature.width], shares @ centers
        shown: Any = range(feature.width)
        if not isinstance(feature, Category) and feature.scale is not None:
            spread = spread * np.asarray(feature.scale)
        if isinstance(feature, Vector) and feature.width > _MOST_NAMED:
            excess = np.abs(centers - overall)
            shown = np.unique(np.argpartition(-excess, _TRAITS, axis=1)[:, :_TRAITS])[:200].tolist()
        for j in shown:
            level = feature.levels[j] if isinstance(feature, Category) else None
            name = f"{feature.name or 'x'}[{j}]" if isinstance(feature, Vector) else feature.name
            axes.append(Axis(name, level, start + j, centers[:, j], overall[j], spread[j]))
        start += feature.width
    return axes


def fair_rows(result: Segmentation) -> Integers:
    """The rows that count, or a random sample of them."""
    if result.excerpt:
        return result.excerpt.drawn
    return np.arange(result.n_rows) if result.weights is None else np.flatnonzero(result.weights)


def _spreads(result: Segmentation) -> Floats:
    """The standard deviation of each encoded column, from a sample if the rows are many."""
    X, weights, rows = result.encoded.X, result.weights, fair_rows(result)
    n, is_sparse = X.shape[0], sparse.issparse(X)
    most = max(100, min(100_000, int(_SAMPLE_VALUES * n / max(1, X.size))))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    shares = np.ones(len(rows)) if weights is None else weights[rows]
    shares = shares / shares.sum()
    block = X[rows].astype(np.float64) if is_sparse else dense(X[rows]) - X[rows[0]]
    return np.sqrt(np.maximum(shares @ (block * block) - (shares @ block) ** 2, 0))  # type: ignore[no-any-return]


def _extremes(rows: Integers, distances: Floats) -> tuple[Integers, Integers]:
    if len(rows) > 2 * EXAMPLES:
        parted = rows[np.argpartition(distances[rows], [EXAMPLES, len(rows) - EXAMPLES])]
        rows = np.sort(np.append(parted[:EXAMPLES], parted[-EXAMPLES:]))
    rows = rows[np.argsort(distances[rows], kind="stable")]
    return rows[:EXAMPLES], rows[EXAMPLES:][::-1]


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
    centers: list[dict[str, Any]] = [{} for _ in clusters]
    shown = result.shown_centers if result.table else result.model.cluster_centers_
    for feature, values in in_original_units(result.model, shown):
        for center, row in zip(centers, values.tolist(), strict=True):
            if isinstance(feature, Category):
                center[feature.name] = dict(zip(feature.levels, row, strict=True))
            else:
                center[feature.name or "x"] = row[0] if isinstance(feature, Number) else row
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
        "n_rows": result.n_rows,
        "cost": result.cost,
        "metric": result.model.metric,
        "sizes": [cluster.size for cluster in clusters],
        "columns": result.model.columns,
        "clusters": [cluster.number for cluster in clusters],
        "centers": centers if result.table else [center["x"] for center in centers],
        "traits": [cluster.traits for cluster in clusters],
        "handling": result.handling,
        "filled": result.encoded.filled,
        "choice": choice,
        "certificate": certificate,
        "notes": list(result.table.notes if result.table else ()),
        "warnings": list(result.warnings),
    }


def cost_text(model: Model, cost: float) -> str:
    return f"{'cosine ' * (model.metric == 'cosine')}cost {cost:.7g}"


def centers_title(model: Model) -> str:
    return "Centres" if model.metric == "euclidean" else "Means"


def evidence(result: Segmentation) -> list[list[str]]:
    """The scores of each k, under a header."""
    choice = result.choice
    assert choice is not None
    rows = zip(choice.ks, choice.costs, choice.elbows, choice.silhouettes, strict=True)
    return [
        ["k", "cost", "elbow", "silhouette"],
        *([str(k), rounded(cost), f"{elbow:.2f}", f"{s:.2f}"] for k, cost, elbow, s in rows),
    ]
