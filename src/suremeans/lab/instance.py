"""The record of a k-means problem whose best cost is known."""

import functools
import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from suremeans.algorithms.lloyd import lloyd
from suremeans.backends.cpu.build import shard_of
from suremeans.backends.protocol import Resident
from suremeans.lab import checks
from suremeans.util.arrays import dense, membership
from suremeans.util.files import AnyPath, replacing
from suremeans.util.types import Floats, Integers

MOST_PASSES = 300  # rounding can keep Lloyd from ever stopping on the planar instance


@dataclass(frozen=True, eq=False)
class Instance:
    """Weighted rows to be put in k clusters.

    Attributes
    ----------
    name : str
    X : ndarray or CSR matrix of shape (n, d)
    weights : ndarray of shape (n,)
        Pass them as `sample_weight`, or use `repeated()`.
    k : int
    optimum : float
        The least possible cost if `proved`, and otherwise an upper bound on it.
    proved : bool
    labels : ndarray of shape (n,)
        The planted clusters.
    start : ndarray of shape (k, d) or None
        The bad starting centres, if the instance is about Lloyd's algorithm.
    """

    name: str
    X: Any = field(repr=False)
    weights: Floats = field(repr=False)
    k: int
    optimum: float
    proved: bool
    labels: Integers = field(repr=False)
    start: Floats | None = field(default=None, repr=False)

    @functools.cached_property
    def centers(self) -> Floats:
        """The means of the planted clusters."""
        checks.require_room(f"The centres of {self.name}", self.k, self.X.shape[1])
        shares = self.weights / np.bincount(self.labels, self.weights)[self.labels]
        return np.ascontiguousarray(dense(membership(self.labels, self.k, shares) @ self.X))

    @property
    def is_weighted(self) -> bool:
        """Whether any weight is not 1."""
        return bool((self.weights != 1).any())

    def shard(self) -> Resident:
        """The rows as the library's own seedings and Lloyd's algorithm take them.

        Returns
        -------
        Resident
        """
        return shard_of(self.X, self.weights if self.is_weighted else None)

    def cost(self, centers: Any) -> float:
        """The weighted sum of squared distances to the nearest of these centres.

        Parameters
        ----------
        centers : array-like or sparse matrix of shape (k, d)

        Returns
        -------
        float
        """
        centers = np.asarray(centers.toarray() if sparse.issparse(centers) else centers)
        expected = self.k, self.X.shape[1]
        if centers.shape != expected or centers.dtype.kind not in "biuf":
            raise ValueError(
                f"Expected real centres of shape {expected}, not {centers.dtype} of shape "
                f"{centers.shape}."
            )
        if not np.isfinite(centers).all():
            raise ValueError("The centres contain NaN or infinity.")
        return self.shard().nearest(np.array(centers, np.float64, order="C")).cost

    def ratio(self, centers: Any) -> float:
        """The cost of these centres over `optimum`.

        Parameters
        ----------
        centers : array-like or sparse matrix of shape (k, d)

        Returns
        -------
        float
        """
        return self.cost(centers) / self.optimum

    def dense(self) -> Instance:
        """The same instance, with X as an array.

        Returns
        -------
        Instance
        """
        if not sparse.issparse(self.X):
            return self
        checks.require_room(f"The dense form of {self.name}", *self.X.shape)
        return replace(self, X=self.X.toarray())

    def repeated(self) -> Instance:
        """The same instance, with each row repeated in place of its weight, which must be whole.

        Returns
        -------
        Instance
        """
        if not self.is_weighted:
            return self
        if (self.weights % 1).any():
            raise ValueError(f"{self.name} has fractional weights, so rows cannot stand for them.")
        n = int(self.weights.sum())
        checks.require_room(f"Repeating the rows of {self.name}", n, self.X.shape[1])
        rows = np.repeat(np.arange(len(self.weights)), self.weights.astype(int))
        return replace(self, X=self.X[rows], weights=np.ones(n), labels=self.labels[rows])

    def perturbed(self, noise: float = 1e-6, seed: int = 0) -> Instance:
        """Rotated at random and given Gaussian noise, which breaks every tie.

        Parameters
        ----------
        noise : float
            The standard deviation in each coordinate.
        seed : int

        Returns
        -------
        Instance
            With an upper bound as its `optimum`, and no `start`.
        """
        noise, rng, d = checks.real("noise", noise, 0), np.random.default_rng(seed), self.X.shape[1]
        checks.require_room(f"Rotating {self.name}", max(self.X.shape), 3 * d)
        q, r = np.linalg.qr(rng.standard_normal((d, d)))
        X = self.X @ (q * np.sign(r.diagonal())) + rng.normal(0, noise, self.X.shape)
        return self._moved(f"{self.name}, rotated, noise {noise:g}", X)

    def projected(self, dimension: int, seed: int = 0) -> Instance:
        """Projected by a Gaussian matrix, which keeps squared distances on average.

        Parameters
        ----------
        dimension, seed : int

        Returns
        -------
        Instance
            With an upper bound as its `optimum`, and no `start`.
        """
        dimension, rng = checks.whole("dimension", dimension, 1), np.random.default_rng(seed)
        checks.require_room(f"Projecting {self.name}", max(self.X.shape), dimension)
        matrix = rng.normal(0, 1 / math.sqrt(dimension), (self.X.shape[1], dimension))
        return self._moved(f"{self.name} in {dimension} dimensions", self.X @ matrix)

    def _moved(self, name: str, X: Floats) -> Instance:
        moved = replace(self, name=name, X=X, start=None)
        return moved.bounded_from(moved.centers)

    def bounded_from(self, centers: Floats) -> Instance:
        """With the clusters that Lloyd reaches from these centres planted, as an upper bound.

        Parameters
        ----------
        centers : ndarray of shape (k, d)

        Returns
        -------
        Instance
        """
        shard = self.shard()
        found = shard.nearest(lloyd(shard, centers, MOST_PASSES, 0).centers)
        return replace(self, optimum=found.cost, proved=False, labels=found.labels)

    def save(self, path: AnyPath) -> None:
        """Write a .json or .npz file with the fields, or a .csv file with the rows.

        A sparse X is stored as its CSR arrays `data`, `indices` and `indptr`, without `centers`.
        A CSV file is dense, and ends with a `weight` column unless all weights are 1.

        Parameters
        ----------
        path : str or path
        """
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in (".json", ".npz", ".csv"):
            raise ValueError(f"Cannot save {path.name!r}: use .json, .npz or .csv.")
        with replacing(path) as file:
            if suffix == ".json":
                fields = {key: np.asarray(value).tolist() for key, value in self._fields().items()}
                file.write(json.dumps(fields).encode())
            elif suffix == ".npz":
                np.savez_compressed(file, **self._fields())
            else:
                table, names = self.dense().X, [f"x{i}" for i in range(self.X.shape[1])]
                if self.is_weighted:
                    table, names = np.column_stack([table, self.weights]), [*names, "weight"]
                np.savetxt(file, table, "%.17g", ",", header=",".join(names), comments="")

    def _fields(self) -> dict[str, Any]:
        fields = {key: getattr(self, key) for key in ("name", "k", "optimum", "proved")}
        fields |= {"shape": self.X.shape, "weights": self.weights, "labels": self.labels}
        if sparse.issparse(self.X):
            return fields | {key: getattr(self.X, key) for key in ("data", "indices", "indptr")}
        start = {} if self.start is None else {"start": self.start}
        return fields | {"X": self.X, "centers": self.centers} | start
