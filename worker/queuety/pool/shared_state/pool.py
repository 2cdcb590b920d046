"""What a supervisor, its maintainer and its workers share. Times are on the monotonic clock."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from ctypes import c_bool, c_char, c_double, c_int, c_int64, c_uint64
from operator import attrgetter

from queuety.models import Profile
from queuety.pool.shared_state import shared_array
from queuety.pool.shared_state.workers import Status, WorkerState
from queuety.scaling.rule import Load
from queuety.worker.fetch.prefetch import next_mean

_MOST_PROBLEMS = 16
_MOST_BYTES = 1000


class PoolFlags(ctypes.Structure):
    _fields_ = (
        # Written by the maintainer.
        ("open", c_bool),  # start-up is done
        ("lease_until", c_double),
        ("leads_until", c_double),  # it has been elected to do shared chores
        ("pools_alike", c_int),  # that serve the same queues, itself included
        ("place_among_alike", c_int),
        ("retiring", c_bool),
        ("protected", c_bool),  # its pod is shielded from eviction, so long jobs may start
        ("wanted", c_int),
        ("size_reason", c_char * 200),  # why an adaptive pool wants that many
        ("quiet_until", c_double),  # no queue has a ready job, and a wake-up comes if that changes
        ("fatal", c_char * 2000),
        ("chore_errors", c_int64),
        # Written by the supervisor.
        ("draining", c_bool),
        ("interrupting", c_bool),  # stop the running jobs now, where there is no process to kill
        ("closing", c_bool),  # the workers are gone, and the maintainer should finish
        ("room_for_leaver", c_bool),  # a worker that resigns now is replaced at once
        ("lacks_memory_to_grow", c_bool),
        # Written by any process.
        ("ready", c_bool),
        ("has_started_a_job", c_bool),
        ("has_tried_transactions", c_bool),
        ("dropped_log_lines", c_int64),
        ("exchanged_at", c_double),  # when a worker last saved results or asked for jobs
        ("met_long_job_at", c_double),
        ("lacks_key_since", c_double),  # when it first met a job that it could not decrypt
        ("blocked_until", c_double),  # until then the workers that limits have left idle do not poll
        ("readiness_until", c_double),  # until then the queues' `ready` is recent enough
    )


class QueueState(ctypes.Structure):
    """Hints, which any process writes. A wrong one delays a job until the hint runs out."""

    _fields_ = (
        ("ready", c_bool),
        # Where its ready rows begin, if the last read from its start was slow.
        ("position_until", c_double),
        ("priority", c_int),
        ("ready_at", c_uint64),
        ("job_id", c_uint64),
    )


class _Measure(ctypes.Structure):
    _fields_ = (("known", c_bool), ("mean_seconds", c_double), ("peak_bytes", c_int64))


class Wakeup:
    """A pipe to wait on. However many wait, and however often it was set, one `take` is true."""

    def __init__(self) -> None:
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        os.set_blocking(self._write_end, False)

    def fileno(self) -> int:
        return self._read_end

    def set(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._write_end, b"!")

    def take(self) -> bool:
        try:
            return bool(os.read(self._read_end, 65536))
        except BlockingIOError:
            return False

    def close(self) -> None:
        os.close(self._read_end)
        os.close(self._write_end)


class _Problem(ctypes.Structure):
    _fields_ = (("until", c_double), ("text", c_char * _MOST_BYTES))


class Problems:
    """Any process writes them. A problem lapses unless it is repeated, so none outlives its process."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self._entries = list(shared_array(_Problem, _MOST_PROBLEMS))

    def show(self, problem: str, seconds: float) -> bool:
        """Returns whether it is news to the pool."""
        text = " ".join(problem.replace("\0", " ").split()).encode(errors="backslashreplace")[:_MOST_BYTES]
        now = time.monotonic()
        same = next((entry for entry in self._entries if entry.text == text), None)
        news = same is None or same.until < now
        entry = same or min(self._entries, key=attrgetter("until"))
        entry.until, entry.text = max(now + seconds, same.until if same else 0), text
        return news

    def current(self) -> list[str]:
        now = time.monotonic()
        return sorted({entry.text.decode(errors="ignore") for entry in self._entries if entry.until >= now})


class SharedState:
    def __init__(
        self, *, places: int, concurrency: int, jobs: int, queues: int, lease: float, most_waiting: int = 0
    ) -> None:
        self.flags = shared_array(PoolFlags, 1)[0]
        self.workers = WorkerState.create(places, concurrency, most_waiting)
        self.queues = list(shared_array(QueueState, queues))
        self.wakeup = Wakeup()
        self.problems = Problems(patience=lease)
        self._concurrency = concurrency
        # Anyone writes these. A lost update costs an estimate one sample.
        self._measures = list(shared_array(_Measure, jobs))

    def unreadiness(self) -> list[str]:
        """Why the pool is not ready, if it is not."""
        starting = [] if self.flags.ready else ["no worker has started and read the tables yet"]
        return self.problems.current() or starting

    def having(self, *statuses: Status) -> Iterator[WorkerState]:
        return (worker for worker in self.workers if worker.status in statuses)

    def staying(self) -> list[WorkerState]:
        return [worker for worker in self.having(Status.LIVE) if not worker.replaced]

    def load(self, workers: list[WorkerState]) -> Load:
        return Load(
            children=len(workers),
            busy=sum(worker.busy > 0 for worker in workers),
            short_of_memory=sum(worker.short_of_memory for worker in workers),
            draining=self.flags.draining,
            concurrency=self._concurrency,
            busy_slots=sum(worker.busy for worker in workers),
            short_of_cpu=sum(worker.short_of_cpu for worker in workers),
            held_slots=sum(worker.held_slots for worker in workers),
        )

    def profile(self, job: int) -> Profile | None:
        measure = self._measures[job]
        return Profile(measure.mean_seconds, measure.peak_bytes) if measure.known else None

    def set_profile(self, job: int, profile: Profile | None) -> None:
        measure = self._measures[job]
        if profile:
            measure.mean_seconds, measure.peak_bytes = profile.mean_seconds, profile.peak_bytes
        measure.known = profile is not None

    def learn(self, job: int, seconds: float, memory_bytes: int) -> None:
        measure = self._measures[job]
        known = measure.known
        measure.mean_seconds = next_mean(measure.mean_seconds if known else None, seconds)
        measure.peak_bytes = max(measure.peak_bytes if known else 0, memory_bytes)
        measure.known = True
