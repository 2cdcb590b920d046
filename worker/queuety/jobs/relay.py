"""The relay: it empties the outbox, and so completes the changes that apps' transactions have committed."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from queuety.db.database import Database
from queuety.db.server_errors import Denied, Rejected, Withheld
from queuety.db.session import Session
from queuety.errors import NewerRelease
from queuety.features.dependencies.service import follow_up
from queuety.features.durable import service as durable
from queuety.features.workflows import steering as workflows
from queuety.features.workflows.progress import try_hold
from queuety.jobs import joined
from queuety.jobs.feature import Settled
from queuety.jobs.sql import outbox, rows
from queuety.jobs.sql.outbox import Kind
from queuety.service import Service

_MOST_PAGES_FOR_A_READER = 5


class Relay(Service):
    interval = 0.25

    def __init__(
        self,
        database: Database,
        on_relayed: Callable[[list[Settled]], None] = lambda _: None,
        on_held: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_held` is called for each job whose result still waits for an open transaction."""
        self._database = database
        self._on_relayed = on_relayed
        self._on_held = on_held
        self._after_id = 0

    def subjects(self, db: Session) -> list[str]:
        return [db.tables.outbox]

    def step(self) -> bool:
        entries = self._database.run(lambda db: outbox.page(db, self._after_id))
        self._after_id = entries[-1][0] if len(entries) == outbox.PAGE else 0

        def subjects(kinds: Collection[Kind]) -> list[int]:
            return sorted({subject for _, kind, subject in entries if kind in kinds})

        self._relay_jobs(subjects(outbox.OF_JOBS), set(subjects([Kind.RESULT])))
        if parents := subjects([Kind.AFTER]):
            self._release_dependants(parents)
        if reviewed := subjects([Kind.REVIEW]):
            self._review(reviewed)
        for run_id in subjects(outbox.OF_RUNS):
            with suppress(NewerRelease):  # that release does it
                if workflows.follow_up(self._database, run_id):
                    self._on_relayed([])
        return bool(self._after_id)

    def _review(self, ids: Sequence[int]) -> None:
        try:
            if durable.follow_up(self._database, ids):
                self._on_relayed([])
        except NewerRelease:  # nothing tells whose it is, and that release does it
            for job_id in ids if len(ids) > 1 else ():
                self._review([job_id])

    def _release_dependants(self, parents: Sequence[int]) -> None:
        if self._database.transact(lambda db: follow_up(db, parents)):
            self._on_relayed([])

    def _relay_jobs(
        self, ids: Sequence[int], with_results: set[int], rejected: Rejected | None = None
    ) -> None:
        if not ids:
            return
        try:
            settled, held = self._database.transact(partial(_follow_up, ids=ids, rejected=rejected))
        except (Rejected, NewerRelease) as error:  # nothing tells whose fault it is
            if len(ids) > 1:
                for job_id in ids:
                    self._relay_jobs([job_id], with_results)
            elif rejected:
                raise  # the server rejects the burial too, so the fault is not this job's
            elif isinstance(error, Rejected):
                self._relay_jobs(ids, with_results, error)
            return
        if settled is not None:
            self._on_relayed(settled)
        for _ in held & with_results:
            self._on_held()


def _follow_up(
    db: Session, ids: Sequence[int], rejected: Rejected | None
) -> tuple[list[Settled] | None, set[int]]:
    """Also returns the jobs that another transaction holds, or whose runs it holds."""
    others = set(ids).difference(rows.hold(db, ids, skip_locked=True))
    held = set(rows.having(db, others))
    steps = outbox.runs_of_changed(db, set(ids) - held)
    busy = {run_id for run_id in sorted(set(steps.values())) if not try_hold(db, run_id)}
    held |= {job_id for job_id, run_id in steps.items() if run_id in busy}
    return joined.follow_up(db, set(ids) - held, rejected), held


def catch_up(database: Callable[[], Database]) -> None:
    """For a reader that should see what it has just committed, also while no worker runs."""
    relay = Relay(database())
    with suppress(Denied, Withheld):  # it may only read, and then workers do it
        for _ in range(_MOST_PAGES_FOR_A_READER):
            if not relay.step():
                return
