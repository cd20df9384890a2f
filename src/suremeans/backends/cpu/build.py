"""Makes the shard that suits a metric."""

from typing import Any

from suremeans.util.threads import Threads
from suremeans.util.types import Floats

from .cosine import CosineShard
from .resident import ResidentShard
from .rows import Rows, rows_of

_SHARDS = {kind.metric.name: kind for kind in (ResidentShard, CosineShard)}
METRICS = {name: kind.metric for name, kind in _SHARDS.items()}


def shard_of(
    X: Any,
    weights: Floats | None = None,
    metric: str = "euclidean",
    threads: Threads | None = None,
    *,
    reused: bool = False,
) -> ResidentShard:
    """X is `Rows`, or an array or CSR matrix of numbers. The weights are known to be valid."""
    threads = threads or Threads()
    rows = X if isinstance(X, Rows) else rows_of(X, threads)
    return _SHARDS[metric](rows, weights, threads, reused=reused)
