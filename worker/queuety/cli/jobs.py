"""The commands on single jobs."""

import click

from queuety.cli.loading import any_app, app_option
from queuety.cli.values import Duration, JsonObject
from queuety.jobs.payloads import Payload


@click.command()
@app_option
@click.argument("handler")
@click.option("--payload", type=JsonObject(), default="{}", help="The job's arguments, as an object.")
@click.option("--queue", help="Default: the job's own, if an app is named, else default.")
@click.option("--priority", help="low, normal, high or urgent.")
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
    click.echo(any_app().dispatch(handler, payload, queue=queue, priority=priority, delay=delay, tags=tags))
