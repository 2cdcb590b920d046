"""Holding a run's evidence against the guarantees. Pure: no clock, no I/O, and no code of Queuety's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from chaos.checker import (
    attempts,
    batches,
    cancels,
    checkpoints,
    debounce,
    delivery,
    expiry,
    limits,
    logs,
    order,
    restarts,
    results,
    slots,
    sums,
    workflows,
)
from chaos.checker.findings import Rule, Violation
from chaos.checker.processes import Processes
from chaos.records import Evidence


@dataclass(frozen=True, slots=True)
class Report:
    violations: Sequence[Violation]
    repeats: Counter[str]  # these two by what explains them
    spent: Counter[str]
    crashes: Counter[str]  # dead workers, by whether they ran several jobs
    peaks: Sequence[limits.Peak]
    cancelled: Counter[str]  # jobs, by where the cancel found them


def check(evidence: Evidence) -> Report:
    processes = Processes(evidence)
    audit = attempts.Audit(evidence, processes)
    cancelling = cancels.Audit(evidence)
    peaks, slot_peaks = limits.peaks(evidence, processes), slots.peaks(evidence, processes)
    violations = [
        *delivery.violations(evidence),
        *audit.violations,
        *restarts.violations(evidence, processes),
        *limits.violations(peaks),
        *limits.violations(slot_peaks, Rule.SLOTS),
        *slots.violations_after_crashes(evidence, processes),
        *logs.violations(evidence, audit.explained),
        *workflows.violations(evidence),
        *results.violations(evidence),
        *cancelling.violations,
        *order.violations(evidence, processes),
        *debounce.violations(evidence),
        *expiry.violations(evidence, processes),
        *batches.violations(evidence, processes),
        *checkpoints.violations(evidence, processes),
        *sums.violations(evidence),
        *(Violation(Rule.LEFTOVERS, f"{what} is left behind") for what in evidence.leftovers),
    ]
    running = [len(death.running) for death in processes.deaths]
    crashes = Counter("among several jobs" if jobs > 1 else "with one job" for jobs in running if jobs)
    return Report(violations, audit.repeats, audit.spent, crashes, [*peaks, *slot_peaks], cancelling.found)
