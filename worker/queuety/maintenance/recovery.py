"""Recovery of the jobs of dead workers, and of stale rows that have no owner."""

import secrets
from collections.abc import Collection

from queuety.backoff import retry_delay
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.jobs.registry import Registry
from queuety.jobs.settlement import Settled, settle
from queuety.jobs.sql import endings
from queuety.models import Failure, Outcome, Result
from queuety.php import rows
from queuety.service import Service
from queuety.settings import Settings
from queuety.storage import abandoned
from queuety.storage.abandoned import Lapsed, Ownerless
from queuety.storage.chores import Subject
from queuety.worker.context import Mode, WorkerContext
from queuety.worker.reporting import report


class Recoverer(Service):
    interval = 1
    subject = Subject.CLAIMS

    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def step(self) -> None:
        context = self._context
        by_uptime = context.options.mode is Mode.FLUSH
        recovered = recover(
            context.database,
            context.settings,
            context.registry,
            by_uptime=by_uptime,
            handlers=context.catalog.handlers,
        )
        report(context, recovered, context.maintenance_counters)


def recover(
    database: Database,
    settings: Settings,
    registry: Registry,
    *,
    by_uptime: bool,
    handlers: Collection[str] | None = None,
) -> list[Settled]:
    """`by_uptime` is for a process that may be the only one, when nobody updates the shared timestamp.

    A worker gives its app's `handlers`, and so leaves PHP's jobs to PHP, which alone knows their classes.
    """

    def one_page(db: Session) -> list[Settled]:
        results = [_of_lapsed(claim) for claim in abandoned.lapsed(db, by_uptime=by_uptime)]
        stale = abandoned.lock_ownerless(db, settings.stale_timeout, handlers)
        return settle(db, results + [_adopt(db, row, settings, registry) for row in stale])

    recovered = []
    while True:
        recovered += (page := database.transact(one_page))
        if len(page) < abandoned.PAGE:
            return recovered


def _of_lapsed(claim: Lapsed) -> Result:
    failure = Failure("WorkerLost", f"the lease of worker {claim.worker} ran out")
    if claim.batched:
        # Nobody knows which of them was running, so none pays. Alone, the next loss has a culprit.
        return Result(claim.id, claim.token, Outcome.DEFERRED, failure=failure, run_alone=True)
    return Result(claim.id, claim.token, Outcome.FAILED, failure=failure)


def _adopt(db: Session, row: Ownerless, settings: Settings, registry: Registry) -> Result:
    job = registry.find(row.handler)
    delay = retry_delay((job and job.backoff) or settings.retry_backoff, row.attempt)
    if (
        job
        and (most := rows.max_attempts(row.max_attempts, job.max_attempts, checked=row.checked))
        != row.max_attempts
    ):
        abandoned.limit_attempts(db, row.id, most)
    token = secrets.randbits(63)
    endings.adopt(db, [row.id], token, delay, has_failed_hook=bool(job and job.has_failed_hook))
    message = (
        f"the job had no owner, and no heartbeat for QUEUETY_STALE_TIMEOUT ({settings.stale_timeout:g} s)"
    )
    return Result(row.id, token, Outcome.FAILED, failure=Failure("Stale", message))
