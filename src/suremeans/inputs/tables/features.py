"""What a model remembers about the columns that it uses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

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

    @property
    def width(self) -> int:
        return 1


@dataclass(frozen=True)
class Category:
    """Becomes a 0 or 1 for each level. A missing or unseen value gets the levels' shares."""

    name: str
    levels: list[str]
    shares: list[float]

    @property
    def width(self) -> int:
        return len(self.levels)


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


Feature: TypeAlias = Number | Category | Vector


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
    """The features as one, for an array whose columns are known only by position."""
    if len(features) == 1 and isinstance(features[0], Vector):
        return features[0]
    numbers = [feature for feature in features if isinstance(feature, Number)]
    if len(numbers) < len(features):
        raise ValueError("The model uses categories or lists, so it needs a table, not an array.")
    if all((number.offset, number.scale) == (0, 1) for number in numbers):
        return Vector(None, len(numbers))
    return Vector(None, len(numbers), None, [n.offset for n in numbers], [n.scale for n in numbers])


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
