"""The commands that read jobs and their log: list, inspect, log and metrics."""

import json
from dataclasses import asdict
from typing import Any

import click

from queuety.admin import explain, performance
from queuety.admin.fleet import Fleet
from queuety.cli import output
from queuety.cli.loading import any_app, app_option, catalog_of
from queuety.cli.values import (
    ID,
    Since,
    format_option,
    handler_option,
    limit_option,
    queues_option,
    since_option,
)
from queuety.errors import NotFound, PayloadError
from queuety.jobs import payload as payloads
from queuety.models import JobStatus, Priority
from queuety.storage import jobs, log_reading, selections
from queuety.storage.log_reading import LogFilter, LogRow
from queuety.storage.selections import JobRow, Selection
from queuety.storage.session import Session

_PAYLOAD_SHOWN = 4000
_ATTEMPTS_SHOWN = 500
_INTERNAL = ("checked", "phps_own", "has_failed_hook")

_queues = queues_option("Only these queues.")
_handler = handler_option("Only this handler.")


@click.command("list")
@app_option
@_queues
@_handler
@click.option("--status", type=click.Choice([*selections.STATUSES, "running"], case_sensitive=False))
@since_option("Only jobs buried since then, or for other jobs dispatched since then.")
@limit_option
@format_option
def list_jobs(
    queues: tuple[str, ...],
    handler: str | None,
    status: str | None,
    since: Since | None,
    limit: int,
    form: str,
) -> None:
    """Show the latest jobs.

    Example: queuety list --status=buried --since=2h
    """

    status = JobStatus.PROCESSING if status == "running" else status

    def read(db: Session) -> list[dict[str, Any]]:
        selection = Selection(
            (), queues, handler, (status,) if status else (), since.resolve(db) if since else None
        )
        rows = selections.latest(db, selection, limit)
        classes = log_reading.error_classes(db, [job.id for job in rows if job.error is not None])
        return [_fields(job) | {"error_class": classes.get(job.id)} for job in rows]

    output.listing(
        form,
        found := any_app()._database.run(read),
        "There is no such job.",
        ("ID", "QUEUE", "HANDLER", "STATUS", "ATTEMPTS", "DISPATCHED (UTC)", "ERROR"),
        lambda job: (
            *(job["id"], job["queue"], job["handler"], job["status"]),
            *(f"{job['attempts']}/{job['max_attempts']}", job["created_at"]),
            output.brief(_error(job["error_class"], job["error"])),
        ),
    )
    if len(found) == limit and form == "table":
        click.echo(f"These are the latest {limit}; --limit shows more.", err=True)


@click.command()
@app_option
@click.argument("id", type=ID)
@format_option
def inspect(id: int, form: str) -> None:
    """Show why a job waits, its payload, and each attempt with its traceback.

    Example: queuety inspect 42
    """
    app = any_app()

    def read(db: Session) -> tuple[JobRow, str, str, list[LogRow]]:
        for job in selections.latest(db, Selection((id,)), 1):
            why = explain.explain(db, job, Fleet.read(db, catalog_of(app)))
            return (
                job,
                why,
                jobs.payload(db, id),
                log_reading.latest(db, LogFilter(id), None, _ATTEMPTS_SHOWN),
            )
        raise NotFound(f"there is no job {id}; if it has been purged, try `queuety log --job={id}`")

    job, why, payload, attempts = app._database.run(read)
    if form == "json":
        return output.as_json(_fields(job) | {"why": why, "payload": _parsed(payload), "log": attempts})
    output.say(f"Job {job.id}: {job.handler} in {job.queue}, {job.status}")
    output.say(why)
    click.echo()
    limit = f" (limit {job.concurrency_limit})" if job.concurrency_limit else ""
    for name, value in {
        "Dispatched": f"{output.cell(job.created_at)} UTC",
        "Priority": Priority(job.priority).name.lower() if 0 <= job.priority <= 3 else job.priority,
        "Attempts": f"{job.attempts} of {job.max_attempts}",
        "Group": job.concurrency_group and job.concurrency_group + limit,
        "Workflow run": job.run_id,
        "Error": None if attempts else job.error,
        "Payload": output.brief(_readable(payload), _PAYLOAD_SHOWN),
    }.items():
        if value is not None:
            output.say(f"{name:13}{value}")
    for row in attempts:
        _show_attempt(row)
    return None


@click.command()
@app_option
@click.option("--job", type=ID, metavar="ID", help="Only this job.")
@_queues
@_handler
@click.option("--outcome", type=click.Choice(log_reading.OUTCOMES, case_sensitive=False))
@since_option("Only attempts that ended since then.")
@limit_option
@format_option
def log(
    job: int | None,
    queues: tuple[str, ...],
    handler: str | None,
    outcome: str | None,
    since: Since | None,
    limit: int,
    form: str,
) -> None:
    """Show the latest attempts, with the newest last.

    Example: queuety log --outcome=failed --since=30m
    """
    only = LogFilter(job, queues, handler, outcome)
    output.listing(
        form,
        any_app()._database.run(
            lambda db: log_reading.latest(db, only, since.resolve(db) if since else None, limit)
        ),
        "The log has no such attempt.",
        ("TIME (UTC)", "JOB", "QUEUE", "HANDLER", "ATTEMPT", "OUTCOME", "MS", "ERROR"),
        lambda r: (
            r.time,
            r.job_id,
            r.queue,
            r.handler,
            r.attempt,
            r.outcome,
            r.duration_ms,
            output.brief(_error(r.error_class, r.error)),
        ),
    )


@click.command()
@app_option
@_queues
@_handler
@since_option("Sum the attempts since then.", default="1h")
@format_option
def metrics(queues: tuple[str, ...], handler: str | None, since: Since, form: str) -> None:
    """Show each handler's throughput, mean and p95 duration, and error rate.

    Example: queuety metrics --since=15m
    """
    only = LogFilter(None, queues, handler)
    output.listing(
        form,
        any_app()._database.run(lambda db: performance.read(db, only, since.resolve(db))),
        "No attempt has ended in that time.",
        ("HANDLER", "COMPLETED", "FAILED", "PER MINUTE", "MEAN MS", "P95 MS", "ERRORS"),
        lambda m: (
            m.handler,
            m.completed,
            m.failed,
            m.per_minute,
            m.mean_ms,
            m.p95_ms,
            f"{m.error_rate:.1%}",
        ),
    )


def _fields(job: JobRow) -> dict[str, Any]:
    return {name: value for name, value in asdict(job).items() if name not in _INTERNAL}


def _parsed(payload: str) -> object:
    """Another program may have written anything, and that is when it is looked at."""
    try:
        return payloads.decode(payload)
    except PayloadError:
        return payload


def _readable(payload: str) -> str:
    return parsed if isinstance(parsed := _parsed(payload), str) else json.dumps(parsed, ensure_ascii=False)


def _error(kind: str | None, message: str | None) -> str | None:
    """An error with no message has its class for one."""
    return ": ".join(filter(None, dict.fromkeys((kind, message)))) or None


def _show_attempt(row: LogRow) -> None:
    click.echo()
    took = "" if row.duration_ms is None else f" after {row.duration_ms} ms"
    error = f": {_error(row.error_class, row.error)}" if row.error else ""
    output.say(f"Attempt {output.cell(row.attempt)} at {output.cell(row.time)} {row.outcome}{took}{error}")
    for line in (row.trace or "").rstrip().split("\n") if row.trace else ():
        output.say(f"    {line}")
