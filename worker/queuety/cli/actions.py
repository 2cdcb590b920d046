"""The commands that change jobs: dispatch, signal, retry, retry-buried, cancel, bury and delete."""

import sys
from collections.abc import Callable
from typing import Any

import click

from queuety.cli.loading import any_app, app_option
from queuety.cli.output import say
from queuety.cli.values import (
    ID,
    Duration,
    JsonObject,
    JsonValue,
    handler_option,
    queues_option,
    since_option,
    tag_option,
)
from queuety.errors import QueuetyError, UsageError
from queuety.features.durable.signals import NOT_DELIVERED
from queuety.jobs.changes import Verb
from queuety.jobs.payloads import Payload
from queuety.models import JobStatus
from queuety.operations import Operations
from queuety.wording import count


def _read_ids(context: click.Context, argument: click.Parameter, given: tuple[str, ...]) -> tuple[int, ...]:
    words = " ".join(given).replace(",", " ").split()
    if given and not words:
        raise click.BadParameter("it contains no job id.")
    return tuple(ID.convert(word, argument, context) for word in words)


_ids = click.argument("ids", nargs=-1, callback=_read_ids)


def _bulk_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation."),
        click.option("--dry-run", is_flag=True, help="Count the jobs, and change nothing."),
        since_option("Only jobs dispatched since then. Buried jobs count from their burial."),
        tag_option,
        handler_option("Only jobs of this handler."),
        queues_option("Only jobs in these queues."),
    ):
        command = option(command)
    return command


@click.command()
@app_option
@click.argument("ids", nargs=-1, callback=_read_ids, required=True)
def retry(ids: tuple[int, ...]) -> None:
    """Run buried or cancelled jobs again with all of their attempts, or delayed ones now.

    Example: queuety retry 42
    """
    _change("retry", "Retried", ids)


@click.command("retry-buried")
@app_option
@_bulk_options
def retry_buried(yes: bool, **options: Any) -> None:
    """Run all buried jobs again, or those that match the options.

    Example: queuety retry-buried --handler=send_email --since=2h
    """
    _change("retry", "Retried", (), status=JobStatus.BURIED, **options)


@click.command()
@app_option
@_ids
@_bulk_options
def cancel(ids: tuple[int, ...], **options: Any) -> None:
    """Cancel waiting or running jobs, and the jobs that depend on them. This is not a failure.

    Example: queuety cancel --tag=report:7
    """
    _change("cancel", "Cancelled", ids, **options)


@click.command()
@app_option
@_ids
@click.option("--reason", default="buried with `queuety bury`", help="The error for the log and failed().")
@_bulk_options
def bury(ids: tuple[int, ...], **options: Any) -> None:
    """Give up on waiting or running jobs. A running one is stopped.

    Example: queuety bury --queue=imports --handler=sync_order --dry-run
    """
    _change("bury", "Buried", ids, **options)


@click.command()
@app_option
@_ids
@click.option(
    "--status",
    type=click.Choice(["pending", "waiting", "completed", "buried", "cancelled"], case_sensitive=False),
)
@_bulk_options
def delete(ids: tuple[int, ...], **options: Any) -> None:
    """Delete jobs permanently. To delete one that is running, cancel it first.

    Example: queuety delete --status=buried --handler=send_email --yes
    """
    _change("delete", "Deleted", ids, **options)


def _change(
    verb: Verb,
    done: str,
    ids: tuple[int, ...],
    *,
    queues: tuple[str, ...] | None = None,
    dry_run: bool = False,
    yes: bool = True,
    **options: Any,
) -> None:
    if not (ids or queues or any(value is not None for name, value in options.items() if name != "reason")):
        raise UsageError("no jobs are selected; give an id, or --queue, --handler, --tag or --since")
    action = any_app().jobs.bulk(verb, ids, queue=queues, **options)
    jobs = count(action.count, "job")
    if dry_run:
        return say(f"Would {verb} {jobs}.")
    if action.count and not (yes or ids):
        _ask(f"{verb.capitalize()} {jobs}?")
    changed = action.apply()
    if ids and changed < action.count:
        raise QueuetyError(
            f"{done.lower()} {changed} of {jobs}; the rest, or their workflow runs, changed meanwhile"
        )
    return say(f"{done} {count(changed, 'job')}.")


def _ask(question: str) -> None:
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise QueuetyError("nothing was changed; answer y, or pass --yes")


@click.command()
@app_option
@click.argument("handler")
@click.option("--payload", type=JsonObject(), default="{}", help="The job's arguments, as an object.")
@click.option("--queue", help="Default: the job's own, if an app is named, else default.")
@click.option("--priority", help="background, low, normal, high or urgent.")
@click.option("--delay", type=Duration(), help="How long to wait before it runs, such as 90 or 5m.")
@click.option("--tag", "tags", multiple=True, help="A tag to find the job by. May be repeated.")
def dispatch(
    handler: str,
    payload: Payload,
    queue: str | None,
    priority: str | None,
    delay: float | None,
    tags: tuple[str, ...],
) -> None:
    """Store a job, and print its id. With an app, the payload is checked against the job.

    Example: queuety dispatch send_email --payload='{"to": "ada@example.com"}' --delay=5m
    """
    app = any_app()
    encrypted = Operations(app).is_encrypted(handler) or None
    click.echo(
        app.dispatch(
            handler, payload, queue=queue, priority=priority, delay=delay, tags=tags, encrypted=encrypted
        )
    )


@click.command()
@app_option
@click.argument("id", type=ID)
@click.argument("name")
@click.option("--data", type=JsonValue(), help="What the job's wait_for returns.")
def signal(id: int, name: str, data: object) -> None:
    """Send a signal to a job. It may come before the job waits for it.

    Example: queuety signal 42 verified --data='{"by": "ada"}'
    """
    if not any_app().jobs.signal(id, name, data):
        raise QueuetyError(
            f"the signal {name} was not delivered: {NOT_DELIVERED}; see `queuety inspect {id}`"
        )
    say(f"Sent {name} to job {id}.")
