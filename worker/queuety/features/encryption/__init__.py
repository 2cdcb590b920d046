"""Encrypted jobs: their payloads, results, steps and signals are stored as Fernet tokens."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from queuety.errors import UsageError
from queuety.jobs.feature import Draft, InsertStep
from queuety.jobs.sql.table import Columns
from queuety.models import Failure, NewJob

# Where one of our errors goes on with the words of a validator, which may quote the value.
_QUOTING = re.compile(r"(?s)(does not fit .*?(?:`|return annotation(?: of job \S+)?))(?::| \().*")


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


def without_values(failure: Failure) -> Failure:
    """For an encrypted job, where Queuety has found that a value does not fit. The job's own errors stay."""
    if failure.module != UsageError.__module__ or not (quoting := _QUOTING.search(failure.message)):
        return failure
    message = f"{failure.message[: quoting.end(1)]} (the rest is left out, since the job is encrypted)"
    return replace(failure, message=message, trace=None)


def problem(handler: str, cause: object) -> str:
    return f"jobs of {handler} wait, since {cause}"


def explain(handler: str, problems: Iterable[str]) -> str | None:
    """For an encrypted job that waits, from the problems that the workers report."""
    for each in problems:
        if each.startswith(opening := problem(handler, "")):
            return f"It is encrypted, and a worker cannot run such jobs: {each.removeprefix(opening)}."
    return None
