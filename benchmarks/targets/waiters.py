"""The connections and statements of 1,000 threads, or tasks, that wait for results in one process."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import Rows
from benchmarks.harness.servers import counter, statements_per_second
from benchmarks.harness.stage import TALKING
from queuety import Queuety
from support.waiting import until

_TIMEOUT_SECONDS = 90

# From the app, the jobs' ids and what to call before each new waiter, to the results.
_Wait = Callable[[Queuety, Sequence[int], Callable[[], None]], list[Any]]


class _Cost(NamedTuple):
    connections: int
    arriving: float  # statements a second
    waiting: float


def measure(lab: Lab) -> Findings:
    """One round. The poll is fastest just after a waiter has come, so they come one by one."""
    waiters = lab.scaled(1_000, quick=200)
    costs = {"threads": _cost(lab, waiters, _in_threads), "tasks": _cost(lab, waiters, _in_tasks)}
    return Findings(
        f"{waiters:,} waiters in one process",
        ("Waiters", "Connections opened", "Statements a second while they come", "Once all wait"),
        [
            (kind.capitalize(), str(cost.connections), f"{cost.arriving:.1f}", f"{cost.waiting:.1f}")
            for kind, cost in costs.items()
        ],
        [
            Target(f"{waiters:,} waiting {kind}: {what}", figure, bound, goal, "{:.0f}")
            for kind, cost in costs.items()
            for what, figure, bound, goal in (
                ("connections", cost.connections, Bound.AT_MOST, 1),
                ("statements a second", max(cost.arriving, cost.waiting), Bound.UNDER, 50),
            )
        ],
    )


def _cost(lab: Lab, waiters: int, wait: _Wait) -> _Cost:
    """The pool starts only after the counting, so until then the waiters are the server's only client."""
    seconds = lab.scaled(5, quick=1)
    arrivals: list[float] = []

    def arrive() -> None:
        time.sleep(seconds / waiters)
        arrivals.append(time.monotonic())

    with lab.site() as site, ThreadPoolExecutor(1) as background:
        numbers = site.add(Rows.of("echo"), waiters)
        ids = [job_id for (job_id,) in site.db.rows(f"SELECT id FROM {site.db.tables.jobs} ORDER BY id")]
        opened = counter(site.db, "Connections")
        results = background.submit(wait, Queuety(database_url=site.url), ids, arrive)
        arriving = statements_per_second(site.db, seconds)
        until(lambda: len(arrivals) == waiters or results.done(), "all waiters have come", pause=0.01)
        waiting = statements_per_second(site.db, seconds)
        connections = counter(site.db, "Connections") - opened
        with site.pool(1, app=TALKING):
            if [result["number"] for result in results.result()] != list(numbers):
                raise BrokenRun("a waiter was given another job's result")
    return _Cost(connections, arriving, waiting)


def _in_threads(app: Queuety, ids: Sequence[int], arrive: Callable[[], None]) -> list[Any]:
    with ThreadPoolExecutor(len(ids)) as threads:
        futures = []
        for job_id in ids:
            arrive()
            futures.append(threads.submit(app.jobs.result, job_id, _TIMEOUT_SECONDS))
        return [future.result() for future in futures]


def _in_tasks(app: Queuety, ids: Sequence[int], arrive: Callable[[], None]) -> list[Any]:
    async def wait() -> list[Any]:
        tasks = []
        for job_id in ids:
            await asyncio.to_thread(arrive)
            tasks.append(asyncio.create_task(app.jobs.aresult(job_id, _TIMEOUT_SECONDS)))
        return await asyncio.gather(*tasks)

    return asyncio.run(wait())
