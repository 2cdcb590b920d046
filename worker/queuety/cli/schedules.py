"""The commands on schedules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import TypeVar

import click

from queuety import checks, schedules
from queuety.app import Queuety
from queuety.cli import output
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import format_option
from queuety.errors import NewerRelease
from queuety.models import fold
from queuety.schedules import Content
from queuety.storage import workers
from queuety.storage.schedules import entries
from queuety.storage.session import Session, utc_now

T = TypeVar("T")

# A once-a-minute flush may be all that ticks it.
_OVERDUE = timedelta(minutes=2)

_name = click.argument("name", callback=lambda _, __, value: checks.name("the schedule's name", value, 255))


@dataclass(frozen=True, slots=True)
class _Line:
    name: str
    times: str
    handler: str
    queue: str
    overlap: str
    state: str
    next_at: datetime | None
    last_at: datetime | None
    last_job: int | None


@click.group()
@app_option
def schedule() -> None:
    """Look at the schedules that workers or a named app have, and steer them.

    Example: queuety schedule list
    """


@schedule.command("list")
@app_option
@format_option
def list_schedules(form: str) -> None:
    """Show each schedule, and when it is next due.

    Example: queuety schedule list --format=json
    """
    app = any_app()
    output.listing(
        form,
        _with_schedules(app, lambda db: list(_lines(db, app))),
        "There are no schedules.",
        ("NAME", "TIMES", "HANDLER", "QUEUE", "STATE", "NEXT (UTC)", "LAST (UTC)", "LAST JOB"),
        lambda s: (s.name, s.times, s.handler, s.queue, s.state, s.next_at, s.last_at, s.last_job),
    )


@schedule.command()
@app_option
@_name
def pause(name: str) -> None:
    """Make no jobs for a schedule. The pause lasts across deploys.

    Example: queuety schedule pause nightly_report
    """
    _with_schedules(any_app(), lambda db: schedules.pause(db, name))
    output.say(f"Paused {name}.")


@schedule.command()
@app_option
@_name
def resume(name: str) -> None:
    """Let a paused schedule go on from its next time.

    Example: queuety schedule resume nightly_report
    """
    _with_schedules(any_app(), lambda db: schedules.resume(db, name))
    output.say(f"Resumed {name}.")


@schedule.command()
@app_option
@_name
def run(name: str) -> None:
    """Make a schedule's job now, and print its id. Its times stay as they are.

    Example: queuety schedule run nightly_report
    """
    click.echo(_with_schedules(any_app(), lambda db: schedules.run(db, name)))


def _with_schedules(app: Queuety, work: Callable[[Session], T]) -> T:
    """The app's schedules are registered first, in case no worker has done so yet."""

    def register_and_work(db: Session) -> T:
        for each in app._registry.schedules.values():
            schedules.register(db, each, Content.of_schedule(each))
        return work(db)

    return app._database.transact(register_and_work)


def _lines(db: Session, app: Queuety) -> Iterator[_Line]:
    now, catalogs = utc_now(db), workers.current_catalogs(db)
    in_code = {version for catalog in catalogs for version in catalog.schedules}
    in_code |= {each.version for each in app._registry.schedules.values()}
    served = {fold(queue) for catalog in catalogs for queue in catalog.queues}
    for _, group in groupby(entries(db), lambda entry: fold(entry.name)):
        versions = list(group)
        for entry in [entry for entry in versions if entry.version in in_code] or versions[:1]:
            try:
                content = Content.of(entry)
            except NewerRelease:
                yield _Line(
                    entry.name, "?", "?", "?", "?", "newer release", None, entry.last_at, entry.last_job
                )
                continue
            state = "paused" if entry.paused else "overdue" if entry.next_at < now - _OVERDUE else "active"
            if entry.version not in in_code and fold(content.job.queue) in served:
                state = "removed"
            yield _Line(
                *(
                    entry.name,
                    str(content.recurrence),
                    content.job.handler,
                    content.job.queue,
                    content.overlap,
                ),
                *(state, None if state in ("paused", "removed") else entry.next_at),
                *(entry.last_at, entry.last_job),
            )
