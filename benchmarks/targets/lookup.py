"""`app.jobs.get`, and `list` by tag, among 1,000,000 jobs and among 10,000."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rounds import alternate
from benchmarks.harness.rows import COMPLETED
from benchmarks.harness.stage import Site
from queuety import Queuety

_RARE, _PAGE = 10, 50

# From the app, the number of jobs and a job's id, to whether the answer was right.
_Call = Callable[[Queuety, int, int], bool]


def _get(app: Queuety, _jobs: int, job_id: int) -> bool:
    return bool(app.jobs.get(job_id).result == {"number": job_id})


def _list_rare(app: Queuety, jobs: int, job_id: int) -> bool:
    return len(app.jobs.list(tag=f"report:{job_id % (jobs // _RARE)}")) == _RARE


def _list_common(app: Queuety, _jobs: int, job_id: int) -> bool:
    return len(app.jobs.list(tag="all", limit=_PAGE, before=job_id)) == min(_PAGE, job_id - 1)


_CALLS: dict[str, _Call] = {
    "`get`": _get,
    f"`list` by a tag of {_RARE} jobs": _list_rare,
    f"`list` by a tag of every job, a page of {_PAGE}": _list_common,
}


def measure(lab: Lab) -> Findings:
    """A round's figure is the median of its calls, each for a random job."""
    sizes = few, many = lab.scaled(10_000, quick=1_000), lab.scaled(1_000_000, quick=30_000)
    calls = lab.scaled(500, quick=50)
    with lab.site() as small, lab.site() as large:
        apps = {jobs: _filled(site, jobs) for site, jobs in ((small, few), (large, many))}

        def milliseconds(name: str, jobs: int) -> float:
            taken = []
            for job_id in random.sample(range(1, jobs + 1), calls):
                started = time.monotonic()
                right = _CALLS[name](apps[jobs], jobs, job_id)
                taken.append(time.monotonic() - started)
                if not right:
                    raise BrokenRun(f"{name} gave a wrong answer for job {job_id} of {jobs:,}")
            return statistics.median(taken) * 1000

        cases = [(name, jobs) for name in _CALLS for jobs in sizes]
        costs = alternate(cases, lambda case: milliseconds(*case), lab.options.rounds)
    return Findings(
        "Looking jobs up, milliseconds",
        ("Call", *(f"{jobs:,} jobs" for jobs in sizes)),
        [(name, *(f"{costs[name, jobs]:.2f}" for jobs in sizes)) for name in _CALLS],
        [
            Target(
                f"{name}, at {many:,} rows against {few:,}",
                costs[name, many].median / costs[name, few].median,
                Bound.AT_MOST,
                2,
                "{:.2f}x",
            )
            for name in _CALLS
        ],
    )


def _filled(site: Site, jobs: int) -> Queuety:
    """Each job has a result and two tags. The jobs of a rare tag lie all over the table."""
    tags = f"JSON_ARRAY(CONCAT('report:', seq % {jobs // _RARE:d}), 'all')"
    site.add(replace(COMPLETED, more=(("id", "seq"), ("tags", tags), ("result", COMPLETED.payload))), jobs)
    tables = site.db.tables
    for position in 0, 1:
        site.db.execute(
            f"INSERT INTO {tables.job_tags} (tag, job_id)"
            f" SELECT JSON_VALUE(tags, '$[{position}]'), id FROM {tables.jobs}"
        )
    return Queuety(database_url=site.url)
