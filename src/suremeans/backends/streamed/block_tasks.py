"""What is asked of each block. These are plain functions, so that Dask can send them."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from suremeans.backends.cpu.build import shard_of
from suremeans.backends.cpu.octaves import octaves_of
from suremeans.backends.cpu.rows import read_only
from suremeans.backends.cpu.tally import Sums, Tally
from suremeans.backends.protocol import Assignment, Clusters
from suremeans.backends.streamed.sources import Source
from suremeans.backends.streamed.stream import Piece, Reader
from suremeans.util.threads import Threads
from suremeans.util.types import Floats, Labels


def labels(centers: Floats, piece: Piece) -> Labels:
    return piece.shard.labels(centers)


def nearest(centers: Floats, piece: Piece) -> Assignment:
    return piece.shard.nearest(centers)


def cost(centers: Floats, piece: Piece) -> float:
    return piece.shard.cost(centers)


def distances(centers: Floats, dtype: Any, piece: Piece) -> Floats:
    return piece.shard.distances(centers, dtype)


class Counts(NamedTuple):
    sums: Sums
    cost: float
    octaves: Floats  # the weight of the rows in each octave of squared distance

    def merged(self, other: Counts) -> Counts:
        self.sums.add(other.sums)
        return Counts(self.sums, self.cost + other.cost, self.octaves + other.octaves)


def counts(centers: Floats, piece: Piece) -> Counts:
    shard = piece.shard
    nearest = shard.nearest(centers)
    if shard.is_on_device:
        weights = read_only(np.ascontiguousarray(shard.weights_of()))
        tally = _as_tally(shard.tally(centers), centers, shard.threads)
    else:
        weights, tally = shard.weights, shard.tally_labels(nearest.labels, len(centers))
    octaves = octaves_of(nearest.squared_distances, weights, shard.threads)
    return Counts(tally.without_rows(), nearest.cost, octaves)


def _as_tally(clusters: Clusters, centers: Floats, threads: Threads) -> Tally:
    """Each mean stands for its cluster's rows, with the weight of them all."""
    means, k = clusters.means(centers.astype(np.float64)), len(centers)
    shard = shard_of(means, np.array(clusters.weights, np.float64), threads=threads)
    return shard.tally_labels(np.arange(k, dtype=np.int32), k)


class Furthest(NamedTuple):
    squared: Floats
    rows: Floats

    def merged(self, other: Furthest) -> Furthest:
        further = other.squared > self.squared
        self.squared[further], self.rows[further] = other.squared[further], other.rows[further]
        return self


def furthest(centers: Floats, piece: Piece) -> Furthest:
    squared, ids = piece.shard.furthest(centers)
    return Furthest(squared, piece.shard.take(ids).astype(centers.dtype, copy=False))


def digest(reader: Reader, source: Source, number: int) -> str:
    """A hash of a source's values that does not depend on how it is cut."""
    hashes = [hashlib.sha256(f"{source.shape} {source.dtype}".encode()) for _ in range(4)]
    most_rows = max(1, min(reader.most_rows, int(reader.most_bytes / source.row_bytes / 2)))
    for X, weights, _ in source.blocks(most_rows, reader.most_bytes):
        parts = [X.data, X.indices, np.diff(X.indptr)] if sparse.issparse(X) else [X]
        for running, part in zip(
            hashes, [() if weights is None else weights, *parts], strict=False
        ):
            running.update(np.ascontiguousarray(part).data)
    return hashlib.sha256(b"".join(running.digest() for running in hashes)).hexdigest()
