"""The commands on batches."""

import math
import sys
import time
from dataclasses import asdict

import click

from queuety import BatchInfo
from queuety.cli import output
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import ID, format_option, limit_option
from queuety.wording import count

_WIDTH = 24
_BURIED_SHOWN = 5
_WATCH_SECONDS = 0.5


@click.group()
@app_option
def batch() -> None:
    """List, show, cancel and retry batches.

    Example: queuety batch show 7
    """


@batch.command("list")
@app_option
@click.option("--name", help="Only batches of this name.")
@limit_option
@format_option
def list_batches(name: str | None, limit: int, form: str) -> None:
    """Show the latest batches, and how far each has come.

    Example: queuety batch list --name=import
    """
    output.listing(
        form,
        any_app().batches.list(name=name, limit=limit),
        "There is no such batch.",
        ("ID", "NAME", "STATUS", "PROGRESS", "BURIED", "STARTED (UTC)"),
        lambda each: (each.id, each.name, each.status, _bar(each), each.buried, each.created_at),
    )


@batch.command()
@app_option
@click.argument("id", type=ID)
@click.option("--wait", is_flag=True, help="Show its progress until it has finished.")
@format_option
def show(id: int, wait: bool, form: str) -> None:
    """Show a batch's progress, its callbacks, and its latest buried members.

    Example: queuety batch show 7 --wait
    """
    app = any_app()
    while (found := app.batches.get(id)).status == "running" and wait:
        if sys.stderr.isatty():
            click.echo(f"{_bar(found)}\r", nl=False, err=True)
        time.sleep(_WATCH_SECONDS)
    if form == "json":
        return output.as_json(asdict(found))
    output.say(f"Batch {found.id}: {found.name}, {found.status}".ljust(len(_bar(found)) * wait))
    output.say(_bar(found))
    output.say(
        f"{found.completed:,} completed, {f'{found.skipped:,} skipped, ' if found.skipped else ''}"
        f"{found.buried:,} buried, {found.cancelled:,} cancelled,"
        f" {found.pending:,} waiting or running"
    )
    for option, job_id in (("on_success", found.success_job), ("on_finish", found.finish_job)):
        if job_id:
            output.say(f"Its {option} is job {job_id}.")
    for job in app.jobs.list(batch=id, status="buried", limit=_BURIED_SHOWN, brief=True):
        output.say(f"Job {job.id} ({job.handler}) is buried: {output.brief(job.error)}")
    if found.buried or found.cancelled:
        output.say(f"`queuety batch retry {id}` runs the buried and cancelled members again.")
    return None


@batch.command()
@app_option
@click.argument("id", type=ID)
def cancel(id: int) -> None:
    """Cancel the members that wait or run.

    Example: queuety batch cancel 7
    """
    output.say(f"Cancelled {count(any_app().batches.cancel(id), 'job')} of batch {id}.")


@batch.command()
@app_option
@click.argument("id", type=ID)
def retry(id: int) -> None:
    """Run the buried and cancelled members again.

    Example: queuety batch retry 7
    """
    output.say(f"Retried {count(any_app().batches.retry(id), 'job')} of batch {id}.")


def _bar(batch: BatchInfo) -> str:
    """`#` is for completed members, and `x` for buried and cancelled ones."""
    ended, total = batch.total - batch.pending, batch.total or 1
    filled = _WIDTH - math.ceil(_WIDTH * batch.pending / total)
    lost = min(math.ceil(_WIDTH * (ended - batch.completed - batch.skipped) / total), filled)
    return f"[{'#' * (filled - lost) + 'x' * lost:{_WIDTH}}] {ended:,} of {batch.total:,}"
