"""The app that every Django app's jobs.py imports."""

from collections.abc import Callable
from typing import Any

from django.db import close_old_connections, connection

from queuety import Queuety


class FreshConnections:
    """Does around each job what Django does around each request."""

    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        if connection.in_atomic_block:  # a TestCase, whose transaction a clean-up would end
            return call_next(job)
        close_old_connections()
        try:
            return call_next(job)
        finally:
            close_old_connections()


app = Queuety(connection=lambda: connection, middleware=[FreshConnections()])
