"""Cancelling jobs, so that none of them starts afterwards."""

import time
from collections.abc import Sequence

from queuety.admin import actions
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.jobs import settlement
from queuety.jobs.sql import claims as sql_claims
from queuety.jobs.sql.claims import START_SECONDS
from queuety.jobs.sql.selections import JobRow, Selection
from queuety.models import UNFINISHED

_LOOK_SECONDS = START_SECONDS + 0.05
_MOST_LOOKS = 9


def cancel(database: Database, selection: Selection) -> int:
    """Returns how many it has cancelled of these jobs, which must be picked by an unfinished status.

    A worker starts a fresh claim without asking again. So a claimed job is left until its claim is too old
    for that: by then it has run, is running, or will not start. A batch is also given time to end or to be
    broken up, since it may hold jobs that have finished.
    """
    cancelled, look = 0, _Look({})
    for looks_left in reversed(range(_MOST_LOOKS)):
        cancelled += actions.apply(database, selection, look.cancel if looks_left else _cancel)
        if not look.left:
            break
        selection, look = Selection(tuple(look.left), statuses=UNFINISHED), _Look(look.left)
        time.sleep(_LOOK_SECONDS)
    return cancelled


class _Look:
    def __init__(self, before: dict[int, int | None]) -> None:
        self.left: dict[int, int | None] = {}
        self._before = before

    def cancel(self, db: Session, rows: Sequence[JobRow]) -> int:
        claims = sql_claims.sole_claims(db, [row.id for row in rows])
        left = {
            job_id: token
            for job_id, token in claims.items()
            if not token or token != self._before.get(job_id)
        }
        self.left |= left
        return _cancel(db, [row for row in rows if row.id not in left])


def _cancel(db: Session, rows: Sequence[JobRow]) -> int:
    return settlement.cancel(db, [row.id for row in rows])
