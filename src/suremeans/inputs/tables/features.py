"""What a model remembers about the columns that it uses."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from suremeans.inputs.tables.statistics import Statistics
from suremeans.util.types import Floats

SCALES = ("standard", "robust", "minmax", "none")
MOST_VALUES = 2**31  # in the matrix, after categories are spread over their levels


@dataclass(frozen=True)
class Number:
    """Becomes (value - offset) / scale. Without a `fill`, a missing cell is an error."""

    name: str
    fill: float | None = None
    offset: float = 0.0
    scale: float = 1.0
    codes: list[float] | None = None  # numbers that stand for a missing value

    @property
    def width(self) -> int:
        return 1


@dataclass(frozen=True)
class Category:
    """Becomes a 0 or 1 for each level. A missing or unseen value gets the levels' shares."""

    name: str
    levels: list[str]
    shares: list[float]
    codes: list[float] | None = None  # of a flag, as for a number

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def is_flag(self) -> bool:
        return is_flag(self.levels)


def is_flag(levels: Sequence[str]) -> bool:
    """Whether the levels are 0 and 1, or false and true."""
    return [level.lower() for level in levels] in (["0", "1"], ["false", "true"])


@dataclass(frozen=True)
class Vector:
    """A column of lists, such as embeddings; or, with no name, a whole array."""

    name: str | None
    width: int
    fill: list[float] | None = None
    offset: list[float] | None = None
    scale: list[float] | None = None

    def scaled_to(self, columns: Statistics, scale: str | None) -> Vector:
        if scale is None or scale == "none":
            return self
        offsets, divisors = columns.scaling(scale)
        return replace(self, offset=offsets.tolist(), scale=divisors.tolist())


type Feature = Number | Category | Vector


@dataclass(frozen=True)
class Encoded:
    X: Any  # an array or a sparse matrix
    features: tuple[Feature, ...]
    filled: dict[str, int] = field(default_factory=dict)  # missing cells, by column
    warnings: tuple[str, ...] = ()


def require_few_values(n: int, width: int) -> None:
    if n * width > MOST_VALUES:
        raise ValueError(
            f"{n:,} rows of {width:,} encoded values are over the limit of {MOST_VALUES:,} values."
        )


def as_whole(features: Sequence[Feature]) -> Vector:
    """The features as one, for an array whose columns are known only by position.

    The offsets and scales are those of the encoded columns, of which a flag has two.
    """
    if len(features) == 1 and isinstance(features[0], Vector):
        return features[0]
    plain = [
        f for f in features if isinstance(f, Number) or (isinstance(f, Category) and f.is_flag)
    ]
    if len(plain) < len(features):
        raise ValueError("The model uses categories or lists, so it needs a table, not an array.")
    offsets, scales = [], []
    for feature in plain:  # a flag x becomes 1 - x and x
        offsets += [feature.offset] if isinstance(feature, Number) else [1.0, 0.0]
        scales += [feature.scale] if isinstance(feature, Number) else [-1.0, 1.0]
    if set(offsets) == {0} and set(scales) == {1} and not any(f.codes for f in plain):
        return Vector(None, len(plain))
    return Vector(None, len(plain), None, offsets, scales)


def as_stored(codes: Sequence[float]) -> list[float]:
    """The codes, and what float32 makes of those that are not small whole numbers."""
    return [*codes, *(float(np.float32(c)) for c in codes if c % 1 or abs(c) > 2**63)]


def is_coded(values: Floats, codes: Sequence[float] | None) -> Any:
    return np.isin(values, as_stored(codes or ()))


def scaled(feature: Feature, values: Floats) -> Floats:
    if isinstance(feature, Category) or feature.offset is None or feature.scale is None:
        return values
    result: Floats = np.subtract(values, feature.offset, dtype=np.float64)
    result /= feature.scale
    return result


def unscaled(feature: Feature, values: Floats) -> Floats:
    if isinstance(feature, Category) or feature.offset is None or feature.scale is None:
        return values
    result: Floats = values * np.asarray(feature.scale) + np.asarray(feature.offset)
    return result
