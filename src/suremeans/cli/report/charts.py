"""The report's pictures, as SVG."""

from collections.abc import Callable
from typing import Any

import numpy as np
from markupsafe import Markup
from scipy import sparse

from suremeans.api.segmentation import Segmentation
from suremeans.cli.report.excerpt import MOST_SHOWN
from suremeans.cli.report.markup import tag
from suremeans.cli.report.profile import MOST_POINTS, Profile, by_feature
from suremeans.inputs.tables.features import scaled, unscaled
from suremeans.util.text import rounded, shortened
from suremeans.util.types import Floats, Integers

_COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"),
    *("#56b4e9", "#7b5ea7", "#8c6d31", "#666666", "#9aab00"),
)
_LEFT, _BOTTOM, _MARGIN = 72, 44, 16

Scale = Callable[[Any], Any]


def color(position: int) -> str:
    return _COLORS[position] if position < len(_COLORS) else f"hsl({position * 137 % 360} 55% 45%)"


def cluster_map(report: Profile) -> Markup:
    rows, labels = report.mapped, report.result.labels[report.mapped]
    points, centers, titles, caption = _plane(report, rows)
    frame, x, y = _frame(np.vstack([points, centers]), titles, 900, 520)
    groups = []
    for j, cluster in enumerate(report.clusters[:MOST_POINTS]):
        mine = labels == cluster.number
        dots = [
            tag(
                "circle",
                tag("title", f"{report.row_name(int(i))}, cluster {cluster.number}"),
                cx=x(a),
                cy=y(b),
                r=3,
            )
            for i, (a, b) in zip(rows[mine], points[mine], strict=True)
        ]
        groups.append(tag("g", *dots, fill=color(j), class_="dots"))
    for j, (a, b) in enumerate(centers[:MOST_SHOWN]):
        ring = tag("circle", cx=x(a), cy=y(b), r=11, stroke=color(j))
        number = tag("text", report.clusters[j].number, x=x(a), y=y(b) + 4)
        groups.append(tag("g", ring, number, class_="centre"))
    if len(rows) < len(report.result.labels):
        caption += (
            f" A sample of {len(rows):,} rows is drawn, with typical ones of the numbered clusters."
        )
    picture = tag(
        "svg", *frame, *groups, viewBox="0 0 900 520", role="img", aria_label="Map of the rows"
    )
    return tag("figure", picture, tag("figcaption", caption), id="map")


def curve(ks: Integers, values: Floats, chosen: int, title: str) -> Markup:
    frame, x, y = _frame(np.column_stack([ks, values]), ("k", title), 330, 220)
    line = tag(
        "polyline", points=" ".join(f"{x(k)},{y(v)}" for k, v in zip(ks, values, strict=True))
    )
    dots = [
        tag(
            "circle",
            cx=x(k),
            cy=y(v),
            r=6 if k == chosen else 2.5,
            class_="chosen" if k == chosen else "",
        )
        for k, v in zip(ks, values, strict=True)
    ]
    return tag(
        "svg",
        *frame,
        line,
        *dots,
        viewBox="0 0 330 220",
        role="img",
        aria_label=f"{title} by k",
        class_="curve",
    )


def _encoded_means(result: Segmentation) -> Floats:
    """Where a cluster has no value, its centre shows where the filled cells are drawn."""
    means = np.hstack([scaled(*pair) for pair in by_feature(result.model, result.means[:-1])])
    return np.where(np.isnan(means), result.model.cluster_centers_, means)


def _plane(report: Profile, rows: Integers) -> tuple[Floats, Floats, tuple[str, str], str]:
    """The rows and the centres in two dimensions, the titles of the axes, and a caption."""
    X, centers = report.result.encoded.X[rows], _encoded_means(report.result)
    if X.shape[1] <= 2 and all(axis.level is None for axis in report.axes):
        points, centers = (
            np.hstack([unscaled(*pair) for pair in by_feature(report.result.model, encoded)])
            for encoded in (X, centers)
        )
        if X.shape[1] == 2:
            titles = report.axes[0].label, report.axes[1].label
            return points, centers, titles, "The rows and the centres, in the original units."
        numbers = report.result.model.numbers
        points = np.column_stack([points, report.result.labels[rows]])
        return (
            points,
            np.column_stack([centers, numbers]),
            (report.axes[0].label, "cluster"),
            "The rows of each cluster.",
        )

    X = X.astype(np.float64)
    if not sparse.issparse(X):
        X, centers = X - X[0], centers - X[0]
    mean = np.asarray(X.mean(axis=0)).ravel()
    basis = np.random.default_rng(0).normal(size=(X.shape[1], 8))
    for _ in range(12):  # subspace iteration, which keeps a sparse matrix sparse
        basis = np.linalg.qr(X.T @ (X @ basis - mean @ basis))[0]
    scores = X @ basis - mean @ basis
    basis = basis @ np.linalg.eigh(scores.T @ scores)[1][:, [-1, -2 if X.shape[1] > 1 else -1]]
    points, total = X @ basis - mean @ basis, (X * X).sum() - len(rows) * mean @ mean
    kept = min(1, (points**2).sum() / total) if total > 0 else 1
    caption = (
        f"The first two principal components, which hold {kept:.0%} of the variance. "
        "Clusters that overlap here may be apart in other directions."
    )
    return points, (centers - mean) @ basis, ("component 1", "component 2"), caption


def _frame(
    points: Floats, titles: tuple[str, str], width: int, height: int
) -> tuple[list[Markup], Scale, Scale]:
    """Grid lines and labels, and the functions that place a value on each axis."""
    x, x_ticks = _scale(points[:, 0], _LEFT, width - _MARGIN)
    y, y_ticks = _scale(points[:, 1], height - _BOTTOM, _MARGIN)
    parts = []
    for value, text in x_ticks:
        parts.append(tag("line", x1=x(value), x2=x(value), y1=_MARGIN, y2=height - _BOTTOM))
        parts.append(tag("text", text, x=x(value), y=height - _BOTTOM + 16))
    for value, text in y_ticks:
        parts.append(tag("line", x1=_LEFT, x2=width - _MARGIN, y1=y(value), y2=y(value)))
        parts.append(tag("text", text, x=_LEFT - 6, y=y(value) + 4, class_="end"))
    parts.append(tag("text", shortened(titles[0]), x=(width + _LEFT) // 2, y=height - 6))
    middle = (_BOTTOM - height) // 2
    parts.append(tag("text", shortened(titles[1]), x=middle, y=12, transform="rotate(-90)"))
    return parts, x, y


def _scale(values: Floats, start: float, stop: float) -> tuple[Scale, list[tuple[float, str]]]:
    span = float(np.ptp(values)) or abs(float(values[0])) or 1.0
    low, high = values.min() - span / 25, values.max() + span / 25
    power = 10.0 ** np.floor(np.log10((high - low) / 4))
    step = next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= 7)
    if not (values % 1).any():
        step = max(step, 1)
    ticks = (np.ceil(low / step) + np.arange(8)) * step + 0.0
    return (
        lambda value: round(float(start + (value - low) / (high - low) * (stop - start)), 1),
        [(tick, rounded(tick, step)) for tick in ticks[ticks <= high]],
    )
