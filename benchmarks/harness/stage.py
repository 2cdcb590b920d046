"""The setting of one run: an empty store, a journal, and the environment that names both."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from benchmarks.harness import journal, servers
from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.rows import Rows
from benchmarks.harness.workers import Workers
from queuety.db.session import Session
from queuety.settings import PREFIX

ROOT = Path(__file__).resolve().parents[2]

Arguments = Sequence[object]  # what follows `python -m`

OURS = "benchmarks.apps.ours"
TALKING = "benchmarks.apps.talking"
SCHEDULING = "benchmarks.apps.scheduling"
BOOKING = "benchmarks.apps.booking"
DURABLE = "benchmarks.apps.durable"
TENANTS = "benchmarks.apps.tenants"
LONG_WORK = "benchmarks.apps.long_work"

URL = "QUEUETY_DATABASE_URL"
CONCURRENCY = "QUEUETY_WORKER_CONCURRENCY"


class Stage:
    def __init__(self, folder: Path, python: Path, variables: Mapping[str, str]) -> None:
        self.journal = journal.Journal(folder / "journal")
        self.journal.clear()
        self._log = folder / "workers.log"
        self._python = python
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        self._environment = {**inherited, **variables, journal.VARIABLE: str(self.journal.path)}

    def run(self, *arguments: object) -> list[float]:
        """Run a module to its end, and return the numbers that it printed."""
        return [float(word) for word in self.output(*arguments).split()]

    def output(self, *arguments: object, status: int = 0) -> str:
        done = subprocess.run(
            self._command(arguments), cwd=ROOT, env=self._environment, capture_output=True, text=True
        )
        if done.returncode != status:
            raise BrokenRun(f"{arguments[0]} failed:\n{done.stderr}")
        return done.stdout

    @contextmanager
    def start(self, commands: Sequence[Arguments], **variables: str) -> Iterator[Workers]:
        leaders: list[subprocess.Popen[bytes]] = []
        workers = Workers(leaders, self.journal, self._log)
        environment = self._environment | variables
        try:
            with self._log.open("ab") as log:
                for command in map(self._command, commands):
                    leaders.append(
                        subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
                    )
            yield workers
        finally:
            workers.kill()

    def _command(self, arguments: Arguments) -> list[str]:
        return [str(word) for word in (self._python, "-m", *arguments)]


class Site(Stage):
    """A stage with Queuety's tables."""

    def __init__(self, folder: Path, variables: Mapping[str, str], db: Session) -> None:
        super().__init__(folder, Path(sys.executable), variables)
        self.db = db
        self.url = variables[URL]
        self._next_number = 1

    def add(self, rows: Rows, count: int = 1) -> range:
        """Returns the numbers by which the journal will know these jobs."""
        numbers = self.take_numbers(count)
        rows.insert(self.db, numbers)
        return numbers

    @contextmanager
    def uncommitted(self, rows: Rows, count: int) -> Iterator[None]:
        """Rows of another connection's transaction, which stays open and is then rolled back."""
        with self.other_connection() as db:
            db.execute("BEGIN")
            rows.insert(db, self.take_numbers(count))
            yield
            db.execute("ROLLBACK")

    def other_connection(self) -> AbstractContextManager[Session]:
        return closing(servers.database(self.url).connect())

    def count(self, status: str) -> int:
        return int(
            self.db.rows(f"SELECT COUNT(*) FROM {self.db.tables.jobs} WHERE status = %s", (status,))[0][0]
        )

    def pool(
        self, workers: int, *options: str, app: str = OURS, **variables: str
    ) -> AbstractContextManager[Workers]:
        return self.start([(*pool_command(workers, app), *options)], **variables)

    def require_settled(self, jobs: int) -> None:
        """The tables must agree with the journal."""
        completed = self.count("completed")
        logged = self.db.rows(f"SELECT COUNT(*) FROM {self.db.tables.logs}")[0][0]
        if not jobs == completed == logged:
            raise BrokenRun(f"{jobs:,} jobs ran, but {completed:,} are completed and {logged:,} logged")

    def take_numbers(self, count: int) -> range:
        numbers = range(self._next_number, self._next_number + count)
        self._next_number = numbers.stop
        return numbers


def concurrency(slots: int) -> dict[str, str]:
    """The variables for a pool whose workers each run this many jobs at once."""
    return {CONCURRENCY: str(slots)}


def pool_command(workers: int, app: str = OURS) -> Arguments:
    return "queuety", f"--app={app}:app", "work", f"--workers={workers}"
