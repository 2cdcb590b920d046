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
    def __init__(self, context: PoolContext, counters: Counters) -> None:
        self.unsaved: list[Assignment] = []
        self.was_plain = True  # the last settlement changed nothing but its own jobs, which all succeeded
        self._unreported: list[Settled] = []
        self._put_off: set[int] = set()
        self._context = context
        self._counters = counters
        self._hook_delay = (context.settings.max_execution_time or 3600) + context.settings.worker_lease

    @property
    def looks_plain(self) -> bool:
        """Whether the next settlement is likely to be as `was_plain` says."""
        return not self.unsaved or (self.was_plain and all(map(_is_plain, self.unsaved)))

    def save(self, db: Session, *, results: bool = True) -> list[Settled]:
        """Safe to repeat. Call `committed` with what it returns."""
        unsaved = self.unsaved
        table.withdraw(db, [each.called_hook for each in unsaved if each.called_hook])
        ended = [each.result for each in unsaved if each.result and results]
        settled = settle(db, ended, hook_delay=self._hook_delay, on_put_off=self._put_off.update)
        rates.correct(db, [use for each in unsaved for use in each.rate_uses])
        if ended:
            self.was_plain = len(settled) == len(ended) and all(each.is_plain for each in settled)
        return settled

    def persist(self) -> list[Settled]:
        """`save` in transactions of its own, however long that takes."""
        database = self._context.database
        if not self.unsaved:
            return []
        with suppress(Rejected, NewerRelease):
            return database.persist(self.save)
        # Nothing tells which result is at fault, so each gets a transaction.
        outage = database.outage()
        settled = outage.outlast(lambda: database.transact(partial(self.save, results=False)))
        for each in self.unsaved:
            if each.result:
                hook_delay = self._hook_delay if each.hook else 0
                settled += outage.outlast(partial(_settle_alone, database, each.result, hook_delay))
        return settled

    def committed(self, settled: Sequence[Settled]) -> list[Assignment]:
        """Returns the assignments that were waiting for it."""
        saved, self.unsaved = self.unsaved, []
        self._unreported += settled
        by_token = {each.job.token: each for each in settled}
        for assignment in saved:
            claim, result = assignment.work.claim, assignment.result
            own = by_token.get(claim.token)
            series = self._context.series(claim.queue, claim.handler)
            if result and result.outcome is not Outcome.DEFERRED and series is not None:
                self._counters.count_wait(series, claim.waited)
            if result and not own:
                self._note_refused(assignment, result)
            if hook := assignment.hook:
                hook.stand_in = own.hook_job if own else None
                assignment.hook = hook if hook.stand_in else None
            assignment.result, assignment.rate_uses, assignment.called_hook = None, (), None
        return saved

    def finish_batches(self, settled: Sequence[Settled], work: Sequence[Work]) -> bool:
        """Look again at batches whose last members another worker may have settled at the same time.

        One of which this worker has just claimed more is not done. Returns whether it has finished any.
        """
        ended = {each.job.batch_id for each in settled if each.job.batch_id and each.outcome.ends_the_job}
        if ended:
            ended -= {each.job.batch_id for each in settled if each.finished_batch}
            ended -= {each.claim.batch_id for each in work}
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

    def _note_refused(self, assignment: Assignment, result: Result) -> None:
        claim, extra = assignment.work.claim, {"job_id": result.job_id}
        if claim.id in self._put_off:
            self._put_off.discard(claim.id)
        elif result.outcome is Outcome.CANCELLED:  # whoever cancelled it has settled it
            log.info("job %d was cancelled, and has stopped", claim.id, extra=extra)
            if (series := self._context.series(claim.queue, claim.handler)) is not None:
                self._counters.count_outcome(series, Outcome.CANCELLED, result.seconds)
        elif claim.token != assignment.state.settled_token:
            log.warning("result refused: this worker no longer owns the job", extra=extra)


def _is_plain(assignment: Assignment) -> bool:
    result = assignment.result
    return bool(result and result.is_plain and not assignment.rate_uses)


def _settle_alone(database: Database, result: Result, hook_delay: float) -> list[Settled]:
    """If the server rejects the burial too, the fault is not this job's, and the error is raised."""
    try:
        return database.transact(lambda db: settle(db, [result], hook_delay=hook_delay))
    except Rejected as error:
        instead = burial_for(result, error)
    except NewerRelease:
        wait, reason = NEWER_RUN_SECONDS, Reason.NEWER_RELEASE
        instead = replace(
            result, outcome=Outcome.DEFERRED, delay=wait, reason=reason, effects=None, is_stand_in=True
        )
    return database.transact(lambda db: settle(db, [instead], hook_delay=hook_delay))
