"""The jobs and the workflow. Each does little more than enter itself in the journal."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from chaos import answers, culprits, long_jobs, terms
from chaos.journal import Journal, fail_at_first, recording
from chaos.members import BatchJobs
from queuety import Bury, Priority, Queuety, current_job
from queuety.features.workflows.builder import Workflow
from queuety.features.workflows.plan import State
from queuety.jobs.time_limits import Interrupted
from queuety.middleware import RateLimited, WithoutOverlapping


class Workload:
    def __init__(self, journal: Journal, database_url: str | None = None) -> None:
        self.app = Queuety(
            database_url=database_url,
            worker_lease=terms.LEASE_SECONDS,
            worker_sleep=0.2,
            retry_backoff=[0.1],
            resource_group_cost_budgets={"budgeted": terms.BUDGET},
        )
        _add_jobs(self.app, journal)
        _add_late_jobs(self.app, journal)
        _add_targets(self.app, journal)
        culprits.add_jobs(self.app, journal)
        answers.add_jobs(self.app, journal)
        long_jobs.add_jobs(self.app, journal)
        self.batch_jobs = BatchJobs(self.app, journal)
        self.workflow = _add_workflow(self.app, journal)


def _add_jobs(app: Queuety, journal: Journal) -> None:
    def work(key: int, seconds: float = 0, failures: int = 0) -> None:
        with recording(journal, key):
            time.sleep(seconds)
            fail_at_first(failures)

    async def wait(key: int, seconds: float = 0, failures: int = 0) -> None:
        with recording(journal, key):
            await asyncio.sleep(seconds)
            fail_at_first(failures)

    def lock(key: int, seconds: float = 0, failures: int = 0) -> list[WithoutOverlapping]:
        return [WithoutOverlapping(f"lock {key % terms.LOCKS}", when_blocked="defer")]

    for name in ("quick", "slow", "failing"):
        app.job(work, name=name)
    for name in ("quick_async", "slow_async"):
        app.job(wait, name=name)
    for name in ("once", terms.BLOCKER):
        app.job(work, name=name, max_attempts=1)
    for name, limit in terms.GROUP_LIMITS.items():
        priority = Priority.HIGH if name == "contender" else Priority.LOW  # it must pass the backlog
        app.job(work, name=name, concurrency_group=name, concurrency_limit=limit, priority=priority)
    for (name, cost), function in zip(terms.COSTS.items(), (work, wait), strict=True):
        app.job(function, name=name, concurrency_group="budgeted", cost_units=cost)
    app.job(work, name="rated", middleware=[RateLimited(terms.RATE_STARTS, terms.RATE_SECONDS)])
    app.job(wait, name="locked", middleware=lock)
    for name in ("ordered", "ordered_expiring"):  # the dispatch gives the key and the expiry
        app.job(work, name=name)
    app.job(wait, name="ordered_async", priority=Priority.HIGH)  # no priority may overtake within a key
    app.job(work, name="expiring", priority=Priority.HIGH)  # or nearly all would expire in the backlog
    app.job(work, name="debounced", max_attempts=terms.MANY_ATTEMPTS)
    app.job(work, name="fair", fair=True, concurrency_group=lambda key: f"tenant {key % terms.TENANTS}")


def _add_late_jobs(app: Queuety, journal: Journal) -> None:
    """The first attempt lasts until its time limit, and obeys it."""

    @app.job(timeout=terms.TIME_LIMIT_SECONDS)
    def late(key: int, seconds: float, failures: int) -> None:
        with recording(journal, key):
            while current_job().attempt == 1:
                time.sleep(seconds)

    @app.job(timeout=terms.TIME_LIMIT_SECONDS)
    async def late_async(key: int, seconds: float, failures: int) -> None:
        with recording(journal, key):
            while current_job().attempt == 1:
                await asyncio.sleep(seconds)


def _add_targets(app: Queuety, journal: Journal) -> None:
    """Jobs that stay put, so that a fault is sure to strike a running job."""

    @app.job(priority=Priority.URGENT, max_attempts=1)
    def doomed(key: int) -> None:
        """It lasts until it is killed."""
        with recording(journal, key):
            while True:
                time.sleep(1)

    @app.job(priority=Priority.URGENT, max_attempts=terms.MANY_ATTEMPTS, store_result=True)
    def straggler(key: int, directory: str) -> str:
        """Each run makes a file named for its process, and lasts until that file or the directory goes.

        It saves a checkpoint before and after, and returns a result even if the second is refused.
        """
        with recording(journal, key) as run, suppress(FileNotFoundError):
            diary = long_jobs.Diary(journal, run)
            with diary.next_checkpoint() as value:
                current_job().checkpoint(value)
            (latch := Path(directory, str(run.pid))).touch()
            while latch.exists():
                time.sleep(0.02)
            with suppress(Interrupted), diary.next_checkpoint() as value:
                current_job().checkpoint(value)
        return terms.result(run.handler, run.job, run.token)


def _add_workflow(app: Queuety, journal: Journal) -> Workflow:
    """Each step returns its claim's token, so the final state shows whose results were taken."""

    def token(state: State, failures: int = 0) -> int:
        with recording(journal, state["key"], state.get("item")) as run:
            fail_at_first(failures)
            return run.token

    @app.step(max_attempts=terms.MANY_ATTEMPTS)
    def prepare(state: State) -> State:
        return {"prepare": [token(state)], "items": list(terms.ITEMS)}

    @app.step(max_attempts=terms.MANY_ATTEMPTS)
    def left(state: State) -> State:
        _require(state, "prepare")
        return {"left": [token(state)]}

    @app.step(max_attempts=terms.MANY_ATTEMPTS)
    def right(state: State) -> State:
        return {"right": [token(state, failures=state["key"] % 2)]}

    @app.step(max_attempts=terms.MANY_ATTEMPTS)
    def each(state: State) -> int:
        _require(state, "left")
        return token(state)

    @app.step(max_attempts=terms.MANY_ATTEMPTS)
    def report(state: State) -> State:
        _require(state, "each")
        return {"report": [token(state)]}

    flow = app.workflow("chaos").then(prepare).parallel(left, right)
    return flow.for_each("items", each, into="each").then(report)


def _require(state: State, key: str) -> None:
    if key not in state:
        raise Bury(f"the step got an old state, without {key}")
