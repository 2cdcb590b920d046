"""The commands on whole queues: pause and resume."""

import click

from queuety import checks
from queuety.cli.loading import any_app, app_option
from queuety.cli.output import say
from queuety.storage import queues


@click.command()
@app_option
@click.argument("queue", callback=lambda _, __, value: checks.queue(value))
def pause(queue: str) -> None:
    """Start no more jobs of a queue. Running ones finish, and dispatch goes on.

    Example: queuety pause emails
    """
    any_app()._database.run(lambda db: queues.pause(db, queue))
    say(f"Paused {queue}.")


@click.command()
@app_option
@click.argument("queue", callback=lambda _, __, value: checks.queue(value))
def resume(queue: str) -> None:
    """Let a paused queue run again.

    Example: queuety resume emails
    """
    was_paused = any_app()._database.run(lambda db: queues.resume(db, queue))
    say(f"Resumed {queue}." if was_paused else f"{queue} was not paused.")
