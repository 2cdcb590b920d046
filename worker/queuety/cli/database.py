"""The commands that look after the tables: migrate, recover, purge and reencrypt."""

from collections import Counter

import click

from queuety.cli import logs
from queuety.cli.loading import app_option, operations
from queuety.cli.output import say, warn
from queuety.cli.values import Duration
from queuety.errors import QueuetyError
from queuety.models import Outcome
from queuety.wording import count

_FATES = {Outcome.FAILED: "to be retried", Outcome.DEFERRED: "handed back", Outcome.BURIED: "buried"}


@click.command()
@app_option
def migrate() -> None:
    """Create or upgrade the tables, or take over those of PHP Queuety.

    Example: QUEUETY_TABLE_PREFIX=wp_queuety_ queuety migrate
    """
    logs.configure((host := operations()).settings)
    done = host.migrate()
    state = f"are now at version {done.applied[-1]}" if done.applied else "are up to date"
    say(f"The tables {done.tables} {state}.")
    if done.warning:
        warn(done.warning)


@click.command()
@app_option
def recover() -> None:
    """Recover the jobs of dead workers. Running workers do this automatically.

    Example: queuety recover
    """
    recovered = operations().recover()
    for each in recovered:
        cause = each.result.failure.message if each.result.failure else ""
        say(f"job {each.job.id} ({each.job.handler}) {_FATES[each.outcome]}: {cause}")
    fates = Counter(_FATES[each.outcome] for each in recovered)
    detail = ", ".join(f"{number} {fate}" for fate, number in fates.items())
    say(f"Recovered {count(len(recovered), 'job')}{f': {detail}' if detail else ''}.")


@click.command()
@app_option
@click.option("--older-than", type=Duration(), help="For completed jobs. Default: QUEUETY_RETENTION_DAYS.")
@click.option("--logs-older-than", type=Duration(), help="Default: QUEUETY_LOG_RETENTION_DAYS.")
def purge(older_than: float | None, logs_older_than: float | None) -> None:
    """Delete old completed and cancelled jobs, workflow runs and log rows, of all handlers. Buried jobs stay.

    Example: queuety purge --older-than=2d
    """
    purged = operations().purge(older_than, logs_older_than)
    of_runs = f", {count(purged.runs, 'workflow run')}" if purged.runs else ""
    say(f"Purged {count(purged.jobs, 'job')}{of_runs} and {count(purged.log_rows, 'log row')}.")


@click.command()
@app_option
def reencrypt() -> None:
    """Encrypt with the first of QUEUETY_ENCRYPTION_KEYS all that the others have. Workers may go on running.

    Example: QUEUETY_ENCRYPTION_KEYS=$NEW,$OLD queuety reencrypt
    """
    done = operations().reencrypt()
    say(f"Encrypted {count(done.changed, 'row')} with the first key.")
    if done.unreadable:
        values, keys = count(done.unreadable.total(), "value"), ", ".join(sorted(done.unreadable))
        raise QueuetyError(f"{values} could not be read, of the key {keys}; add that key, and run this again")
    if done.left:
        raise QueuetyError(
            f"{count(done.left, 'row')} may still need an older key; see that every process has the new key"
            " first and that no transaction holds them, and run this again"
        )
    say("Nothing needs the other keys now.")
