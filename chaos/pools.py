"""The worker pools: real `queuety work` processes, each replaced when a fault has ended it."""

import itertools
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from chaos import terms
from chaos.server import Server
from queuety import lifeline
from support.waiting import until

_ROOT = Path(__file__).parent.parent


class Pool:
    def __init__(self, name: str, concurrency: int, environment: dict[str, str], log: Path) -> None:
        self.name = name
        self.concurrency = concurrency
        self.own_queue = f"slots-{concurrency}"
        options = (
            f"--workers={terms.POOLS[concurrency]}",
            f"--concurrency={concurrency}",
            f"--queue={self.own_queue},default",
        )
        self._log = log
        self._lifeline = os.pipe()
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "queuety", "work", *options],
                cwd=_ROOT,
                env=environment | {"QUEUETY_POD": name},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=self._lifeline[:1],
                start_new_session=True,
            )
        # Even a frozen pool must not outlive a run that is killed.
        lifeline.tie(self._lifeline[0], self._process.pid, signal.SIGKILL)

    def children(self) -> list[psutil.Process]:
        """The workers and the keeper."""
        return sorted(psutil.Process(self._process.pid).children(), key=lambda child: child.pid)

    def times_logged(self, text: str) -> int:
        return self._log.read_text().count(text)

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)  # first, so that it forks no more
        send(signal.SIGSTOP, self.children())

    def thaw(self) -> None:
        send(signal.SIGCONT, self.children())
        self._process.send_signal(signal.SIGCONT)

    def terminate(self) -> None:
        self._process.terminate()
        until(lambda: self._process.poll() == 0, f"{self.name} exits with status 0")

    def kill(self) -> None:
        if self._process.poll() is None:
            self.freeze()  # so that no part lives to see another die
            send(signal.SIGKILL, self.children())
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        self.kill()
        for end in self._lifeline:
            os.close(end)


class Pools:
    def __init__(self, server: Server, app: str, journal: Path, logs: Path) -> None:
        self.living: list[Pool] = []
        self.concurrency: dict[str, int] = {}  # of every pool that there has been
        self._sql = server.sql
        self._logs = logs
        self._numbers = itertools.count(1)
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("QUEUETY_")},
            "QUEUETY_APP": app,
            "QUEUETY_DATABASE_URL": server.url,
            "CHAOS_JOURNAL": str(journal),
        }

    def __enter__(self) -> Self:
        for concurrency in terms.POOLS:
            self._start(concurrency)
        return self

    def __exit__(self, *_: object) -> None:
        for pool in self.living:
            pool.close()

    def named(self, name: str) -> Pool:
        return next(pool for pool in self.living if pool.name == name)

    def replace(self, pool: Pool) -> None:
        self.living.remove(pool)
        pool.close()
        self._start(pool.concurrency)

    def await_heartbeats(self) -> None:
        """Until every pool has renewed its lease since this call."""
        ((now,),) = self._sql("SELECT UTC_TIMESTAMP(6)")
        names = tuple(pool.name for pool in self.living)
        renewed = "queuety_workers WHERE pod IN %s AND lease_until > %s + INTERVAL %s SECOND"
        until(
            lambda: self._sql.count(renewed, names, now, terms.LEASE_SECONDS) == len(names),
            "every pool renews its lease",
        )

    def _start(self, concurrency: int) -> None:
        name = f"pool-{next(self._numbers)}"
        self.concurrency[name] = concurrency
        self.living.append(Pool(name, concurrency, self._environment, self._logs / f"{name}.log"))


def send(number: signal.Signals, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
