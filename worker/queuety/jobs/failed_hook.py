"""A job's `failed()` hook, and the internal job that calls it where the burying process cannot."""

import json
import logging
import traceback

from queuety.errors import JobFailed, JobTimeout
from queuety.jobs import context, payloads
from queuety.jobs.definition import Definition
from queuety.jobs.payloads.parameters import Arguments
from queuety.jobs.sql.endings import Held
from queuety.lazy import FIRST_USE, hashlib
from queuety.models import INTERNAL_PREFIX, Failure, NewJob, Priority, fold
from queuety.php import rows

log = logging.getLogger("queuety")


def handler_for(handler: str) -> str:
    name = f"{INTERNAL_PREFIX}failed:{handler}"
    if len(name) <= 255:
        return name
    return f"{INTERNAL_PREFIX}failed:{hashlib.sha256(fold(handler).encode()).hexdigest()}"


def new_job(
    job: Held, job_payload: str, types: str | None, nonce: int, failure: Failure, delay: float
) -> NewJob:
    """The types go in the new job's own column, where they describe the payload that it carries."""
    arguments = {
        "job_payload": job_payload,
        "kind": failure.kind,
        "message": failure.message,
        "is_step": bool(job.run_id),
        "job_id": job.id,
        "nonce": nonce,
    }
    return NewJob(
        handler_for(job.handler), json.dumps(arguments), job.queue, Priority.HIGH, delay=delay, types=types
    )


def as_job(definition: Definition) -> Definition:
    def run_failed_hook(
        job_payload: str, kind: str, message: str, is_step: bool = False, job_id: int = 0, nonce: int = 0
    ) -> None:
        error = JobTimeout(message) if kind == JobTimeout.__name__ else JobFailed(f"{kind}: {message}")
        types = context.attempt().claim.types
        call(definition.as_step if is_step else definition, job_id, nonce, job_payload, types, error)

    name, *aliases = map(handler_for, definition.names)
    return Definition(run_failed_hook, {"name": name, "aliases": aliases, "queue": definition.queue})


def call(
    definition: Definition,
    job_id: int,
    nonce: int,
    job_payload: str | None,
    types: str | None,
    error: BaseException,
) -> None:
    """The job is buried whatever the hook does, so the hook's own error is only logged."""

    def arguments() -> Arguments:
        text, its_types = attempt.cipher.payload_of(job_payload or "", types)
        given = rows.without_reserved_keys(payloads.decode(text))
        attempt.payload_text = text
        attempt.arguments = definition.arguments(given, its_types, ignore_unknown=True)
        return attempt.arguments

    attempt = context.attempt()
    attempt.in_failed_hook, attempt.buried_id, attempt.buried_nonce = True, job_id, nonce
    try:
        attempt.complete(definition.call_failed(arguments, error))
    except Exception:
        with FIRST_USE:
            from queuety.jobs.error_masking import masker_for

        trace = masker_for(attempt)(traceback.format_exc().rstrip())
        log.error("failed() of %s raised an error\n%s", definition.name, trace)
