"""The bank's jobs. Each transaction is at REPEATABLE READ or at READ COMMITTED, by chance."""

import asyncio
import os
import random
import signal
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, TextClause, create_engine, text
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from chaos import terms as pools
from chaos.bank import terms
from queuety import JobCancelled, Queuety, current_job

_URL = os.environ["QUEUETY_DATABASE_URL"]
_LEVELS = ("REPEATABLE READ", "READ COMMITTED")
# A frozen pool holds some accounts, and other jobs give up on those soon.
_OPTIONS: dict[str, Any] = {
    "pool_size": 16,
    "connect_args": {"init_command": "SET innodb_lock_wait_timeout = 1"},
}
_COMMIT_PACKET = b"\x07\x00\x00\x00\x03COMMIT"

_engine = create_engine(_URL.replace("mysql:", "mysql+pymysql:"), **_OPTIONS)
_async_engine = create_async_engine(_URL.replace("mysql:", "mysql+aiomysql:"), **_OPTIONS)


@dataclass
class Mishap:
    """It strikes the job's first run to reach that place."""

    place: str
    kind: str  # "hold", "kill" or "cut"
    directory: str

    def strike(self, place: str, connection: Any = None) -> None:
        latch = Path(self.directory, f"{current_job().id}.{os.getpid()}")
        if place != self.place or not self._is_first():
            return
        if self.kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.kind == "cut":  # the server gets the COMMIT, or just misses it, and its answer is lost
            wire = connection.connection.driver_connection._sock
            wire.sendall(_COMMIT_PACKET[: random.choice([None, -1])])
            wire.shutdown(socket.SHUT_RDWR)
        else:
            latch.touch()
            while latch.exists():
                with suppress(JobCancelled):  # so that only its transaction can stop it
                    time.sleep(0.01)

    def _is_first(self) -> bool:
        try:
            Path(os.environ["CHAOS_JOURNAL"], f"struck-{current_job().id}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


@contextmanager
def _plain() -> Iterator[Connection]:
    with _engine.connect().execution_options(isolation_level=random.choice(_LEVELS)) as connection:
        connection.info["mishap"] = None
        with connection.begin():
            yield connection
            mishap = connection.info["mishap"]
            for place in (terms.BEFORE_COMMIT, terms.DURING_COMMIT) if mishap else ():
                mishap.strike(place, connection)
    if mishap:
        mishap.strike(terms.AFTER_COMMIT)


@asynccontextmanager
async def _async() -> AsyncIterator[AsyncConnection]:
    async with _async_engine.connect() as connection:
        await connection.execution_options(isolation_level=random.choice(_LEVELS))
        async with connection.begin():
            yield connection


def _transaction() -> AbstractContextManager[Connection] | AbstractAsyncContextManager[AsyncConnection]:
    return _async() if asyncio._get_running_loop() else _plain()


app = Queuety(
    transaction=_transaction,
    encryption_keys=[terms.ENCRYPTION_KEY],
    worker_lease=pools.LEASE_SECONDS,
    retry_backoff=[0.2],
    worker_sleep=0.1,
)


def _statements(step: str, source: int, target: int) -> list[TextClause]:
    """In the order of the accounts, against deadlocks. No key keeps an entry from being made twice."""
    changes = sorted([(source, -100), (target, 100)])
    update = text("UPDATE bank_accounts SET cents = cents + :cents WHERE id = :id")
    entry = text(
        "INSERT INTO bank_entries (job_id, step, source, target) VALUES (:job, :step, :source, :target)"
    )
    return [
        *(update.bindparams(id=account, cents=cents) for account, cents in changes),
        entry.bindparams(job=current_job().id, step=step, source=source, target=target),
    ]


def _move(connection: Connection, step: str, source: int, target: int, mishap: Mishap | None) -> None:
    for statement in _statements(step, source, target):
        connection.execute(statement)
    connection.info["mishap"] = mishap
    if mishap:
        mishap.strike(terms.IN_BODY)


@app.job(atomic=True, store_result=True)
def transfer(source: int, target: int, failures: int = 0, mishap: Mishap | None = None) -> int:
    receipt.dispatch(current_job().id)
    _move(current_job().connection, "", source, target, mishap)
    _fail_at_first(failures)
    return current_job().id


@app.job(atomic=True, store_result=True)
async def transfer_async(source: int, target: int, failures: int = 0) -> int:
    await receipt.adispatch(current_job().id)
    for statement in _statements("", source, target):
        await current_job().connection.execute(statement)
    _fail_at_first(failures)
    return current_job().id


@app.job
def in_steps(source: int, target: int, failures: int = 0, mishap: Mishap | None = None) -> None:
    job, (own, joined, *pages) = current_job(), terms.STEPS["in_steps"]
    first, second = (mishap, None) if job.id % 2 else (None, mishap)
    job.once(own, lambda: _move(job.connection, own, source, target, first), atomic=True)
    with _plain() as connection:
        job.once(joined, lambda: _move(connection, joined, target, source, second), connection=connection)
        _fail_at_first(failures)
    for number in range(job.saved or 0, len(pages)):
        with _plain() as connection:
            _move(connection, pages[number], source, target, None)
            job.checkpoint(number + 1, connection=connection)


@app.job
def receipt(job_id: int) -> None:
    pass


def _fail_at_first(failures: int) -> None:
    if current_job().attempt <= failures:
        raise RuntimeError("a planned failure")
