"""`queuety migrate` on 1,000,000 jobs of a release, while that release works and dispatches. One round."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import require_single_runs
from benchmarks.harness.journal import Entry, Journal
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.stage import Site
from benchmarks.harness.workers import Workers
from queuety.db import migrations
from support import release

_WORKERS = 2
_RELEASE = release.FORMATS[1]  # the last whose tables need a migration
_TODAYS_CODE = {"PYTHONPATH": ""}  # in place of the release's


@dataclass(frozen=True, slots=True)
class _Phase:
    name: str
    seconds: float
    jobs_run: int
    dispatches: int
    longest_dispatch: float


def measure(lab: Lab) -> Findings:
    jobs = lab.scaled(1_000_000, quick=100_000)
    with ExitStack() as resources:
        sites = {"MariaDB": resources.enter_context(lab.released_site(_RELEASE))}
        if lab.options.mysql:
            sites["MySQL"] = resources.enter_context(lab.released_site(_RELEASE, on_mysql=True))
        with ThreadPoolExecutor() as threads:  # one fill keeps only one core busy
            list(threads.map(lambda site: site.run("benchmarks.apps.send_in_bulk", jobs, 0), sites.values()))
        outcomes = {server: _upgrade(site, jobs) for server, site in sites.items()}
    rows, targets = [], []
    for server, (phases, lost) in outcomes.items():
        rows += [
            (
                server,
                phase.name,
                f"{phase.seconds:.1f}",
                f"{phase.jobs_run:,}",
                f"{phase.dispatches:,}",
                f"{phase.longest_dispatch * 1000:,.0f}",
            )
            for phase in phases
        ]
        _, hindered, *unhindered = (phase.longest_dispatch * 1000 for phase in phases)
        name, form = f"Upgrade on {server}", "{:,.0f} ms"
        targets += [
            Target(f"{name}: longest dispatch", max(unhindered), Bound.AT_MOST, 1000, form),
            Target(f"{name}: the same behind an open transaction", hindered, Bound.AT_MOST, 1000, form),
            Target(f"{name}: jobs lost", lost, Bound.AT_MOST, 0, "{:,}"),
        ]
    return Findings(
        f"Upgrade of {jobs:,} jobs that the release, {_RELEASE}, wrote and works on",
        ("Server", "Phase", "Seconds", "Jobs run", "Dispatches", "Longest dispatch, ms"),
        rows,
        targets,
    )


def _upgrade(site: Site, jobs: int) -> tuple[list[_Phase], int]:
    """Also returns how many jobs were lost. The new jobs are urgent, and so pass the backlog."""
    calls = Journal(site.journal.path.with_name("dispatches"))
    calls.clear()
    sending = "benchmarks.apps.send_steadily", jobs, calls.path
    with site.pool(_WORKERS) as pool, site.start([sending]) as dispatcher:
        pool.await_jobs(1)
        dispatcher.until(lambda: len(calls), "the first dispatch")
        spans = {name: _timed(act, site) for name, act in _PHASES.items()}
        dispatcher.stop()
        if not site.db.rows(f"{_any_pending(site)} AND priority = 0 LIMIT 1"):
            raise BrokenRun("the backlog ran out before the upgrade had ended")
        urgent = f"{_any_pending(site)} AND priority > 0 LIMIT 1"
        pool.until(lambda: not site.db.rows(urgent), "the new jobs to run")
        pool.stop()
    with site.pool(1, **_TODAYS_CODE) as successor:
        successor.await_jobs(len(site.journal) + 1)
        successor.stop()
    runs, dispatches = site.journal.entries(), calls.entries()
    require_single_runs(runs)
    site.require_settled(len(runs))
    phases = [_phase(name, *span, runs, dispatches) for name, span in spans.items()]
    if not (phases[-1].jobs_run and phases[-1].dispatches):
        raise BrokenRun("the release no longer worked, or no longer dispatched, after the upgrade")
    return phases, _lost(site, jobs + len(dispatches), runs)


def _rest(_site: Site) -> None:
    time.sleep(1)


def _give_way(site: Site) -> None:
    """An app's transaction has used the table of jobs, and lasts until the migration has given way once."""
    table = site.db.tables.jobs
    with _in_use(site, table), _migration(site) as migration:
        migration.until(lambda: _waits_for(site, table), "the migration to reach the jobs")
        migration.until(lambda: not _waits_for(site, table), "the migration to give way")


def _kill_midway(site: Site) -> None:
    """It is held up at a later table, and so is killed after it has changed the table of jobs."""
    table = site.db.tables.catalogs
    with _in_use(site, table), _migration(site) as migration:
        migration.until(lambda: _waits_for(site, table), "the migration to get halfway")
    changed = site.db.rows(f"SHOW COLUMNS FROM {site.db.tables.jobs} LIKE 'result'")
    if not changed or migrations.version(site.db) == migrations.VERSION:
        raise BrokenRun("the migration was not killed midway")


def _finish(site: Site) -> None:
    with _migration(site) as migration:
        migration.await_end()
    if migrations.version(site.db) != migrations.VERSION:
        raise BrokenRun("the next migration did not finish the one that was killed")


_PHASES = {
    "Before": _rest,
    "`migrate` behind an open transaction": _give_way,
    "`migrate`, killed midway": _kill_midway,
    "The next `migrate`": _finish,
    "After": _rest,
}


def _migration(site: Site) -> AbstractContextManager[Workers]:
    """One that still runs at the end of the block gets SIGKILL."""
    return site.start([("queuety", "migrate")], **_TODAYS_CODE)


@contextmanager
def _in_use(site: Site, table: str) -> Iterator[None]:
    """By an open transaction, which any ALTER of the table must wait for."""
    with site.other_connection() as db:
        db.execute("BEGIN")
        db.rows(f"SELECT 1 FROM {table} LIMIT 1")
        yield
        db.execute("ROLLBACK")


def _waits_for(site: Site, table: str) -> bool:
    statements = site.db.rows(
        "SELECT info FROM information_schema.processlist"
        " WHERE db = DATABASE() AND state = 'Waiting for table metadata lock'"
    )
    return any(f"ALTER TABLE {table}" in (statement or "") for (statement,) in statements)


def _any_pending(site: Site) -> str:
    return f"SELECT 1 FROM {site.db.tables.jobs} WHERE queue = 'default' AND status = 'pending'"


def _timed(act: Callable[[Site], None], site: Site) -> tuple[float, float]:
    start = time.monotonic()
    act(site)
    return start, time.monotonic()


def _phase(name: str, start: float, end: float, runs: Sequence[Entry], dispatches: Sequence[Entry]) -> _Phase:
    """A dispatch belongs to the phase in which it began."""
    waits = [call.ended - call.started for call in dispatches if start <= call.started < end]
    jobs_run = sum(start <= run.ended < end for run in runs)
    return _Phase(name, end - start, jobs_run, len(waits), max(waits, default=0))


def _lost(site: Site, dispatched: int, runs: Sequence[Entry]) -> int:
    """Those that have neither run nor still wait."""
    waiting = site.db.rows(
        f"SELECT JSON_VALUE(payload, '$.number') FROM {site.db.tables.jobs} WHERE status = 'pending'"
    )
    return len(set(range(dispatched)) - {run.number for run in runs} - {int(number) for (number,) in waiting})
