"""Which queues PHP Queuety serves. Its workers do not announce themselves, but only they log starts."""

from collections.abc import Iterable

from queuety.db.session import Session
from queuety.models import fold

LATELY_SECONDS = 15 * 60

_NEWEST_ROWS = 1000
_ROWS_PER_HANDLER = 20
_MOST_HANDLERS = 100


def last_starts(db: Session, handlers: Iterable[str]) -> dict[str, int]:
    """By folded queue, the seconds since PHP last started a job there.

    It reads the end of the log, and the last rows of these handlers, since a busy queue soon pushes a quiet
    one out of the first.
    """
    names = sorted(set(handlers))[:_MOST_HANDLERS]
    rows = f"SELECT queue, handler, event, created_at FROM {db.tables.logs}"
    parts = [
        f"({rows} ORDER BY id DESC LIMIT {_NEWEST_ROWS})",
        *[f"({rows} FORCE INDEX (idx_handler) WHERE handler = %s ORDER BY id DESC LIMIT {_ROWS_PER_HANDLER})"]
        * len(names),
    ]
    # PHP's log is written in the server's zone, and its rows of `_worker` are about no job.
    found = db.rows(
        f"SELECT queue, TIMESTAMPDIFF(SECOND, MAX(created_at), NOW()) FROM ({' UNION ALL '.join(parts)}) seen"
        " WHERE event = 'started' AND handler <> '_worker' GROUP BY queue",
        names,
    )
    return {fold(queue): max(seconds, 0) for queue, seconds in found}
