"""What a page works with: the app, and the readings that open pages share."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

from flask import Flask, Response, current_app, g, request

from queuety.app import Queuety
from queuety.operations import Operations

T = TypeVar("T")

_SHARED_SECONDS, _MOST_SECONDS = 4, 20
_DEARNESS = 40


@dataclass(slots=True)
class _Reading:
    lock: threading.Lock = field(default_factory=threading.Lock)
    until: float = 0
    value: Any = None


class Dashboard:
    def __init__(self, app: Queuety) -> None:
        self.app = app
        self.operations = Operations(app)
        self._readings: dict[Hashable, _Reading] = {}

    def shared(self, key: Hashable, read: Callable[[], T]) -> T:
        """Pages that refresh themselves share a reading, so twenty cost the database what one does.

        A person who loads a page gets a new one.
        """
        now = time.monotonic()
        self._readings = {
            k: each for k, each in list(self._readings.items()) if each.until > now or each.lock.locked()
        }
        reading = self._readings.setdefault(key, _Reading())
        # Whoever finds another reading waits briefly. Behind a database that is away they must not queue up.
        is_locked = reading.lock.acquire(timeout=1)
        try:
            if not is_refresh() or reading.until < time.monotonic():
                began = time.monotonic()
                reading.value = read()
                # One that was dear lasts longer, which leaves the database to the jobs.
                lasts = min(_SHARED_SECONDS + (time.monotonic() - began) * _DEARNESS, _MOST_SECONDS)
                reading.until = time.monotonic() + lasts
            value: T = reading.value
            return value
        finally:
            if is_locked:
                reading.lock.release()

    def forget(self, response: Response) -> Response:
        if request.method == "POST":
            self._readings = {}
        return response


def install(flask: Flask, app: Queuety) -> None:
    flask.extensions["queuety"] = installed = Dashboard(app)
    flask.after_request(installed.forget)


def dashboard() -> Dashboard:
    found: Dashboard = current_app.extensions["queuety"]
    return found


def is_refresh() -> bool:
    """The page has asked by itself."""
    return "HX-Request" in request.headers


def now() -> datetime:
    """By the database's clock, so that "3 s ago" holds where this machine's is off."""
    if "now" not in g:
        history = dashboard().operations.history
        g.now = datetime.now(UTC) + dashboard().shared("clock", lambda: history.now() - datetime.now(UTC))
    moment: datetime = g.now
    return moment
