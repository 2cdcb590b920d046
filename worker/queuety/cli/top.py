"""The top command: the status, live, with throughput and running jobs."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import click

from queuety.admin import overview, performance
from queuety.admin.fleet import Capacity, Fleet
from queuety.app import Queuety
from queuety.cli import output, status
from queuety.cli.loading import any_app, app_option, catalog_of
from queuety.cli.values import Duration, queues_option
from queuety.errors import DatabaseUnavailable
from queuety.models import JobStatus
from queuety.storage import selections
from queuety.storage.log_reading import LogFilter
from queuety.storage.selections import Selection
from queuety.storage.session import Session, utc_now
from queuety.wording import count

_WINDOW = timedelta(seconds=10)
_ROWS = 10


@dataclass(frozen=True, slots=True)
class _Line:
    text: str
    style: str = ""


@click.command()
@app_option
@queues_option("Only these queues.")
@click.option("--interval", type=Duration(), default="1s", show_default=True, help="Between two readings.")
def top(queues: tuple[str, ...], interval: float) -> None:
    """Watch the queues, their throughput and the running jobs. In a pipe it prints one reading.

    Example: queuety top --interval=2s
    """
    app = any_app()
    lines = app._database.run(lambda db: _screen(db, app, queues))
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
                lines = app._database.run(lambda db: _screen(db, app, queues))
            except DatabaseUnavailable as error:
                lines = [_Line(output.plain(f"{error} (retrying)"), "bold red"), *lines[1:]]
    return None


def _screen(db: Session, app: Queuety, queues: tuple[str, ...]) -> list[_Line]:
    now, fleet = utc_now(db), Fleet.read(db, catalog_of(app))
    found = overview.read(db, fleet, queues, app._settings.stale_timeout)
    serving = {worker for queue in found for worker in fleet.serving(queue.queue)}
    handlers = performance.read(db, LogFilter(queues=queues), now.replace(microsecond=0) - _WINDOW)
    handlers.sort(key=lambda each: -each.completed - each.failed)
    # To ask for more than there are would pass over every dead index entry of the jobs that have run.
    shown = min(sum(queue.running for queue in found), _ROWS)
    running = selections.latest(db, Selection(queues=queues, statuses=(JobStatus.PROCESSING,)), shown)
    rate = sum(each.per_minute for each in handlers) / 60
    failed = count(sum(each.failed for each in handlers), "failed attempt")
    headline = f"Queuety at {now:%H:%M:%S} UTC: {rate:.1f} jobs a second and {failed} in the last 10 s"
    if (capacity := Capacity.of(serving)).slots > capacity.workers:
        headline += f"; {capacity.busy_slots} of {capacity.slots} slots in use"
    remarks = status.remarks(found, overview.problems_of(db, found), overview.old_transaction(db))
    return [
        _Line(headline, "bold"),
        *_table(*status.table(found)),
        *(_Line(output.plain(remark), "yellow") for remark in remarks),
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
            ("RUNNING", "QUEUE", "HANDLER", "ATTEMPT", "WORKER"),
            [
                (job.id, job.queue, job.handler, f"{job.attempts}/{job.max_attempts}", job.worker)
                for job in running
            ],
        ),
    ]


def _table(header: tuple[str, ...], rows: list[tuple[object, ...]]) -> list[_Line]:
    first, *rest = output.aligned(header, rows)
    return [_Line(""), _Line(first, "bold cyan"), *map(_Line, rest)]
