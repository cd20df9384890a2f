"""The tables of `suremeans lab reproduce`, each a list of rows."""

import csv
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from suremeans.algorithms.seeding import SEEDINGS
from suremeans.lab import checks, experiments, figures, laws
from suremeans.lab.analysis import analyse
from suremeans.lab.auditing import rate_interval
from suremeans.lab.hubs import hub, trap, trap_law
from suremeans.lab.plane import planar, slow_lloyd
from suremeans.lab.simplices import simplex
from suremeans.lab.theorem import inequality_thresholds, theorem_exponent
from suremeans.util.files import AnyPath, replacing

_Records = Iterator[dict[str, Any]]


def reproduce(
    out: AnyPath, runs: int = 500, seed: int = 0, progress: Callable[[Path], None] | None = None
) -> None:
    """Write the lab's tables as CSV and its figures as PNG. This needs the `lab` extra.

    Parameters
    ----------
    out : str or path
        A folder, which is made if need be.
    runs, seed : int
        `runs` are behind each simulated chance; the costlier experiments take fewer.
    progress : callable
        Called with each table's path once it is written.
    """
    runs, seed = checks.whole("runs", runs, 2, 10**6), checks.whole("seed", seed, 0, 2**30)
    figures.require_matplotlib()
    Path(out).mkdir(parents=True, exist_ok=True)
    few = max(2, runs // 10)
    tables = {
        "chance": (_chance(runs, seed), figures.chance),
        "ratio": (_ratio(), figures.ratio),
        "bounds": (_bounds(), figures.bounds),
        "seedings": (_seedings(few, seed), figures.seedings),
        "dimensions": (_dimensions(2 * few, seed), figures.dimensions),
        "passes": (_passes(max(2, runs // 50), seed), figures.passes),
        "inequalities": (_inequalities(), None),
        "trap": (_trap(), None),
    }
    for name, (pending, draw) in tables.items():
        rows, path = list(pending), Path(out, f"{name}.csv")
        with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
            writer = csv.DictWriter(text, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        if draw:
            figures.save(draw(rows), path.with_suffix(".png"))
        if progress:
            progress(path)


def _chance(runs: int, seed: int, delta_squared: int = 36, ratio: int = 3) -> _Records:
    simulated = {8, 16, 24, 32, 48, 64}
    for k in sorted({*simulated, *range(4, 64), *np.geomspace(72, 4096, 24).astype(int)}):
        share = low = high = None
        if k in simulated:
            found = experiments.measure_seeding(
                simplex(k, delta_squared), "vanilla", runs, seed, passes=0
            )
            hits = int(np.count_nonzero(found.seeded <= ratio * (1 + 1e-9)))
            share, (low, high) = hits / runs, rate_interval(hits, runs)
        measured = {"simulated": share, "simulated_low": low, "simulated_high": high}
        yield asdict(analyse(k, delta_squared, ratio)) | measured


def _ratio(k: int = 64) -> _Records:
    for delta_squared in np.unique(np.geomspace(4, 1e5, 120).astype(int)):
        vanilla = laws.seeding_law(k, delta_squared)
        yield {
            "k": k,
            "delta_squared": delta_squared,
            "vanilla_mean": vanilla.mean,
            "vanilla_median": vanilla.median,
            "vanilla_lloyd_mean": laws.lloyd_law(k, delta_squared).mean,
            "greedy_mean": laws.seeding_law(k, delta_squared, trials="greedy").mean,
            "greedy_lloyd_mean": laws.lloyd_law(k, delta_squared, trials="greedy").mean,
            "local_search_mean": laws.local_search_law(k, delta_squared).mean,
        }


def _bounds(ratio: int = 3) -> _Records:
    for k in (2**power for power in range(2, 12)):
        hardest = laws.hardest_delta_squared(k, ratio)
        yield {
            "k": k,
            "mean_bound": 8 * (math.log(k) + 2),
            "mean_at_large_delta": laws.seeding_law(k, 1e15).mean,
            "mean_at_delta_squared_k": laws.seeding_law(k, k).mean,
            "ratio": ratio,
            "hardest_delta_squared": hardest,
            "log_exact": laws.seeding_law(k, hardest).log_chance(ratio),
            "log_floor": -k * math.log(2),
        }


def _seedings(runs: int, seed: int) -> _Records:
    for instance in (simplex(16, 16), hub(16), trap(16, 8), planar(16)):
        for init in SEEDINGS:
            found = experiments.measure_seeding(instance, init, runs, seed)
            yield {"instance": instance.name, "init": init} | _means(found)


def _dimensions(runs: int, seed: int, k: int = 32, delta_squared: int = 32) -> _Records:
    dimensions = [2**power for power in range(10)]
    unprojected = laws.seeding_law(k, delta_squared).mean
    family = {"k": k, "delta_squared": delta_squared, "unprojected": unprojected}
    for d, found in experiments.dimension_sweep(k, delta_squared, dimensions, runs, seed).items():
        yield family | {"dimension": d} | _means(found)


def _passes(runs: int, seed: int, smoothed: int = 8) -> _Records:
    for g in range(1, 11):
        yield {"g": g, "noise": 0, "passes": experiments.count_passes(slow_lloyd(g))}
    for noise, counts in experiments.smoothing(smoothed, runs=runs, seed=seed).items():
        yield {"g": smoothed, "noise": noise, "passes": np.mean(counts)}


def _inequalities() -> _Records:
    for delta_star in (0.1, 0.3, 0.5, 0.6):
        thresholds = inequality_thresholds(delta_star)
        row = {"delta_star": delta_star, "exponent": theorem_exponent(delta_star)}
        yield row | {f"log_k_for_{number}": log_k for number, log_k in thresholds.items()}


def _trap() -> _Records:
    for k, w in ((16, 8), (64, 8), (64, 16), (256, 4), (256, 16)):
        greedy, vanilla = trap_law(k, w), trap_law(k, w, "vanilla")
        chances = {"stuck_greedy": greedy.stuck, "stuck_vanilla": vanilla.stuck}
        yield {"k": k, "w": w, "stuck_ratio": greedy.stuck_ratio} | chances


def _means(found: experiments.Ratios) -> dict[str, float]:
    """Mean ratios with their standard errors."""
    row: dict[str, float] = {}
    for name, ratios in asdict(found).items():
        row |= {name: ratios.mean(), f"{name}_error": ratios.std(ddof=1) / math.sqrt(len(ratios))}
    return row
