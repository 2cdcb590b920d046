"""The one way to find jobs, behind the API, the command line and the dashboard."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from queuety.db.session import Session
from queuety.jobs.sql import rows, search
from queuety.jobs.sql.rows import JobRow
from queuety.jobs.sql.search import JobScanner, Matches, Selection

_MOST_ROWS_A_STEP = 50_000
_QUICK_SECONDS = 0.05
# A payload may have a megabyte, so a search in them begins with few rows at a time, and never takes many.
_FEWEST_PAYLOADS, _MOST_PAYLOADS = 8, 512


@dataclass(frozen=True, slots=True)
class Patience:
    """When a search gives up, and says where to go on."""

    rows: int = sys.maxsize
    deadline: float = math.inf  # on the monotonic clock


_ENDLESS = Patience()


def find(
    db: Session,
    only: Selection,
    wanted: int = sys.maxsize,
    before: int | None = None,
    patience: Patience = _ENDLESS,
    sift: Callable[[Matches], Matches] | None = None,
) -> Matches:
    """Newest first. It takes no lock, and so never waits for a dispatch that is not yet committed.

    `sift` applies a test that the server cannot, and may cut a step short.
    """
    scanner = JobScanner(db, only, before)
    step, longest = (_FEWEST_PAYLOADS, _MOST_PAYLOADS) if only.texts else (wanted, _MOST_ROWS_A_STEP)
    ids: list[int] = []
    looked_at = 0
    while True:
        began = time.monotonic()
        found = scanner.next(min(step, longest, patience.rows - looked_at), wanted - len(ids))
        found = sift(found) if sift else found
        ids += found.ids
        looked_at, now = looked_at + found.rows, time.monotonic()
        if (
            found.before is None
            or len(ids) == wanted
            or looked_at >= patience.rows
            or now >= patience.deadline
        ):
            return Matches(ids, looked_at, found.before)
        # Where it must go on to the end, small steps would only repeat what makes each of them slow.
        if now - began < _QUICK_SECONDS or patience is _ENDLESS:
            step = min(step * 4, longest)


def latest(db: Session, only: Selection, count: int = sys.maxsize, before: int | None = None) -> list[JobRow]:
    """As `find`, but a list of the completed or of the cancelled jobs is in the order that they ended."""
    if search.is_in_order_of_ending(only):
        ids = search.last_ended(db, only, count, before)
    else:
        ids = find(db, only, count, before).ids
    return [row for row in rows.read(db, ids) if row.status in (only.statuses or [row.status])]
