"""Which swaps a crowd makes untested. They are chosen on the device, so that nothing waits."""

import torch
from torch import Tensor

from .kernels import moves

_MOST_SAVED = 0.7  # of a cluster's cost, by splitting it


def choose_swaps(appraisal: Tensor, others: Tensor, caution: float) -> tuple[Tensor, Tensor]:
    """Each centre's role, and the centre in whose cluster it will lie, which is mostly itself.

    The cheapest removals are paired with the dearest clusters, by the rule of
    `Appraisal.promising`. `others` are the rows' second choices.
    """
    costs, removal_costs = appraisal[: moves.SEED.value].float()
    drawn, k = appraisal[moves.SEED.value], costs.shape[1]
    pairs, numbers = k // 2, torch.arange(k, device=costs.device)
    dearest, split = costs.sort(descending=True, stable=True)
    cheapest, removed = removal_costs.sort(stable=True)
    saved = cheapest[:, pairs, None] * caution / costs.mean(1, keepdim=True)
    dearest, split, cheapest, removed = (t[:, :pairs] for t in (dearest, split, cheapest, removed))
    is_safe = cheapest < dearest * saved.clamp_(1e-6, _MOST_SAVED)

    # Of two neighbours, each is cheap to remove only while the other stays.
    ranks = numbers[:pairs].where(is_safe, k)
    rank_of = torch.full_like(drawn, k).scatter_(1, removed, ranks)
    neighbours = others.gather(1, drawn.gather(1, removed) & 0x7FFFFFFF).clamp_(min=0).long()
    is_safe &= (rank_of.gather(1, neighbours) >= ranks) | (cheapest == 0)
    is_safe &= rank_of.gather(1, split) == k

    stays = moves.STAYS.value
    roles = torch.full_like(drawn, stays).scatter_(1, split, removed.where(is_safe, stays))
    roles.scatter_(1, removed, roles.gather(1, removed).masked_fill_(is_safe, moves.REMOVED.value))
    return roles, numbers.expand_as(drawn).scatter(1, removed, split.where(is_safe, removed))
