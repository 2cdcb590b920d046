"""`queuety web` on a site, and loading its pages."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.stage import Site
from support.ports import free_port


@dataclass(frozen=True, slots=True)
class Dashboard:
    port: int

    def load(self, path: str, *, must_say: str = "", refresh: bool = False) -> float:
        """Returns the milliseconds that it took."""
        started = time.monotonic()
        if must_say not in self.read(path, refresh=refresh):
            raise BrokenRun(f"{path} should say {must_say!r}")
        return (time.monotonic() - started) * 1000

    def read(self, path: str, *, refresh: bool = False) -> str:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path, headers={"HX-Request": "true"} if refresh else {})
            if (response := connection.getresponse()).status != HTTPStatus.OK:
                raise BrokenRun(f"{path} answered {response.status}")
            return response.read().decode()

    def is_up(self) -> bool:
        with suppress(ConnectionError):
            return bool(self.load("/healthz"))
        return False


@contextmanager
def serve(site: Site) -> Iterator[Dashboard]:
    dashboard = Dashboard(free_port())
    with site.start([("queuety", "web", f"--port={dashboard.port}")]) as process:
        process.until(dashboard.is_up, "the dashboard to start")
        yield dashboard
