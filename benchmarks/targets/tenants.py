"""How long the jobs that one tenant's computed key holds delay other jobs."""

import time

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Figure, Findings, of_figures
from benchmarks.harness.rounds import Spread
from benchmarks.harness.rows import READY, Rows


def measure(lab: Lab) -> Findings:
    blocked, figures = lab.scaled(100_000, quick=10_000), []
    with lab.site() as site:
        site.add(_jobs_of("'busy'"), blocked)
        with site.pool(1) as pool:
            pool.await_jobs(1)  # which uses up that tenant's limit
            for whose, rows in ("handler's", READY), ("tenant's", _jobs_of("CAST(seq AS CHAR)")):
                delays = []
                for _ in range(2 * lab.options.rounds):
                    number, sent = site.add(rows).start, time.monotonic()
                    delays.append(pool.await_start(number) - sent)
                name = f"Seconds until another {whose} job starts behind {blocked:,} held ones"
                figures.append(Figure(name, Spread.of(delays), ".3f", Bound.UNDER, 1, judged="high"))
        if sum(entry.number <= blocked for entry in site.journal.entries()) > 1:
            raise BrokenRun("a job ran that its tenant's limit should have blocked")
        if not site.db.rows(f"SELECT 1 FROM {site.db.tables.jobs} WHERE claimed_at IS NULL LIMIT 1"):
            raise BrokenRun("the worker had been through the held jobs before the last measurement")
    return of_figures("A backlog that a computed key holds, 1 worker", figures)


def _jobs_of(tenant: str) -> Rows:
    return Rows("'hourly_for_tenant'", payload=f"JSON_OBJECT('number', seq, 'tenant', {tenant})")
