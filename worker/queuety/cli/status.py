"""The status command: what each queue holds, and what needs a person's attention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click
import msgspec

from queuety.app import Queuety
from queuety.cli import output
from queuety.cli.loading import any_app, app_option
from queuety.cli.values import format_option, queues_option
from queuety.policy import scaling
from queuety.records import Budgets, Catalog, Reason, fold
from queuety.runner import catalog
from queuety.storage import backlog, dependants, workers
from queuety.storage import queues as queue_rows
from queuety.storage.session import Session


@dataclass(frozen=True, slots=True)
class QueueStatus:
    queue: str
    paused: bool
    ready: int
    blocked: dict[Reason, int]
    delayed: int
    running: int
    buried: int
    oldest_wait_seconds: float
    workers: int
    served: bool  # by a worker now, or by a pool that starts one when needed
    capped: bool  # the ready and blocked counts are lower bounds
    unknown_handlers: dict[str, int]
    stranded: int  # they wait for a job that is buried or gone
    bad_priority: int


@click.command()
@app_option
@queues_option("Only these queues.")
@format_option
def status(queues: tuple[str, ...], form: str) -> None:
    """Show what each queue holds. Counts stop at 10,000, and then have a + after them.

    Example: queuety status --format=json
    """
    app = any_app()
    found = app._database.run(lambda db: list(_read(db, app, queues)))
    if form == "json":
        click.echo(msgspec.json.format(msgspec.json.encode({"queues": found})))
    elif not found:
        output.say("There are no jobs and no workers.")
    else:
        header = ("QUEUE", "READY", "BLOCKED", "DELAYED", "RUNNING", "BURIED", "OLDEST", "WORKERS")
        output.table(header, map(_row, found))
        for queue in found:
            for remark in _remarks(queue):
                output.say(f"{queue.queue}: {remark}")


def _read(db: Session, app: Queuety, only: Sequence[str]) -> Iterator[QueueStatus]:
    living = workers.living(db)
    published = list(workers.catalogs(db).values())
    paused = queue_rows.paused(db)
    stranded = {fold(queue): number for queue, number in dependants.stranded(db, backlog.CAP).items()}
    names = only or [
        *paused,
        *(q for worker in living for q in worker.identity.queues),
        *queue_rows.names(db),
    ]
    for key, queue in sorted({fold(name): name for name in names}.items()):
        catalogs = [each for each in published if key in map(fold, each.queues)]
        serving = [worker for worker in living if key in map(fold, worker.identity.queues)]
        own = [catalog.of(app._registry, app._settings, ())] if app._registry.own else []
        reading = backlog.BacklogReader([queue], stale_timeout=app._settings.stale_timeout).read(db)
        need = scaling.demand(reading, _merged([*own, *catalogs]), 0)
        rest = backlog.at_rest(db, queue)
        yield QueueStatus(
            queue=queue,
            paused=key in paused,
            ready=sum(lane.ready for lane in reading.lanes) - sum(need.blocked.values()),
            blocked=dict(need.blocked),
            delayed=rest.delayed,
            running=sum(job.jobs for job in reading.running if fold(job.queue) == key),
            buried=rest.buried,
            oldest_wait_seconds=round(max((lane.oldest_seconds for lane in reading.lanes), default=0), 1),
            workers=sum(worker.load.children for worker in serving),
            served=bool(serving or catalogs),
            capped=need.capped,
            unknown_handlers=dict(need.unknown),
            stranded=stranded.get(key, 0),
            bad_priority=rest.bad_priority,
        )


def _merged(catalogs: Sequence[Catalog]) -> Catalog | None:
    if not catalogs:
        return None
    return Catalog(
        {name: handler for each in catalogs for name, handler in each.handlers.items()},
        Budgets(
            {name: cost for each in catalogs for name, cost in each.budgets.queues.items()},
            {name: cost for each in catalogs for name, cost in each.budgets.groups.items()},
        ),
    )


def _row(queue: QueueStatus) -> Sequence[object]:
    def at_least(number: int, capped: bool) -> str:
        return f"{number}{'+' if capped and number else ''}"

    blocked = ", ".join(f"{at_least(n, queue.capped)} {reason}" for reason, n in queue.blocked.items())
    return (
        queue.queue + (" (paused)" if queue.paused else ""),
        at_least(queue.ready, queue.capped),
        blocked or 0,
        at_least(queue.delayed, queue.delayed >= backlog.CAP),
        queue.running,
        at_least(queue.buried, queue.buried >= backlog.CAP),
        output.span(queue.oldest_wait_seconds) if queue.ready or queue.blocked else "-",
        queue.workers,
    )


def _remarks(queue: QueueStatus) -> Iterator[str]:
    if queue.ready and not queue.served and not queue.paused:
        yield f"no worker serves it; start `queuety work --queue={queue.queue}`"
    for handler, number in queue.unknown_handlers.items():
        yield f"{output.count(number, 'job')} with the unknown handler {handler}; register that name"
    if queue.stranded:
        yield f"{output.count(queue.stranded, 'job')} waiting for one that is buried or gone"
    if queue.bad_priority:
        yield f"{output.count(queue.bad_priority, 'job')} never claimed, for a priority outside 0 to 3"
