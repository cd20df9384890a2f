"""Quick refusals that name the limit."""

import math
import numbers
from typing import Any

MOST_BYTES = 4 << 30  # of one instance or table
MOST_DELTA_SQUARED = 1e18  # beyond it, rounding in a cluster's mean shows in the cost


def whole(name: str, value: Any, least: int, most: float = math.inf, hint: str = "") -> int:
    if isinstance(value, numbers.Integral) and least <= int(value) <= most:
        return int(value)
    span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
    raise ValueError(f"{name} must be a whole number {span}, not {value!r}.{hint}")


def real(name: str, value: Any, least: float, most: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and math.isfinite(value) and least <= float(value) <= most:
        return float(value)
    span = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
    raise ValueError(f"{name} must be a finite number {span}, not {value!r}.")


def between(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, numbers.Real) and low < float(value) < high:
        return float(value)
    raise ValueError(f"{name} must be above {low:.4g} and below {high:.4g}, not {value!r}.")


def simplex_shape(k: Any, delta_squared: Any, m: Any) -> tuple[int, float, int]:
    k = whole("k", k, 2, 10**9)
    m = k if m is None else whole("m", m, 2, 10**9)
    return k, real("delta_squared", delta_squared, 1, MOST_DELTA_SQUARED), m


def require_room(what: str, rows: int, columns: int, hint: str = "") -> None:
    """Refuse a table of float64 that is too large."""
    if 8 * rows * columns > MOST_BYTES:
        raise ValueError(
            f"{what} would take {8 * rows * columns / 2**30:,.1f} GiB of memory; "
            f"the limit is {MOST_BYTES >> 30} GiB.{hint}"
        )
