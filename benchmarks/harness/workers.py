"""The running worker processes of one system."""

import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness.errors import BrokenRun
from benchmarks.harness.journal import Journal
from support.waiting import Stuck, until

_SHOWN_CHARACTERS = 2000
_PAUSE_SECONDS = 0.01


class Workers:
    def __init__(self, leaders: Sequence[subprocess.Popen[bytes]], journal: Journal, log: Path) -> None:
        self._leaders = leaders
        self._journal = journal
        self._log = log

    def processes(self) -> list[psutil.Process]:
        leaders = [psutil.Process(leader.pid) for leader in self._leaders if leader.poll() is None]
        return [process for leader in leaders for process in (leader, *leader.children(recursive=True))]

    def cpu_seconds(self) -> float:
        """So far, with that of the children which have ended."""
        return sum(sum(process.cpu_times()[:4]) for process in self.processes())

    def until(self, condition: Callable[[], object], what: str, *, seconds: float = 120) -> None:
        """Gives up at once if a worker fails."""

        def holds() -> object:
            for leader in self._leaders:
                if status := leader.poll():
                    raise BrokenRun(f"a worker ended with status {status}")
            return condition()

        try:
            until(holds, f"it saw {what}", timeout=seconds, pause=_PAUSE_SECONDS)
        except (BrokenRun, Stuck) as error:
            tail = self._log.read_text(errors="replace")[-_SHOWN_CHARACTERS:]
            raise BrokenRun(f"{error}; the workers' log ends:\n{tail}") from None

    def await_jobs(self, count: int) -> None:
        self.until(lambda: len(self._journal) >= count, f"{count:,} jobs to run")

    def work(self, jobs: int, seconds: float) -> None:
        """Until that many jobs have run, but no longer than `seconds` after the first."""
        self.await_jobs(1)
        end = time.monotonic() + seconds
        self.until(
            lambda: len(self._journal) >= jobs or time.monotonic() > end,
            f"{jobs:,} jobs to run",
            seconds=2 * seconds,
        )

    def await_start(self, number: int) -> float:
        """Returns when that job started."""

        def starts() -> list[float]:
            return [entry.started for entry in self._journal.entries() if entry.number == number]

        self.until(starts, f"job {number} to run")
        return starts()[0]

    def stop(self) -> None:
        """Let them save their results and hand back what they hold."""
        for leader in self._leaders:
            leader.terminate()
        self.await_end()

    def await_end(self) -> None:
        self.until(lambda: all(leader.poll() is not None for leader in self._leaders), "the workers to end")

    def kill(self) -> None:
        """All are frozen first, so that none sees another die and tidies up."""
        processes = self.processes()
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    act(process)
        for leader in self._leaders:
            leader.wait()
