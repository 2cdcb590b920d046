"""An atomic job that inserts one row, beside the same job with a transaction of its own."""

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import BOOKING, concurrency

_HANDLERS = ("own_transaction", "atomic")
_SLOTS = (1, 4)


def measure(lab: Lab) -> Findings:
    jobs = lab.scaled(3_000, quick=600)
    cases = [(handler, slots) for slots in _SLOTS for handler in _HANDLERS]
    speeds = alternate(cases, lambda case: _speed(lab, *case, jobs), lab.options.rounds)
    return Findings(
        f"{jobs:,} jobs that each insert a row through a SQLAlchemy session, in jobs a second",
        ("Concurrency", "With its own transaction", "Atomic"),
        [(str(slots), *(f"{speeds[handler, slots]:,.0f}" for handler in _HANDLERS)) for slots in _SLOTS],
        [
            Target(
                f"An atomic job at concurrency {slots}, against one with its own transaction",
                speeds["atomic", slots].median / speeds["own_transaction", slots].median,
                Bound.AT_LEAST,
                0.8,
                "{:.2f}x",
            )
            for slots in _SLOTS
        ],
    )


def _speed(lab: Lab, handler: str, slots: int, jobs: int) -> float:
    with lab.site() as site:
        site.db.execute("CREATE TABLE entries (id SERIAL, number INT NOT NULL)")
        site.add(Rows(f"'{handler}'"), jobs)
        with site.pool(1, app=BOOKING, **concurrency(slots)) as pool:
            pool.await_jobs(jobs)
            pool.stop()
        site.require_settled(jobs)
        if (entries := site.db.rows("SELECT COUNT(*) FROM entries")[0][0]) != jobs:
            raise BrokenRun(f"{jobs:,} jobs made {entries:,} entries")
        return jobs_per_second(site.journal.entries(), 1)
