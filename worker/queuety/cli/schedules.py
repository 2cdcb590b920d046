"""The commands on schedules."""

import click

from queuety import checks
from queuety.cli import output
from queuety.cli.loading import app_option, operations
from queuety.cli.values import format_option

_name = click.argument("name", callback=lambda _, __, value: checks.name("the schedule's name", value, 255))


@click.group()
@app_option
def schedule() -> None:
    """List, pause, resume and run the schedules of the workers, or of --app.

    Example: queuety schedule list
    """


@schedule.command("list")
@app_option
@format_option
def list_schedules(form: str) -> None:
    """Show each schedule, and when it is next due.

    Example: queuety schedule list --format=json
    """
    output.listing(
        form,
        operations().schedules.list(),
        "There are no schedules.",
        ("NAME", "TIMES", "HANDLER", "QUEUE", "STATE", "NEXT (UTC)", "LAST (UTC)", "LAST JOB"),
        lambda s: (s.name, s.times, s.handler, s.queue, s.state, s.next_at, s.last_at, s.last_job),
    )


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
    click.echo(operations().schedules.run(name))
