"""The commands that look after the tables: migrate, recover and purge."""

from collections import Counter

import click

from queuety.cli import logs
from queuety.cli.loading import any_app, app_option
from queuety.cli.output import say, warn
from queuety.cli.values import Duration
from queuety.maintenance import recovery
from queuety.models import Outcome
from queuety.storage import migrations, retention
from queuety.storage.php import site as php_site
from queuety.wording import count

_DAY = 86400
_FATES = {Outcome.FAILED: "to be retried", Outcome.DEFERRED: "handed back", Outcome.BURIED: "buried"}


@click.command()
@app_option
def migrate() -> None:
    """Create or upgrade the tables, or take over those of PHP Queuety.

    Example: QUEUETY_TABLE_PREFIX=wp_queuety_ queuety migrate
    """
    app = any_app()
    logs.configure(app._settings)
    applied = migrations.migrate(app._database, take_over=True)
    state = f"are now at version {applied[-1]}" if applied else "are up to date"
    say(f"The tables {app._database.prefix}* in {app._database.address} {state}.")
    if warning := app._database.run(php_site.zone_warning):
        warn(warning)


@click.command()
@app_option
def recover() -> None:
    """Take back the jobs of dead workers. Running workers do this by themselves.

    Example: queuety recover
    """
    app = any_app()
    recovered = recovery.recover(app._database, app._settings, app._registry, by_uptime=True)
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
    app = any_app()
    deleted = []
    for sweep, age, days in (
        (retention.completed_jobs, older_than, app._settings.retention_days),
        (retention.cancelled_jobs, older_than, app._settings.retention_days),
        (retention.finished_runs, older_than, app._settings.retention_days),
        (retention.logs, logs_older_than, app._settings.log_retention_days),
    ):
        sweeper = retention.Sweeper(app._database, sweep(days * _DAY if age is None else age, None))
        deleted.append(0 if age is None and not days else sweeper.finish())
    completed, cancelled, runs, log_rows = deleted
    of_runs = f", {count(runs, 'workflow run')}" if runs else ""
    say(f"Purged {count(completed + cancelled, 'job')}{of_runs} and {count(log_rows, 'log row')}.")
