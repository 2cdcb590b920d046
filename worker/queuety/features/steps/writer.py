"""Saving the checkpoints of a worker's jobs. Those that come during one commit share the next."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue

from queuety.db.database import Database
from queuety.db.server_errors import Rejected
from queuety.errors import JobCancelled, Unstorable, UsageError
from queuety.features.steps import sql
from queuety.features.steps.sql import Key
from queuety.jobs.time_limits import CANCELLED, Interrupted
from queuety.models import OUR_THREADS, Claim


@dataclass(frozen=True, slots=True)
class _Write:
    key: Key
    text: str
    done: Future[None] = field(default_factory=Future)


class CheckpointWriter:
    def __init__(
        self, database: Database, count_saved: Callable[[int], None], wants_jobs_back: Callable[[], bool]
    ) -> None:
        self.wants_jobs_back = wants_jobs_back
        self._database = database
        self._count_saved = count_saved
        self._pid = os.getpid()
        self._waiting: SimpleQueue[_Write | None] = SimpleQueue()
        self._started = threading.Lock()  # taken once, and never freed
        self._closed = False

    def save(self, claim: Claim, name: str, text: str) -> Future[None]:
        if os.getpid() != self._pid or self._closed:
            raise UsageError("only the job's own process can save its checkpoints, and only while it runs")
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name=f"{OUR_THREADS}checkpoints", daemon=True).start()
        self._waiting.put(write := _Write(Key(claim.id, claim.token, name), text))
        return write.done

    def close(self) -> None:
        self._closed = True
        self._waiting.put(None)

    def _run(self) -> None:
        while True:
            writes = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
            if wanted := list(filter(None, writes)):
                self._write(wanted)
            if len(wanted) < len(writes):
                return

    def _write(self, writes: list[_Write]) -> None:
        values = {write.key: write.text for write in writes}
        try:
            saved, cancelled = self._database.persist(lambda db: sql.save(db, values))
        except Rejected as error:
            if len(writes) == 1:
                return writes[0].done.set_exception(Unstorable(f"the checkpoint could not be saved: {error}"))
            for write in writes:  # nothing tells which is at fault
                self._write([write])
            return None
        except Exception as error:
            for write in writes:
                write.done.set_exception(error)
            return None
        self._count_saved(len(saved))
        for write in writes:
            if write.key in saved:
                write.done.set_result(None)
            else:
                write.done.set_exception(
                    JobCancelled(CANCELLED) if write.key.job_id in cancelled else Interrupted()
                )
        return None
