"""Returning the claims whose commit went through, though its worker never heard so."""

from queuety.jobs.settlement import settle
from queuety.jobs.sql import claims
from queuety.models import Outcome, Result
from queuety.service import Service
from queuety.shared_state.workers import TOKEN_BITS
from queuety.storage.chores import Subject
from queuety.worker.context import WorkerContext


class OrphanReturner(Service):
    interval = 1
    subject = Subject.CLAIMS

    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def step(self) -> None:
        database, workers = self._context.database, self._context.shared.workers
        held = database.run(lambda db: claims.of_worker(db, self._context.identity.name))
        # Read after the query, and the fetches first: a token that nothing shows then is shown never again.
        fetches = {worker.fetch_id for worker in workers} - {0}
        shown = {slot.token for worker in workers for slot in worker.claimed_slots()}
        if orphans := [
            Result(job_id, token, Outcome.DEFERRED)
            for job_id, token in held.items()
            if token not in shown and token >> TOKEN_BITS not in fetches
        ]:
            database.transact(lambda db: settle(db, orphans))
