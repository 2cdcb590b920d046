"""The commands on workflow runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import click

from queuety.cli import output
from queuety.cli.loading import any_app, app_option, operations
from queuety.cli.values import ID, JsonObject, format_option, limit_option
from queuety.errors import QueuetyError
from queuety.features.workflows.listing import STATUSES
from queuety.features.workflows.sql.parts import Part
from queuety.features.workflows.sql.runs import Status
from queuety.jobs import payloads
from queuety.jobs.payloads import Payload

_MARKS = {Status.FAILED: "!", Status.CANCELLED: "-"}
_JOBS_NAMED = 5


@click.group()
@app_option
def workflow() -> None:
    """List, show, signal, retry and cancel workflow runs.

    Example: queuety workflow list --status=failed
    """


@workflow.command("list")
@app_option
@click.option("--name", help="Only runs of this workflow.")
@click.option("--status", type=click.Choice(STATUSES, case_sensitive=False))
@limit_option
@format_option
def list_runs(name: str | None, status: str | None, limit: int, form: str) -> None:
    """Show the latest runs.

    Example: queuety workflow list --name=import --status=waiting
    """
    output.listing(
        form,
        operations().runs.latest(name, status, limit),
        "There is no such run.",
        ("ID", "NAME", "STATUS", "DONE", "STARTED (UTC)", "ERROR"),
        lambda r: (r.id, r.name, r.status, f"{r.stage}/{len(r.stages)}", r.created_at, output.brief(r.error)),
    )


@workflow.command()
@app_option
@click.argument("id", type=ID)
@format_option
def show(id: int, form: str) -> None:
    """Draw a run's steps and where it stands, and print its state.

    Example: queuety workflow show 7
    """
    run, parts, state = operations().runs.show(id)
    if form == "json":
        return output.as_json(asdict(run) | {"parts": parts, "state": payloads.decode(state)})
    output.say(f"Run {run.id} of {run.name}: {run.status}")
    for number, stage in enumerate(run.stages):
        if number == run.stage:
            output.say(f"  [{_MARKS.get(run.status, '>')}] {stage}{_standing(parts)}")
        else:
            output.say(f"  [{'x' if number < run.stage else ' '}] {stage}")
    if run.error:
        output.say(f"Error: {run.error}")
    return output.say(f"State: {output.brief(state, 2000)}")


@workflow.command()
@app_option
@click.argument("id", type=ID)
@click.argument("name")
@click.option("--data", type=JsonObject(), default="{}", help="An object to merge into the state.")
def signal(id: int, name: str, data: Payload) -> None:
    """Send a signal to a run. It may come before the wait for it.

    Example: queuety workflow signal 7 approved --data='{"by": "ada"}'
    """
    any_app().workflows.signal(id, name, data)
    output.say(f"Sent {name} to run {id}.")


@workflow.command()
@app_option
@click.argument("id", type=ID)
@click.option("--max-cost-units", type=ID, metavar="N", help="A new cost budget for the run.")
def retry(id: int, max_cost_units: int | None) -> None:
    """Resume a failed run from the step that failed.

    Example: queuety workflow retry 7
    """
    runs = any_app().workflows
    runs.retry(id, max_cost_units=max_cost_units)
    if (run := runs.get(id)).status is Status.FAILED:
        raise QueuetyError(f"run {id} failed again: {run.error}")
    output.say(f"Resumed run {id}.")


@workflow.command()
@app_option
@click.argument("id", type=ID)
def cancel(id: int) -> None:
    """Cancel a run permanently. Steps that are running finish.

    Example: queuety workflow cancel 7
    """
    any_app().workflows.cancel(id)
    output.say(f"Cancelled run {id}.")


def _standing(parts: Sequence[Part]) -> str:
    left = [part for part in parts if not part.done]
    if len(left) > _JOBS_NAMED:
        counts = Counter(part.job_status or "withdrawn" for part in left)
        details = [f"{number} {status}" for status, number in counts.items()]
    else:
        details = [f"job {part.job_id} {part.job_status or 'withdrawn'}" for part in left]
    if len(parts) > 1:
        details.insert(0, f"{len(parts) - len(left)} of {len(parts)} done")
    return f"  ({', '.join(details)})" if details else ""
