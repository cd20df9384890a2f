"""Run any k-means on instances whose optimum is known, and count how often it misses."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from scipy import special

from suremeans.lab import catalogue, checks, figures, text
from suremeans.lab.analysis import restarts_needed
from suremeans.lab.instance import Instance
from suremeans.lab.subjects import Subject, as_subject, describe
from suremeans.util.files import AnyPath
from suremeans.util.text import aligned, printable

_ROUNDING = 1 + 1e-9  # so that a limit of exactly 1 can be met


@dataclass(frozen=True)
class Finding:
    """The runs on one instance.

    Attributes
    ----------
    instance, proved
        The instance's name, and whether its optimum is proved.
    runs, failures : int
    failure_rate, median_ratio, worst_ratio : float
    interval : (float, float)
        The Clopper-Pearson interval of `failure_rate`.
    restarts, restarts_at_most : int or infinity
        The runs needed for one success, at `failure_rate` and at the top of `interval`.
    ratios : list of float
        One for each seed; infinity if the subject raised an exception or gave no valid centres.
    errors : dict
        The number of those runs, by message.
    """

    instance: str
    proved: bool
    runs: int
    failures: int
    failure_rate: float
    interval: tuple[float, float]
    restarts: float
    restarts_at_most: float
    median_ratio: float
    worst_ratio: float
    errors: dict[str, int]
    ratios: list[float] = field(repr=False)


@dataclass(frozen=True)
class Audit:
    """The result of `audit`. `str` puts it in a table.

    Attributes
    ----------
    subject : str
    max_ratio, confidence, seed
        As given to `audit`.
    findings : list of Finding
    skipped : dict
        The reason, by name, for each instance that the subject cannot take.
    """

    subject: str
    max_ratio: float
    confidence: float
    seed: int
    findings: list[Finding]
    skipped: dict[str, str]

    @property
    def passed(self) -> bool:
        """Whether no run failed."""
        return not any(finding.failures for finding in self.findings)

    def to_json(self) -> str:
        """The fields and `passed` as JSON, in which infinity is null.

        Returns
        -------
        str
        """
        return text.as_json({"passed": self.passed} | asdict(self))

    def plot(self, path: AnyPath) -> None:
        """Draw the ratios and failure rates. This needs the `lab` extra.

        Parameters
        ----------
        path : str or path
            Its suffix gives the format, such as .png, .svg or .pdf.
        """
        figures.save(figures.audit(self), path)

    def __str__(self) -> str:
        interval = f"{100 * self.confidence:g}% interval"
        header = ["instance", "median ratio", "worst", "failed", interval, "restarts"]
        table = aligned([header, *map(_row, self.findings)])
        notes = [f"skipped: {reason}" for reason in self.skipped.values()]
        for finding in self.findings:
            notes += [f"{finding.instance}, {n} runs: {why}" for why, n in finding.errors.items()]
        if not all(finding.proved for finding in self.findings):
            notes.append("* measured against an upper bound, so the true ratio may be higher")
        failures = sum(finding.failures for finding in self.findings)
        runs = sum(finding.runs for finding in self.findings)
        notes.append(
            f"{'PASS' if self.passed else 'FAIL'}: {self.subject} missed {self.max_ratio:g} "
            f"times the optimum in {failures} of {runs} runs"
        )
        return "\n".join([*table, *map(printable, notes)])


def audit(
    subject: Any,
    instances: Iterable[Instance | str] | Instance | str | None = None,
    *,
    runs: int = 20,
    max_ratio: float = 1.01,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    confidence: float = 0.95,
    progress: Callable[[str], None] | None = None,
) -> Audit:
    """Measure how far a k-means implementation ends from the optimum on hard instances.

    Parameters
    ----------
    subject : class, estimator, function or str
        A class or estimator in scikit-learn's style; a function ``f(X, k, seed)`` that returns
        centres; "module:object" naming either; or "faiss". X is dense float64. A subject that has
        no `sample_weight` or `weights` parameter gets repeated rows in place of weights.
    instances : Instance, name such as "trap:64,8", or a list of them, default=a suite of nine
    runs, seed : int
        The runs on each instance, with seeds counting up from `seed`.
    max_ratio : float
        A run fails if the cost of its centres, computed here, is above this times the optimum.
    options : dict
        Keyword arguments for the subject.
    confidence : float
        Of the intervals, and of one success among the restarts.
    progress : callable
        Called with each instance's name before its runs.

    Returns
    -------
    Audit

    Examples
    --------
    >>> from suremeans.lab import audit
    >>> report = audit(lambda X, k, seed: X[:k], "rectangle:10", runs=3)
    >>> report.passed, report.findings[0].worst_ratio
    (False, 200.0)
    """
    runs, seed = checks.whole("runs", runs, 1, 10**7), checks.whole("seed", seed, 0, 2**30)
    max_ratio = checks.real("max_ratio", max_ratio, 1)
    confidence = checks.between("confidence", confidence, 0, 1)
    subject = as_subject(subject, options)
    if isinstance(instances, Instance | str):
        instances = [instances]
    chosen = [
        catalogue.named(each) if isinstance(each, str) else each
        for each in (catalogue.SUITE if instances is None else instances)
    ]
    findings, skipped = [], {}
    for instance in chosen:
        try:
            prepared = subject.prepare(instance)
        except ValueError as error:
            if instances is not None:  # what was asked for by name must not pass unseen
                raise
            skipped[instance.name] = f"{error} The subject has no sample_weight parameter."
            continue
        if progress:
            progress(instance.name)
        ratios, errors = _run(subject, instance, prepared, range(seed, seed + runs))
        findings.append(_finding(instance, ratios, errors, max_ratio, confidence))
    if not findings:
        raise ValueError("An audit needs at least one instance.")
    return Audit(subject.name, max_ratio, confidence, seed, findings, skipped)


def rate_interval(count: int, runs: int, confidence: float = 0.95) -> tuple[float, float]:
    """The Clopper-Pearson interval for the chance of an event seen `count` times."""
    tail = (1 - confidence) / 2
    low = special.betaincinv(count, runs - count + 1, tail) if count else 0
    high = special.betaincinv(count + 1, runs - count, 1 - tail) if count < runs else 1
    return float(low), float(high)


def _run(
    subject: Subject, instance: Instance, prepared: Instance, seeds: range
) -> tuple[list[float], dict[str, int]]:
    ratios, errors = [], dict[str, int]()
    for seed in seeds:
        try:
            ratio = instance.ratio(subject.run(prepared.X, prepared.weights, prepared.k, seed))
            if not math.isfinite(ratio):
                raise ValueError("The cost of the centres overflows.")
        except (Exception, SystemExit) as error:
            ratio, message = math.inf, describe(error)
            errors[message] = errors.get(message, 0) + 1
        ratios.append(ratio)
    return ratios, errors


def _finding(
    instance: Instance,
    ratios: list[float],
    errors: dict[str, int],
    max_ratio: float,
    confidence: float,
) -> Finding:
    runs, failures = len(ratios), sum(ratio > max_ratio * _ROUNDING for ratio in ratios)
    interval = rate_interval(failures, runs, confidence)
    return Finding(
        instance=instance.name,
        proved=instance.proved,
        runs=runs,
        failures=failures,
        failure_rate=failures / runs,
        interval=interval,
        restarts=restarts_needed(1 - failures / runs, confidence),
        restarts_at_most=restarts_needed(1 - interval[1], confidence),
        median_ratio=statistics.median(ratios),
        worst_ratio=max(ratios),
        errors=errors,
        ratios=ratios,
    )


def _row(finding: Finding) -> list[str]:
    low, high = finding.interval
    return [
        finding.instance + ("" if finding.proved else " *"),
        f"{finding.median_ratio:.4g}",
        f"{finding.worst_ratio:.4g}",
        f"{finding.failures}/{finding.runs}",
        f"{low:.0%} to {high:.0%}",
        "no success" if finding.restarts == math.inf else f"{finding.restarts:g}",
    ]
