"""The drain, and `queuety status`, once a snapshot has been open for 2 minutes. One round."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.figures import require_single_runs
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Findings, Target
from benchmarks.harness.rows import READY
from benchmarks.harness.stage import Site
from benchmarks.harness.workers import Workers

_WORKERS = 2
_WAITING, _REFILL = 30_000, 2_000


@dataclass(frozen=True, slots=True)
class _Reading:
    speed: float
    status_seconds: float
    status_names_a_transaction: bool
    unpurged: int

    def cells(self) -> tuple[str, ...]:
        names = "yes" if self.status_names_a_transaction else "no"
        return f"{self.speed:,.0f}", f"{self.status_seconds:.2f}", names, f"{self.unpurged:,}"


class _Drain:
    """The backlog is topped up as it goes, so that it has the same size at each reading."""

    def __init__(self, site: Site, pool: Workers) -> None:
        self._site = site
        self._pool = pool
        self._sent = 0
        self._top_up()
        pool.until(lambda: site.journal.workers() >= _WORKERS, "every worker to run a job")

    def run(self, seconds: float) -> float:
        """Returns jobs a second."""
        start, before = time.monotonic(), len(self._site.journal)

        def over() -> bool:
            self._top_up()
            return time.monotonic() - start >= seconds

        self._pool.until(over, "the drain", seconds=seconds + 60)
        return (len(self._site.journal) - before) / (time.monotonic() - start)

    def read(self, seconds: float) -> _Reading:
        speed = self.run(seconds)
        with ThreadPoolExecutor(1) as thread:
            status = thread.submit(self._status)
            while not status.done():
                self.run(0.1)
        history = "SELECT count FROM information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len'"
        return _Reading(speed, *status.result(), self._site.db.rows(history)[0][0])

    def _status(self) -> tuple[float, bool]:
        started = time.monotonic()
        text = self._site.output("queuety", "status")
        return time.monotonic() - started, "transaction" in text

    def _top_up(self) -> None:
        waiting = self._sent - len(self._site.journal)
        if self._sent and not waiting:
            raise BrokenRun("the jobs ran out")
        if _WAITING - waiting >= _REFILL:
            self._sent += len(self._site.add(READY, _WAITING - waiting))


def measure(lab: Lab) -> Findings:
    seconds = lab.scaled(120, quick=4)
    rows, targets = [], []
    for kind, writes in (("a snapshot", False), ("a transaction that has written", True)):
        plain, late = _readings(lab, seconds, writes=writes)
        name = f"{kind}, open for {seconds} s"
        rows += [("None", *plain.cells()), (name.capitalize(), *late.cells())]
        slowdown = late.status_seconds / plain.status_seconds
        targets += [
            Target(
                f"Drain with {name}, against none", late.speed / plain.speed, Bound.AT_LEAST, 0.5, "{:.1%}"
            ),
            Target(f"Time of `status` with {name}, against none", slowdown, Bound.AT_MOST, 2, "{:.1f}x"),
        ]
    return Findings(
        f"No-op drain of {_WORKERS} workers beside an old transaction",
        ("Old transaction", "Jobs a second", "`status`, seconds", "It names it", "Unpurged transactions"),
        rows,
        targets,
    )


def _readings(lab: Lab, seconds: int, *, writes: bool) -> tuple[_Reading, _Reading]:
    """Before and after. Once the transaction has written, the server looks up the row of each dead entry."""
    window = lab.scaled(8, quick=1)
    with lab.site() as site:
        with site.pool(_WORKERS) as pool, site.other_connection() as old:
            drain = _Drain(site, pool)
            drain.run(window / 4)  # warms up
            plain = drain.read(window)
            old.execute("CREATE TABLE orders (id INT PRIMARY KEY)")
            old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            old.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            if writes:
                old.execute("INSERT INTO orders VALUES (1)")
            drain.run(seconds - window)
            late = drain.read(window)
            old.execute("COMMIT")  # fails if the server has ended the transaction
            pool.stop()
        site.require_settled(len(site.journal))
        require_single_runs(site.journal.entries())
    return plain, late
