"""The dev command. It keeps the database and the dashboard, and replaces its pool when the code changes."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import click

from queuety import checks
from queuety.app import Queuety
from queuety.cli import children, logs, web, work
from queuety.cli.children import Child
from queuety.cli.loading import app_option, app_or_empty, named_app
from queuety.cli.reloading import Reloader
from queuety.cli.values import queues_option
from queuety.errors import UsageError
from queuety.operations import Operations
from queuety.pool.context import PoolOptions

log = logging.getLogger("queuety")

_POOL, _DASHBOARD = "pool", "dashboard"


@click.command()
@app_option
@queues_option("The queues to serve, in strict order. Default: all that the app's jobs and schedules name.")
@click.option("--max-workers", type=work.WORKERS, default=4, show_default=True)
@work.concurrency_option
@work.max_time_option
@work.metrics_port_option
@click.option(
    "--web-port", type=web.PORTS, help=f"That of the dashboard. Default: {web.PORT}, or any free port."
)
@click.pass_context
def dev(
    context: click.Context,
    queues: tuple[str, ...] | None,
    max_workers: int,
    concurrency: int | None,
    max_time: float | None,
    metrics_port: int | None,
    web_port: int | None,
) -> None:
    """Start a private database under .queuety/, a pool on it, and the dashboard. Ctrl-C stops them all.

    The pool reloads when a Python file changes. Commands and apps in this directory find the database
    without a URL. A Django project has its own, and uses that.

    Example: queuety --app shop:app dev
    """
    role = children.take_role()
    if role == _DASHBOARD:
        context.invoke(web.web, port=web.port_beside_dev(web_port))
    elif role == _POOL:
        host = Operations(app := app_or_empty())
        options = PoolOptions(
            queues or checks.queues([*host.queues_of_jobs, *host.pool_defaults.queues]),
            most=max_workers,
            concurrency=concurrency or host.settings.worker_concurrency,
            max_time=max_time or None,
            migrate=True,
            metrics_port=metrics_port,
            in_turn=host.pool_defaults.in_turn,
        )
        work.supervise(app, options)
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the reloader takes over
        with _services(app_or_empty(), web_port):
            if not named_app():
                log.warning("no app is named, so no job will run; pass --app module:attribute")
            # Two pools cannot share the port of the metrics.
            status = Reloader(partial(Child.in_role, _POOL), may_overlap=not metrics_port).run(max_time)
        context.exit(status)


@contextmanager
def _services(app: Queuety, web_port: int | None) -> Iterator[None]:
    """The database and the dashboard, which last through every reload."""
    host = Operations(app)
    logs.configure(host.settings)
    if host.has_frameworks_database:
        log.info("the tables are %s", host.migrate(take_over=False).tables)
        with web.beside_dev(partial(Child.in_role, _DASHBOARD)):
            yield
        return
    if host.settings.database_url_file:
        raise UsageError("QUEUETY_DATABASE_URL_FILE names a database; unset it, or use `queuety work`")
    if host.settings.database_url:
        source = "QUEUETY_DATABASE_URL" if "QUEUETY_DATABASE_URL" in os.environ else "the app's database_url"
        raise UsageError(f"{source} names another database; unset it, or use `queuety work --migrate`")
    with (
        host.private_database() as whereabouts,
        web.beside_dev(partial(web.without_app, host.settings, web_port)),
    ):
        log.info("%s", whereabouts)
        yield
