"""The commands on single jobs."""

import json
import sys
from pathlib import Path

import click

from queuety.cli.loading import any_app, app_option
from queuety.cli.values import Duration
from queuety.errors import PayloadError
from queuety.jobs import payload as payloads
from queuety.records import MAX_PAYLOAD_BYTES

# Room for indentation and for UTF-16; the limit on the payload itself is checked at dispatch.
_MOST_INPUT_BYTES = 8 * MAX_PAYLOAD_BYTES


@click.command()
@app_option
@click.argument("handler")
@click.option("--payload", default="{}", metavar="JSON|@FILE|-", help="The job's arguments, as an object.")
@click.option("--queue", help="Default: the job's own, if an app is named, else default.")
@click.option("--priority", help="low, normal, high or urgent.")
@click.option("--delay", type=Duration(), help="Such as 90 or 5m.")
def dispatch(
    handler: str, payload: str, queue: str | None, priority: str | None, delay: float | None
) -> None:
    """Store a job, and print its id. With an app, the payload is checked against the job.

    Example: queuety dispatch send_email --payload='{"to": "ada@example.com"}' --delay=5m
    """
    arguments = payloads.decode(_read(payload), json.loads)  # which also reads files as Windows saves them
    click.echo(any_app().dispatch(handler, arguments, queue=queue, priority=priority, delay=delay))


def _read(given: str) -> str | bytes:
    if given != "-" and not given.startswith("@"):
        return given
    try:
        with sys.stdin.buffer if given == "-" else Path(given[1:]).expanduser().open("rb") as source:
            content = source.read(_MOST_INPUT_BYTES + 1)
    except OSError as error:
        raise PayloadError(
            f"cannot read the payload file {given[1:]} ({error.strerror}); check its path"
        ) from None
    if len(content) > _MOST_INPUT_BYTES:
        raise PayloadError(
            f"the payload is past the limit of {MAX_PAYLOAD_BYTES:,} bytes; pass an id instead"
        )
    return content
