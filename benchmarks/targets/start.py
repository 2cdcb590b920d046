"""A pod's start on large tables and with many schedules, against its start on empty tables."""

import statistics
import time

from benchmarks.apps.terms import SCHEDULES
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import COMPLETED, READY, sequence
from benchmarks.harness.stage import OURS, Site
from queuety.db import migrations

_SCHEDULED = "benchmarks.apps.many_schedules"
_AT_ONCE = 500_000
_WATCHED_SECONDS = 3  # after the first job, for the chores that a start sets off


def measure(lab: Lab) -> Findings:
    jobs, rounds = lab.scaled(5_000_000, quick=_AT_ONCE), lab.options.rounds
    with lab.site() as empty, lab.site() as full:
        for _ in range(jobs // _AT_ONCE):
            numbers = sequence(full.db, full.add(COMPLETED, _AT_ONCE))
            full.db.execute(
                f"INSERT INTO queuety_job_tags (tag, job_id) SELECT CONCAT('order:', seq), seq FROM {numbers}"
            )
        with full.pool(1, app=_SCHEDULED) as pool:
            mark = "SELECT 1 FROM queuety_sweeps WHERE name LIKE 'schedules:%'"
            pool.until(lambda: full.db.rows(mark), "the schedules to be registered")
            pool.stop()
        starts = [
            (
                _start(empty, OURS, is_empty=True),
                _start(empty, _SCHEDULED, is_empty=True),
                _start(full, _SCHEDULED),
            )
            for _ in range(rounds)
        ]
    plain, scheduled, large = (
        [statistics.median(figures) for figures in zip(*each, strict=True)]
        for each in zip(*starts, strict=True)
    )
    cases = {
        "Empty tables, no schedules": plain,
        f"Empty tables, {SCHEDULES:,} schedules in the code": scheduled,
        f"{jobs:,} jobs and tags, and those schedules": large,
    }
    return Findings(
        "A pod's start",
        ("Case", "Seconds to the first job", f"Rows read until {_WATCHED_SECONDS} s later"),
        [(name, f"{seconds:.2f}", f"{rows:,.0f}") for name, (seconds, rows) in cases.items()],
        [
            Target(
                "A start on large tables: time, against the same app's",
                large[0] / scheduled[0],
                Bound.AT_MOST,
                1.5,
                "{:.2f}x",
            ),
            Target(
                "A start on large tables: rows, against no schedules",
                large[1] / plain[1],
                Bound.AT_MOST,
                1.5,
                "{:.2f}x",
            ),
        ],
    )


def _start(site: Site, app: str, *, is_empty: bool = False) -> tuple[float, int]:
    if is_empty:
        migrations.empty_tables(site.db)
    # As after an hour at zero pods.
    site.db.execute(
        "UPDATE queuety_sweeps SET due_at = due_at - INTERVAL 1 HOUR WHERE name NOT LIKE 'schedules:%'"
    )
    number, before, began = site.add(READY).start, _rows_read(site), time.monotonic()
    with site.pool(1, app=app) as pool:
        seconds = pool.await_start(number) - began
        time.sleep(_WATCHED_SECONDS)
        rows = _rows_read(site) - before
        pool.stop()
    return seconds, rows


def _rows_read(site: Site) -> int:
    return sum(int(value) for _, value in site.db.rows("SHOW GLOBAL STATUS LIKE 'Handler_read%'"))
