"""The log of attempts as the operator follows it. Unlike a pod's own metrics, it outlasts the pod."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from queuety.db.paging import first_id_since, last_id
from queuety.db.session import Session, in_utc, utc_now
from queuety.features import canary
from queuety.jobs.sql.logs import OUTCOME

COUNTED_OUTCOMES = ("completed", "skipped", "failed", "buried", "cancelled", "expired")
PAGE = 20_000
KEY_CHARACTERS = 7  # of a canary's key

_MOST_COUNTED = 200_000
_MESSAGE_CHARACTERS = 1000


class Attempt(NamedTuple):
    job_id: int
    handler: str
    number: int
    on_canary: bool
    error_class: str | None = None  # None if it has completed
    error: str = ""  # only a canary's is read


def end(db: Session) -> int:
    """The place in the log after all that it has now."""
    return last_id(db, db.tables.logs)


def place_before(db: Session, seconds: float, canary_key: str) -> int:
    """The place of so long before the canary's first attempt, or before now. At most a page from the end."""
    earliest = end(db) - PAGE
    ((first,),) = db.rows(
        f"SELECT MIN(created_at) FROM {db.tables.logs} FORCE INDEX (PRIMARY)"
        f" WHERE id > {earliest:d} AND INSTR(context, %s)",
        (canary.name_prefix(canary_key),),
    )
    since = (in_utc(first) if first else utc_now(db)) - timedelta(seconds=seconds)
    return max(first_id_since(db, db.tables.logs, since) - 1, earliest)


def following(db: Session, after: int, queues: Sequence[str], canary_key: str) -> tuple[list[Attempt], int]:
    """Up to a page of those that ran to an end of their own, in order, and the place after them.

    Those of other canaries are left out, since they say nothing of the old pods.
    """
    if (last := end(db)) == after:
        return [], last
    is_marked, own = "COALESCE(INSTR(context, %s) > 0, 0)", canary.name_prefix(canary_key)
    rows = db.rows(
        f"SELECT job_id, handler, attempt, {is_marked}, error_class,"
        f" IF({is_marked}, LEFT(error_message, {_MESSAGE_CHARACTERS}), NULL), event = 'completed'"
        f" FROM {db.tables.logs} FORCE INDEX (PRIMARY) WHERE id > {max(after, last - PAGE):d}"
        f" AND id <= {last:d} AND queue IN %s AND {OUTCOME} IN ('completed', 'failed', 'buried')"
        f" AND ({is_marked} OR COALESCE(context, '') NOT LIKE %s) ORDER BY id",
        (own, own, tuple(queues), own, f"%{canary.name_prefix('_' * KEY_CHARACTERS)}%"),
    )
    return [
        Attempt(job, handler, number or 1, bool(on_canary), None if completed else kind or "", error or "")
        for job, handler, number, on_canary, kind, error, completed in rows
    ], last


def count(db: Session, after: int, last: int, queues: Sequence[str]) -> dict[tuple[str, str], int]:
    """By handler and outcome, those between two places."""
    if last <= after:
        return {}
    rows = db.rows(
        f"SELECT handler, {OUTCOME} AS outcome, COUNT(*) FROM {db.tables.logs} FORCE INDEX (PRIMARY)"
        f" WHERE id > {max(after, last - _MOST_COUNTED):d} AND id <= {last:d} AND queue IN %s"
        " GROUP BY handler, outcome HAVING outcome IN %s",
        (tuple(queues), COUNTED_OUTCOMES),
    )
    return {(handler, outcome): found for handler, outcome, found in rows}


def handlers_elsewhere(db: Session, queues: Sequence[str]) -> list[str]:
    """Those whose attempts in the last page are all in other queues."""
    rows = db.rows(
        f"SELECT handler FROM {db.tables.logs} FORCE INDEX (PRIMARY) WHERE id > {end(db) - PAGE:d}"
        " GROUP BY handler HAVING NOT MAX(queue IN %s)",
        (tuple(queues),),
    )
    return [handler for (handler,) in rows]
