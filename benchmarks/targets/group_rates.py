"""A million jobs that their groups' rates hold, and how soon an override takes effect."""

import random
import time
from collections import defaultdict

from benchmarks.apps.terms import GROUP_RATE
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import most_within, require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Figure, Findings, of_figures
from benchmarks.harness.rounds import Spread
from benchmarks.harness.rows import READY, Rows
from benchmarks.harness.stage import TENANTS, Site, concurrency
from benchmarks.harness.workers import Workers
from queuety import Queuety

_WORKERS, _SLOTS = 2, 20
_WINDOWS = 3


def measure(lab: Lab) -> Findings:
    jobs, groups = lab.scaled(1_000_000, quick=10_000), lab.scaled(1_000, quick=50)
    with lab.site() as site:
        site.add(Rows("'group_rated'", group=f"CONCAT('tenant ', seq % {groups:d})"), jobs)
        with site.pool(_WORKERS, app=TENANTS, **concurrency(_SLOTS)) as pool:
            pool.await_jobs(groups * GROUP_RATE.max)  # until then no job is held
            amid_openings = _others(site, pool, GROUP_RATE.window * _WINDOWS)
            starts = _starts_by_group(site, jobs, groups)
            limits = Queuety(database_url=site.url).limits
            for group in range(groups):
                limits.set(f"tenant {group}", rate=(1, 3600))
            held = f"SELECT 1 FROM {site.db.tables.rate_holds} WHERE source = 'override'"
            pool.until(lambda: len(site.db.rows(held)) == groups, "every group to be held")
            cpu = _held_cpu(lab, pool)
            others = _others(site, pool, lab.scaled(20, quick=4))
            among_many = Spread.of(_override(site, pool, groups) for _ in range(lab.scaled(15, quick=3)))
            pool.stop()
        written = site.db.rows(
            f"SELECT COUNT(*) FROM {site.db.tables.jobs} WHERE claimed_at AND status = 'pending'"
        )
    what, most = f"{jobs:,} jobs in {groups:,} groups:", GROUP_RATE.max
    gaps = [(each[-1] - each[(len(each) - 1) % most]) / ((len(each) - 1) // most) for each in starts]
    used = Spread.of(GROUP_RATE.window / gap for gap in gaps)
    fullest = max(most_within(each, GROUP_RATE.window) for each in starts)
    return of_figures(
        f"A rate of {most} in {GROUP_RATE.window:g} s for each group, {_WORKERS} workers of {_SLOTS} slots",
        [
            Figure(f"{what} held jobs that were written", Spread.of(written[0]), ".0f", Bound.AT_MOST, 0),
            Figure(
                f"{what} share of each rate that is used", used, ".1%", Bound.AT_LEAST, 0.95, judged="low"
            ),
            Figure(f"{what} most starts in a window", Spread.of([fullest]), ".0f", Bound.AT_MOST, most),
            Figure(
                f"{what} seconds until another job starts", others, ".3f", Bound.AT_MOST, 0.2, judged="high"
            ),
            Figure(f"{what} the same while windows open, and older jobs go first", amid_openings, ".3f"),
            Figure(f"{what} cores that the workers use while all are held", Spread.of([cpu]), ".2f"),
            Figure(
                f"{what} seconds from `limits.set` to a start",
                among_many,
                ".2f",
                Bound.UNDER,
                1,
                judged="high",
            ),
        ],
    )


def _others(site: Site, pool: Workers, seconds: float) -> Spread:
    end, waits = time.monotonic() + seconds, []
    while time.monotonic() < end:
        time.sleep(random.uniform(1, 2))
        number, sent = site.add(READY).start, time.monotonic()
        waits.append(pool.await_start(number) - sent)
    return Spread.of(waits)


def _starts_by_group(site: Site, jobs: int, groups: int) -> list[list[float]]:
    require_single_runs(entries := site.journal.entries())
    starts = defaultdict(list)
    for entry in entries:
        if entry.number <= jobs:
            starts[entry.number % groups].append(entry.started)
    if len(starts) < groups or min(map(len, starts.values())) <= GROUP_RATE.max:
        raise BrokenRun("a group did not get through its first window")
    return list(map(sorted, starts.values()))


def _held_cpu(lab: Lab, pool: Workers) -> float:
    time.sleep(seconds := lab.scaled(10, quick=2))
    before = pool.cpu_seconds()
    time.sleep(seconds)
    return (pool.cpu_seconds() - before) / seconds


def _override(site: Site, pool: Workers, groups: int) -> float:
    """Every group is held for an hour, and one gets room for one more start."""
    time.sleep(random.uniform(1, 2))
    limits, group = Queuety(database_url=site.url).limits, f"tenant {random.randrange(groups)}"
    (current,) = site.db.rows(
        f"SELECT rate_starts FROM {site.db.tables.limit_overrides} WHERE concurrency_group = %s", (group,)
    )[0]
    before, sent = len(site.journal), time.monotonic()
    limits.set(group, rate=(current + 1, 3600))
    pool.await_jobs(before + 1)
    return site.journal.entries()[before].started - sent
