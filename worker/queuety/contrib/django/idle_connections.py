"""The connections that a worker's threads keep between jobs, under CONN_MAX_AGE.

Django closes one only when its thread is next used. After a burst a worker has many threads that it may not
use for hours, so a timer closes theirs.
"""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from django.db.backends.base.base import BaseDatabaseWrapper

_LOOK_SECONDS = 1


class IdleConnections:
    def __init__(self) -> None:
        self._by_thread: dict[int, Sequence[BaseDatabaseWrapper]] = {}
        self._lock = threading.Lock()
        self._is_watching = False

    def put(self, kept: Sequence[BaseDatabaseWrapper]) -> None:
        """This thread leaves them alone until it calls `take`."""
        if not kept:
            return
        with self._lock:
            self._by_thread[threading.get_ident()] = kept
            if not self._is_watching:
                threading.Thread(target=self._watch, name="queuety-orm-closer", daemon=True).start()
                self._is_watching = True

    def take(self) -> None:
        if threading.get_ident() in self._by_thread:
            with self._lock:
                self._by_thread.pop(threading.get_ident(), None)

    def close(self) -> None:
        with self._lock:
            self._close_those_due(math.inf)

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                self._close_those_due(time.monotonic())
                if not self._by_thread:
                    self._is_watching = False
                    return

    def _close_those_due(self, now: float) -> None:
        for thread, kept in list(self._by_thread.items()):
            for connection in kept:
                if (math.inf if connection.close_at is None else connection.close_at) <= now:
                    _close_for_its_thread(connection)
            if all(connection.connection is None for connection in kept):
                del self._by_thread[thread]


def _close_for_its_thread(connection: BaseDatabaseWrapper) -> None:
    connection.inc_thread_sharing()
    with suppress(Exception):  # the server may have closed it first
        connection.close()
    connection.dec_thread_sharing()
