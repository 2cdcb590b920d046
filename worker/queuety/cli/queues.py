"""The commands that hold work back and let it go: pause and resume."""

import click

from queuety import checks
from queuety.cli.loading import any_app, app_option
from queuety.cli.output import say, warn
from queuety.cli.values import handler_option
from queuety.errors import UsageError

_queue = click.argument(
    "queue", required=False, callback=lambda _, __, value: None if value is None else checks.queue(value)
)
_handler = handler_option("Only this handler's jobs: in QUEUE if one is named, or else in all.")


@click.command()
@app_option
@_queue
@_handler
def pause(queue: str | None, handler: str | None) -> None:
    """Pause a queue or a handler. Running jobs finish, and you can still dispatch.

    Example: queuety pause emails
    """
    what = _described(queue, handler)
    unknown = any_app().queues.pause(queue, handler=handler)
    say(f"Paused {what}.")
    for name in unknown:
        warn(f"no job or worker has the name {name}; check its spelling")


@click.command()
@app_option
@_queue
@_handler
def resume(queue: str | None, handler: str | None) -> None:
    """Let a paused queue or handler run again.

    Example: queuety resume --handler=send_email
    """
    what = _described(queue, handler)
    was_paused = any_app().queues.resume(queue, handler=handler)
    say(f"Resumed {what}." if was_paused else f"{what} was not paused.")


def _described(queue: str | None, handler: str | None) -> str:
    if described := " in ".join(filter(None, (handler, queue))):
        return described
    raise UsageError("give a queue, --handler, or both")
