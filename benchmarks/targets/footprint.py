"""What a job costs the database in binary log and in storage, and what one costs that only runs."""

import time
from dataclasses import replace

from benchmarks.harness import servers
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import Site, concurrency
from queuety import Queuety

_SLEEPERS, _SLEEPER_BYTES = 50, 100_000


def measure(lab: Lab) -> Findings:
    jobs = lab.scaled(5000, quick=200)
    rows = [
        (f"{size:,} bytes", image, *(f"{figure:,.0f}" for figure in _cost(lab, size, image, jobs)))
        for size in (100, 2000)
        for image in ("FULL", "MINIMAL")
    ]
    rate = _of_sleepers(lab)
    name = f"{_SLEEPERS} sleeping jobs of {_SLEEPER_BYTES // 1000} KB: binary log a second"
    return Findings(
        f"Bytes for each of {jobs:,} jobs, dispatched and claimed singly",
        ("Payload", "binlog_row_image", "Binary log", "Kept in jobs", "Kept in logs"),
        rows,
        [Target(name, rate / 1000, Bound.UNDER, 20, "{:.1f} KB")],
    )


def _cost(lab: Lab, size: int, image: str, jobs: int) -> tuple[float, ...]:
    with lab.replicated_site() as (site, pair):
        pair.primary.sql(f"SET GLOBAL binlog_row_image = {image}")
        app, before = Queuety(database_url=site.url), servers.binary_log_bytes(site.db)
        for number in site.take_numbers(jobs):
            app.dispatch("noop", {"number": number, "padding": "x" * (size - 30)})
        with site.pool(1, QUEUETY_WORKER_PREFETCH="1") as pool:
            pool.await_jobs(jobs)
            pool.stop()
        logged = servers.binary_log_bytes(site.db) - before
        return tuple(total / jobs for total in (logged, _stored(site, "jobs"), _stored(site, "logs")))


def _stored(site: Site, table: str) -> int:
    site.db.execute(f"ANALYZE TABLE queuety_{table}")
    ((size,),) = site.db.rows(
        "SELECT data_length + index_length FROM information_schema.tables"
        " WHERE table_schema = DATABASE() AND table_name = %s",
        (f"queuety_{table}",),
    )
    return int(size)


def _of_sleepers(lab: Lab) -> float:
    """For longer than PHP's sweep would let a row go unwritten."""
    seconds, payload = (
        lab.scaled(70, quick=3),
        f"JSON_OBJECT('number', seq, 'padding', REPEAT('x', {_SLEEPER_BYTES}))",
    )
    with lab.replicated_site() as (site, _), site.pool(1, **concurrency(_SLEEPERS)) as pool:
        pool.await_jobs(len(site.add(replace(Rows.of("sleep"), payload=payload), _SLEEPERS)))
        before = servers.binary_log_bytes(site.db)
        time.sleep(seconds)
        return (servers.binary_log_bytes(site.db) - before) / seconds
