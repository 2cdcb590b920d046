"""The top command: the status, live, with throughput and running jobs."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import click

from queuety.admin.health import verdict
from queuety.admin.job_info import as_stored
from queuety.app import Queuety
from queuety.cli import output, status
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import Duration, queues_option
from queuety.errors import DatabaseUnavailable
from queuety.models import JobStatus, fold
from queuety.wording import count

_WINDOW = timedelta(seconds=10)
_ROWS = 10
_RESULTS = 5
_STYLES = {"problem": "red", "warning": "yellow"}


@dataclass(frozen=True, slots=True)
class _Line:
    text: str
    style: str = ""


@click.command()
@app_option
@queues_option("Only these queues.")
@click.option("--interval", type=Duration(), default="1s", show_default=True, help="Between two readings.")
def top(queues: tuple[str, ...] | None, interval: float) -> None:
    """Watch the queues, their throughput and the running jobs. In a pipe it prints one reading.

    Example: queuety top --interval=2s
    """
    app = any_app()
    lines = _screen(app, queues)
    if not sys.stdout.isatty():
        return click.echo("\n".join(line.text for line in lines))

    from rich.live import Live
    from rich.text import Text

    with Live(screen=True, auto_refresh=False) as live, suppress(KeyboardInterrupt):
        while True:
            # As Text, so that no name is read as markup.
            texts = (Text(line.text, line.style) for line in lines)
            live.update(Text("\n", no_wrap=True, overflow="ellipsis").join(texts), refresh=True)
            time.sleep(max(interval, 0.1))
            try:
                lines = _screen(app, queues)
            except DatabaseUnavailable as error:
                lines = [_Line(output.plain(f"{error} (retrying)"), "bold red"), *lines[1:]]
    return None


def _screen(app: Queuety, queues: tuple[str, ...] | None) -> list[_Line]:
    seen = app.queues.overview(queues)
    now, found = seen.at, seen.queues
    handlers = app.jobs.metrics(queue=queues, since=now - _WINDOW)
    handlers.sort(key=lambda each: -each.completed - each.failed)
    # To ask for more than there are would pass over every dead index entry of the jobs that have run.
    shown = min(sum(queue.running for queue in found), _ROWS)
    running = (
        app.jobs.list(queue=queues, status=JobStatus.PROCESSING, limit=shown, brief=True) if shown else []
    )
    completed = app.jobs.list(status=JobStatus.COMPLETED, limit=_RESULTS)
    shown_queues = {fold(queue.queue) for queue in found}
    results = [
        as_stored(job) for job in completed if job.result is not None and fold(job.queue) in shown_queues
    ]
    rate = sum(each.per_minute for each in handlers) / 60
    failed = count(sum(each.failed for each in handlers), "failed attempt")
    headline = f"Queuety at {now:%H:%M:%S} UTC: {rate:.1f} jobs a second and {failed} in the last 10 s"
    if (capacity := seen.capacity).slots > capacity.workers:
        headline += f"; {capacity.busy_slots} of {capacity.slots} slots in use"
    return [
        _Line(headline, "bold"),
        *_table(*status.table(found)),
        *(_Line(output.plain(each.text), _STYLES[each.cause.severity]) for each in verdict(seen)),
        *_table(
            ("HANDLER", "PER SECOND", "MEAN MS", "P95 MS", "ERRORS"),
            [
                (
                    each.handler,
                    f"{each.per_minute / 60:.1f}",
                    each.mean_ms,
                    each.p95_ms,
                    f"{each.error_rate:.0%}",
                )
                for each in handlers[:_ROWS]
            ],
        ),
        *_table(
            ("RUNNING", "QUEUE", "HANDLER", "ATTEMPT", "WORKER", "PROGRESS"),
            [
                (
                    job.id,
                    job.queue,
                    job.handler,
                    f"{job.attempts}/{job.max_attempts}",
                    job.worker,
                    output.brief(output.cell(job.progress), 60),
                )
                for job in running
            ],
        ),
        *(
            _table(
                ("COMPLETED", "QUEUE", "HANDLER", "RESULT"),
                [
                    (job.id, job.queue, job.handler, output.brief(output.as_text(job.result), 60))
                    for job in results
                ],
            )
            if results
            else ()
        ),
    ]


def _table(header: tuple[str, ...], rows: list[tuple[object, ...]]) -> list[_Line]:
    first, *rest = output.aligned(header, rows)
    return [_Line(""), _Line(first, "bold cyan"), *map(_Line, rest)]
