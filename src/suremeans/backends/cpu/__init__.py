"""How rows are stored, and the few questions that algorithms ask of them."""

from .cosine import CosineShard
from .shard import Shard

METRICS: dict[str, type[Shard]] = {kind.metric.name: kind for kind in [Shard, CosineShard]}
