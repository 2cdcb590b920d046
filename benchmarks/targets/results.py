"""The no-op drain with a small stored result, beside the plain one."""

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target, plural
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import Rows
from benchmarks.harness.stage import TALKING, Site
from benchmarks.targets.drain import POOLS

_PLAIN, _STORING = "noop", "echo"
_NAMES = {_PLAIN: "Plain", _STORING: "With a small stored result"}


def measure(lab: Lab) -> Findings:
    jobs = lab.scaled(20_000, quick=6_000)

    def speed(handler: str, workers: int) -> float:
        with lab.site() as site:
            site.add(Rows.of(handler), jobs)
            with site.pool(workers, app=TALKING) as pool:
                pool.await_jobs(jobs)
                pool.stop()
            site.require_settled(jobs)
            _require_results(site, jobs if handler == _STORING else 0)
            return jobs_per_second(site.journal.entries(), workers)

    cases = [(handler, workers) for workers in POOLS for handler in _NAMES]
    speeds = alternate(cases, lambda case: speed(*case), lab.options.rounds)
    return Findings(
        f"No-op drain of {jobs:,} jobs with and without results, jobs a second",
        ("Jobs", *(plural(workers, "worker") for workers in POOLS)),
        [(name, *(f"{speeds[handler, n]:,.0f}" for n in POOLS)) for handler, name in _NAMES.items()],
        [
            Target(
                f"Drain with a stored result, {plural(workers, 'worker')}, against plain",
                speeds[_STORING, workers].median / speeds[_PLAIN, workers].median,
                Bound.AT_LEAST,
                0.7,
                "{:.1%}",
            )
            for workers in POOLS
        ],
    )


def _require_results(site: Site, expected: int) -> None:
    its_own = "JSON_VALUE(result, '$.number') = JSON_VALUE(payload, '$.number')"
    ((found,),) = site.db.rows(f"SELECT COUNT(*) FROM {site.db.tables.jobs} WHERE {its_own}")
    if found != expected:
        raise BrokenRun(f"{found:,} jobs have their own result, and {expected:,} should")
