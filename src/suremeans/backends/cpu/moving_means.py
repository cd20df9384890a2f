"""Clusters in the form that Hartigan's moves update, and how separate updates combine."""

import numpy as np

from suremeans.util.arrays import squared_lengths
from suremeans.util.types import Floats

from .kernels.assign.panel import aligned
from .kernels.search.hartigan import (
    CHANGED,
    COUNT,
    DEFICIT,
    SQUARED,
    WEIGHT,
    DenseMeans,
    SparseMeans,
)
from .screens import Screens

Means = DenseMeans | SparseMeans


def in_frame(screens: Screens, centers: Floats) -> Floats:
    """The centres relative to the screens' origin and scale, where float32 is precise enough."""
    if screens.is_sparse:
        return centers.astype(np.float64)
    return ((centers - screens.origin) * screens.scale).astype(centers.dtype, copy=False)


def clusters_of(screens: Screens, means: Floats, weights: Floats, deficit: Floats | None) -> Means:
    """`means` are in the screens' frame, and are taken over. Only a sphere has `deficit`."""
    stats, curvature = np.zeros((len(means), 5)), 0.0
    stats[:, WEIGHT], stats[:, CHANGED] = weights, 1
    if deficit is not None:
        stats[:, DEFICIT], curvature = deficit, 1 / screens.scale / screens.scale
    if screens.is_sparse:
        means *= weights[:, None]
        stats[:, SQUARED] = squared_lengths(means)
        return SparseMeans(means, stats, np.zeros(1), curvature)
    origin = screens.origin.astype(means.dtype)
    return branch(DenseMeans(means, stats, origin, curvature, origin, screens.scale))


def deficit_of(scatter: Floats, weights: Floats) -> Floats:
    """Weight less the length of the sum, for unit rows with this squared distance to their mean."""
    scatter = scatter.clip(0, weights)
    deficit: Floats = scatter / (1 + np.sqrt(1 - scatter / np.where(weights > 0, weights, 1)))
    return deficit


def _scatter(stats: Floats) -> Floats:
    """The reverse of `deficit_of`."""
    deficit, weights = stats[:, DEFICIT], stats[:, WEIGHT]
    scatter: Floats = deficit * (2 - deficit / np.where(weights > 0, weights, 1))
    return scatter


def branch(clusters: DenseMeans) -> DenseMeans:
    """A copy, in which one thread can make moves that the others do not see."""
    values, stats, staged, *frame = clusters
    return DenseMeans(_aligned_copy(values), stats.copy(), _aligned_copy(staged), *frame)


def _aligned_copy(values: Floats) -> Floats:
    copy: Floats = aligned(values.shape, values.dtype)
    copy[:] = values
    return copy


def rejoin(clusters: DenseMeans, branches: list[DenseMeans]) -> float:
    """Apply the moves made in every branch, and return what they cost beyond the branches' sum."""
    stats, surplus = clusters.stats, np.zeros(len(clusters.stats))
    joint = stats + sum(other.stats - stats for other in branches)
    joint[:, WEIGHT] = np.where(joint[:, COUNT] > 0, np.maximum(joint[:, WEIGHT], 0), 0)
    per_weight = 1 / np.where(joint[:, WEIGHT] > 0, joint[:, WEIGHT], np.inf)
    shift = np.zeros_like(clusters.values)
    for other in branches:
        own_shift = other.values - clusters.values
        surplus += squared_lengths(own_shift) * other.stats[:, WEIGHT]
        shift += own_shift * (other.stats[:, WEIGHT] * per_weight)[:, None]
    clusters.values[:] += shift
    surplus -= squared_lengths(shift) * joint[:, WEIGHT]
    if clusters.curvature:
        before = _scatter(stats)
        scatter = before + sum(_scatter(other.stats) - before for other in branches)
        deficit = deficit_of(scatter + surplus * clusters.curvature, joint[:, WEIGHT])
        surplus, joint[:, DEFICIT] = 2 * (deficit - joint[:, DEFICIT]) / clusters.curvature, deficit
    stats[:] = joint
    return float(surplus.sum())
