"""The commands that run jobs: work and flush."""

import logging
import sys
from functools import partial

import click

from queuety.app import Queuety
from queuety.cli import logs, streams
from queuety.cli.loading import app_option, required_app
from queuety.cli.output import say, warn
from queuety.cli.progress import Progress
from queuety.cli.values import Concurrency, Duration, queues_option
from queuety.errors import UsageError
from queuety.models import fold
from queuety.operations import Operations
from queuety.pool.context import Mode, PoolOptions
from queuety.wording import count

WORKERS = click.IntRange(1, 256)

_served = queues_option("The queues to serve, in strict order. Default: default.")
_in_turn = click.option(
    "--in-turn/--strict-order",
    default=None,
    help="Whether the queues take turns. Default: strict order.",
)
concurrency_option = click.option(
    "--concurrency",
    type=Concurrency(),
    help="Let each worker run up to this many jobs at once. Default: QUEUETY_WORKER_CONCURRENCY, or 1.",
)
max_time_option = click.option(
    "--max-time", type=Duration(), help="Start no job after this long, and then exit."
)
metrics_port_option = click.option(
    "--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics, /healthz and /readyz here."
)


@click.command()
@app_option
@_served
@_in_turn
@click.option("--once", is_flag=True, help="Run at most one job.")
@click.option("--workers", type=WORKERS, help="Run this many workers. Default: 1.")
@click.option("--min-workers", type=WORKERS, help="The smallest size of an adaptive pool. Default: 1.")
@click.option("--max-workers", type=WORKERS, help="Add workers as the backlog grows, up to this many.")
@concurrency_option
@click.option("--max-jobs", type=click.IntRange(1, 2**62), help="Run this many jobs in all, and then exit.")
@max_time_option
@click.option("--migrate", is_flag=True, help="Create or upgrade the tables first.")
@metrics_port_option
def work(
    queues: tuple[str, ...] | None,
    in_turn: bool | None,
    once: bool,
    workers: int | None,
    min_workers: int | None,
    max_workers: int | None,
    concurrency: int | None,
    max_jobs: int | None,
    max_time: float | None,
    migrate: bool,
    metrics_port: int | None,
) -> None:
    """Run jobs until told to stop. SIGTERM lets running jobs finish.

    Example: queuety --app shop:app work --queue=critical,default --workers=2 --concurrency=50
    """
    if min_workers and not max_workers:
        raise UsageError("--min-workers needs --max-workers; add it, or use --workers")
    if sum(map(bool, (once, workers, max_workers))) > 1:
        raise UsageError("--once, --workers and --max-workers exclude each other; keep one")
    least, most = workers or min_workers or 1, workers or max_workers or 1
    if least > most:
        raise UsageError(f"--min-workers={least} is above --max-workers={most}; lower it")
    app = required_app()
    host = Operations(app)
    defaults = host.pool_defaults
    if defaults.workers and not (once or workers or max_workers):
        least = most = workers = defaults.workers
    options = PoolOptions(
        queues or _default_queues(host),
        Mode.ONCE if once else Mode.SERVE,
        least,
        most,
        concurrency=1 if once else concurrency or host.settings.worker_concurrency,
        waits_for_a_start=bool(workers or max_workers),
        max_jobs=1 if once else max_jobs,
        max_time=max_time or None,
        migrate=migrate,
        metrics_port=metrics_port,
        in_turn=defaults.in_turn if in_turn is None else in_turn,
    )
    supervise(app, options)


@click.command()
@app_option
@_served
@concurrency_option
@max_time_option
def flush(queues: tuple[str, ...] | None, concurrency: int | None, max_time: float | None) -> None:
    """Run every job that is ready in the queues, print how many ran, and exit.

    Example: queuety --app shop:app flush --max-time=55
    """
    app = required_app()
    host = Operations(app)
    options = PoolOptions(
        queues or _default_queues(host),
        Mode.FLUSH,
        concurrency=concurrency or host.settings.worker_concurrency,
        max_time=max_time or None,
    )
    say(f"Ran {count(supervise(app, options), 'job')}.")


def _default_queues(host: Operations) -> tuple[str, ...]:
    served = host.pool_defaults.queues
    if others := [queue for queue in host.queues_of_jobs if fold(queue) not in map(fold, served)]:
        these = f"the queue{'s' * (len(served) > 1)} {', '.join(served)}"
        warn(f"serving only {these}; for all of the app's pass --queue={','.join([*others, *served])}")
    return served


def supervise(app: Queuety, options: PoolOptions) -> int:
    from queuety.pool.supervisor.loop import Supervisor  # the other commands start sooner without it

    logs.configure((host := Operations(app)).settings)
    context = host.pool(options)

    def count_dropped(lines: int) -> None:
        context.flags.dropped_log_lines += lines

    streams.prepare_for_jobs(count_dropped, partial(logs.as_warning, host.settings))
    if options.mode is not Mode.FLUSH or not sys.stderr.isatty():
        return Supervisor(context).run()
    found = app.queues.list(options.queues)
    ready = sum(queue.ready - sum(queue.unknown_handlers.values()) for queue in found if not queue.paused)
    progress = Progress(context, ready, capped=any(queue.capped for queue in found))
    for handler in logging.getLogger().handlers:
        handler.addFilter(progress)
    try:
        return Supervisor(context).run(progress.draw)
    finally:
        progress.erase()
