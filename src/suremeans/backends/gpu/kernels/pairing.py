"""Pairing cheap removals with costly clusters: see `swaps.py`.

`Costs` and `Order` hold the first two lines of an appraisal, each sorted upwards in each problem.
Pair i is the i-th cheapest removal with the i-th dearest cluster.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .common import own_places
from .launching import Launcher
from .moves import COST, REMOVAL_COST, REMOVED, SEED, STAYS

_MOST_SAVED = constexpr(0.7)  # of a cluster's cost, by splitting it


@Launcher
@triton.jit(do_not_specialize=["k", "groups"])
def rank_removals(
    Costs: tensor, Order: tensor, MeanCosts: tensor, Ranks: tensor, Roles: tensor, Hosts: tensor,
    caution: tensor, k: tensor, groups: tensor, ROWS: constexpr,
) -> None:  # fmt: skip
    """A centre's rank is its pair if that would pay, and otherwise k. So far, all centres stay."""
    problem, pairs = own_places(k, ROWS)
    start, exists = problem * k, pairs < k
    removals = REMOVAL_COST * groups + start
    saved = tl.load(Costs + removals + k // 2) * caution / tl.load(MeanCosts + problem)
    dearest = tl.load(Costs + COST * groups + start + k - 1 - pairs, exists, 0.0)
    bar = dearest * tl.minimum(tl.maximum(saved, 1e-6), _MOST_SAVED)
    pays = (tl.load(Costs + removals + pairs, exists, 0.0) < bar) & (pairs < k // 2)
    removed = tl.load(Order + removals + pairs, exists, 0)
    tl.store(Ranks + start + removed, tl.where(pays, pairs, k), exists)
    tl.store(Roles + start + pairs, STAYS, exists)
    tl.store(Hosts + start + pairs, pairs, exists)


@Launcher
@triton.jit(do_not_specialize=["n", "k", "groups"])
def give_roles(
    Appraisal: tensor, Others: tensor, Order: tensor, Ranks: tensor, Roles: tensor, Hosts: tensor,
    n: tensor, k: tensor, groups: tensor, ROWS: constexpr,
) -> None:  # fmt: skip
    """Make the swaps that pay and that do not get in each other's way."""
    problem, pairs = own_places(k, ROWS)
    start, exists = problem * k, pairs < k
    removed = tl.load(Order + REMOVAL_COST * groups + start + pairs, exists, 0)
    split = tl.load(Order + COST * groups + start + k - 1 - pairs, exists, 0)
    is_safe = (
        exists & (tl.load(Ranks + start + removed) < k) & (tl.load(Ranks + start + split) == k)
    )
    # Of two neighbours, each is cheap to remove only while the other stays.
    drawn = tl.load(Appraisal + SEED * groups + start + removed) & 0x7FFFFFFF
    neighbours = tl.maximum(tl.load(Others + problem * n + drawn), 0)
    is_free = tl.load(Appraisal + REMOVAL_COST * groups + start + removed) == 0
    is_safe &= (tl.load(Ranks + start + neighbours) >= pairs) | is_free
    tl.store(Roles + start + split, removed, is_safe)
    tl.store(Roles + start + removed, REMOVED, is_safe)
    tl.store(Hosts + start + removed, split, is_safe)
