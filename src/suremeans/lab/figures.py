"""The lab's figures. Matplotlib is loaded only when one is drawn."""

import importlib
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from suremeans.util.files import AnyPath, replacing
from suremeans.util.text import printable
from suremeans.util.types import Floats

if TYPE_CHECKING:
    from suremeans.lab.auditing import Audit

Records = list[dict[str, Any]]
_RATIO = "ratio to the optimum"
_STAGES = {"seeded": "as seeded", "after_lloyd": "after Lloyd"}


def require_matplotlib() -> Any:
    try:
        return importlib.import_module("matplotlib.figure")
    except ImportError as error:
        raise ValueError(
            "Figures need the extra suremeans[lab]. In the source folder, run: pip install '.[lab]'"
        ) from error


def save(figure: Any, path: AnyPath) -> None:
    path = Path(path)
    suffix = path.suffix or ".png"
    with replacing(path.with_suffix(suffix)) as file:
        figure.savefig(file, format=suffix[1:], dpi=90)


def audit(report: Audit) -> Any:
    findings = report.findings
    figure, (spread, rates) = _panels(2, height=1.6 + 0.32 * len(findings), sharey=True)
    for place, finding in enumerate(findings):
        finite = [value for value in finding.ratios if value < math.inf]
        heights = place + np.linspace(-0.25, 0.25, len(finite) + 2)[1:-1]
        spread.plot(finite, heights, ".", color="C0", alpha=0.6)
        rates.plot(100 * np.array(finding.interval), [place, place], color="C0")
        rates.plot(100 * finding.failure_rate, place, "o", color="C0")
    spread.axvline(report.max_ratio, color="grey", linestyle=":")
    names = [finding.instance for finding in findings]
    spread.set_yticks(range(len(findings)), names, parse_math=False)
    spread.set(xscale="log", xlabel=f"each run's {_RATIO}", ylim=(len(findings) - 0.5, -0.5))
    spread.set_xlim(min(0.8, spread.get_xlim()[0]), max(12, spread.get_xlim()[1]))
    interval = f"{100 * report.confidence:g}% interval"
    rates.set(xlim=(-3, 103), xlabel=f"% of runs that failed, with {interval}")
    figure.suptitle(printable(report.subject), parse_math=False)
    return figure


def chance(table: Records) -> Any:
    figure, (near, far) = _panels(2)
    small = [row for row in table if row["k"] <= 64]
    for key, label in (("hoeffding", "Hoeffding"), ("chain", "Markov chain"), ("exact", "exact")):
        near.plot(_column(small, "k"), _column(small, key), label=label)
        far.plot(_column(table, "k"), _column(table, f"log_{key}") / math.log(10))
    runs = [row for row in table if row["simulated"] is not None]
    k, share, low, high = (
        _column(runs, key) for key in ("k", "simulated", "simulated_low", "simulated_high")
    )
    label = "real runs, 95% interval"
    near.errorbar(k, share, [share - low, high - share], fmt="k.", capsize=3, label=label)
    near.set(xlabel="k", ylabel="chance")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    far.set(xlabel="k", ylabel="log₁₀ of the chance")
    ratio, delta_squared = table[0]["ratio"], table[0]["delta_squared"]
    figure.suptitle(f"K-means++ within {ratio:g} times the optimum, at Δ² = {delta_squared:g}")
    return figure


def ratio(table: Records) -> Any:
    figure, (axes,) = _panels(1)
    lines = {
        "vanilla_mean": ("vanilla", "C0-"),
        "vanilla_median": ("vanilla, median", "C0:"),
        "vanilla_lloyd_mean": ("vanilla, then Lloyd", "C0--"),
        "greedy_mean": ("greedy", "C1-"),
        "greedy_lloyd_mean": ("greedy, then Lloyd", "C1--"),
        "local_search_mean": ("local search", "C2-."),
    }
    for key, (label, style) in lines.items():
        axes.plot(np.sqrt(_column(table, "delta_squared")), _column(table, key), style, label=label)
    axes.set(xscale="log", xlabel="Δ", ylabel=f"mean {_RATIO}", ylim=(0, None))
    figure.legend(loc="outside right center", frameon=False)
    figure.suptitle(f"Exact laws on the simplex family at k = {table[0]['k']}")
    return figure


def bounds(table: Records) -> Any:
    figure, (mean, tail) = _panels(2)
    k = _column(table, "k")
    mean.plot(k, _column(table, "mean_bound"), "k--", label="bound, 8(ln k + 2)")
    mean.plot(k, _column(table, "mean_at_large_delta"), label="exact, large Δ")
    mean.plot(k, _column(table, "mean_at_delta_squared_k"), label="exact, Δ² = k")
    mean.set(xscale="log", xlabel="k", ylabel=f"mean {_RATIO}", ylim=(0, None))
    tail.plot(k, _column(table, "log_floor") / math.log(10), "k--", label="floor, $2^{-k}$")
    tail.plot(k, _column(table, "log_exact") / math.log(10), label="exact, hardest Δ")
    tail.set(xlabel="k", ylabel=f"log₁₀ of the chance of ratio ≤ {table[0]['ratio']}")
    for axes in (mean, tail):
        axes.legend(frameon=False)
    figure.suptitle("What is guaranteed of k-means++, and what happens on the simplex family")
    return figure


def seedings(table: Records) -> Any:
    names = list(dict.fromkeys(row["instance"] for row in table))
    figure, panels = _panels(len(names), sharey=True)
    for name, axes in zip(names, panels, strict=True):
        rows = [row for row in table if row["instance"] == name]
        for shift, (key, label) in zip((-0.15, 0.15), _STAGES.items(), strict=True):
            places, error = np.arange(len(rows)) + shift, _column(rows, f"{key}_error")
            axes.errorbar(_column(rows, key), places, xerr=error, fmt="o", label=label)
        axes.set_yticks(range(len(rows)), [row["init"] for row in rows])
        axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(which="minor", labelbottom=False)
        axes.set_xlim(0.8, max(12, axes.get_xlim()[1]))
        axes.set_title(name.replace("delta_squared", "Δ²").replace("delta", "Δ"), fontsize=10)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    figure.supxlabel(f"mean {_RATIO}, with standard error", fontsize=10)
    return figure


def dimensions(table: Records) -> Any:
    figure, (axes,) = _panels(1)
    for key, label in _STAGES.items():
        error = _column(table, f"{key}_error")
        axes.errorbar(_column(table, "dimension"), _column(table, key), error, label=label)
    axes.axhline(table[0]["unprojected"], color="k", linestyle="--", label="seeded, unprojected")
    axes.set(xscale="log", xlabel="dimensions", ylabel="mean ratio to the least cost seen")
    figure.legend(loc="outside right center", frameon=False)
    k, delta_squared = table[0]["k"], table[0]["delta_squared"]
    figure.suptitle(f"K-means++ on random projections of simplex({k}, {delta_squared})")
    return figure


def passes(table: Records) -> Any:
    figure, (growth, smoothed) = _panels(2, sharey=True)
    clean = [row for row in table if not row["noise"]]
    noisy = [row for row in table if row["noise"]]
    g = _column(clean, "g")
    growth.plot(g, 2 ** (g + 3) - 10, "k--", label="$2^{g+3} - 10$")
    growth.plot(g, _column(clean, "passes"), "o", label="counted")
    growth.set(yscale="log", xlabel="gadgets, g", ylabel="passes")
    growth.legend(frameon=False)
    smoothed.plot(_column(noisy, "noise"), _column(noisy, "passes"), "o-")
    smoothed.set(xscale="log", xlabel=f"noise as a fraction of the width, at g = {noisy[0]['g']}")
    smoothed.set_xticks(_column(noisy, "noise"))
    figure.suptitle("Lloyd's passes double with each gadget, until there is noise")
    return figure


def _panels(count: int, height: float = 3.6, sharey: bool = False) -> tuple[Any, Any]:
    figure = require_matplotlib().Figure((9, height), layout="constrained")
    panels = figure.subplots(1, count, sharey=sharey, squeeze=False)[0]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _column(table: Records, key: str) -> Floats:
    return np.array([row[key] for row in table], np.float64)
