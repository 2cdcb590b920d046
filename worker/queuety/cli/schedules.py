"""The commands on schedules."""

from dataclasses import replace

import click

from queuety import checks
from queuety.cli import output
from queuety.cli.loading import app_option, operations
from queuety.cli.values import Duration, JsonObject, format_option
from queuety.features.schedules import checked_overlap
from queuety.features.schedules.editor import UNKNOWN_JOB, Form
from queuety.features.schedules.recurrence import Recurrence
from queuety.jobs.payloads import Payload
from queuety.jobs.payloads.masking import masked

_name = click.argument("name", callback=lambda _, __, value: checks.schedule(value))


@click.group()
@app_option
def schedule() -> None:
    """List, set, delete, pause, resume and run schedules.

    Example: queuety schedule list
    """


@schedule.command("list")
@app_option
@click.option("--prefix", default="", help="Only schedules whose names begin with this.")
@click.option("--after", metavar="NAME", help="For the next page, the last name of this one.")
@click.option("--limit", type=click.IntRange(1, 1_000_000), help="The most to show. Default: all.")
@format_option
def list_schedules(prefix: str, after: str | None, limit: int | None, form: str) -> None:
    """Show each schedule, and when it is next due.

    Example: queuety schedule list --prefix=report: --format=json
    """
    found = operations().schedules.list(prefix=prefix, after=after, limit=limit)
    output.listing(
        form,
        [replace(each, payload=masked(each.payload)) for each in found],
        "There are no schedules.",
        ("NAME", "TIMES", "HANDLER", "QUEUE", "STATE", "NEXT (UTC)", "LAST (UTC)", "LAST JOB", "SOURCE"),
        lambda s: (
            *(s.name, s.times, s.handler, s.queue, s.state, s.next_at, s.last_at, s.last_job),
            "stored" if s.is_stored else "code",
        ),
    )


@schedule.command("set")
@app_option
@_name
@click.argument("handler")
@click.option("--payload", type=JsonObject(), default="{}", help="The job's arguments, as an object.")
@click.option("--cron", help="A cron expression, such as '0 9 * * mon'. Give this or --every.")
@click.option("--timezone", default="UTC", show_default=True, help="The time zone of --cron.")
@click.option("--every", type=Duration(), help="An interval, such as 90 or 5m.")
@click.option(
    "--overlap", default="allow", help="With skip, no job is made while the last one waits or runs."
)
@click.option("--queue", help="Default: the job's own.")
@click.option("--priority", help="background, low, normal, high or urgent. Default: the job's own.")
def set_schedule(
    name: str,
    handler: str,
    payload: Payload,
    cron: str | None,
    timezone: str,
    every: float | None,
    overlap: str,
    queue: str | None,
    priority: str | None,
) -> None:
    """Store a schedule, or replace the stored one of that name. With an app, the payload is checked in full.

    Example: queuety schedule set report:7 report --payload='{"customer": 7}' --cron='0 9 * * mon'
    """
    schedules, times = operations().schedules, Recurrence.of(cron, every, timezone)
    is_known = schedules.save(Form(name, handler, payload, times, checked_overlap(overlap), queue, priority))
    stored = schedules.get(name)
    when = f"Its next run is at {output.cell(stored.next_at)} UTC." if stored.next_at else ""
    output.say(f"Set {name}. {'It is paused.' if stored.state == 'paused' else when}".rstrip())
    if not is_known:
        output.warn(UNKNOWN_JOB.format(handler))


@schedule.command()
@app_option
@_name
def delete(name: str) -> None:
    """Delete a stored schedule. The jobs that it has dispatched stay.

    Example: queuety schedule delete report:7
    """
    operations().schedules.delete(name)
    output.say(f"Deleted {name}.")


@schedule.command()
@app_option
@_name
def pause(name: str) -> None:
    """Pause a schedule. The pause lasts across deploys.

    Example: queuety schedule pause nightly_report
    """
    operations().schedules.pause(name)
    output.say(f"Paused {name}.")


@schedule.command()
@app_option
@_name
def resume(name: str) -> None:
    """Resume a paused schedule from its next due time.

    Example: queuety schedule resume nightly_report
    """
    operations().schedules.resume(name)
    output.say(f"Resumed {name}.")


@schedule.command()
@app_option
@_name
def run(name: str) -> None:
    """Dispatch a schedule's job now, and print its id. The schedule does not change.

    Example: queuety schedule run nightly_report
    """
    schedules = operations().schedules
    before, job_id = schedules.get(name), schedules.run(name)
    click.echo(job_id or "A worker will dispatch its job; with --app this command does.")
    if before.state == "unknown job":
        output.warn(UNKNOWN_JOB.format(before.handler))
