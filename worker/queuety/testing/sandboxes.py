"""The app on real tables of its own, with a worker in this process and a clock that can be put forward."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from queuety import checks
from queuety.app import Queuety
from queuety.db import migrations
from queuety.db.address import Address
from queuety.db.database import Database
from queuety.db.embedded import DISPOSABLE, EmbeddedServer
from queuety.db.session import Session
from queuety.errors import NotFound, QueuetyError, UsageError
from queuety.jobs import insertion, search
from queuety.jobs.sql.rows import JobRow
from queuety.jobs.sql.search import Selection
from queuety.loading import as_queuety
from queuety.models import SHOWN_STATUSES, JobStatus, Seconds, fold
from queuety.scaling.sql import counts
from queuety.testing import sql

_MOST_ROUNDS = 200


class Sandbox:
    """A real queue for one test, as `sandbox` and the pytest fixture `job_queue` give it."""

    def __init__(self, app: Queuety, database: Database, url: str) -> None:
        self._app = app
        self._url = url
        self._database = database
        self._schedules = app._registry.schedules

    def flush(
        self,
        *,
        delayed: bool = True,
        signal_timeouts: bool = False,
        allow_buried: bool = False,
        concurrency: int = 1,
    ) -> int:
        """Run the jobs of all queues, and those that they dispatch. Returns the number of attempts.

        Args:
            delayed: Skip time forward to each delay, sleep, backoff and rate limit. If False, run only what
                is due.
            signal_timeouts: Also let the wait of a job or workflow for a signal time out.
            allow_buried: Do not fail the test when a job is buried.
            concurrency: How many jobs to run at once.
        """
        if self._app._dispatcher.recorder:
            raise UsageError(
                "dispatches are being captured, so none reaches this queue; use one or the other"
            )
        buried, attempts = self.jobs(JobStatus.BURIED), 0
        for _ in range(_MOST_ROUNDS):
            attempts += (ran := self._work(self._database.run(counts.names), concurrency))
            if not ran and not (delayed and self._jump(signal_timeouts)):
                break
        else:
            raise AssertionError(f"jobs were still due after {_MOST_ROUNDS} rounds; try flush(delayed=False)")
        if not allow_buried and (lost := [job for job in self.jobs(JobStatus.BURIED) if job not in buried]):
            raise AssertionError(
                "\n".join(f"job {job.id} ({job.handler}) was buried: {job.error}" for job in lost)
            )
        if unknown := {
            job.handler for job in self.jobs(JobStatus.PENDING) if not self._app._registry.find(job.handler)
        }:
            warnings.warn(
                f"this app has no job {', '.join(sorted(unknown))}, so those stay pending", stacklevel=2
            )
        return attempts

    def jobs(self, status: str | None = None) -> list[JobRow]:
        """Return the jobs, oldest first. Each has id, handler, queue, status, attempts and error."""
        if status not in (None, *SHOWN_STATUSES):
            raise UsageError(f"there is no status {status}; use {', '.join(SHOWN_STATUSES)}")
        selection = Selection(statuses=(status,) if status else ())
        rows = self._database.run(lambda db: search.latest(db, selection))
        return sorted(rows, key=lambda row: row.id)

    def pass_time(self, seconds: Seconds) -> None:
        """Move the queue's time forward for delays, waits, debounces and expiries. It runs no job."""
        length = checks.seconds("the time to pass", seconds)
        self._database.transact(lambda db: sql.pass_time(db, length, signal_timeouts=True))

    def share_database(self) -> str:
        """Return the URL of the queue's database, for the code under test to connect to.

        After this call a dispatch uses the connection that it is given, so a rollback removes its job.
        """
        self._app._transactions.joins = True
        return self._url

    def run_schedule(self, name: str) -> int:
        """Dispatch a schedule's job, and return its id. In a sandbox, schedules never run by themselves."""
        if schedule := self._schedules.get(fold(name)):
            keyring = self._app._registry.keyring
            job = keyring.encrypt_job(schedule.make_job())
            return self._database.transact(lambda db: insertion.insert(db, job, keyring))
        with suppress(NotFound):
            if job_id := self._app.schedules.run(name):
                return job_id
            raise UsageError(f"this app lacks the job of the schedule {name}")
        raise NotFound(f"there is no schedule {name}; this app has: {', '.join(self._schedules) or 'none'}")

    def _work(self, names: list[str], concurrency: int) -> int:
        return self._app.worker(concurrency=concurrency).flush(names or "default")

    def _jump(self, signal_timeouts: bool) -> bool:
        def jump(db: Session) -> bool:
            seconds = sql.seconds_to_next_change(db, signal_timeouts=signal_timeouts)
            if seconds is not None:
                sql.pass_time(db, seconds, signal_timeouts=signal_timeouts)
            return seconds is not None

        return self._database.transact(jump)


@contextmanager
def private_server() -> Iterator[str]:
    """The URL of an empty database on a server that lasts for this block."""
    with (
        tempfile.TemporaryDirectory(prefix="queuety-") as directory,
        EmbeddedServer(Path(directory), DISPOSABLE) as server,
    ):
        yield server.url


@contextmanager
def sandbox(app: Queuety, database_url: str | None = None, *, shared: bool = True) -> Iterator[Sandbox]:
    """Point the app at new, empty tables in a `with` block, and drop them afterwards.

    Args:
        app: The app to test.
        database_url: A database with no Queuety tables. The default is a private, temporary server.
        shared: Whether the code under test connects to `database_url` too. If not, or with no URL, dispatches
            ignore their `connection`, since it leads to another database.
    """
    app = as_queuety(app)
    with ExitStack() as stack:
        url = database_url or stack.enter_context(private_server())
        database = stack.enter_context(closing(Database(Address.parse(url), app._settings.table_prefix)))
        if database.run(migrations.has_tables):
            raise QueuetyError(
                f"{database.address} has tables named {database.prefix}* already;"
                " a sandbox drops its tables at the end, so give it a database without them"
            )
        stack.callback(database.run, migrations.drop_tables)
        migrations.migrate(database, take_over=False)
        stack.enter_context(patch.object(app, "_find_database", lambda: database))
        stack.enter_context(patch.object(app._transactions, "joins", bool(database_url and shared)))
        box = Sandbox(app, database, url)
        stack.enter_context(patch.object(app._registry, "schedules", {}))
        stack.enter_context(patch.object(app._registry, "ticks_stored_schedules", False))
        stack.enter_context(app._registry.keyring.with_any_key())
        yield box
