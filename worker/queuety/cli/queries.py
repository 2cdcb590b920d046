"""The commands that read jobs and their log: list, inspect, log and metrics."""

from dataclasses import asdict
from typing import Any

import click

from queuety import JobInfo, StepInfo
from queuety.admin.job_info import as_stored, shown_steps
from queuety.admin.jobs import Jobs
from queuety.admin.performance import HandlerMetrics
from queuety.cli import output
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import (
    ID,
    Since,
    format_option,
    handler_option,
    limit_option,
    queues_option,
    since_option,
    tag_option,
)
from queuety.errors import NotFound
from queuety.jobs.sql.logs import OUTCOMES, LogRow
from queuety.models import STATUS_FILTERS, WAITING, JobStatus, Priority
from queuety.wording import span

_PAYLOAD_SHOWN = 4000
_WAIT_SHOWN_MS = 60_000
_ATTEMPTS_SHOWN = 500
_NOT_LISTED = ("payload", "result", "saved", "once", "steps")
_STEPS_SHOWN = 100

_queues = queues_option("Only these queues.")
_handler = handler_option("Only this handler.")


@click.command("list")
@app_option
@_queues
@_handler
@click.option("--status", type=click.Choice([*STATUS_FILTERS, "running"], case_sensitive=False))
@tag_option
@click.option("--batch", type=ID, metavar="ID", help="Only members of this batch.")
@since_option("Only jobs dispatched since then. Buried jobs count from their burial.")
@limit_option
@format_option
def list_jobs(
    queues: tuple[str, ...] | None,
    handler: str | None,
    status: str | None,
    tag: str | None,
    batch: int | None,
    since: Since | None,
    limit: int,
    form: str,
) -> None:
    """Show the latest jobs.

    Example: queuety list --status=buried --since=2h
    """
    found = any_app().jobs.list(
        queue=queues,
        handler=handler,
        status=JobStatus.PROCESSING if status == "running" else status,
        tag=tag,
        batch=batch,
        since=since,
        limit=limit,
        brief=True,
    )
    output.listing(
        form,
        [{name: value for name, value in _fields(job).items() if name not in _NOT_LISTED} for job in found],
        "There is no such job.",
        ("ID", "QUEUE", "HANDLER", "STATUS", "ATTEMPTS", "DISPATCHED (UTC)", "ERROR"),
        lambda job: (
            *(job["id"], job["queue"], job["handler"], WAITING if job["is_waiting"] else job["status"]),
            *(f"{job['attempts']}/{job['max_attempts']}", job["created_at"]),
            output.brief(_error(job["error_class"], job["error"])),
        ),
    )
    if len(found) == limit and form == "table":
        click.echo(f"These are the latest {limit}; --limit shows more.", err=True)


@click.command()
@app_option
@click.argument("id")
@format_option
def inspect(id: str, form: str) -> None:
    """Show why a job waits, its payload, steps, progress and result, and each attempt with its traceback.

    In the place of an id it takes a tag, such as a task's uuid, and shows the latest job that has it.

    Example: queuety inspect 42
    """
    jobs = any_app().jobs
    if id.strip().lstrip("+-").isdecimal():
        found = [ID.convert(id, None, click.get_current_context())]
    elif not (found := [job.id for job in jobs.list(tag=id, limit=1, brief=True)]):
        raise NotFound(f"there is no job with the id or tag {id}")
    _inspect(jobs, found[0], form)


def _inspect(jobs: Jobs, id: int, form: str) -> None:
    try:
        job, why = as_stored(jobs.get(id)), jobs.explain(id)
    except NotFound:
        raise NotFound(f"there is no job {id}; if it has been purged, try `queuety log --job={id}`") from None
    attempts = jobs.log(id, limit=_ATTEMPTS_SHOWN)
    if form == "json":
        return output.as_json(_fields(job) | {"why": why, "log": attempts})
    output.say(f"Job {job.id}: {job.handler} in {job.queue}, {job.status}")
    output.say(why)
    click.echo()
    limit = f" (limit {job.concurrency_limit})" if job.concurrency_limit else ""
    for name, value in {
        "Dispatched": f"{output.cell(job.created_at)} UTC",
        "Priority": Priority(job.priority).name.lower() if -1 <= job.priority <= 3 else job.priority,
        "Attempts": f"{job.attempts} of {job.max_attempts}",
        "Group": job.concurrency_group and job.concurrency_group + limit,
        "Order key": job.order_key,
        "Expires": job.expires_at and f"{output.cell(job.expires_at)} UTC",
        "Undo of job" if job.is_undo else "Called by": job.parent_id,
        "Workflow run": job.run_id,
        "Batch": job.batch_id,
        "Error": None if attempts else job.error,
        "Tags": ", ".join(job.tags) or None,
        "Encrypted": "yes" if job.is_encrypted else None,
        "Metadata": _shown(job.metadata or None),
        "Progress": job.progress,
        "Checkpoint": _shown(job.saved),
        "Done once": _shown(job.once or None),
        "Payload": output.brief(job.payload, _PAYLOAD_SHOWN)
        if isinstance(job.payload, str)
        else _shown(job.payload),
        "Result": _shown(job.result),
    }.items():
        if value is not None:
            output.say(f"{name:13}{value}")
    if job.steps:
        _show_steps(job)
    for row in attempts:
        _show_attempt(row)
    return None


@click.command()
@app_option
@click.option("--job", type=ID, metavar="ID", help="Only this job.")
@_queues
@_handler
@click.option("--outcome", type=click.Choice(OUTCOMES, case_sensitive=False))
@since_option("Only attempts that ended since then.")
@limit_option
@format_option
def log(
    job: int | None,
    queues: tuple[str, ...] | None,
    handler: str | None,
    outcome: str | None,
    since: Since | None,
    limit: int,
    form: str,
) -> None:
    """Show the latest attempts, with the newest last.

    Example: queuety log --outcome=failed --since=30m
    """
    output.listing(
        form,
        any_app().jobs.log(job, queue=queues, handler=handler, outcome=outcome, since=since, limit=limit),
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
@since_option("Count the attempts since then.", default="1h")
@format_option
def metrics(queues: tuple[str, ...] | None, handler: str | None, since: Since, form: str) -> None:
    """Show each handler's throughput, duration, wait and error rate, with the period before in brackets.

    Example: queuety metrics --since=15m
    """

    def beside(now: HandlerMetrics, name: str, style: str = "") -> str:
        values = (getattr(each, name) for each in (now, now.before) if each)
        present, *before = ("-" if value is None else format(value, style) for value in values)
        return f"{present} ({before[0]})" if before else present

    output.listing(
        form,
        any_app().jobs.metrics(queue=queues, handler=handler, since=since),
        "No attempt has ended in that time.",
        ("HANDLER", "COMPLETED", "FAILED", "PER MINUTE", "MEAN MS", "P95 MS", "ERRORS", "WAIT MS"),
        lambda m: (
            *(m.handler, m.completed, m.failed),
            *(beside(m, name) for name in ("per_minute", "mean_ms", "p95_ms")),
            *(beside(m, "error_rate", ".1%"), beside(m, "wait_ms")),
        ),
    )


def _fields(job: JobInfo) -> dict[str, Any]:
    """For a job of PHP Queuety, `batch_id` has always named PHP's batch."""
    return asdict(job) | {"batch_id": job.batch_id or job.php_batch_id}


def _shown(value: object) -> str | None:
    return None if value is None else output.brief(output.as_text(value), _PAYLOAD_SHOWN)


def _error(kind: str | None, message: str | None) -> str | None:
    """An error with no message has its class for one."""
    return ": ".join(filter(None, dict.fromkeys((kind, message)))) or None


def _show_steps(job: JobInfo) -> None:
    rows = [
        (step.ended_at or step.started_at, step.name, step.kind, step.status, _about(step))
        for step in shown_steps(job, _STEPS_SHOWN)
    ]
    click.echo("\n".join(["", *output.aligned(("TIME (UTC)", "STEP", "KIND", "STATUS", "DETAILS"), rows)]))
    if len(rows) < len(job.steps):
        click.echo(f"These are {len(rows)} of {len(job.steps):,} steps; --format=json has all.")


def _about(step: StepInfo) -> str | None:
    if step.status == "waiting" and step.until:
        return f"until {output.cell(step.until)}"
    if step.kind == "call_many" and step.children:
        counts = ", ".join(f"{number:,} {word}" for word, number in step.children.items())
        return f"{step.handler}: {counts}; such as job {step.child_id}"
    if step.handler:
        return f"{step.handler}, job {step.child_id}" if step.child_id else f"{step.handler} would undo it"
    return None if step.data is None else output.brief(output.as_text(step.data))


def _show_attempt(row: LogRow) -> None:
    click.echo()
    took = "" if row.duration_ms is None else f" after {row.duration_ms} ms"
    if row.wait_ms and row.wait_ms >= _WAIT_SHOWN_MS:
        took += f" (it had waited {span(row.wait_ms / 1000)})"
    error = f": {_error(row.error_class, row.error)}" if row.error else ""
    output.say(f"Attempt {output.cell(row.attempt)} at {output.cell(row.time)} {row.outcome}{took}{error}")
    for line in (row.trace or "").rstrip().split("\n") if row.trace else ():
        output.say(f"    {line}")
