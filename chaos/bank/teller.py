"""The bank's side of the queue: it dispatches and steers transfers and orders, and sums the accounts."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, Self

import pymysql

from chaos import terms as pools
from chaos.bank import terms
from chaos.bank.audit import Cancel
from chaos.bank.order_audit import Signal
from chaos.bank.tenant_desk import TenantDesk
from chaos.server import Server
from queuety import DatabaseError, NotFound, Queuety

_PAUSE_SECONDS = 0.05
_EACH_TIME = 3
_MOST_BACKLOG = 150
# A fault waits for the jobs that it holds, so they must not be cancelled on their way there.
_CANCELLABLE = """
    SELECT id FROM queuety_jobs WHERE status = 'processing' AND handler IN %s
    AND NOT JSON_CONTAINS(payload, '{"mishap": {"kind": "hold"}}')
"""
_GIVEN_UP = "SELECT id FROM queuety_jobs WHERE id IN %s AND status IN ('buried', 'failed')"


class Teller:
    """Works in a thread of its own, so that a fault may strike at any point of a call."""

    def __init__(self, server: Server, seed: int) -> None:
        self.app = Queuety(database_url=server.url, encryption_keys=[terms.ENCRYPTION_KEY])
        self.cancels: list[Cancel] = []
        self.signals: dict[int, list[Signal]] = defaultdict(list)
        self._orders: list[int] = []
        self.sums: list[int] = []
        self._sql = server.sql
        self._random = random.Random(seed)
        self.tenants = TenantDesk(self.app, server.sql, self._random, self._change)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._work)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def place(self, handler: str, payload: dict[str, Any] | None = None, **options: Any) -> int:
        source, target = self._random.sample(range(terms.ACCOUNTS), 2)
        options.setdefault("max_attempts", pools.MANY_ATTEMPTS)
        return self.app.dispatch(handler, {"source": source, "target": target, **(payload or {})}, **options)

    def cancel(self, job_id: int) -> None:
        self.cancels.append(Cancel(job_id, self._change(partial(self.app.jobs.cancel, job_id))))

    def _change(self, change: Callable[..., bool]) -> bool | None:
        """On Queuety's connection, or in a transaction that stays open for a while, and may roll back."""
        how = self._random.choice(["at once", "commit", "rollback"])
        with suppress(DatabaseError, pymysql.MySQLError):
            return change() if how == "at once" else self._change_inside(change, how)
        return None

    def _change_inside(self, change: Callable[..., bool], end: str) -> bool:
        address = self.app._database.address
        login = {name: getattr(address, name) for name in ("host", "port", "user", "password", "database")}
        with closing(pymysql.connect(**login, ssl_disabled=True)) as connection:
            level = self._random.choice(["REPEATABLE READ", "READ COMMITTED"])
            connection.query(f"SET SESSION TRANSACTION ISOLATION LEVEL {level}, READ WRITE")
            connection.query("SET innodb_lock_wait_timeout = 1")
            connection.query("SELECT COUNT(*) FROM bank_accounts")
            has_changed = change(connection=connection)
            time.sleep(self._random.choice([0, 0, 0.3]))
            getattr(connection, end)()
            return has_changed and end == "commit"

    def _work(self) -> None:
        while not self._stopped.wait(_PAUSE_SECONDS):
            with suppress(DatabaseError, NotFound):
                self.sums.append(int(self._sql("SELECT SUM(cents) FROM bank_accounts")[0][0]))
                if self._sql.count("queuety_jobs WHERE status = 'pending'") < _MOST_BACKLOG:
                    self._place_some()
                    self._steer_orders()
                self.tenants.step()

    def _place_some(self) -> None:
        for handler in list(terms.STEPS) * _EACH_TIME:
            # Some fail once. With a single attempt, that or a fault buries them.
            attempts = self._random.choice([1, *[pools.MANY_ATTEMPTS] * 4])
            job_id = self.place(
                handler, {"failures": int(self._random.random() < 0.1)}, max_attempts=attempts
            )
        running = self._sql(_CANCELLABLE, tuple(terms.STEPS))
        if self._random.random() < 0.5:
            self.cancel(self._random.choice([job_id, *(each for (each,) in running)]))

    def _steer_orders(self) -> None:
        """Signals race with timeouts and with each other. Cancels and retries find an order at any step."""
        chance, jobs = self._random, self.app.jobs
        payload, attempts = (
            {"is_declined": chance.random() < 0.2},
            chance.choice([1, *[pools.MANY_ATTEMPTS] * 4]),
        )
        self._orders.append(self.app.dispatch(chance.choice(terms.ORDERS), payload, max_attempts=attempts))
        job_id, data = chance.choice(self._orders[-6:]), f"{chance.getrandbits(32):x}"
        self.signals[job_id].append(
            Signal(data, self._change(partial(jobs.signal, job_id, "approved", data)))
        )
        if (luck := chance.random()) < 0.3:
            self._change(partial(jobs.cancel, chance.choice(self._orders[-10:])))
        elif luck < 0.8:
            ended = self._sql(_GIVEN_UP, tuple(self._orders[-20:]))
            self._change(partial(jobs.retry, chance.choice(ended or [(job_id,)])[0]))
