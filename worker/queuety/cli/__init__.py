"""The `queuety` command. Exit status: 0, 1 for a failure, 2 for wrong usage or settings."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click
from click.shell_completion import get_completion_class

from queuety import __version__, settings
from queuety.cli import (
    actions,
    batches,
    database,
    dev,
    limits,
    queries,
    queues,
    schedules,
    status,
    top,
    web,
    webhooks,
    work,
    workflows,
)
from queuety.cli.loading import app_option
from queuety.cli.output import plain, warn
from queuety.errors import QueuetyError, UsageError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="%(prog)s %(version)s")
@app_option
def queuety() -> None:
    """A job queue on MySQL. Settings come from QUEUETY_* variables, such as QUEUETY_DATABASE_URL.

    Example: queuety --app shop:app work --workers=4
    """
    for variable, nearest in settings.misspelt(os.environ):
        warn(f"{variable} is not a setting; did you mean {nearest}?")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that lets a shell complete commands and options.

    Example: eval "$(queuety completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "queuety", "_QUEUETY_COMPLETE").source())


for command in (
    *(database.migrate, database.recover, database.purge, database.reencrypt),
    *(dev.dev, work.work, work.flush, web.web),
    *(actions.dispatch, actions.signal, queues.pause, queues.resume, completion),
    *(status.status, top.top, queries.list_jobs, queries.inspect, queries.log, queries.metrics),
    *(actions.retry, actions.retry_buried, actions.cancel, actions.bury, actions.delete),
    *(batches.batch, workflows.workflow, schedules.schedule, limits.limit, webhooks.webhook),
):
    queuety.add_command(command)


def main(arguments: Sequence[str] | None = None, name: str = "queuety") -> NoReturn:
    try:
        sys.exit(queuety.main(arguments, prog_name=name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(f"{error.format_message()} See --help.", error.exit_code)
    except click.Abort:
        _fail("stopped", 1)
    except OSError as error:  # such as a full disk under its output
        _fail(str(error), 1)
    except QueuetyError as error:
        _fail(str(error), 2 if isinstance(error, UsageError) else 1)


def _fail(message: str, exit_status: int) -> NoReturn:
    click.echo(f"error: {plain(message)}", err=True)
    sys.exit(exit_status)
