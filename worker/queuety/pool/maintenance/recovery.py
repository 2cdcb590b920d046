"""Recovering the jobs of dead workers, stale rows that have no owner, and claims that no worker shows."""

import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial

from msgspec.structs import replace

from queuety.backoff import retry_delay
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.jobs.feature import Settled
from queuety.jobs.registry import Registry
from queuety.jobs.settlement import settle
from queuety.jobs.sql import claims, endings
from queuety.limits.decisions import neighbours_after_loss
from queuety.models import Failure, Outcome, Result
from queuety.php import rows
from queuety.pool import sql
from queuety.pool.context import Mode, PoolContext
from queuety.pool.reporting import report
from queuety.pool.sql import Lapsed, Ownerless
from queuety.service import Service
from queuety.settings import Settings


class Recoverer(Service):
    interval = 1

    def __init__(self, context: PoolContext) -> None:
        self._context = context

    def subjects(self, db: Session) -> list[str]:
        return claims.any_running(db)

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
        stale = sql.lock_ownerless(db, settings.stale_timeout, handlers)
        return settle(db, [_adopt(db, row, settings, registry) for row in stale])

    by_worker = defaultdict(list)
    for claim in database.run(lambda db: sql.lapsed(db, by_uptime=by_uptime)):
        by_worker[claim.worker].append(claim)
    recovered = []
    for lost in by_worker.values():  # each whole, so that no other pool takes the rest for all of them
        recovered += database.transact(partial(_settle_lost_pool, lost=lost))
    while True:
        recovered += (page := database.transact(one_page))
        if len(page) < sql.PAGE:
            return recovered


def _settle_lost_pool(db: Session, lost: Sequence[Lapsed]) -> list[Settled]:
    """Its notes tell which of the jobs that must not start twice have ended, and which have never started."""
    noted = [claim for claim in lost if claim.notes_its_start]
    started, ended = sql.start_notes(db, lost[0].worker) if noted else (set(), {})
    known = {
        claim: ended.get(claim.token) or Result(claim.id, claim.token, Outcome.DEFERRED)
        for claim in noted
        if claim.token in ended or (claim.prefetched and claim.token not in started)
    }
    unknown = [claim for claim in lost if claim not in known]
    return settle(db, [*known.values(), *(_of_lost_pool(unknown) if unknown else ())])


def _of_lost_pool(lost: Sequence[Lapsed]) -> list[Result]:
    """One job may have killed the pool, as by filling its container. A job pays only once it stands out."""
    levels = [claim.max_neighbours for claim in lost if not claim.prefetched]
    if len(levels) < len(lost):
        levels.append(None)  # at least one of those that were prefetched may have been running
    next_levels = neighbours_after_loss(levels)
    among = f" while it held {len(lost)} jobs, this one among them" if len(lost) > 1 else ""
    failure = Failure("WorkerLost", f"the lease of worker {lost[0].worker} ran out{among}")

    def of(claim: Lapsed) -> Result:
        refunded = Result(claim.id, claim.token, Outcome.DEFERRED, failure=failure, run_alone=True)
        if claim.prefetched:
            return refunded  # nobody knows which of them was running. Claimed singly, they can be told apart.
        if claim.max_neighbours in next_levels:
            return replace(refunded, max_neighbours=next_levels[claim.max_neighbours])
        return replace(refunded, outcome=Outcome.FAILED)

    return list(map(of, lost))


def _adopt(db: Session, row: Ownerless, settings: Settings, registry: Registry) -> Result:
    job = registry.find(row.handler)
    delay = retry_delay((job and job.backoff) or settings.retry_backoff, row.attempt)
    if (
        job
        and (most := rows.max_attempts(row.max_attempts, job.max_attempts, checked=row.checked))
        != row.max_attempts
    ):
        sql.limit_attempts(db, row.id, most)
    token = secrets.randbits(63)
    endings.adopt(db, [row.id], token, delay, has_failed_hook=bool(job and job.has_failed_hook))
    message = (
        f"the job had no owner, and no heartbeat for QUEUETY_STALE_TIMEOUT ({settings.stale_timeout:g} s)"
    )
    return Result(row.id, token, Outcome.FAILED, failure=Failure("Stale", message))


class OrphanReturner(Service):
    """Returns the claims whose commit went through, though its worker never heard so.

    Also those whose settlement a failover has lost. So a pool that has long been idle looks too, seldom.
    """

    interval = 1

    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._looked_at = 0.0

    def step(self) -> None:
        now, context = time.monotonic(), self._context
        if now - self._looked_at < min((now - context.flags.exchanged_at) / 2, context.settings.worker_lease):
            return
        self._return_orphans()
        self._looked_at = now

    def _return_orphans(self) -> None:
        database, workers = self._context.database, self._context.shared.workers
        held = database.run(lambda db: claims.of_worker(db, self._context.identity.name))
        # Read after the query, and the fetches first: a token that nothing shows then is shown never again.
        fetches = {worker.fetch_id for worker in workers} - {0}
        shown = {claim.token for worker in workers for claim in worker.claims()}
        if orphans := {
            (job_id, token)
            for job_id, token in held.items()
            if token not in shown and claims.fetch_of(job_id, token) not in fetches
        }:
            database.transact(lambda db: self._hand_back(db, orphans))

    def _hand_back(self, db: Session, orphans: set[tuple[int, int]]) -> None:
        """It asks again, since the worker may have left a result in the outbox meanwhile."""
        still = orphans & claims.of_worker(db, self._context.identity.name).items()
        settle(db, [Result(job_id, token, Outcome.DEFERRED) for job_id, token in sorted(still)])
