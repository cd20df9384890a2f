"""The rows of a stack of problems: as the caller gave them, and rounded to float16."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from suremeans.util.errors import TOO_LARGE, TOO_SMALL, NotFiniteError

from .device import MOST_SCRATCH_BYTES
from .kernels import coding, exact
from .tiles import MOST_COLUMNS, MOST_TILE_CENTERS, by_coded_rows, by_rows, cdiv, coded_width

RIGHT_ANGLE = 2.0  # as a squared distance
_SAMPLE = 255  # rows that set a problem's origin and scale
_CODED_EXPONENT = 7  # nearly all of their values are scaled to below this power of two


class Coded(NamedTuple):
    codes: Tensor  # float16
    halves: Tensor  # of their squared lengths

    @classmethod
    def for_centers(cls, count: int, width: int, device: torch.device) -> Coded:
        """With zeros at the end, since kernels read whole tiles."""
        codes = torch.zeros((count + MOST_TILE_CENTERS, width), dtype=torch.float16, device=device)
        return cls(codes, torch.empty(count, dtype=torch.float32, device=device))


@dataclass(frozen=True)
class Rows:
    """Every tensor is contiguous, and its first index is the problem."""

    values: Tensor
    factors: Tensor | None  # under the cosine: what gives a row length one, or zero for a zero row
    given_weights: Tensor | None
    weights: Tensor | None  # in which a zero row has none
    origins: Tensor
    scales: Tensor
    codes: Tensor  # (value - origin)·scale
    halves: Tensor
    errors: Tensor
    has_zeros: bool  # under the cosine

    @property
    def precision(self) -> torch.dtype:
        return torch.promote_types(self.values.dtype, torch.float32)

    @functools.cached_property
    def is_counted(self) -> Tensor | None:
        return None if self.weights is None else self.weights > 0

    @property
    def masses(self) -> Tensor:
        """The weights, even if none were given."""
        return (
            torch.ones_like(self.halves, dtype=torch.float64)
            if self.weights is None
            else self.weights
        )

    @property
    def is_zero(self) -> Tensor:
        assert self.factors is not None
        return self.factors == 0

    @functools.cached_property
    def counts(self) -> list[int]:
        """Of the rows that have weight, in each problem."""
        problems, n, _ = self.values.shape
        return [n] * problems if self.is_counted is None else self.is_counted.sum(1).tolist()

    def problem(self, number: int) -> Rows:
        """A view of one problem."""
        if len(self.values) == 1:
            return self
        parts = {name: getattr(self, name) for name in self.__dataclass_fields__}
        own: Any = {name: p[number : number + 1] for name, p in parts.items() if torch.is_tensor(p)}
        return replace(self, **own)

    def take(self, ids: Tensor | slice) -> Tensor:
        """Rows of the first problem, as the kernels read them."""
        factors = None if self.factors is None else self.factors[0, ids]
        return _as_read(self.values[0, ids], factors)

    def weighted(self, values: Tensor) -> Tensor:
        """Each row's value times its weight. A weight of zero cancels even infinity."""
        return values if self.weights is None else (values * self.weights).where(self.is_counted, 0)

    def code_centers(self, centers: Tensor, notes: Tensor) -> Coded:
        (problems, k, d), tile = centers.shape, by_coded_rows(self.codes.shape[2])
        coded = Coded.for_centers(problems * k, tile["WIDTH"], centers.device)
        coding.encode[(problems * cdiv(k, tile["ROWS"]),)](
            centers, None, self.origins, self.scales, *coded, None, notes, k, d, **tile
        )
        return coded

    def measure(self, centers: Tensor, labels: Tensor, ids: Tensor | None = None) -> Tensor:
        """The squared distance from each row, or each of these, to its labelled centre."""
        (problems, n, d), count, k = self.values.shape, labels.shape[1], centers.shape[1]
        squared, tile = torch.empty_like(labels, dtype=torch.float64), by_rows(d)
        exact.measure[(problems * cdiv(count, tile["ROWS"]),)](
            self.values, self.factors, ids, centers, labels, squared, count, n, d, k, **tile
        )
        return squared

    def squared_distances(self, centers: Tensor, accuracy: float) -> Iterator[tuple[slice, Tensor]]:
        """From runs of the first problem's rows to all centres, to about this share of each.

        They come from products in float64. Those that cancel too many digits are measured again.
        """
        (_, n, d), origin = self.values.shape, self.origins[0]
        shifted = centers - origin
        lengths = shifted.square().sum(1)
        for run in _runs(n, max(d, len(centers))):
            rows = self.take(run) - origin
            sizes = rows.square().sum(1, keepdim=True) + lengths
            squared = torch.addmm(sizes, rows, shifted.T, alpha=-2)
            is_sound = squared > sizes.mul_(2.0**-50 / accuracy).add_(1e-280)
            ids, labels = (~is_sound).nonzero().T.contiguous()
            if len(ids):
                again = self.measure(centers[None], labels[None], ids[None] + run.start)
                squared[ids, labels] = again[0]
            yield run, squared


def open_rows(X: Tensor, weights: Tensor | None, is_spherical: bool, names: Names) -> Rows:
    problems, n, d = X.shape
    if d > MOST_COLUMNS or problems * n >= 1 << 31:
        raise ValueError(
            f"A GPU takes up to {MOST_COLUMNS:,} columns and 2³¹ rows at once, not {d:,} and "
            f"{problems * n:,}. Use device='cpu'."
        )
    factors, counted = _unit_factors(X) if is_spherical else None, weights
    has_zeros = factors is not None and not factors.all()
    if factors is not None and has_zeros:
        counted = (factors != 0).double() * (1 if weights is None else weights)
    origins, scales = _frames(X, factors, counted)
    tile = by_coded_rows(coded_width(d))
    codes = X.new_empty((problems, n, tile["WIDTH"]), dtype=torch.float16)
    halves, errors = (X.new_empty((problems, n), dtype=torch.float32) for _ in range(2))
    coding.encode[(problems * cdiv(n, tile["ROWS"]),)](
        X, factors, origins, scales, codes, halves, errors, None, n, d, **tile
    )
    if halves.sum().isnan():
        raise _fault(X, factors, names)
    return Rows(X, factors, weights, counted, origins, scales, codes, halves, errors, has_zeros)


class Names(NamedTuple):
    """How messages refer to rows."""

    problems: Sequence[str]
    first_row: int


def stratified(weights: Tensor | None, n: int, phases: Tensor) -> Tensor:
    """For each problem, a row from each equal share of its weight. A phase says where in it."""
    count = phases.shape[1]
    return drawn(weights, n, (torch.arange(count, device=phases.device) + phases) / count)


def drawn(masses: Tensor | None, n: int, uniforms: Tensor) -> Tensor:
    """For each problem, the rows at these shares of its running mass."""
    if masses is None:
        return (uniforms * n).long().clamp_(max=n - 1)
    # A GPU adds running sums in no fixed order, so they are of ints.
    running = (masses / masses.sum(1, keepdim=True)).nan_to_num_(0).mul_(2.0**60).long().cumsum(1)
    depths = torch.minimum((uniforms * running[:, -1:]).long(), running[:, -1:] - 1)
    return torch.searchsorted(running, depths, right=True)


def _runs(n: int, width: int) -> Iterator[slice]:
    step = max(1, MOST_SCRATCH_BYTES // (8 * width))
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def _as_read(values: Tensor, factors: Tensor | None) -> Tensor:
    precision = torch.promote_types(values.dtype, torch.float32)
    return (values if factors is None else values * factors[..., None]).to(precision)


def _unit_factors(X: Tensor) -> Tensor:
    rows, factors = X.flatten(0, 1), []
    for run in _runs(*rows.shape):
        values, peaks = rows[run], 1.0
        if X.dtype == torch.float64:  # only these can overflow when squared
            peaks = values.abs().amax(1).clamp_(min=1e-308)
            values = values / peaks[:, None]
        lengths = torch.linalg.vector_norm(values, dim=1, dtype=torch.float64)
        factors.append((1 / lengths / peaks).where(lengths != 0, 0))
    return torch.cat(factors).view(X.shape[:2])


def _frames(X: Tensor, factors: Tensor | None, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """For each problem, a point amid its rows, and a power of two that suits them to float16."""
    problems, n, d = X.shape
    count = min(n, _SAMPLE)
    if weights is None:
        spaced = slice(None), slice(0, n // count * count, n // count)
    else:
        phases = weights.new_full((problems, count), 0.5)
        spaced = torch.arange(problems, device=X.device)[:, None], stratified(weights, n, phases)
    sample = _as_read(X[spaced], None if factors is None else factors[spaced])
    origins = sample.sort(1).values[:, count // 2].double()
    peaks = (sample - origins[:, None]).abs_().amax(2).sort(1).values
    usual = peaks[:, -1 - count // 100]
    exponents = torch.frexp(usual.where(usual > 0, peaks[:, -1])).exponent.long()
    wanted = _CODED_EXPONENT - d.bit_length() // 3  # the lengths of wide rows must fit too
    shifts = (wanted - exponents).clamp_(-1000, 1000)
    scales = (1023 + shifts << 52).view(torch.float64)  # a GPU's own power of two is not exact
    return origins.contiguous(), scales


def _fault(X: Tensor, factors: Tensor | None, names: Names) -> ValueError:
    rows = X.flatten(0, 1)
    for run in _runs(*rows.shape):
        is_bad = ~rows[run].isfinite()
        if len(bad := is_bad.any(1).nonzero()):
            row, column = run.start + int(bad[0]), int(is_bad[int(bad[0])].nonzero()[0])
            problem, own = divmod(row, X.shape[1])
            name = names.problems[problem]
            return NotFiniteError(name, names.first_row + own, column, float(rows[row, column]))
    return ValueError(TOO_LARGE if factors is None else TOO_SMALL)
