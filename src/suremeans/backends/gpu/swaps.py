"""Which swaps a crowd makes untested. They are chosen on the device, so that nothing waits."""

import torch
from torch import Tensor

from .kernels import moves, pairing
from .tiles import BY_PAIRS, cdiv


def choose_swaps(appraisal: Tensor, others: Tensor, caution: float) -> tuple[Tensor, Tensor]:
    """Each centre's role, and its host: the centre in whose cluster it will lie, mostly itself.

    The cheapest removals are paired with the dearest clusters, by the rule of
    `Appraisal.promising`. `others` are the rows' second choices.
    """
    (problems, n), k = others.shape, appraisal.shape[2]
    costs, order = appraisal[: moves.SEED.value].float().sort(stable=True)
    ranks, roles, hosts = torch.empty_like(appraisal)
    grid, mean_costs = (problems * cdiv(k, BY_PAIRS["ROWS"]),), costs[moves.COST.value].mean(1)
    pairing.rank_removals[grid](
        costs, order, mean_costs, ranks, roles, hosts, caution, k, problems * k, **BY_PAIRS
    )
    pairing.give_roles[grid](
        appraisal, others, order, ranks, roles, hosts, n, k, problems * k, **BY_PAIRS
    )
    return roles, hosts
