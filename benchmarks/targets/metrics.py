"""A scrape of /metrics with 500 handlers, 50 queues and 16 workers, and /healthz during it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from http import HTTPStatus
from http.client import HTTPConnection

from benchmarks.apps.terms import MANY_HANDLERS
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import Spread
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import pool_command
from queuety.settings import MB
from support.ports import free_port

_WORKERS, _QUEUES = 16, 50
_PROBE_PAUSE_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class _Cost:
    megabytes: float
    scrape: Spread
    health: Spread


def measure(lab: Lab) -> Findings:
    """Each handler has run in one queue, so a pool of 1 queue has as many series in use as one of 50."""
    costs = {queues: _cost(lab, queues) for queues in (1, _QUEUES)}
    one, many = costs.values()
    name = f"/metrics with {_QUEUES} queues"
    return Findings(
        f"/metrics with {MANY_HANDLERS} handlers and {_WORKERS} workers",
        ("Queues", "Supervisor's RSS, MB", "Scrape, ms", "Slowest /healthz during it, ms"),
        [
            (str(queues), f"{cost.megabytes:.0f}", f"{cost.scrape:,.0f}", f"{cost.health:,.0f}")
            for queues, cost in costs.items()
        ],
        [
            *(
                Target(f"{name}: {what}, against 1 queue", ratio, Bound.AT_MOST, 1.5, "{:.2f}x")
                for what, ratio in (
                    ("supervisor's RSS", many.megabytes / one.megabytes),
                    ("time of a scrape", many.scrape.median / one.scrape.median),
                )
            ),
            Target(f"{name}: /healthz during a scrape", many.health.median, Bound.UNDER, 100, "{:.0f} ms"),
        ],
    )


def _cost(lab: Lab, queues: int) -> _Cost:
    port = free_port()
    command = (
        *pool_command(_WORKERS, "benchmarks.apps.many_handlers"),
        f"--queue={','.join(f'queue_{n}' for n in range(queues))}",
        f"--metrics-port={port}",
    )
    rows = replace(Rows.interleaved(MANY_HANDLERS), queue=f"CONCAT('queue_', seq % {queues})")
    with lab.site() as site, site.start([command]) as pool:
        pool.await_jobs(len(site.add(rows, MANY_HANDLERS)))
        pool.until(lambda: _completed(port) == MANY_HANDLERS, "/metrics to count every job")
        require_single_runs(site.journal.entries())
        scrapes, probes = zip(*(_scrape(port) for _ in range(2 * lab.options.rounds + 1)), strict=True)
        return _Cost(pool.processes()[0].memory_info().rss / MB, Spread.of(scrapes), Spread.of(probes))


def _completed(port: int) -> float:
    return sum(
        float(line.split()[-1])
        for line in _get(port, "/metrics").splitlines()
        if line.startswith(b"queuety_jobs_total") and b'outcome="completed"' in line
    )


def _scrape(port: int) -> tuple[float, float]:
    """The milliseconds of one scrape, and of the slowest health check while it lasted."""
    with ThreadPoolExecutor(1) as thread:
        scrape = thread.submit(_milliseconds, port, "/metrics")
        probes = [_milliseconds(port, "/healthz")]
        while not scrape.done():
            time.sleep(_PROBE_PAUSE_SECONDS)
            probes.append(_milliseconds(port, "/healthz"))
    return scrape.result(), max(probes)


def _milliseconds(port: int, path: str) -> float:
    started = time.monotonic()
    _get(port, path)
    return (time.monotonic() - started) * 1000


def _get(port: int, path: str) -> bytes:
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != HTTPStatus.OK:
            raise BrokenRun(f"{path} answered {response.status}")
        return response.read()
