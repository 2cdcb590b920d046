"""Claiming from handlers and their groups in turn, for as long as the oldest ready job is a `fair` one.

Whose turn it is stands in the database, so all workers go on from where any of them stopped.
"""

import math
import time
from collections.abc import Iterator

from queuety.backoff import rest_after
from queuety.db.session import Session
from queuety.jobs.sql import lanes
from queuety.jobs.sql.lanes import Cursor, Head, LanePart
from queuety.limits.admission import Admission
from queuety.models import fold
from queuety.worker.fetch import sql
from queuety.worker.fetch.claimer import SPARE_ROWS, Claimer
from queuety.worker.fetch.lane_scanner import PAGES, page_rows
from queuety.worker.fetch.sql import Turn

_TRUST_SECONDS = 0.1


class PendingHandlers:
    """The handlers that have rows in one queue, as a worker last read them."""

    def __init__(self) -> None:
        self._found: dict[int, tuple[float, list[str]]] = {}

    def of(self, db: Session, queue: str, priority: int) -> list[str]:
        until, handlers = self._found.get(priority, (0, []))
        if (began := time.monotonic()) >= until:
            handlers = lanes.handlers(db, queue, priority)
            now = time.monotonic()
            self._found[priority] = now + max(rest_after(now - began), _TRUST_SECONDS), handlers
        return handlers


class RoundRobin:
    """For one queue and priority, in one transaction."""

    def __init__(self, db: Session, front: Head, admission: Admission, claimer: Claimer) -> None:
        self._db = db
        self._queue = front.queue
        self._priority = front.priority
        self._admission = admission
        self._claimer = claimer
        self._pages_left = PAGES
        self._longer: list[Head] = []  # the lanes that have had their turn, and have more

    def run(self, handlers: list[str]) -> None:
        """One job from each lane. The room that is left is then shared out."""
        before = sql.latest_turns(self._db, self._queue, self._priority)
        places = {handler: place for place, handler in enumerate(before)}
        after = {}
        for handler in sorted(set(map(fold, handlers)), key=lambda name: (places.get(name, -1), name)):
            if self._claimer.done or self._pages_left <= 0:
                break
            if self._is_open(handler):
                turn = self._go_round(handler, before.get(handler))
                if turn or not self._claimer.done:  # or its job needs a free slot, and it keeps its turn
                    after[handler] = turn
        if self._longer and not self._claimer.done:
            self._share_out()
        if any(after.values()) and after != before:
            sql.record_turns(self._db, self._queue, self._priority, after, before)

    def _go_round(self, handler: str, last: Turn | None) -> Turn | None:
        """Returns the group that the next round is to start after, if that has changed."""
        claimer, turn = self._claimer, None
        for page in self._pages(handler, last):
            earlier = claimer.last
            claimer.claim([part.head for part in page if part.ready])
            if claimer.last and claimer.last is not earlier:
                turn = Turn(claimer.last.limits.group)
            if claimer.done or not self._is_open(handler):
                break
            self._longer += (each.head for each in page if each.ready > 1 or each.is_cut)
            if page and self._pages_left <= 0:
                return Turn(page[-1].head.limits.group)  # or blocked lanes would hide those behind them
        return turn

    def _pages(self, handler: str, last: Turn | None) -> Iterator[list[LanePart]]:
        """The handler's lanes after the one that went last, and then from the first up to that one."""
        rows, seen = page_rows(self._claimer.slots), set[str]()
        from_first = Cursor(handler, whole_handler=True, before=True)
        cursor: Cursor | None
        for cursor in (Cursor(handler, last.group), from_first) if last else (from_first,):
            while cursor:
                found = lanes.page(self._db, self._queue, self._priority, cursor, rows)
                page = [each for each in found if fold(each.head.handler) == handler]
                fresh = [each for each in page if fold(each.head.limits.group or "") not in seen]
                seen.update(fold(each.head.limits.group or "") for each in fresh)
                self._pages_left -= bool(fresh)
                yield fresh
                if len(fresh) < len(found) or not (found and found[-1].is_cut):
                    break
                cursor = Cursor(handler, found[-1].head.limits.group)
                if not any(each.ready for each in found):
                    cursor = lanes.next_ready(self._db, self._queue, self._priority, cursor)

    def _share_out(self) -> None:
        claimer = self._claimer
        rooms = [(head, room) for head in self._longer if (room := self._admission.room(head)) > 0]
        if rooms := rooms[: claimer.wanted]:
            share = math.ceil((claimer.wanted + SPARE_ROWS) / len(rooms))
            counts = {head: int(min(room, share)) for head, room in rooms}
            claimer.claim_fronts(counts, in_turn=True)

    def _is_open(self, handler: str) -> bool:
        return self._admission.open_type(self._queue, handler, None) is not None
