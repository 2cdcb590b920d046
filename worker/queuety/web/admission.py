"""Letting only a few requests wait for the database, so that a silent one does not take every thread."""

import threading
import time

from flask import Flask, g, request

from queuety.errors import DatabaseUnavailable

MOST_AT_ONCE = 8

_PATIENCE_SECONDS = 4


class Admission:
    def __init__(self) -> None:
        self._places = threading.Semaphore(MOST_AT_ONCE)
        self._last_entry = time.monotonic()

    def enter(self) -> None:
        if request.endpoint == "static" or request.blueprint == "login":
            return
        # Once nobody has got in for a while, nobody else need wait to find that out.
        patience = max(self._last_entry + _PATIENCE_SECONDS - time.monotonic(), 0)
        if not self._places.acquire(timeout=patience):
            raise DatabaseUnavailable(
                "earlier requests are still waiting for the database; it is slow or away"
            )
        g.is_admitted, self._last_entry = True, time.monotonic()

    def leave(self, _: BaseException | None) -> None:
        if g.pop("is_admitted", False):
            self._places.release()


def install(flask: Flask) -> None:
    admission = Admission()
    flask.before_request(admission.enter)
    flask.teardown_request(admission.leave)
