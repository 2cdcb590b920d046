"""Our own connections: made on demand, reused, and safe across threads and `fork`."""

import logging
import os
import random
import time
from collections import deque
from collections.abc import Callable
from typing import Self, TypeVar

from queuety.errors import DatabaseError, DatabaseUnavailable
from queuety.settings import Settings
from queuety.storage.address import Address
from queuety.storage.session import Contention, OwnSession, Session, Tables, Timeouts

T = TypeVar("T")

log = logging.getLogger("queuety")

_DEADLOCK_TRIES = 8
_MOST_IDLE_SESSIONS = 8
_LONGEST_RETRY_PAUSE = 1.0


class Database:
    def __init__(self, address: Address, prefix: str, timeouts: Timeouts | None = None) -> None:
        self.address = address
        self.prefix = prefix
        self.tables = Tables.with_prefix(prefix)
        self._timeouts = timeouts or Timeouts()
        # By process: a child must neither use nor close what it inherits, or it ends its parent's session.
        self._idle: dict[int, deque[OwnSession]] = {}

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(Address.from_settings(settings), settings.table_prefix)

    def with_timeouts(self, timeouts: Timeouts) -> "Database":
        """The same database through connections of its own."""
        return Database(self.address, self.prefix, timeouts)

    def run(self, work: Callable[[Session], T]) -> T:
        """Run `work` with each statement committing by itself. It must be safe to repeat."""
        return self._attempt(work, atomic=False)

    def transact(self, work: Callable[[Session], T]) -> T:
        """Run `work` in one transaction, and again if that was surely rolled back by no fault of its own."""
        return self._attempt(work, atomic=True)

    def persist(self, work: Callable[[Session], T], give_up: Callable[[], bool] = lambda: False) -> T:
        """`transact` through any outage, until `give_up`.

        A commit whose answer was lost is repeated, so `work` must be fenced or otherwise idempotent.
        """
        pause, complaint = 0.05, None
        while True:
            try:
                done = self.transact(work)
            except DatabaseError as error:
                if give_up():
                    raise
                if complaint != (complaint := str(error)):
                    log.warning("%s (retrying)", complaint)
                time.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, _LONGEST_RETRY_PAUSE)
            else:
                if complaint:
                    log.info("the database answers again")
                return done

    def connect(self) -> OwnSession:
        return OwnSession(self.address, self.tables, self._timeouts)

    def close(self) -> None:
        while session := self._take_idle():
            session.close()

    def _attempt(self, work: Callable[[Session], T], *, atomic: bool) -> T:
        deadlocks = 0
        while True:
            reused = self._take_idle()
            session = reused or self.connect()
            committing = False
            try:
                if atomic:
                    session.execute("BEGIN")
                done = work(session)
                if atomic:
                    committing = True
                    session.execute("COMMIT")
            except BaseException as error:
                # Closing rolls back, and after a failover the next connection finds the new primary.
                session.close()
                if isinstance(error, Contention) and (deadlocks := deadlocks + 1) < _DEADLOCK_TRIES:
                    time.sleep(random.uniform(0, 0.005 * deadlocks))
                elif reused and not committing and isinstance(error, DatabaseUnavailable):
                    self.close()  # whatever ended this one ended those that lay idle beside it
                else:
                    raise
            else:
                self._put_back(session)
                return done

    def _take_idle(self) -> OwnSession | None:
        idle = self._idle.setdefault(os.getpid(), deque())
        while True:
            try:
                session = idle.pop()
            except IndexError:
                return None
            if time.monotonic() - session.last_used < self._timeouts.idle * 0.9:
                return session
            session.close()

    def _put_back(self, session: OwnSession) -> None:
        idle = self._idle.setdefault(os.getpid(), deque())
        if len(idle) < _MOST_IDLE_SESSIONS:
            session.last_used = time.monotonic()
            idle.append(session)
        else:
            session.close()
