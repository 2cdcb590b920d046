"""What cancelling or retrying a whole batch does besides changing its members."""

from collections.abc import Iterable
from functools import partial

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.batches import progress
from queuety.features.batches.sql import batches
from queuety.features.batches.sql.members import State
from queuety.jobs import actions, joined, search
from queuety.jobs.sql import outbox, rows
from queuety.jobs.sql.rows import Ties
from queuety.jobs.sql.search import Selection
from queuety.models import UNFINISHED


def recount(database: Database, batch_id: int, states: Iterable[State]) -> None:
    """The members in these states, which PHP Queuety may have changed."""
    for state in states:
        after = None
        while after != 0:
            step = partial(progress.catch_up, batch_id=batch_id, state=state, after_id=after or 0)
            _, after = database.transact(step)
    database.transact(lambda db: progress.finish_if_done(db, [batch_id]))


def follow_up(database: Database, batch_id: int) -> bool:
    """For a batch that an app's transaction has cancelled: cancel the members that were added meanwhile."""
    left = database.run(
        lambda db: search.find(db, Selection(statuses=UNFINISHED, batch_id=batch_id), outbox.PAGE)
    ).ids

    def cancel(db: Session) -> bool:
        batch = batches.get(db, batch_id)
        members = left if batch and batch.cancelled else []
        if not members:
            return bool(outbox.take(db, outbox.OF_BATCHES, [batch_id]))
        locked = rows.hold(db, members, skip_locked=True)
        joined.follow_up(db, locked)  # a retry since then reopens the batch
        if (batch := batches.get(db, batch_id)) and batch.cancelled:
            actions.cancel(db, [Ties.of(row) for row in rows.read(db, locked) if row.status in UNFINISHED])
        return True

    return database.transact(cancel)
