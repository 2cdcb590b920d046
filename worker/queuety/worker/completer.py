"""Complete: keeping what the slots have finished until a transaction has saved it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from queuety.db.database import Database
from queuety.db.server_errors import Rejected
from queuety.db.session import Session
from queuety.errors import DatabaseError, NewerRelease
from queuety.features.batches import progress
from queuety.features.workflows.progress import NEWER_RUN_SECONDS
from queuety.jobs.feature import Settled
from queuety.jobs.settlement import burial_for, settle
from queuety.jobs.sql import table
from queuety.limits import rates
from queuety.models import Outcome, Reason, Result
from queuety.pool.context import PoolContext
from queuety.pool.reporting import report
from queuety.pool.shared_state.counters import Counters
from queuety.worker.execute.slots import Assignment
from queuety.worker.fetch.claimer import Work

log = logging.getLogger("queuety")


class Completer:
    def __init__(self, context: PoolContext, counters: Counters, jobs_database: Database) -> None:
        self.unsaved: list[Assignment] = []
        self._unreported: list[Settled] = []
        self._put_off: set[int] = set()
        self._context = context
        self._counters = counters
        self._jobs_database = jobs_database
        self._hook_delay = (context.settings.max_execution_time or 3600) + context.settings.worker_lease

    def save(self, db: Session) -> list[Settled]:
        """Safe to repeat. Call `committed` with what it returns."""
        early, waiting = self._split()
        return early + self._save(db, waiting)

    def persist(self) -> list[Settled]:
        """`save` in transactions of its own, however long that takes."""
        early, waiting = self._split()
        return early + (self._persist(self._context.database, waiting) if waiting else [])

    def save_prefetched(self, assignment: Assignment) -> None:
        """From their slot's own thread, so that the server settles them while it claims the next."""
        assignment.settled = self._persist(self._jobs_database, [assignment])

    def _split(self) -> tuple[list[Settled], list[Assignment]]:
        early = [settled for each in self.unsaved for settled in each.settled or ()]
        return early, [each for each in self.unsaved if each.settled is None]

    def _save(self, db: Session, unsaved: Sequence[Assignment], *, results: bool = True) -> list[Settled]:
        table.withdraw(db, [each.called_hook for each in unsaved if each.called_hook])
        ended = [result for each in unsaved for result in each.results] if results else []
        settled = settle(db, ended, hook_delay=self._hook_delay, on_put_off=self._put_off.update)
        rates.correct(db, [use for each in unsaved for use in each.rate_uses])
        return settled

    def _persist(self, database: Database, unsaved: Sequence[Assignment]) -> list[Settled]:
        with suppress(Rejected, NewerRelease):
            return database.persist(lambda db: self._save(db, unsaved))
        # Nothing tells which result is at fault, so each gets a transaction.
        outage = database.outage()
        settled = outage.outlast(lambda: database.transact(lambda db: self._save(db, unsaved, results=False)))
        for each in unsaved:
            for result in each.results:
                calls_hook = each.hook and each.hook.claim.id == result.job_id
                settled += outage.outlast(
                    partial(_settle_alone, database, result, self._hook_delay if calls_hook else 0)
                )
        return settled

    def committed(self, settled: Sequence[Settled]) -> list[Assignment]:
        """Returns the assignments that were waiting for it."""
        saved, self.unsaved = self.unsaved, []
        self._unreported += settled
        by_id = {each.job.id: each for each in settled}
        for assignment in saved:
            self._count_waits(assignment)
            for result in assignment.results:
                if result.job_id in by_id:
                    continue
                if result.job_id in self._put_off:
                    self._put_off.discard(result.job_id)
                elif result.outcome is Outcome.CANCELLED:
                    self._note_cancelled(assignment, result)
                # Of a prefetch that the maintainer broke up, it has saved a part already.
                elif result.token != assignment.slot.revoked_token:
                    log.warning(
                        "result refused: this worker no longer owns the job", extra={"job_id": result.job_id}
                    )
            if hook := assignment.hook:
                hook.stand_in = by_id[hook.claim.id].hook_job if hook.claim.id in by_id else None
                assignment.hook = hook if hook.stand_in else None
            assignment.results, assignment.rate_uses = [], []
            assignment.settled = assignment.called_hook = None
        return saved

    def finish_batches(self, settled: Sequence[Settled], work: Sequence[Work]) -> bool:
        """Look again at batches whose last members another worker may have settled at the same time.

        One of which this worker has just claimed more is not done. Returns whether it has finished any.
        """
        ended = {each.job.batch_id for each in settled if each.job.batch_id and each.outcome.ends_the_job}
        if ended:
            ended -= {each.job.batch_id for each in settled if each.finished_batch}
            ended -= {claim.batch_id for each in work for claim in each.claims}
        finished = {}
        if ended:
            with suppress(DatabaseError):  # maintenance does it then
                finished = self._context.database.transact(lambda db: progress.finish_if_done(db, ended))
        for status in finished.values():
            self._counters.count_batch(status)
        return bool(finished)

    def report(self) -> None:
        settled, self._unreported = self._unreported, []
        report(self._context, settled, self._counters)

    def _note_cancelled(self, assignment: Assignment, result: Result) -> None:
        """Whoever cancelled it has settled it."""
        log.info("job %d was cancelled, and has stopped", result.job_id, extra={"job_id": result.job_id})
        claim = assignment.work.claims[0]
        if (series := self._context.series(claim.queue, claim.handler)) is not None:
            self._counters.count_outcome(series, Outcome.CANCELLED, result.seconds)

    def _count_waits(self, assignment: Assignment) -> None:
        claims, results = assignment.work.claims, assignment.results
        if (series := self._context.series(claims[0].queue, claims[0].handler)) is not None:
            for claim, result in zip(claims[assignment.position - len(results) :], results, strict=False):
                if result.outcome is not Outcome.DEFERRED:
                    self._counters.count_wait(series, claim.waited)


def _settle_alone(database: Database, result: Result, hook_delay: float) -> list[Settled]:
    """If the server rejects the burial too, the fault is not this job's, and the error is raised."""
    try:
        return database.transact(lambda db: settle(db, [result], hook_delay=hook_delay))
    except Rejected as error:
        instead = burial_for(result, error)
    except NewerRelease:
        wait, reason = NEWER_RUN_SECONDS, Reason.NEWER_RELEASE
        instead = replace(result, outcome=Outcome.DEFERRED, delay=wait, reason=reason, is_stand_in=True)
    return database.transact(lambda db: settle(db, [instead], hook_delay=hook_delay))
