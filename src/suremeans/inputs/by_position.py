"""An array as a model sees it. The columns have no names, so they go by position."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from suremeans.inputs.sources import Sources
from suremeans.inputs.tables.features import Category, Feature, as_whole, is_coded, scaled
from suremeans.util.text import counted, listed, quoted
from suremeans.util.types import Floats


def encoded_array(rows: Sources, features: Sequence[Feature]) -> Sources:
    whole = as_whole(features)
    if rows.shape[1] != whole.width:
        have, want = counted(rows.shape[1], "column"), f"{whole.width:,}"
        raise ValueError(f"The array has {have}, but the model was fitted to {want}.")
    if rows.names and len(features) > 1 and _are_others(rows.names, features):
        raise ValueError(
            "Frames in a list with arrays must have the model's columns, in its order: "
            f"{listed([str(feature.name) for feature in features])}."
        )
    if not whole.scale:
        return rows
    if rows.is_sparse:
        raise ValueError("The model scales its columns, so it cannot take a sparse matrix.")
    convert = partial(_filled, features, whole) if _can_lack(features) else partial(scaled, whole)
    return rows.converted(convert, len(whole.scale))


def array_gaps(
    rows: Sources, features: Sequence[Feature]
) -> tuple[dict[str, int], tuple[str, ...]]:
    """The filled cells of each column, and warnings, as for a table."""
    if not _can_lack(features):
        return {}, ()
    absent, odd = np.zeros((2, len(features)), int)
    for X in rows.runs():
        absent += np.isnan(observed(features, X)).sum(axis=0)
        odd += [np.count_nonzero(_is_odd(*pair)) for pair in zip(features, X.T, strict=True)]
    names = np.array([feature.name for feature in features], object)
    warnings = tuple(
        f"Column {quoted(name)} has values other than 0 and 1. They count as missing."
        for name in names[odd > 0]
    )
    return dict(zip(names[absent > 0], absent[absent > 0].tolist(), strict=True)), warnings


def observed(features: Sequence[Feature], X: Any) -> Any:
    """The rows, with NaN where a table's cell would count as missing."""
    if not (len(X) and _can_lack(features)):
        return X
    X = np.array(X, np.float64, order="F")
    for feature, column in zip(features, X.T, strict=True):
        column[is_coded(column, getattr(feature, "codes", None)) | _is_odd(feature, column)] = (
            np.nan
        )
    return X


def _can_lack(features: Sequence[Feature]) -> bool:
    """Whether a finite number can stand for a missing value."""
    return any(isinstance(f, Category) or getattr(f, "codes", None) for f in features)


def _is_odd(feature: Feature, values: Any) -> Any:
    """Where a flag is neither 0, 1 nor a code."""
    if not isinstance(feature, Category):
        return False
    return (values != 0) & (values != 1) & ~is_coded(values, feature.codes)


def _filled(features: Sequence[Feature], whole: Feature, X: Any) -> Floats:
    fills: Any = [f.shares[1] if isinstance(f, Category) else f.fill for f in features]
    is_absent = np.isnan(observed(features, X)) & np.isfinite(X)  # a true NaN is refused later
    return scaled(whole, np.where(is_absent, np.array(fills, np.float64), X))


def _are_others(names: list[Any], features: Sequence[Feature]) -> bool:
    """A frame that was made from an array has numbers for names, which say nothing."""
    return isinstance(names[0], str) and names != [feature.name for feature in features]
