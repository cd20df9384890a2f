"""Does a seeding function follow the law of k-means++? Two chi-squared tests say.

The simplex takes many steps, so a small bias in each adds up. Its symmetry hides which rows are
chosen, so six uneven points, with every outcome enumerated, test that.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import spatial, special

from suremeans.lab import checks, text
from suremeans.lab.enumeration import Sites, TrialCount, chosen_counts, count_trials
from suremeans.lab.laws import seeding_law
from suremeans.lab.simplices import simplex
from suremeans.lab.subjects import Subject, as_subject, describe
from suremeans.util.text import printable
from suremeans.util.types import Floats, Integers

_POINTS = np.array([[0, 0], [3, 1], [1, 5], [7, 2], [6, 8], [12, 5]], np.float64)
_LEAST_EXPECTED = 10  # runs in a bin, for the chi-squared approximation


@dataclass(frozen=True)
class Conformance:
    """The result of `check_seeding`. `str` gives the verdict.

    Attributes
    ----------
    subject : str
    trials, runs, significance
        As given to `check_seeding`.
    p_values : dict
        Of each test that finished, by its instance's name.
    error : str or None
        The exception or invalid answer that ended the check.
    """

    subject: str
    trials: TrialCount
    runs: int
    significance: float
    p_values: dict[str, float]
    error: str | None

    @property
    def p_value(self) -> float:
        """The least of `p_values` times their number, up to 1; or 0 after an `error`."""
        return 0.0 if self.error else min(1.0, len(self.p_values) * min(self.p_values.values()))

    @property
    def passed(self) -> bool:
        """Whether `p_value` is at least `significance`."""
        return self.p_value >= self.significance

    def to_json(self) -> str:
        """The fields, `passed` and `p_value` as JSON.

        Returns
        -------
        str
        """
        return text.as_json({"passed": self.passed, "p_value": self.p_value} | asdict(self))

    def __str__(self) -> str:
        law = f"{self.trials} k-means++"
        if isinstance(self.trials, int):
            law = f"k-means++ with trials={self.trials}"
        lines = [f"{name}: p = {p:.3g}" for name, p in self.p_values.items()]
        lines += [self.error] if self.error else []
        verdict = "PASS: {} is consistent with" if self.passed else "FAIL: {} does not follow"
        lines.append(f"{verdict.format(self.subject)} the law of {law}")
        return "\n".join(map(printable, lines))


def check_seeding(
    subject: Any,
    trials: TrialCount = "vanilla",
    *,
    runs: int = 2000,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    significance: float = 0.001,
) -> Conformance:
    """Test whether a seeding function follows the law of k-means++.

    Parameters
    ----------
    subject : function or str
        ``f(X, k, seed)``, which returns k rows of X or their numbers; or "module:object" naming it.
    trials : int, "vanilla" or "greedy"
        Draws for each centre, of which the best is kept.
    runs, options, seed
        As in `audit`, with at least 200 runs.
    significance : float
        About the chance that a correct function fails.

    Returns
    -------
    Conformance

    Examples
    --------
    >>> from suremeans.lab import check_seeding
    >>> check_seeding(lambda X, k, seed: X[:k], runs=200).passed
    False
    """
    runs, seed = checks.whole("runs", runs, 200, 10**7), checks.whole("seed", seed, 0, 2**30)
    significance = checks.between("significance", significance, 0, 1)
    subject, seeds = as_subject(subject, options), range(seed, seed + runs)
    trials = trials if isinstance(trials, str) else count_trials(trials, 3)  # as a plain int
    clusters = simplex(12, 3, m=4, form="dense")
    wasted = seeding_law(12, 3, m=4, trials=trials)
    gaps = spatial.distance.cdist(_POINTS, _POINTS, "sqeuclidean").tolist()
    subsets = chosen_counts(Sites([1] * 6, [1] * 6, gaps), 3, count_trials(trials, 3))

    def uncovered(rows: Integers) -> int:
        return clusters.k - len(set(clusters.labels[rows]))

    def subset(rows: Integers) -> Hashable:
        return tuple(np.bincount(rows, minlength=6).tolist())

    def test(X: Floats, k: int, outcome: Callable[[Integers], Hashable], law: Any) -> float:
        return goodness_of_fit(Counter(outcome(_rows(subject, X, k, s)) for s in seeds), law)

    p_values, error = {}, None
    try:
        p_values[clusters.name] = test(clusters.X, 12, uncovered, dict(enumerate(wasted.chances)))
        p_values["six points, k=3"] = test(_POINTS, 3, subset, subsets)
    except (Exception, SystemExit) as caught:
        error = describe(caught)
    return Conformance(subject.name, trials, runs, significance, p_values, error)


def goodness_of_fit(observed: Mapping[Any, int], law: Mapping[Any, float]) -> float:
    """The p-value of Pearson's test, with the rarest outcomes pooled."""
    if any(law.get(outcome, 0) == 0 for outcome in observed):
        return 0.0
    runs, bins = sum(observed.values()), [np.zeros(2)]
    for outcome in sorted(law, key=law.__getitem__):
        if bins[-1][1] >= _LEAST_EXPECTED:
            bins.append(np.zeros(2))
        bins[-1] += observed.get(outcome, 0), runs * law[outcome]
    statistic = math.fsum((seen - expected) ** 2 / expected for seen, expected in bins)
    return float(special.chdtrc(len(bins) - 1, statistic)) if len(bins) > 1 else 1.0


def _rows(subject: Subject, X: Floats, k: int, seed: int) -> Integers:
    answer = np.asarray(subject.run(X, np.ones(len(X)), k, seed))
    if answer.shape == (k,) and answer.dtype.kind in "iu":
        answer = X[answer]
    if answer.shape != (k, X.shape[1]):
        raise ValueError(f"Expected {k} rows or row numbers, not an array of shape {answer.shape}.")
    gaps = spatial.distance.cdist(answer, X)
    rows: Integers = gaps.argmin(axis=1)
    if not gaps.min(axis=1).max() < 1e-4 or len(set(rows)) < k:
        raise ValueError("K-means++ returns k different rows of X, and this answer is not that.")
    return rows
