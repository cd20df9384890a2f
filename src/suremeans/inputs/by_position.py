"""An array as a model sees it. The columns have no names, so they go by position."""

from collections.abc import Iterator, Sequence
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
    return rows.converted(partial(_encoded, features, whole), len(whole.scale))


def array_gaps(
    rows: Sources, features: Sequence[Feature]
) -> tuple[dict[str, int], tuple[str, ...]]:
    """The filled cells of each column, and warnings, as for a table. A NaN is refused."""
    if not _can_lack(features):
        return {}, ()
    absent, n_strays = np.zeros((2, len(features)), int)
    for X in rows.runs():
        for j, coded, strays in _faults(features, X):
            absent[j] += np.count_nonzero(coded | strays)
            n_strays[j] += np.count_nonzero(strays)
    names = [str(feature.name) for feature in features]
    warnings = tuple(
        f"Column {quoted(names[j])} has values other than 0 and 1. They count as missing."
        for j in np.flatnonzero(n_strays)
    )
    return {names[j]: int(absent[j]) for j in np.flatnonzero(absent)}, warnings


def observed(features: Sequence[Feature], X: Any) -> Any:
    """The rows, with NaN where a table's cell would count as missing."""
    return _replaced(features, X, [np.nan] * len(features)) if len(X) else X


def _encoded(features: Sequence[Feature], whole: Feature, X: Any) -> Floats:
    fills = [f.shares[1] if isinstance(f, Category) else f.fill for f in features]
    X = _replaced(features, X, fills)
    if any(isinstance(f, Category) for f in features):
        X = X.repeat([f.width for f in features], axis=1)
    return scaled(whole, X)


def _replaced(features: Sequence[Feature], X: Any, fills: Sequence[Any]) -> Any:
    if _can_lack(features):
        X = np.array(X, np.float64)
        for j, coded, strays in _faults(features, X):
            X[coded | strays, j] = fills[j]
    return X


def _faults(features: Sequence[Feature], X: Any) -> Iterator[tuple[int, Any, Any]]:
    """Each column that can lack values, where it has a code, and where a flag is something else."""
    for j, feature in enumerate(features):
        if _can_lack([feature]):
            values = np.array(X[:, j], np.float64)
            coded = is_coded(values, getattr(feature, "codes", None))
            is_other = (values != 0) & (values != 1) & ~coded
            yield j, coded, is_other & isinstance(feature, Category)


def _can_lack(features: Sequence[Feature]) -> bool:
    """Whether a finite number can stand for a missing value."""
    return any(isinstance(f, Category) or getattr(f, "codes", None) for f in features)


def _are_others(names: list[Any], features: Sequence[Feature]) -> bool:
    """A frame that was made from an array has numbers for names, which say nothing."""
    return isinstance(names[0], str) and names != [feature.name for feature in features]
