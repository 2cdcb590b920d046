"""The dashboard's sums count each row of the log once, as far as they have come."""

from collections.abc import Iterator

from chaos.checker.findings import Rule, Violation
from chaos.records import Evidence


def violations(evidence: Evidence) -> Iterator[Violation]:
    for what, (summed, logged) in evidence.sums.items():
        if summed != logged:
            yield Violation(Rule.SUMS, f"the sums have {summed} {what}, and the log has {logged}")
