"""One run of canvases, from an empty directory to what has become of each."""

import itertools
import logging
import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kombu.exceptions import OperationalError

from chaos.canvases import app as tasks
from chaos.canvases.audit import Canvas
from chaos.journal import FileJournal
from chaos.pools import Pools
from chaos.saboteur import Saboteur, faults_of
from chaos.server import Server
from queuety import Queuety
from queuety.contrib.celery.publishing import ids_behind
from queuety.operations import Operations
from support.waiting import Stuck, until

log = logging.getLogger("chaos")

_LOAD_SECONDS = 0.5
_MOST_UNFINISHED = 300
_BURST = 5
_UNFINISHED = "queuety_jobs WHERE status IN ('pending', 'processing')"


class _Saboteur(Saboteur):
    def freeze_pool(self) -> None:
        """Past its lease."""
        (pool := self._random.choice(self._pools.living)).freeze()
        held = (
            "queuety_workers w WHERE pod = %s AND (lease_until > UTC_TIMESTAMP(6)"
            " OR name IN (SELECT claimed_by FROM queuety_jobs WHERE status = 'processing'))"
        )
        until(lambda: not self._server.sql.count(held, pool.name), "its claims are recovered")
        pool.thaw()


FAULTS = faults_of(_Saboteur)


@dataclass(frozen=True, slots=True)
class Trial:
    canvases: list[Canvas]
    faults: Counter[str]
    stuck: str | None  # why it was cut short


class _Publisher(threading.Thread):
    """In bursts, so that workers prefetch."""

    def __init__(self, server: Server) -> None:
        super().__init__(daemon=True)
        self.sent: list[tuple[str, tasks.Kind, int, Any]] = []
        self.stopping = threading.Event()
        self._server = server

    def run(self) -> None:
        app, numbers = tasks.make(self._server.url), itertools.count()
        while not self.stopping.wait(0.05):
            with suppress(Exception):  # the server is away
                if self._server.sql.count(_UNFINISHED) < _MOST_UNFINISHED:
                    for number in itertools.islice(numbers, _BURST):
                        self._send(app, number)

    def _send(self, app: Any, number: int) -> None:
        kind = (tasks.Kind.EARLY, tasks.Kind.LATE, tasks.Kind.EARLY, tasks.Kind.DOOMED)[number % 4]
        with suppress(OperationalError):  # it may or may not be stored, and is not judged
            self.sent.append((f"c{number}", kind, number, tasks.canvas(app, f"c{number}", kind, number)()))


def conduct(
    seed: int,
    faults: Sequence[str],
    directory: Path,
    app: str = "chaos.canvases.served:app",
    program: Path | None = None,
) -> Trial:
    (journal := directory / "journal").mkdir(parents=True)
    chance, stuck = random.Random(seed), None
    with Server(directory / "server", program) as server:
        Operations(Queuety(database_url=server.url)).migrate()
        with Pools(server, app, journal, directory) as pools:
            saboteur, publisher = _Saboteur(server, pools, chance), _Publisher(server)
            try:
                pools.await_heartbeats()
                publisher.start()
                for number, fault in enumerate(chance.sample(faults, len(faults)), 1):
                    log.info("canvases, %d of %d: %s", number, len(faults), fault)
                    time.sleep(_LOAD_SECONDS)
                    FAULTS[fault](saboteur)
                    pools.await_heartbeats()
                publisher.stopping.set()
                publisher.join()
                until(lambda: not server.sql.count(_UNFINISHED), "all tasks end")
            except Stuck as error:
                stuck = str(error)
                publisher.stopping.set()
        return Trial(_canvases(server, publisher, FileJournal(journal)), Counter(faults), stuck)


def _canvases(server: Server, publisher: _Publisher, journal: FileJournal) -> list[Canvas]:
    jobs, starts = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[Any]](Counter)
    named = "JSON_UNQUOTE(JSON_EXTRACT(payload, '$.canvas')), JSON_UNQUOTE(JSON_EXTRACT(payload, '$.name'))"
    for name, step in server.sql(f"SELECT {named} FROM queuety_jobs WHERE handler IN ('early', 'late')"):
        jobs[name][step] += 1
    for name, step, retries in (entry.decode().split() for entry in journal.entries()):
        starts[name][step, int(retries)] += 1
    return [
        Canvas(name, kind, number, _result(sent), _open_tasks(sent), jobs[name], starts[name])
        for name, kind, number, sent in publisher.sent
    ]


def _result(sent: Any) -> object:
    """By its id alone, so that no parent's error hides a hang."""
    try:
        return sent.app.AsyncResult(sent.id).get(timeout=0)
    except Exception as error:
        return type(error).__name__


def _open_tasks(sent: Any) -> int:
    ids = set(ids_behind(sent))
    return len(ids) - len(list(sent.backend.get_many(ids, max_iterations=1)))
