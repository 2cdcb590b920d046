"""Durable jobs: a million that wait, the time to wake, steps a second, many children, and a long history."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from benchmarks.harness import servers
from benchmarks.harness.backlogs import Backlog, Shape
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import elapsed, require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Figure, Findings, of_figures
from benchmarks.harness.rounds import Spread, alternate
from benchmarks.harness.rows import DELAYED, READY, Rows
from benchmarks.harness.stage import DURABLE, Site, concurrency
from benchmarks.harness.workers import Workers
from queuety import Queuety
from queuety.db.session import NOW, PRECISELY_NOW, seconds_between
from queuety.jobs.sql.conditions import FOR_EVER
from queuety.scaling.backlog import BacklogReader
from queuety.scaling.rule import demand

_WORKERS, _SLOTS = 2, 100
_IDLE_SECONDS = 1.2  # after which a pool polls at its slowest
_WATCHED_SECONDS = 10
_SLEEPING = replace(
    DELAYED,
    handler="'signalled'",
    more=(("is_durable", "1"), ("has_checkpoints", "1"), ("waits_for", "'[1]'")),
)

_Figure = tuple[str, Spread, str, Bound, float]  # with its format and its target


def measure(lab: Lab) -> Findings:
    rounds, steps = lab.options.rounds, lab.scaled(1_000, quick=100)
    figures: list[_Figure] = [
        ("From a signal to the next step, ms", _wake(lab, "signalled", _signal), ".0f", Bound.UNDER, 100),
        ("From a child's end to the next step, ms", _wake(lab, "calling", _release), ".0f", Bound.UNDER, 100),
        *(
            (
                f"Steps a second: {kind}",
                Spread.of(_steps(lab, kind) for _ in range(rounds)),
                ",.0f",
                Bound.AT_LEAST,
                1500,
            )
            for kind in ("once", "aonce", "call")
        ),
        ("`call_many` against the plain drain", _fan_out(lab), ".0%", Bound.AT_LEAST, 0.6),
        *(
            (
                f"{steps:,} steps of {kind}: last wake-up less first, ms",
                _replay(lab, kind, steps),
                ".0f",
                Bound.AT_MOST,
                50,
            )
            for kind in ("once", "sleep", "call")
        ),
        *_million(lab),
    ]
    return of_figures("Durable jobs", [Figure(*each) for each in figures])


def _await_waiting(site: Site, pool: Workers, job_id: int) -> None:
    waiting = f"SELECT 1 FROM {site.db.tables.jobs} WHERE id = {job_id:d} AND waits_for IS NOT NULL"
    pool.until(lambda: site.db.rows(waiting), "the job to wait")


def _signal(app: Queuety, job_id: int) -> float | None:
    sent = time.monotonic()
    app.jobs.signal(job_id, "go")
    return sent


def _release(app: Queuety, job_id: int) -> None:
    """The child, whose end the journal has."""
    app.jobs.retry(job_id + 1)


def _wake(lab: Lab, handler: str, wake: Callable[[Queuety, int], float | None]) -> Spread:
    """The child runs in another pool, so the parent's is idle and has to notice."""
    samples = []
    with (
        lab.site() as site,
        site.pool(1, app=DURABLE) as pool,
        site.pool(1, "--queue=children", app=DURABLE),
    ):
        app = Queuety(database_url=site.url)
        for _ in range(lab.scaled(15, quick=3)):
            _await_waiting(site, pool, job_id := app.dispatch(handler, {"number": 1}))
            time.sleep(_IDLE_SECONDS + random.uniform(0, 0.1))
            site.journal.clear()
            sent = wake(app, job_id)
            woken = pool.await_start(1)
            samples.append((woken - (sent or site.journal.entries()[0].ended)) * 1000)
    return Spread.of(samples)


def _steps(lab: Lab, kind: str) -> float:
    jobs, count = lab.scaled(1_000, quick=400), 2 if kind == "call" else 10
    with lab.site() as site, site.pool(_WORKERS, app=DURABLE, **concurrency(_SLOTS)) as pool:
        site.add(READY)
        pool.until(lambda: site.count("completed"), "the pool to start")
        site.journal.clear()
        began = time.monotonic()
        site.add(Rows(f"'many_{kind}'", payload=f"JSON_OBJECT('number', seq, 'count', {count:d})"), jobs)
        pool.await_jobs(jobs)
        require_single_runs(entries := site.journal.entries())
        return jobs * count / (max(entry.ended for entry in entries) - began)


def _fan_out(lab: Lab) -> Spread:
    """From the first child's start to the parent's next step, against as many plain jobs."""
    jobs = lab.scaled(10_000, quick=3_000)

    def speed(is_called: bool) -> float:
        with lab.site() as site, site.pool(_WORKERS, app=DURABLE) as pool:
            site.add(READY, 200)
            pool.until(lambda: site.count("completed") == 200, "the pool to start")
            site.journal.clear()
            if is_called:
                site.add(Rows("'fan_out'", payload=f"JSON_OBJECT('count', {jobs:d})"))
            else:
                site.add(READY, jobs)
            pool.until(lambda: not site.count("pending") + site.count("processing"), "the jobs to end")
            entries = site.journal.entries()
        if len(entries) != jobs + 3 * is_called:  # each of its two runs, and its end
            raise BrokenRun(f"{jobs:,} jobs left {len(entries):,} entries; the parent may have woken twice")
        return jobs / elapsed(entries[1:] if is_called else entries)

    speeds = alternate((False, True), speed, lab.options.rounds)
    plain, called = speeds[False].median, speeds[True]
    return Spread(called.median / plain, called.low / plain, called.high / plain)


def _replay(lab: Lab, kind: str, steps: int) -> Spread:
    """From the claim to the step after the wait, for five wake-ups before those steps and five after."""
    wakes = 5
    with lab.site() as site, site.pool(1, app=DURABLE) as pool:
        app = Queuety(database_url=site.url)
        job_id = app.dispatch("long_history", {"kind": kind, "count": steps, "wakes": wakes})
        costs = []
        for number in range(2 * wakes):
            is_due = f"SELECT 1 FROM {site.db.tables.waits} WHERE name = 'wake {number:d}'"
            pool.until(lambda: site.db.rows(is_due), "the job's steps", seconds=600)  # noqa: B023
            _await_waiting(site, pool, job_id)
            app.jobs.signal(job_id, f"wake {number}")
            costs.append(pool.await_start(number) - _claimed_at(site, job_id))
    first = statistics.median(costs[:wakes])
    return Spread.of((cost - first) * 1000 for cost in costs[wakes:])


def _claimed_at(site: Site, job_id: int) -> float:
    """On the monotonic clock."""
    ago = seconds_between("claimed_at", PRECISELY_NOW)
    ((seconds,),) = site.db.rows(f"SELECT {ago} FROM {site.db.tables.jobs} WHERE id = {job_id:d}")
    return time.monotonic() - float(seconds)


def _million(lab: Lab) -> list[_Figure]:
    """Half sleep, and half wait for a signal with no timeout."""
    many, few = lab.scaled(1_000_000, quick=30_000), lab.scaled(20_000, quick=4_000)
    ballast = [(_SLEEPING, many // 2), (replace(_SLEEPING, available_at=FOR_EVER), many // 2)]
    with lab.site() as empty, lab.site() as full:
        for rows, count in ballast:
            full.add(rows, count)
        full.db.execute(
            f"INSERT INTO {full.db.tables.waits} (job_id, number, kind, name, started_at, due_at)"
            f" SELECT id, 1, IF(available_at = {FOR_EVER}, 'wait_for', 'sleep'), 'go', {NOW},"
            f" NULLIF(available_at, {FOR_EVER}) FROM {full.db.tables.jobs}"
        )
        slots = demand(BacklogReader(["default"]).read(full.db, 30), None, 30).slots
        statements = _idle_statements(full) / _idle_statements(empty)
        backlogs = {site: Backlog(site, Shape("waiting", few, few // 2)) for site in (empty, full)}
        speeds = alternate(list(backlogs), lambda site: backlogs[site].speed(_WORKERS), lab.options.rounds)
    what = f"{many:,} waiting jobs:"
    return [
        (f"{what} slots asked for", Spread.of([slots]), ".0f", Bound.AT_MOST, 0),
        (
            f"{what} an idle pool's statements, against none",
            Spread.of([round(statements, 1)]),
            ".1f",
            Bound.AT_MOST,
            1,
        ),
        (
            f"{what} drain, against none",
            Spread.of([speeds[full].median / speeds[empty].median]),
            ".0%",
            Bound.AT_LEAST,
            0.9,
        ),
    ]


def _idle_statements(site: Site) -> int:
    with site.pool(1, app=DURABLE) as pool:
        pool.until(lambda: site.db.rows(f"SELECT 1 FROM {site.db.tables.leaders}"), "the pool to lead")
        time.sleep(3 * _IDLE_SECONDS)
        before = servers.counter(site.db, "Questions")
        time.sleep(_WATCHED_SECONDS)
        statements = servers.counter(site.db, "Questions") - before
        pool.stop()
    return statements
