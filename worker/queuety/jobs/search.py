"""The one way to find jobs, behind the API, the command line and the dashboard.

A search takes no lock, and so never waits for a dispatch that is not yet committed.
"""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from queuety.db.session import Session, snapshot
from queuety.jobs.sql import rows, search
from queuety.jobs.sql.rows import JobRow
from queuety.jobs.sql.search import JobScanner, Matches, Selection

_ALL = sys.maxsize
_QUICK_SECONDS = 0.05
# A payload may have a megabyte, so a search in them begins with few rows at a time, and never takes many.
_FEWEST_PAYLOADS, _MOST_PAYLOADS = 8, 512


@dataclass(frozen=True, slots=True)
class Patience:
    """When a search gives up, and says where to go on."""

    rows: int
    deadline: float  # on the monotonic clock
    # A test that the server cannot make. It gets the matches of each step, and may cut the step short.
    sift: Callable[[Matches], Matches] | None = None


def find(
    db: Session,
    only: Selection,
    wanted: int = _ALL,
    before: int | None = None,
    patience: Patience | None = None,
    reading: Callable[[Session], AbstractContextManager[None]] = snapshot,
) -> Matches:
    """The newest first."""
    with reading(db):
        scanner = JobScanner(db, only, before)
        return _step_by_step(scanner, only, wanted, patience) if patience else scanner.rest(wanted)


def latest(db: Session, only: Selection, count: int = _ALL, before: int | None = None) -> list[JobRow]:
    """As `find`, but a list of the completed or of the cancelled jobs is in the order that they ended."""
    with snapshot(db):
        if search.is_in_order_of_ending(only):
            return rows.read(db, search.last_ended(db, only, count, before))
        return rows.read(db, JobScanner(db, only, before).rest(count).ids)


def _step_by_step(scanner: JobScanner, only: Selection, wanted: int, patience: Patience) -> Matches:
    step, longest = (_FEWEST_PAYLOADS, _MOST_PAYLOADS) if only.texts else (wanted, patience.rows)
    ids: list[int] = []
    looked_at = 0
    while True:
        began = time.monotonic()
        found = scanner.next(min(step, patience.rows - looked_at), wanted - len(ids))
        found = patience.sift(found) if patience.sift else found
        ids += found.ids
        looked_at, now = looked_at + found.rows, time.monotonic()
        is_spent = looked_at >= patience.rows or now >= patience.deadline
        if found.cursor is None or len(ids) == wanted or is_spent:
            return Matches(ids, looked_at, found.cursor)
        if now - began < _QUICK_SECONDS:
            step = min(step * 4, longest)
