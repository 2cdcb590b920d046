"""A job that stores a result has the one that its completing claim made, whole. No other job has any."""

from collections.abc import Iterator

from chaos import terms
from chaos.checker.findings import Rule, Violation
from chaos.records import Ending, Evidence

_MOST_QUOTED = 40


def violations(evidence: Evidence) -> Iterator[Violation]:
    owed = {
        claim.job: terms.result(claim.handler, claim.job, claim.token)
        for claim in evidence.claims
        if claim.ending is Ending.COMPLETED and claim.handler in terms.RESULT_BYTES
    }
    for job in evidence.jobs:
        if job.result != owed.get(job.id):
            detail = f"has {_describe(job.result)}, and should have {_describe(owed.get(job.id))}"
            yield Violation(Rule.RESULTS, f"job {job.id} is {job.status}, {detail}")


def _describe(result: str | None) -> str:
    return "no result" if result is None else f"the result {result[:_MOST_QUOTED]!r} of {len(result)} bytes"
