"""Saving the checkpoints of a worker's jobs. Those that come during one commit share the next."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue

from queuety.db.database import Database
from queuety.db.server_errors import Rejected
from queuety.errors import JobCancelled, Unstorable, UsageError
from queuety.features.steps import sql
from queuety.features.steps.sql import Key, Record
from queuety.jobs.time_limits import CANCELLED, Interrupted
from queuety.models import OUR_THREADS, Claim

_HELD_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class _Write:
    key: Key
    record: Record
    done: Future[None] = field(default_factory=Future)


class CheckpointWriter:
    def __init__(
        self, database: Database, count_saved: Callable[[int], None], wants_jobs_back: Callable[[], bool]
    ) -> None:
        self.wants_jobs_back = wants_jobs_back
        self._database = database
        self._count_saved = count_saved
        self._counting = threading.Lock()
        self._pid = os.getpid()
        self._waiting: SimpleQueue[_Write | None] = SimpleQueue()
        self._started = threading.Lock()  # taken once, and never freed
        self._closed = False

    def save(self, claim: Claim, name: str | None, record: Record) -> Future[None]:
        if os.getpid() != self._pid or self._closed:
            raise UsageError("only the job's own process can save its checkpoints, and only while it runs")
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name=f"{OUR_THREADS}checkpoints", daemon=True).start()
        self._waiting.put(write := _Write(Key(claim.id, claim.token, name), record))
        return write.done

    def count_saved(self, number: int) -> None:
        with self._counting:
            self._count_saved(number)

    def close(self) -> None:
        self._closed = True
        self._waiting.put(None)

    def _run(self) -> None:
        held: list[_Write] = []
        while True:
            if held:
                time.sleep(_HELD_SECONDS)
            first: list[_Write | None] = [*held] if held else [self._waiting.get()]
            writes = [
                *first,
                *(self._waiting.get() for _ in range(self._waiting.qsize())),
            ]
            wanted = list(filter(None, writes))
            held = self._write(wanted) if wanted else []
            if len(wanted) < len(writes):
                return

    def _write(self, writes: list[_Write]) -> list[_Write]:
        """Returns those whose jobs another transaction holds. They must not keep the others waiting."""
        values = {write.key: write.record for write in writes}
        try:
            saved = self._database.persist(lambda db: sql.save(db, values))
        except Rejected as error:
            if len(writes) > 1:  # nothing tells which is at fault
                return [held for write in writes for held in self._write([write])]
            writes[0].done.set_exception(Unstorable(f"the checkpoint could not be saved: {error}"))
            return []
        except Exception as error:
            for write in writes:
                write.done.set_exception(error)
            return []
        self.count_saved(sum(key.name is not None for key in saved.keys))
        for write in writes:
            if write.key in saved.keys:
                write.done.set_result(None)
            elif write.key.job_id not in saved.held:
                is_cancelled = write.key.job_id in saved.cancelled
                write.done.set_exception(JobCancelled(CANCELLED) if is_cancelled else Interrupted())
        return [write for write in writes if write.key.job_id in saved.held]
