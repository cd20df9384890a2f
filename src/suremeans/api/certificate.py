"""The record that `certify` returns: its sentence, its file, and its verification."""

import json
import math
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

from suremeans.backends.streamed.sources import require_valid_weights
from suremeans.certificates.check.data import Posed, as_table, fingerprint
from suremeans.certificates.check.methods import CHECKS, check
from suremeans.certificates.check.problem import Multipliers
from suremeans.certificates.incumbent import assign
from suremeans.inputs.checks import as_centers
from suremeans.inputs.devices import require_host
from suremeans.inputs.entry import Resources, load_weighted
from suremeans.inputs.options import check_options
from suremeans.util.files import AnyPath, replacing
from suremeans.util.threads import Threads
from suremeans.util.types import Floats

_FORMAT, _VERSION = "suremeans certificate", 1
_HEADER = {"cost": float, "lower_bound": float, "method": str, "k": int, "fingerprint": str}
_HIGH_DIMENSION = ("semidefinite", "pairs", "spectral")


class CertificateError(ValueError):
    """A certificate that cannot be read, or that does not prove its bound."""

    __module__ = "suremeans"


def load_table(X: Any, sample_weight: Any, threads: Threads) -> tuple[Any, Any]:
    """All of X as the checks take it, and the caller's weights for those rows."""
    X, sample_weight = load_weighted(X, sample_weight, Resources(threads))
    return as_table(X), sample_weight


def _stored(weights: Any) -> Floats | None:
    if weights is None:
        return None
    return np.ascontiguousarray(weights).astype(np.float64, casting="safe", copy=False)


@dataclass(frozen=True, eq=False)
class Certificate:
    """A proof that no k centres cost less than `lower_bound`. `str` puts it in a sentence.

    Attributes
    ----------
    cost : float
        The cost of the centres that were certified.
    lower_bound : float
    method : str
        "exact", "lagrangian", "grid", "projection", "semidefinite", "pairs", "spectral", or
        "trivial" for a bound of zero.
    k : int
    multipliers : mapping of str to ndarray
        What the bound is computed from.
    centers, sample_weight : ndarray
        As given; `sample_weight` may be None.
    fingerprint : str
        A SHA-256 digest of the rows and weights.
    """

    __module__ = "suremeans"  # the path that pickles name

    cost: float
    lower_bound: float
    method: str
    k: int
    multipliers: Multipliers = field(repr=False)
    centers: Floats = field(repr=False)
    sample_weight: Floats | None = field(repr=False)
    fingerprint: str = field(repr=False)

    @property
    def gap(self) -> float:
        """cost / lower_bound − 1: zero if the cost is, and infinite if only the bound is."""
        if self.cost <= self.lower_bound:
            return 0.0
        return self.cost / self.lower_bound - 1 if self.lower_bound else math.inf

    def __str__(self) -> str:
        scope = f"for k = {self.k} and this scaling of the data"
        caveat = "which says nothing about whether the clusters are meaningful"
        if self.gap == math.inf:
            return (
                f"No lower bound above zero was proved on the cost {scope}, "
                "which does not show that the centres are poor."
            )
        if self.gap == 0:
            return f"The cost is the least possible {scope}, {caveat}."
        percent = Context(2, ROUND_CEILING).create_decimal(repr(max(100 * self.gap, 1e-4)))
        claim = f"The cost is proved to be at most {percent:f}% above the least possible {scope}"
        if self.gap > 0.1 and self.method in _HIGH_DIMENSION:
            caveat += (
                "; no tight bound is known for so many columns and clusters within the time "
                "limit, so the true gap may be far smaller"
            )
        return f"{claim}, {caveat}."

    def verify(self, X: Any, sample_weight: Any = None, *, n_threads: int | None = None) -> bool:
        """Repeat the proof.

        Parameters
        ----------
        X, n_threads
            As for `certify`.
        sample_weight : array-like of shape (n_samples,), default=None
            The proof uses the certificate's own weights. Any that are given must equal those.

        Returns
        -------
        bool
            True. If the proof fails, `CertificateError` is raised with the reason.
        """
        check_options("verify", {"n_threads": n_threads})
        require_host(X, "verify")
        threads = Threads(n_threads)
        try:
            table, sample_weight = load_table(X, sample_weight, threads)
        except ValueError as error:
            raise CertificateError(f"This certificate was made for other data. {error}") from error
        try:
            self._require_same(table, sample_weight, threads)
            self._prove(table, threads)
        except CertificateError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise CertificateError(f"The certificate's contents are malformed: {error}") from error
        return True

    def _require_same(self, table: Any, sample_weight: Any, threads: Threads) -> None:
        weights = _stored(self.sample_weight)
        if sample_weight is not None:
            given = np.ravel(sample_weight)
            if given.size not in (1, table.shape[0]) or np.any(
                given != (1 if weights is None else weights)
            ):
                raise CertificateError("This certificate was made for other weights.")
        if fingerprint(table, weights, threads) != self.fingerprint:
            raise CertificateError(
                "This certificate was made for other data: the values, their order and their "
                "storage (dense or sparse) must be the same."
            )

    def _prove(self, table: Any, threads: Threads) -> None:
        weights = _stored(self.sample_weight)
        if weights is not None:
            require_valid_weights(weights)
        centers = as_centers(self.centers, None, table.shape[1], np.float64, "centers")
        cost = assign(table, weights, centers, threads).cost
        if len(centers) != self.k or not math.isclose(cost, self.cost, rel_tol=1e-9):
            raise CertificateError("The centres do not have the cost that the certificate states.")
        posed = Posed(table, weights, len(centers), threads)
        problem = posed.claiming(self.lower_bound)
        bound = posed.restore(check(problem, self.method, self.multipliers))
        if not self.lower_bound <= bound <= self.lower_bound * (1 + 1e-6):
            raise CertificateError(
                f"The multipliers prove {bound!r}, but the certificate states {self.lower_bound!r}."
            )

    def save(self, path: AnyPath) -> None:
        """Write a NumPy .npz archive under exactly this name. It does not hold the rows.

        Parameters
        ----------
        path : str or path-like
        """
        header = {"format": _FORMAT, "version": _VERSION} | {n: getattr(self, n) for n in _HEADER}
        arrays: dict[str, Any] = {"header": json.dumps(header), "centers": self.centers}
        arrays |= {f"multipliers.{name}": array for name, array in self.multipliers.items()}
        if self.sample_weight is not None:
            arrays["sample_weight"] = self.sample_weight
        with replacing(path) as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: AnyPath) -> Certificate:
        """Read what `save` wrote. Nothing is proved until `verify` is called.

        Parameters
        ----------
        path : str or path-like

        Returns
        -------
        Certificate
        """
        with open(path, "rb") as file:
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    arrays = dict(archive)
                header = json.loads(str(arrays.pop("header")))
                if header["format"] != _FORMAT:
                    raise KeyError("format")
                if header["version"] <= _VERSION:
                    return cls._from_contents(header, arrays)
            except Exception as error:  # of all the kinds that zip, zlib, NumPy and JSON raise
                raise CertificateError(f"{path} is damaged, or is not a certificate.") from error
        raise CertificateError(
            f"{path} has format version {header['version']}, and this suremeans reads up to "
            f"{_VERSION}. Upgrade suremeans."
        )

    @classmethod
    def _from_contents(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Certificate:
        if header["method"] not in CHECKS:
            raise KeyError("method")
        return cls(
            **{name: kind(header[name]) for name, kind in _HEADER.items()},
            centers=arrays.pop("centers"),
            sample_weight=arrays.pop("sample_weight", None),
            multipliers={name.removeprefix("multipliers."): a for name, a in arrays.items()},
        )
