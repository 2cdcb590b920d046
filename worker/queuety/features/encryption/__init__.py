"""Encrypted jobs: their payloads, results, steps and signals are stored as Fernet tokens."""

from collections.abc import Iterable

from queuety.errors import UsageError
from queuety.jobs.feature import Draft, InsertStep
from queuety.jobs.sql.table import Columns
from queuety.models import NewJob


def read_options(draft: Draft) -> None:
    is_encrypted = draft.options.get("encrypted", False)
    if not isinstance(is_encrypted, bool):
        raise UsageError("encrypted must be True or False; the keys go in the setting ENCRYPTION_KEYS")
    if draft.definition and draft.definition.options.get("encrypted") and not is_encrypted:
        raise UsageError(f"job {draft.job.handler} is encrypted, and a dispatch cannot turn that off")
    draft.set(is_encrypted=is_encrypted)


class Insert(InsertStep):
    has_rows = False

    @staticmethod
    def applies(job: NewJob) -> bool:
        return job.is_encrypted

    def columns(self, job: NewJob) -> Columns:
        return {"is_encrypted": "1"}


def problem(handler: str, cause: object) -> str:
    return f"jobs of {handler} wait, since {cause}"


def explain(handler: str, problems: Iterable[str]) -> str | None:
    """For an encrypted job that waits, from the problems that the workers report."""
    for each in problems:
        if each.startswith(opening := problem(handler, "")):
            return f"It is encrypted, and a worker cannot run such jobs: {each.removeprefix(opening)}."
    return None
