"""What needs a person's attention: a sentence each, with the cure."""

import shlex
from collections.abc import Iterator

from queuety.admin.overview import QueueStatus
from queuety.admin.queues import Overview
from queuety.wording import count, span


def remarks(seen: Overview) -> Iterator[str]:
    queues, problems, old = seen.queues, seen.problems, seen.old_transaction
    for problem in problems:
        if problem.workers:
            first, *others = problem.workers
            who = f"{first} and {count(len(others), 'other')} are" if others else f"{first} is"
            yield f"Worker {who} not ready: {problem.cause}"
        else:
            yield f"No worker can run: {problem.cause}"
    for queue in queues:
        yield from _remarks(queue, workers_can_run=all(problem.workers for problem in problems))
    if old:
        yield (
            f"Connection {old.connection_id} ({old.user}@{old.host}) has had a transaction open for"
            f" {span(old.seconds)}, so the server keeps old rows and claims slow down; commit it, end it"
            f" with the SQL `KILL {old.connection_id}`, or take backups from a replica"
        )


def _remarks(queue: QueueStatus, *, workers_can_run: bool) -> Iterator[str]:
    name = queue.queue
    if queue.ready and not queue.served and not queue.paused and workers_can_run:
        if queue.php_idle_seconds is None:
            work = f"`queuety work --queue={shlex.quote(name)}`"
            yield f"{name}: no worker serves it; start {work}, or add it to a QueuetyPool's queues"
        else:
            idle = span(queue.php_idle_seconds)
            yield f"{name}: PHP Queuety served it, and has started no job for {idle}; check its workers"
    if queue.shared_with_php:
        yield (
            f"{name}: shared by PHP and Python workers, so PHP fails the jobs that it does not know and its"
            " workers can die of deadlocks; give the Python jobs a queue of their own"
        )
    if queue.ready and queue.workers_short_of_cpu and queue.held_slots and not queue.paused:
        short = f"{queue.workers_short_of_cpu} of {count(queue.workers, 'worker')} short of CPU"
        yield f"{name}: {short}, so slots stay empty; add workers or CPU"
    for handler, number in queue.unknown_handlers.items():
        yield f"{name}: {count(number, 'job')} with the unknown handler {handler}; register that name"
    for handler in queue.paused_handlers:
        yield f"{name}: the handler {handler} is paused"
    if queue.abandoned and workers_can_run:
        yield f"{name}: {count(queue.abandoned, 'running job')} whose worker is gone; see `queuety recover`"
    if queue.stranded:
        yield f"{name}: {count(queue.stranded, 'job')} waiting for one that is buried or gone"
    if queue.bad_priority:
        yield f"{name}: {count(queue.bad_priority, 'job')} never claimed, for a priority outside 0 to 3"
