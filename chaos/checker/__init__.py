"""Holding a run's evidence against the guarantees. Pure: no clock, no I/O, and no code of Queuety's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from chaos.checker import attempts, delivery, limits, workflows
from chaos.checker.findings import Rule, Violation
from chaos.records import Evidence


@dataclass(frozen=True, slots=True)
class Report:
    violations: Sequence[Violation]
    repeats: Counter[str]  # these two by what explains them
    spent: Counter[str]
    peaks: Sequence[limits.Peak]


def check(evidence: Evidence) -> Report:
    audit = attempts.Audit(evidence)
    peaks = limits.peaks(evidence)
    violations = [
        *delivery.violations(evidence),
        *audit.violations,
        *limits.violations(peaks),
        *workflows.violations(evidence),
        *(Violation(Rule.LEFTOVERS, f"{what} is left behind") for what in evidence.leftovers),
    ]
    return Report(violations, audit.repeats, audit.spent, peaks)
