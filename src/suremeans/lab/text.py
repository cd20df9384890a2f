"""Numbers and tables as text."""

import json
import math
from typing import Any


def from_log(log: float) -> str:
    """The number with this natural logarithm, even if float64 cannot hold it."""
    if abs(log) < 700 or math.isinf(log):
        return f"{math.exp(log):.5g}"
    exponent, rest = divmod(log / math.log(10), 1)
    return f"{10**rest:.5g}e{exponent:+.0f}"


def as_json(record: Any) -> str:
    """Strict JSON, in which infinity becomes null."""
    return json.dumps(json.loads(json.dumps(record), parse_constant=lambda _: None), indent=2)
