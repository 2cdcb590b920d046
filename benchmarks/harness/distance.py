"""A server that seems to be on another machine, and the round trip to it."""

import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from benchmarks.harness import servers
from queuety.db.address import Address
from queuety.db.session import Session
from support import relay

ADDED_SECONDS = 0.002
NEAR, FAR = "on loopback", f"with {ADDED_SECONDS * 1000:g} ms to the server"

_PROBES = 50
_PROBE_PAUSE_SECONDS = 0.1


@contextmanager
def reached(url: str, *, far: bool) -> Iterator[str]:
    """Yields the URL for the workers. If `far`, it leads through a relay."""
    if not far:
        yield url
        return
    port = Address.parse(url).port
    with relay.running(port, ADDED_SECONDS) as running:
        yield url.replace(f":{port}/", f":{running.port}/")


class RoundTrips:
    """The milliseconds of a statement that does nothing. Under load they include waits for a core."""

    HEADER = "Round trip at rest, ms", "Under load, ms"

    def __init__(self) -> None:
        self._at_rest: list[float] = []
        self._under_load: list[float] = []

    def cells(self) -> tuple[str, ...]:
        return tuple(f"{statistics.median(times):.2f}" for times in (self._at_rest, self._under_load))

    def take_at_rest(self, url: str) -> None:
        with closing(servers.database(url).connect()) as db:
            self._at_rest += [_round_trip(db) for _ in range(_PROBES)]

    @contextmanager
    def taken_under_load(self, url: str) -> Iterator[None]:
        over = threading.Event()

        def probe() -> None:
            while not over.wait(_PROBE_PAUSE_SECONDS):
                self._under_load.append(_round_trip(db))

        with closing(servers.database(url).connect()) as db, ThreadPoolExecutor(1) as thread:
            probing = thread.submit(probe)
            try:
                yield
            finally:
                over.set()
            probing.result()


def _round_trip(db: Session) -> float:
    sent = time.monotonic()
    db.execute("DO 0")
    return (time.monotonic() - sent) * 1000
