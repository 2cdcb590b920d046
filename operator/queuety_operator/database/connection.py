"""A pool's one database connection, on a thread of its own, so that a slow pool delays no other."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from queuety.db import server_status
from queuety.db.database import Database
from queuety.db.session import Session
from queuety.db.timeouts import Timeouts
from queuety.errors import QueuetyError
from queuety_operator.database.addresses import locate
from queuety_operator.database.credentials import Login
from queuety_operator.planning.observation import Fault

T = TypeVar("T")

TIMEOUTS = Timeouts(reply=10, lock=5, connect=3, switch=0)


class Target(NamedTuple):
    login: Login
    prefix: str


class Place(NamedTuple):
    """Equal for pools that share their tables, under whatever name and login."""

    server: str
    database: str
    prefix: str


class PoolDatabase:
    def __init__(self, namespace: str, require_lead: Callable[[], None]) -> None:
        self._require_lead = require_lead
        self._namespace = namespace
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="database")
        self._open: tuple[Target, Database] | None = None
        self._identified: Session | None = None
        self.place: Place | None = None  # None unless the last call succeeded
        self.server: str | None = None  # the last that has answered

    async def run(self, target: Target, work: Callable[[Session], T]) -> T | Fault:
        return await asyncio.wrap_future(self._thread.submit(self._run, target, work))

    def close(self, last: Callable[[Session], None] | None = None) -> None:
        """`last` is tried first, if there is a connection."""
        self._thread.submit(self._close, last)
        self._thread.shutdown(wait=False)

    def _close(self, last: Callable[[Session], None] | None) -> None:
        if last and self._open:
            self._run(self._open[0], last)
        self._disconnect()

    def _run(self, target: Target, work: Callable[[Session], T]) -> T | Fault:
        try:
            database = self._connect(target)
            done = database.run(lambda db: self._if_leading(db, work))
        except QueuetyError as error:
            self._disconnect()  # after a failover the name may lead elsewhere
            return Fault.of(error)
        self.place = Place(self.server or "", database.address.database, database.prefix)
        return done

    def _if_leading(self, db: Session, work: Callable[[Session], T]) -> T:
        if db is not self._identified:
            self.server, self._identified = server_status.identity(db), db
        self._require_lead()
        return work(db)

    def _connect(self, target: Target) -> Database:
        if self._open is None or self._open[0] != target:
            self._disconnect()
            address = locate(target.login.address(), self._namespace)
            self._open = target, Database(address, target.prefix, TIMEOUTS)
        return self._open[1]

    def _disconnect(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = self.place = None
