"""Lowering the cost of one set of rows, by annealing and by swapping centres.

Annealing repairs the fine structure: while it is hot, a row also moves to a slightly dearer
cluster, so boundaries blur and then set afresh. Swaps repair the coarse structure: centres that are
cheap to lose restart in costly clusters, as in breathing k-means, but only the neighbourhood is
repaired, and a swap that does not pay is undone.
"""

import math

import numpy as np

from suremeans.algorithms.search.budget import Budget
from suremeans.algorithms.search.proposals import Appraisal, Proposer, Swaps
from suremeans.backends.protocol import Partition, Resident
from suremeans.util.types import Floats

_COOLEST, _HOTTEST = 0.015, 0.3  # limits on the heat at the start of a cycle
_CROWDED = 0.07  # a spacing below which most rows are near a boundary
_WARMTH = 0.04  # of one cluster's cost: how much worse an early swap may typically leave things
_GOOD_GAIN = 0.2  # of one cluster's cost: what a swap must gain to earn work beyond the budget
_FEWEST_FOR_BLIND_SWAPS = 30  # centres; with fewer, each matters too much to move untested


class Improver:
    """`sizes` are the clusters' last known sizes.

    A `final` improver goes beyond its budget for as long as swaps still gain much. A renewal makes
    the partition afresh, since its lists of near centres go out of date as the centres move.
    """

    def __init__(
        self,
        rows: Resident,
        centers: Floats,
        sizes: Floats,
        budget: Budget,
        rng: np.random.RandomState,
        final: bool,
    ) -> None:
        self._rows, self._budget, self._rng, self._final = rows, budget, rng, final
        self._k, self._proposer = len(centers), Proposer(len(centers), rng)
        # Moves are weighed in the rows' precision, even where the caller gets wider centres.
        self._dtype, largest = centers.dtype, np.finfo(rows.precision).max
        if centers.dtype != rows.precision:
            centers = centers.clip(-largest, largest).astype(rows.precision)
        self._begin(centers, sizes)
        self._best_cost, self._best_labels = self._partition.cost, self._partition.labels

    def improve(self, until: float) -> tuple[Floats, Floats]:
        """Work in cycles until this much is spent. Returns the best centres, and cluster sizes."""
        budget = self._budget
        heat = min(max(_COOLEST, 1.2 * self._partition.spacing), _HOTTEST)
        # More budget buys both longer cycles and more of them.
        cycle = 6 * math.sqrt(max(until - budget.spent, 0) * self._renewal)
        idle_cycles, before = 0, math.inf
        while True:
            end = min(until, budget.spent + cycle)
            if not self._rows.has_uneven_weights:  # a heavy row's wrong move is hard to mend
                self._anneal(budget.spent + self._annealing_share(end - budget.spent), heat)
            is_clear = self._swap(end)
            idle_cycles = 0 if self._best_cost < before * (1 - 1e-7) else idle_cycles + 1
            is_stale = idle_cycles >= budget.idle_cycles
            if is_clear or is_stale or not budget.lasts(until - cycle / 4):
                return self._partition.means(self._best_labels, self._dtype), self._partition.sizes
            before = self._best_cost
            self._renew()

    def _annealing_share(self, cycle: float) -> float:
        """Annealing pays where many rows lie near a boundary, or each matters to its centre."""
        length = min(cycle, 0.1 * self._budget.patience * self._renewal)
        is_crowded = self._partition.spacing < _CROWDED
        if length < 12 * self._renewal and (is_crowded or self._k >= _FEWEST_FOR_BLIND_SWAPS):
            return length
        return length * (0.7 if is_crowded else 0.3 if self._rows.count < 100 * self._k else 0.1)

    @property
    def _at_stake(self) -> float:
        """The part of the cost that a better partition could touch: little, in crowded data."""
        return self._partition.cost * min(1, 10 * self._partition.spacing)

    def _begin(self, centers: Floats, sizes: Floats) -> None:
        before = self._budget.spent
        self._partition: Partition = self._rows.partition(centers, sizes, self._budget.spend)
        self._renewed, self._renewal = self._budget.spent, self._budget.spent - before
        self._budget.report(self._partition.cost)

    def _renew(self) -> None:
        centers = self._partition.means(self._partition.labels, self._rows.precision)
        sizes = self._partition.sizes
        del self._partition  # so that two are never held
        self._begin(centers, sizes)

    def _settle(self, small_gain: float = 0, target: float = math.inf) -> None:
        """Sweep until little changes, or until the cost is unlikely to fall below the target."""
        partition = self._partition
        enough = self._at_stake * max(small_gain, 2e-3 / self._k)
        for sweeps in range(self._budget.most_sweeps):
            gain = partition.sweep()
            hopeless = sweeps and partition.cost - target > 4 * gain
            if not gain > enough or hopeless or self._budget.monitor.is_late():
                break
        if partition.cost < self._best_cost:
            self._best_cost, self._best_labels = partition.cost, partition.labels

    def _anneal(self, until: float, heat: float) -> None:
        """Cool in stretches, each with fresh lists, making the swaps that look safe on the way."""
        budget = self._budget
        stretches = max(1, min(math.ceil((until - budget.spent) / self._renewal / 1.45), 8))
        for stretch in range(stretches):
            if stretch:
                if budget.monitor.is_late():
                    return
                self._renew()
            start, later = budget.spent, stretches - stretch - 1
            length = (until - start - later * self._renewal) / (later + 1)
            for sweeps in range(budget.most_sweeps):
                if not budget.lasts(start + length):
                    break
                warmth = 1 - (stretch + (budget.spent - start) / length) / stretches
                if self._partition.sweep(heat * warmth) == 0 and sweeps:
                    return  # even the heat moves no row
                if sweeps % 8 == 0 and warmth > 0.5 and self._k >= _FEWEST_FOR_BLIND_SWAPS:
                    appraisal = Appraisal(*self._partition.appraise())
                    if count := appraisal.promising(0.35 * warmth):
                        self._partition.swap(*self._proposer.propose(appraisal, count, 1))

    def _swap(self, until: float) -> bool:
        """Returns whether no swap could ever pay."""
        budget = self._budget
        self._settle(0 if budget.spent < until else 1e-4 if self._final else 1e-2)
        # Lists go out of date as centres move, so a verdict on old ones is checked on new ones.
        owes_check = self._renewal < budget.allowed / 10
        while True:
            is_clear, has_mended = self._try_swaps(until)
            if not (self._final and (owes_check or has_mended)) or budget.monitor.is_late():
                return is_clear
            owes_check = False
            self._renew()
            self._settle(0 if budget.spent < until else 1e-4)

    def _try_swaps(self, until: float) -> tuple[bool, bool]:
        """Returns whether none could pay, and whether any paid well."""
        budget, start = self._budget, self._budget.spent
        most, failures, has_mended, appraisal = self._k, 0, False, None
        while failures < budget.patience and (self._final or budget.lasts(until)):
            if budget.spent - self._renewed > 5 * self._renewal:
                self._renew()
                self._settle()
                appraisal, has_mended = None, False
            if self._best_cost <= 0:  # what is left is rounding, in which any swap seems to pay
                return True, False
            if appraisal is None:
                appraisal = Appraisal(*self._partition.appraise())
                if self._k == 1 or not 0 < self._partition.cost < math.inf or appraisal.is_clear:
                    return True, has_mended
            is_owed = self._final and failures < budget.least_swaps and appraisal.is_glaring
            if not budget.lasts(math.inf if is_owed else until):
                break

            swaps = self._proposer.propose(appraisal, max(1, min(appraisal.likely, most)), failures)
            best, warmth = self._best_cost, max(0, until - budget.spent) / max(until - start, 1)
            is_accepted = self._try(swaps, _WARMTH * warmth)
            paid_well = self._best_cost < best * (1 - min(_GOOD_GAIN / self._k, 0.01))
            has_mended |= paid_well
            if paid_well or (budget.spent < until and self._best_cost < best * (1 - 1e-7)):
                failures = 0
            elif is_accepted or len(swaps.removed) <= 1:
                failures += 1
            if is_accepted:
                appraisal = None
            else:
                most = len(swaps.removed) // 2
        return False, has_mended

    def _try(self, swaps: Swaps, warmth: float) -> bool:
        """Make the swaps and repair the clusters. Undo it all, unless the cost is about as low."""
        partition = self._partition
        allowed_rise = warmth * self._rng.standard_exponential() * self._at_stake / self._k
        target = partition.cost * (1 - 1e-9) + allowed_rise
        partition.keep()
        partition.swap(*swaps)
        self._settle(target=target)
        if partition.cost < target:
            return True
        partition.undo()
        self._proposer.penalise(swaps)
        return False
