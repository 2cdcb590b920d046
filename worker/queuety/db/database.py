"""Our own connections: made on demand, reused, and safe across threads and `fork`.

Work is done only on the primary. A connection whose server has been demoted is replaced.
"""

import math
import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from queuety.db import login
from queuety.db.address import Address
from queuety.db.outage import Outage, ProblemSink
from queuety.db.primary import Moves, Switch
from queuety.db.server_errors import Contention, ReadOnly, Rejected
from queuety.db.session import Session, Tables
from queuety.db.timeouts import Timeouts
from queuety.errors import DatabaseUnavailable
from queuety.lazy import FIRST_USE, cached_property
from queuety.settings import Settings

if TYPE_CHECKING:
    from queuety.db.connection import OwnSession

T = TypeVar("T")

_DEADLOCK_TRIES = 8
_MOST_IDLE_SESSIONS = 8


class _ConnectionLimit:
    """Lets so many threads use a connection at once.

    A time limit may raise an exception in a thread at any point. So, unlike with a semaphore, it is safe
    to leave without having entered, and to enter without having left.
    """

    def __init__(self, most: int) -> None:
        self.pid = os.getpid()
        self._most = most
        self._threads: set[int] = set()
        self._freed = threading.Condition()

    def enter(self) -> None:
        with self._freed:
            while len(self._threads - {threading.get_ident()}) >= self._most:
                self._freed.wait(1)
            self._threads.add(threading.get_ident())

    def leave(self) -> None:
        self._threads.discard(threading.get_ident())
        with self._freed:
            self._freed.notify()


class Database:
    def __init__(
        self, address: Address, prefix: str, timeouts: Timeouts | None = None, *, pipelined: bool = False
    ) -> None:
        self.address = address
        self.prefix = prefix
        self.tables = Tables.with_prefix(prefix)
        self.problems: ProblemSink | None = None  # where failures that need a person are shown
        self.moves = Moves()
        self._timeouts = timeouts or Timeouts()
        self._pipelined = pipelined
        self._switch = Switch(self._timeouts.switch)
        self._limit: _ConnectionLimit | None = None
        # By process: a child must neither use nor close what it inherits, or it ends its parent's session.
        self._idle: dict[int, deque[OwnSession]] = {}

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(Address.from_settings(settings), settings.table_prefix)

    def with_timeouts(self, timeouts: Timeouts, *, pipelined: bool = False) -> "Database":
        """The same database through connections of its own."""
        other = Database(self.address, self.prefix, timeouts, pipelined=pipelined)
        other.problems, other.moves = self.problems, self.moves
        return other

    def limit_connections(self, most: int | None) -> None:
        """In this process, have threads wait for each other rather than open more than so many."""
        self._limit = None if most is None else _ConnectionLimit(most)

    def outlast_switches(self) -> None:
        """From now on, in this process, work waits for a writable server however long that takes."""
        self._switch = Switch(math.inf)

    def run(self, work: Callable[[Session], T]) -> T:
        """Run `work` with each statement committing by itself. It must be safe to repeat."""
        return self._attempt(partial(_on_primary, work), atomic=False)

    def poll(self, read: Callable[[Session], T]) -> T:
        """`run` for a frequent read that selects `primary.CHECK` itself, which saves it a statement."""
        return self._attempt(read, atomic=False)

    def transact(self, work: Callable[[Session], T]) -> T:
        """Run `work` in one transaction, and again if that was surely rolled back by no fault of its own."""
        return self._attempt(partial(_on_primary, work), atomic=True)

    def persist(self, work: Callable[[Session], T]) -> T:
        """`transact` until it works, unless the server rejects its values.

        A commit whose answer was lost is repeated, so `work` must be fenced or otherwise idempotent.
        """
        return self.outage().outlast(lambda: self.transact(work), unless=(Rejected,))

    @cached_property
    def may_isolate_snapshots(self) -> bool:
        return bool(self.run(lambda db: db.rows("SHOW SESSION VARIABLES LIKE 'innodb_snapshot_isolation'")))

    def outage(self) -> Outage:
        return Outage(self.problems)

    def connect(self) -> "OwnSession":
        with FIRST_USE:
            from queuety.db.connection import OwnSession  # the driver is slow to import

        address = login.current(self.address, self._timeouts.reply)
        session = OwnSession(address, self.tables, self._timeouts, pipelined=self._pipelined)
        self.moves.note(session.server)
        return session

    def close(self) -> None:
        while session := self._take_idle():
            session.close()

    def _attempt(self, work: "Callable[[OwnSession], T]", *, atomic: bool) -> T:
        limit = self._limit
        if limit is None or limit.pid != os.getpid():
            return self._attempt_now(work, atomic=atomic)
        try:
            limit.enter()
            return self._attempt_now(work, atomic=atomic)
        finally:
            limit.leave()

    def _attempt_now(self, work: "Callable[[OwnSession], T]", *, atomic: bool) -> T:
        deadlocks = 0
        while True:
            reused = self._take_idle()
            session = reused or self.connect()
            committing = False
            try:
                session.set_autocommit(not atomic)
                done = work(session)
                if atomic:
                    committing = True
                    session.require_primary()  # again, since the server itself would let some logins commit
                    session.execute("COMMIT")
            except BaseException as error:
                # Closing rolls back, and after a failover the next connection finds the new primary.
                session.close()
                if isinstance(error, Contention) and (deadlocks := deadlocks + 1) < _DEADLOCK_TRIES:
                    time.sleep(random.uniform(0, 0.005 * deadlocks))
                elif not isinstance(error, DatabaseUnavailable):
                    raise
                elif committing and not isinstance(error, ReadOnly):
                    doubt = type(error)(f"a commit may or may not have been saved: {error}")
                    doubt.may_have_committed = True
                    raise doubt from None
                elif reused:
                    self.close()  # whatever ended this one ended those that lay idle beside it
                elif isinstance(error, ReadOnly) and (pause := self._switch.pause()):
                    time.sleep(pause)
                else:
                    raise
            else:
                self._put_back(session)
                return done

    def _take_idle(self) -> "OwnSession | None":
        idle = self._idle.setdefault(os.getpid(), deque())
        while True:
            try:
                session = idle.pop()
            except IndexError:
                return None
            if time.monotonic() < min(session.last_used + self._timeouts.idle * 0.9, session.good_until):
                return session
            session.close()

    def _put_back(self, session: "OwnSession") -> None:
        idle = self._idle.setdefault(os.getpid(), deque())
        if len(idle) < _MOST_IDLE_SESSIONS:
            session.last_used = time.monotonic()
            idle.append(session)
        else:
            session.close()


def _on_primary(work: Callable[[Session], T], session: "OwnSession") -> T:
    """A server that is the primary as the work begins has all that was committed before."""
    session.require_primary()
    return work(session)
