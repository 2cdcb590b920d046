"""What the earlier attempts of a job have left: saved steps, and maybe a transaction that is still open.

An attempt writes a step in the app's transaction first, and then checks its claim. The next attempt has its
claim first, and then looks for such writes. So either the first learns that it has lost, or the second waits.
"""

from collections.abc import Collection
from typing import NamedTuple

from queuety.db import server_status
from queuety.db.session import Session, uncommitted
from queuety.features.steps import sql
from queuety.features.steps.sql import Value
from queuety.jobs.sql import outbox


class Steps(NamedTuple):
    committed: dict[str, Value]
    open: dict[str, Value]  # written by a transaction that has not ended

    @property
    def writer(self) -> int | None:
        """The connection of that transaction."""
        return next((value.connection_id for value in self.open.values()), None)


def read(db: Session, job_id: int, name: str | None = None) -> Steps:
    """On a session of ours with no open transaction. It locks nothing."""
    with uncommitted(db):
        latest = sql.values(db, job_id, name)
    committed = sql.values(db, job_id, name)
    return Steps(
        committed,
        {
            name: value
            for name, value in latest.items()
            if value.connection_id and committed.get(name) != value
        },
    )


def with_open_undos(db: Session, job_ids: Collection[int]) -> set[int]:
    """Those of the jobs for which a transaction that has not ended has written a step with an undo."""
    with uncommitted(db):
        latest = sql.with_undos(db, job_ids)
    return {job_id for job_id, _ in latest and latest - sql.with_undos(db, job_ids)}


def awaited_transaction(db: Session, job_id: int) -> str | None:
    """A sentence on the open transaction that holds a job up, if one does."""
    if writer := read(db, job_id).writer:
        what = "has the writes of an attempt at it"
    else:
        with uncommitted(db):
            writer = outbox.writer(db, job_id)
        if writer is None or writer == outbox.writer(db, job_id):
            return None
        what = "is changing it"
    who = server_status.login_of(db, writer)
    return (
        f"waits for the open transaction of connection {writer}{f' ({who})' if who else ''}, which {what};"
        f" if its client is gone or frozen, end it with the SQL `KILL {writer}`"
    )
