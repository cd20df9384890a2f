"""A start for size limits, which want centres where the rows are and not where the cost is.

Lloyd's algorithm carries centres between distant groups badly, so a few starts compete on a
sample. Then prices show the way: centres of clusters that must pay for rows restart in those that
turn rows away, and stay there if that lowers the cost. Last, the centres are annealed on all rows.
Work is counted in nanoseconds of a model machine, so that a seed fixes the result.
"""

from suremeans.algorithms.settings import DEFAULT_LEVEL, share_of_search
from suremeans.algorithms.sizes.trials import Trial, Trials

_SAMPLED = 128  # rows for each cluster, at the default level
_STAGE = 1e9  # nanoseconds for swaps, and again for annealing, at the default level
_TRIAL_ROUNDS = 20  # roughly
_COOLING = 3  # rounds of annealing for each cluster, if they are affordable
_FEW_SWAPS = 0.1  # for each cluster: no fewer are worth leaving centres that fit all the rows
_FEW_DISPLACED, _MANY_DISPLACED = 0.01, 0.2  # of the rows
_MILD = 1.1  # times the cost without limits, below which the centres are nearly right


def limited_start(whole: Trials, free: Trial, level: int) -> Trial:
    """Improve on the best clustering without limits. The result's cost may be a sample's."""
    steps, k = level - DEFAULT_LEVEL, whole.limits.k
    effort = 2.5**steps * share_of_search(whole.max_iter)
    rounds = effort * _STAGE / _round_nanoseconds(whole)
    can_anneal = rounds > 2 * _TRIAL_ROUNDS
    displaced = whole.limits.displaced(free.grouping.sizes) / whole.limits.n
    if whole.monitor.is_late() or (displaced < _FEW_DISPLACED and not can_anneal):
        return free
    sample = whole.on_sample(free, int(_SAMPLED * 1.5**steps))
    swaps = int(effort * min(k, _STAGE / _TRIAL_ROUNDS / _round_nanoseconds(sample)))
    best = _best_of_swaps(sample, free, swaps * (swaps >= _FEW_SWAPS * k), displaced)
    if not can_anneal or whole.monitor.is_late():
        return best
    if best is free or sample is not whole:
        sampled, best = best, whole.descend(whole.points(free.prices), free.centers)
        if sampled is not free:
            best = whole.better(best, sampled.centers, sampled.prices)
    return whole.better(best, best.centers, best.prices, int(min(effort * _COOLING * k, rounds)))


def final_tol_factor(whole: Trials, level: int) -> float:
    """The default descent ends when a step gains 0.001%, or up to 0.02% if steps are dear."""
    dearness = _round_nanoseconds(whole) / 2e7
    return min(max(dearness, 1), 20) / 10 * 4.0 ** (DEFAULT_LEVEL - level)


def _best_of_swaps(sample: Trials, free: Trial, swaps: int, displaced: float) -> Trial:
    points = sample.points(free.prices)
    if not swaps and points.cost(free.centers) < _MILD * sample.rows.cost(free.centers):
        return free
    best = sample.descend(points, free.centers)
    del points
    if swaps or displaced > _MANY_DISPLACED:
        best = sample.better(
            best, sample.random_centers(sample.limits.k, free.centers), free.prices
        )
    for _ in range(swaps):
        if sample.monitor.is_late():
            break
        best = sample.better(best, sample.swapped(best), free.prices)
    return best


def _round_nanoseconds(trials: Trials) -> float:
    return trials.rows.timings(trials.limits.k).limited_step
