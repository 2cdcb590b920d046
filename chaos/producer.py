"""Dispatching, with a record of what the caller was told each time."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pymysql

from chaos import terms
from chaos.jobs import Workload
from chaos.journal import Journal
from chaos.plan import WORKFLOW, Order, Route
from chaos.records import Dispatch, Fate
from queuety import Priority
from queuety.db.address import Address
from queuety.errors import DatabaseUnavailable
from queuety.jobs.options import DispatchOptions
from support.waiting import until

# Long enough for a worker to find the rows, if it could see them.
_OPEN_SECONDS = 0.02


class Producer:
    """Safe to use from several threads."""

    def __init__(self, url: str, journal: Journal) -> None:
        self.dispatches: list[Dispatch] = []
        self._address = Address.parse(url)
        self._workload = Workload(journal, url)
        self.app = self._workload.app
        self._next_key = 0
        self._keys_lock = threading.Lock()

    def spread(self, orders: Sequence[Order], seconds: float) -> None:
        """Place the orders at an even pace."""
        start = time.monotonic()
        for number, order in enumerate(orders):
            time.sleep(max(start + seconds * number / len(orders) - time.monotonic(), 0))
            self.place(order)

    def place(self, order: Order) -> range:
        """Try until the answer is certain, each time under new keys. Returns the last."""
        return until(lambda: self._try(order), "a dispatch goes through")

    def place_for_ids(self, order: Order) -> list[int]:
        """`dispatch_many` tells no ids, so the jobs are found by a tag."""
        tag = str(self.place(replace(order, tagged=True)))

        def find() -> list[int]:
            with suppress(DatabaseUnavailable):
                return sorted(job.id for job in self.app.jobs.list(tag=tag, limit=order.count, brief=True))
            return []

        return until(find, "the jobs are found by their tag")

    def _try(self, order: Order) -> range | None:
        with self._keys_lock:
            keys = range(self._next_key, self._next_key + order.count)
            self._next_key = keys.stop
        began = time.time()
        try:
            if order.route is Route.OWN_CONNECTION:
                self._dispatch(order, keys, None)
            else:
                self._dispatch_in_transaction(order, keys)
        except (DatabaseUnavailable, pymysql.OperationalError, pymysql.InterfaceError):
            answered = False
        else:
            answered = True
        fate = Fate.COMMITTED if answered else Fate.IN_DOUBT
        fate = Fate.ROLLED_BACK if order.route is Route.ROLL_BACK else fate
        self.dispatches.append(
            Dispatch(
                keys,
                fate,
                order.after,
                began,
                time.time(),
                order.order_key,
                order.debounce_key,
                order.expires,
                order.batched,
            )
        )
        return keys if answered else None

    def _dispatch_in_transaction(self, order: Order, keys: range) -> None:
        at = self._address
        with pymysql.connect(
            host=at.host,
            port=at.port,
            user=at.user,
            password=at.password,
            database=at.database,
            ssl_disabled=True,
        ) as connection:
            connection.begin()
            self._dispatch(order, keys, connection)
            time.sleep(_OPEN_SECONDS)
            if order.route is Route.COMMIT:
                connection.commit()
            else:
                connection.rollback()

    def _dispatch(self, order: Order, keys: range, connection: Any) -> None:
        given = keys if order.arguments_for is None else [keys[order.arguments_for]]
        payloads = [{"key": key, **(order.arguments if key in given else {})} for key in keys]
        options: DispatchOptions = {
            "queue": order.queue,
            "priority": Priority.URGENT if order.urgent else None,
            "delay": order.delay,
            "after": order.after,
            "tags": str(keys) if order.tagged else None,
            "order_key": order.order_key,
            "order_on_burial": None if order.handler == terms.BLOCKER else "continue",
            "expires": order.expires,
        }
        if not order.batched:
            options["connection"] = connection
        if order.debounce_key:
            options["unique"] = order.debounce_key
            options["debounce"], options["debounce_max"] = terms.DEBOUNCE_SECONDS, terms.DEBOUNCE_MAX_SECONDS
        if order.handler == WORKFLOW:
            self._workload.workflow.dispatch({"key": keys[0]}, connection=connection)
        elif order.batched:
            batch = self._workload.batch_jobs.new_batch(keys[0])
            batch.add_many(order.handler, payloads, **options)
            batch.dispatch(connection=connection)
        elif len(payloads) == 1:
            self.app.dispatch(order.handler, payloads[0], **options)
        else:
            self.app.dispatch_many(order.handler, payloads, **options)
