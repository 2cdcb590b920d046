"""Each page of the dashboard and `status --check`, among 1,000,000 jobs and among 100,000."""

import time
from dataclasses import replace

from benchmarks.harness import dashboard
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import Rows, sequence
from benchmarks.harness.stage import Site
from queuety import Queuety
from queuety.db.session import NOW
from queuety.features.summaries.sql.minute_sums import COLUMNS, Sums

_GROUPS, _HANDLERS, _ERRORS, _RUNNING = 5000, 500, 100, 500
_CHECK = "queuety status --check"
_WEEK = 7 * 86400

# Each with words that show that it has done its work. {last} is the id of the newest job.
_PAGES = {
    "/": "need attention",
    "/?period=7d": "jobs completed",
    "/?handler=noop_7": "jobs completed",
    "/queues": "no worker",
    "/handlers": "noop_",
    "/handlers?period=1d": "noop_",
    "/limits": "most jobs waiting",
    "/jobs": "Older",
    **{f"/jobs?status={status}": "Older" for status in ("pending", "processing", "completed", "buried")},
    "/jobs?status=cancelled": "No job matches",
    "/jobs?status=completed&before=5000": "Older",
    "/jobs?queue=queue_1": "Older",
    "/jobs?queue=queue_1&status=buried": "Older",
    "/jobs?handler=noop_7": "Older",
    "/jobs?handler=noop_7&status=completed": "Older",
    "/jobs?group=tenant+7&status=pending&due=1": "noop_",
    "/jobs?error_text=nowhere": "has looked back as far as",
    "/jobs?handler=rare": "#1<",
    "/jobs?tag=all": "Older",
    "/jobs?tag=all&status=buried": "Older",
    "/jobs?tag=order:1": "#1<",
    "/jobs?id=1,2,{last}": "#1<",
    "/jobs?since=1h": "Older",
    "/jobs?since=6d&until=5d": "Older",
    "/jobs?batch=1": "Older",
    "/jobs?error=0000000000000001": "buried",
    "/jobs?text=number": "Older",
    "/jobs?text=nowhere": "has looked back as far as",
    "/jobs/delete?status=completed": " job",
    "/jobs/1": "Attempt 1",
    "/jobs/{last}": "No worker serves",
    "/errors": "Older",
    "/workflows": "Older",
    "/workflows?status=failed": "run",
    "/workflows/1": "waiting",
    "/batches": "import",
    "/batches/1": "buried members",
    "/schedules": "Schedules",
    "/workers": "Workers",
    _CHECK: "no worker serves",
}


def measure(lab: Lab) -> Findings:
    """Each load is a person's, so none is served from a shared reading."""
    sizes = few, many = lab.scaled(100_000, quick=60_000), lab.scaled(1_000_000, quick=120_000)
    with lab.site() as small, lab.site() as large:
        _fill(small, few)
        _fill(large, many)
        with dashboard.serve(small) as of_few, dashboard.serve(large) as of_many:

            def load(path: str, jobs: int) -> float:
                if path == _CHECK:
                    return _check(small if jobs == few else large)
                served = of_few if jobs == few else of_many
                return served.load(path.format(last=jobs), must_say=_PAGES[path])

            cases = [(path, jobs) for path in _PAGES for jobs in sizes]
            costs = alternate(cases, lambda case: load(*case), 2 * lab.options.rounds + 1)
    slowest = max(_PAGES, key=lambda path: costs[path, many].high)
    growths = {path: costs[path, many].median / costs[path, few].median for path in _PAGES}
    steepest = max(growths, key=growths.__getitem__)
    return Findings(
        "The dashboard's pages, milliseconds",
        ("Page", *(f"{jobs:,} jobs" for jobs in sizes)),
        [(f"`{path}`", *(f"{costs[path, jobs]:,.0f}" for jobs in sizes)) for path in _PAGES],
        [
            Target(
                f"The slowest load, of `{slowest}`",
                costs[slowest, many].high,
                Bound.UNDER,
                1000,
                "{:,.0f} ms",
            ),
            Target(f"The page that grows most, `{steepest}`", growths[steepest], Bound.AT_MOST, 2, "{:.2f}x"),
        ],
    )


def _check(site: Site) -> float:
    """With the start of Python."""
    started = time.monotonic()
    if _PAGES[_CHECK] not in site.output(*_CHECK.split(), status=1):
        raise BrokenRun(f"{_CHECK} should say {_PAGES[_CHECK]!r}")
    return (time.monotonic() - started) * 1000


def _fill(site: Site, jobs: int) -> None:
    """A week of jobs, all in one batch. The older 60% have ended, and one in 50 of those is buried."""
    db, tables, ended = site.db, site.db.tables, jobs * 6 // 10
    created = f"{NOW} - INTERVAL ({jobs} - seq) * {_WEEK} DIV {jobs} SECOND"
    status = f"IF(seq % 50, 'completed', 'buried'), IF(seq <= {ended + _RUNNING}, 'processing', 'pending')"
    rows = replace(
        Rows.in_groups(_GROUPS),
        handler=f"IF(seq = 1, 'rare', CONCAT('noop_', seq % {_HANDLERS}))",
        queue="CONCAT('queue_', seq % 3)",
        status=f"IF(seq <= {ended}, {status})",
        completed_at=f"IF(seq <= {ended} AND seq % 50, {created}, NULL)",
        available_at=created,
        reserved_at=f"{NOW} + INTERVAL 1 DAY",
        more=(("id", "seq"), ("created_at", created), ("member_of", "1")),
    )
    site.add(rows, jobs)
    fingerprint, buried = f"LPAD(id DIV 50 % {_ERRORS}, 16, '0')", "status = 'buried'"
    state = "FIELD(status, 'completed', 'buried')"
    sums, figures = ", ".join(COLUMNS), ", ".join(map(str, Sums(100, 2, 1, 100, 5000, 100, 500, 90).values))
    for statement in (
        f"INSERT INTO {tables.job_tags} SELECT 'all', id FROM {tables.jobs}",
        f"INSERT INTO {tables.job_tags} SELECT CONCAT('order:', id), id FROM {tables.jobs}",
        f"INSERT INTO {tables.logs} (id, job_id, queue, handler, event, attempt, duration_ms, created_at)"
        f" SELECT id, id, queue, handler, CONCAT(status), 1, 5, created_at FROM {tables.jobs}"
        f" WHERE id <= {ended}",
        f"INSERT INTO {tables.log_position} VALUES (1, {ended})",
        f"INSERT INTO {tables.minute_sums} (queue, minute, {sums}) SELECT '', {NOW} - INTERVAL seq MINUTE,"
        f" {figures} FROM {sequence(db, range(_WEEK // 60))}",
        *(
            f"INSERT INTO {tables.handler_sums} (minutes, start, handler, {sums})"
            f" SELECT {minutes}, {NOW} - INTERVAL seq DIV {_HANDLERS} * {minutes} MINUTE,"
            f" CONCAT('noop_', seq % {_HANDLERS}), {figures} FROM {sequence(db, range(periods * _HANDLERS))}"
            for minutes, periods in ((1, 24 * 60), (60, 14 * 24))  # every handler has run in every minute
        ),
        f"INSERT INTO {tables.burials} SELECT id, {fingerprint} FROM {tables.jobs} WHERE {buried}",
        f"INSERT INTO {tables.error_groups} SELECT fingerprint, 'noop_0', 'Refused', COUNT(*), {NOW}, {NOW},"
        f" 'jobs.py:1 in noop', 'no', MAX(job_id) FROM {tables.burials} GROUP BY fingerprint",
        f"INSERT INTO {tables.job_batches} (name, handler, queue, created_at)"
        f" VALUES ('import', '', '', {NOW})",
        f"INSERT INTO {tables.batch_members} SELECT 1, id, {state} FROM {tables.jobs}",
    ):
        db.execute(statement)
    Queuety(database_url=site.url).workflow("approval").wait_for_signal("yes").dispatch()
    columns = "name, plan, status, stage, parts_left, output_bytes, cost, created_at"
    db.execute(
        f"INSERT INTO {tables.flow_runs} ({columns}) SELECT {columns}"
        f" FROM {tables.flow_runs}, {sequence(db, range(jobs // 4))}"
    )
