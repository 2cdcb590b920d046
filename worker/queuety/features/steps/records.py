"""Writing an attempt's steps, on a connection of ours or in the app's transaction, and knowing which hold."""

import threading
import time
from collections.abc import Mapping
from concurrent import futures
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol

from queuety.db.callers_connection import has_begun, past_the_snapshot
from queuety.db.session import Session
from queuety.db.transactions import Transactions
from queuety.errors import DatabaseError, JobCancelled
from queuety.features.encryption.keyring import Cipher
from queuety.features.steps import earlier, sql
from queuety.jobs.sql import claims
from queuety.jobs.time_limits import CANCELLED, Interrupted, TimeLimits
from queuety.lazy import asyncio
from queuety.models import CHECKPOINT, WHOLE_JOB, Claim

_WAIT_SECONDS = 0.25
_LOOK_SECONDS = 0.02


class Store(Protocol):
    def save(self, claim: Claim, name: str | None, record: sql.Record) -> Future[None]:
        """The future raises what should stop the job, if the claim has ended. With no name it saves nothing,
        but later attempts then look for steps."""

    def count_saved(self, number: int) -> None: ...

    def wants_jobs_back(self) -> bool: ...


class _Unsure(NamedTuple):
    """Where a step was written that may yet be rolled back."""

    connection: Any
    thread: int
    task: object


class Records:
    """The methods that take a connection block, so an async job calls them through the bridge."""

    def __init__(
        self,
        claim: Claim,
        store: Store,
        transactions: Transactions,
        time_limits: TimeLimits,
        values: Mapping[str, sql.Value],
        cipher: Cipher,
    ) -> None:
        # They are packed with their types.
        self.values = {name: cipher.read(each.text) for name, each in values.items()}
        self._cipher = cipher
        self.positions = {name: each.position for name, each in values.items()}
        self.undos: dict[str, str] = {}  # for the steps of this attempt, to be written with their values
        self._unsure: dict[str, _Unsure | None] = {}
        self._claim = claim
        self._store = store
        self._transactions = transactions
        self._time_limits = time_limits
        self._is_marked = claim.has_saved

    def is_unsure(self, name: str) -> bool:
        return name in self._unsure

    def doubt(self, name: str) -> None:
        self._unsure[name] = None

    def note_connection(self, name: str, connection: Any) -> None:
        """From the job's own thread or task."""
        if name in self._unsure:
            self._unsure[name] = _Unsure(connection, threading.get_ident(), _task())

    def confirm(self, name: str, text: str) -> None:
        self.values[name] = text
        self._unsure.pop(name, None)

    def written_on(self, name: str) -> Any:
        """The connection that a step is unsure on, if this thread may use it."""
        unsure = self._unsure.get(name)
        return unsure.connection if unsure and unsure.thread == threading.get_ident() else None

    def in_transaction(self, connection: Any) -> bool:
        """Whether the app's connection, or one that a step of this task has joined, says that it has one."""
        here = threading.get_ident(), _task()
        joined = (each.connection for each in list(self._unsure.values()) if each and each[1:] == here)
        connections = (connection, *joined)
        return any(each is not None and has_begun(each, if_unknown=False) for each in connections)

    def refresh(self, name: str, connection: Any, *, waits: bool = True) -> bool:
        """Learn what has become of an unsure step. Returns whether it is still uncommitted.

        An uncommitted one counts only on its own connection. Another's may belong to a client that is gone,
        so that is waited for.
        """
        while name in self._unsure:
            steps = self._transactions.database().run(lambda db: earlier.read(db, self._claim.id, name))
            if (value := steps.open.get(name)) and (not waits or self._is_on(connection, steps.writer)):
                self.values[name] = self._cipher.read(value.text)
                return True
            if value:
                self._time_limits.require_time_left()
                time.sleep(_LOOK_SECONDS)
            elif value := steps.committed.get(name):
                self.confirm(name, self._cipher.read(value.text))
            else:
                self.values.pop(name, None)
                self._unsure.pop(name, None)
        return False

    def save(self, name: str | None, text: str) -> None:
        """On our connection. In an outage the job waits here, and its clock stands still."""
        saving = self._store.save(self._claim, name, self._record(name, text))
        while not futures.wait([saving], _WAIT_SECONDS).done:
            self._time_limits.extend(_WAIT_SECONDS)
        self._saved(saving, name, text)

    async def asave(self, name: str, text: str) -> None:
        saving = self._store.save(self._claim, name, self._record(name, text))
        waiting = asyncio.wrap_future(saving)
        waiting.add_done_callback(asyncio.Future.exception)  # or asyncio logs it, if this task is cancelled
        while not saving.done():
            if not (await asyncio.wait([waiting], timeout=_WAIT_SECONDS))[0]:
                self._time_limits.extend(_WAIT_SECONDS)
        self._saved(saving, name, text)

    def join(self, name: str, text: str, connection: Any, *, is_chosen: bool) -> bool:
        """Write on the connection, if it has a transaction open or `is_chosen`. Returns whether it did."""
        if connection is None or not (is_chosen or has_begun(connection)):
            self.refresh(name, None)  # or our write would wait for the row, with other jobs' behind it
            return False
        self._write(name, text, connection)
        self.values[name] = text
        self.require_claim()  # after the write: see earlier.py
        self._store.count_saved(1)
        return True

    def begin(self, name: str, connection: Any) -> None:
        self._write(name, sql.BEGUN, connection)

    def seal(self, name: str, text: str | None, connection: Any) -> None:
        """Once this has returned, the transaction may commit."""
        self._time_limits.require_time_left()
        session = past_the_snapshot(self._transactions.session(connection))
        if not sql.seal(session, self._claim, name, self._record(name, text or "")):
            self.require_claim()
            raise RuntimeError(
                "the job's transaction was rolled back before its end, as at a deadlock;"
                " let such an error end the job"
            )
        self._time_limits.require_time_left()  # it may have waited for the row

    def committed(self, name: str) -> None:
        """The transaction that sealed the step has ended with no error. A job's settlement checks that."""
        if name == WHOLE_JOB:
            return
        self.refresh(name, None)
        if self.values.get(name, sql.BEGUN) == sql.BEGUN:
            raise RuntimeError(
                f"the transaction of step {name} was not committed; see that transaction= commits"
            )
        self._store.count_saved(1)

    def committed_output(self) -> list[str | None]:
        """After an error that may have come after the commit of the whole job."""
        return self._transactions.database().run(lambda db: sql.committed_output(db, self._claim.id))

    def rolled_back(self) -> None:
        """The transaction of an atomic step has ended with an error. Its steps are unsure, and stay so."""

    def savepoint(self) -> AbstractContextManager[None]:
        """Around an atomic step inside another. Its steps are unsure too."""
        return nullcontext()

    def is_half_done(self, name: str) -> bool:
        """Whether the transaction was committed with no seal. In an outage the next attempt finds out."""
        with suppress(DatabaseError):
            found = (
                self._transactions.database().run(lambda db: sql.values(db, self._claim.id, name)).get(name)
            )
            return bool(found and found.text == sql.BEGUN and not self.committed_output())
        return False

    def goes_back_to(self, checkpoint: str | None) -> bool:
        """Whether leaving, which rolls the open transaction back, loses only the work since that."""
        saved = self._transactions.database().run(lambda db: sql.values(db, self._claim.id, CHECKPOINT))
        return any(self._cipher.read(value.text) == checkpoint for value in saved.values())

    def forget(self, name: str) -> None:
        self._transactions.database().run(lambda db: sql.forget(db, self._claim.id, name))
        self.values.pop(name, None)

    def require_claim(self) -> None:
        claim, database = self._claim, self._transactions.database()
        if database.run(lambda db: claims.tokens(db, [claim.id])).get(claim.id) != claim.token:
            is_cancelled = database.run(lambda db: claims.cancelled_among(db, [claim.id]))
            raise JobCancelled(CANCELLED) if is_cancelled else Interrupted()

    def _write(self, name: str, text: str, connection: Any) -> None:
        session: Session = self._transactions.session(connection)
        if name == WHOLE_JOB:
            self._is_marked = True  # all else commits with it, and its next attempt looks anyway
        else:
            session = past_the_snapshot(session)
        if not self._is_marked:
            self.save(None, "")
        self.doubt(name)
        sql.write_joined(session, self._claim.id, name, self._record(name, text), replaces=name == CHECKPOINT)

    def _record(self, name: str | None, text: str) -> sql.Record:
        if name == WHOLE_JOB or text == sql.BEGUN:  # a job's output comes as it is stored
            return sql.Record(text)
        if not name:
            return sql.Record(self._cipher.stored(text))
        return sql.Record(self._cipher.stored(text), self.positions.get(name, 0), self.undos.get(name))

    def _saved(self, saving: Future[None], name: str | None, text: str) -> None:
        saving.result()
        self._is_marked = True
        if name is not None:
            self.confirm(name, text)

    def _is_on(self, connection: Any, writer: int | None) -> bool:
        if connection is None or not has_begun(connection):
            return False
        with suppress(Exception):  # it is broken, and so has lost its transaction
            return sql.connection_id(self._transactions.session(connection)) == writer
        return False


def _task() -> object:
    return asyncio.current_task() if asyncio._get_running_loop() else None
