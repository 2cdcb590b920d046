"""The progress of one worker process and of its slots, for the processes that outlive it.

There are no locks, so a killed process blocks nobody. Instead each field has one writer, named beside it.
Times are on the monotonic clock.
"""

import ctypes
from ctypes import c_bool, c_double, c_int, c_int16, c_int64, c_uint64
from enum import IntEnum

from queuety.models import MAX_PREFETCH, Outcome
from queuety.pool.shared_state import shared_array

OUTCOMES = tuple(Outcome)

# The tokens of one fetch differ in their last bits alone.
TOKEN_BITS = 20

KEPT_BYTES = 32_000
NO_ROOM = -1


class Status(IntEnum):
    FREE = 0
    LIVE = 1  # the supervisor has put a process here
    DEAD = 2  # the process is gone, and the maintainer has yet to settle its claims


class Verdict(IntEnum):
    """Why the supervisor killed a worker."""

    NONE = 0
    STUCK = 1  # the slots whose `stuck_job` is set would not stop
    FROZEN = 2  # one of its jobs kept the interpreter, and nothing tells which
    MEMORY = 3  # while other jobs ran in the pool
    MEMORY_ALONE = 4
    SHUTDOWN = 5


class Entry(ctypes.Structure):
    _fields_ = (
        ("job_id", c_uint64),
        ("outcome", c_int),
        ("kept_at", c_int16),  # where its result and last report are in the slot's `Kept`
        ("kept_size", c_int16),  # or NO_ROOM
        ("seconds", c_double),
        ("memory", c_int64),
    )


class Kept(ctypes.Structure):
    """What a slot's jobs have returned and reported, so that another process can save it for them."""

    _fields_ = (("text", ctypes.c_ubyte * KEPT_BYTES),)

    def write(self, entry: Entry, at: int, output: str | None, progress: str | None) -> int:
        """Returns where the next goes."""
        text = f"{output or ''}\n{progress or ''}".encode()
        if at + len(text) > KEPT_BYTES:
            entry.kept_size = NO_ROOM
            return at
        ctypes.memmove(ctypes.addressof(self) + at, text, len(text))
        entry.kept_at, entry.kept_size = at, len(text)
        return at + len(text)

    def read(self, entry: Entry) -> tuple[str | None, str | None]:
        text = ctypes.string_at(ctypes.addressof(self) + entry.kept_at, max(entry.kept_size, 0))
        output, _, progress = text.decode().partition("\n")
        return output or None, progress or None


class Slot(ctypes.Structure):
    """One claim: a job, or several quick ones that are prefetched and run one after another."""

    _fields_ = (
        # Written by the worker.
        ("token", c_uint64),  # 0 while the slot is free, and while its entries are rewritten
        ("job", c_int),  # the index of its definition
        ("claimed_at", c_double),
        ("count", c_int),
        ("started", c_int),  # entries[:started] have been started, and entries[:finished] have ended
        ("finished", c_int),
        ("started_at", c_double),
        ("deadline", c_double),  # 0 for none
        ("limit_seconds", c_double),
        ("limit_source", c_int),
        ("in_hook", c_bool),  # it calls the `failed()` of a job that has ended
        ("stalled", c_bool),  # its job waits on the event loop, which another job blocks
        # Written by the maintainer.
        ("revoked_token", c_uint64),  # start no more of this claim
        ("lost_token", c_uint64),
        ("lost_job", c_uint64),
        ("lost_at", c_double),
        ("lost_to_cancel", c_bool),
        # Written by the supervisor.
        ("grown", c_int64),  # the most that the claim `grown_token` has added, with its subprocesses
        ("grown_token", c_uint64),
        ("stuck_job", c_uint64),
        ("entries", Entry * MAX_PREFETCH),
    )

    @property
    def running_job(self) -> int | None:
        started = self.started
        return int(self.entries[started - 1].job_id) if self.token and started > self.finished else None

    @property
    def runs_code(self) -> bool:
        return bool(self.in_hook or self.running_job)

    @property
    def growth(self) -> int:
        return int(self.grown) if self.grown_token == self.token else 0

    @property
    def claim_lost(self) -> bool:
        return bool(self.lost_token == self.token and self.lost_job == self.running_job)

    @property
    def cancelled(self) -> bool:
        return self.claim_lost and bool(self.lost_to_cancel)

    def snapshot(self) -> "Slot":
        """A copy in which the entries are those of the token."""
        while True:
            token = self.token
            copy = Slot.from_buffer_copy(self)
            if token == copy.token == self.token:
                return copy


class WorkerState(ctypes.Structure):
    _fields_ = (
        ("status", c_int),
        # Written by the worker.
        ("started_up", c_bool),
        ("alarm_pid", c_int),  # its own, if SIGALRM reaches its job
        ("claiming", c_bool),
        ("claims_long_job", c_bool),
        ("fetch_id", c_uint64),  # that of the tokens being claimed, which may be committed already
        ("busy", c_int),  # slots, until their results are saved
        ("slots_used", c_int),  # slots[slots_used:] have never had a claim
        ("prefetches", c_int),
        ("listening", c_bool),  # it has a free slot, and waits to hear of a job
        ("short_of_memory", c_bool),
        ("short_of_cpu", c_bool),
        ("loop_blocked", c_bool),
        ("isolating", c_bool),  # it runs suspects of a crash, and nothing else
        ("resigned", c_bool),  # it claims no more, and asks to be replaced while its jobs finish
        ("exhausted", c_bool),  # it has found nothing more that can run now
        ("jobs_run", c_int64),
        ("jobs_taken", c_int64),  # claimed, less those that did not run after all
        ("responsive_at", c_double),  # when its threads were last seen to get the interpreter
        ("rss_at_rest", c_int64),  # when it last had no job
        ("most_busy", c_int),  # since then
        ("rests", c_uint64),  # how often it has had no job
        ("reserved", c_int64),  # memory that its jobs are expected to take
        ("unprofiled_until", c_double),  # until then a job with no profile may take WORKER_MAX_MEMORY
        # Written by the supervisor.
        ("pid", c_int),
        ("allowance", c_int64),  # its part of --max-jobs, or 0
        ("leaving", c_bool),
        ("stuck", c_bool),  # it has a job that will not stop
        ("grown", c_int64),  # over `rss_at_rest`, with its subprocesses
        ("grown_since", c_uint64),  # the `rests` that this was measured at
        ("verdict", c_int),
        ("exit_code", c_int),
        ("ended_at", c_double),
    )

    slots: "ctypes.Array[Slot]"
    _kept: "ctypes.Array[Kept]"  # apart from the slots, which are copied
    _seen: list[Slot]  # those used so far: an array makes a new object each time that it is read

    @classmethod
    def create(cls, count: int, concurrency: int) -> list["WorkerState"]:
        workers = list(shared_array(cls, count))
        for worker in workers:
            worker.slots, worker._seen = shared_array(Slot, concurrency), []
            worker._kept = shared_array(Kept, concurrency)
        return workers

    @property
    def growth(self) -> int:
        return int(self.grown) if self.grown_since == self.rests else 0

    @property
    def replaced(self) -> bool:
        """It only finishes its jobs, and another worker takes its place in the pool."""
        return bool(self.resigned or self.stuck)

    @property
    def held_slots(self) -> int:
        """Free slots that are no capacity."""
        held = self.short_of_cpu or self.short_of_memory or self.isolating
        return len(self.slots) - self.busy if held else 0

    def kept(self, slot: Slot) -> Kept:
        return self._kept[(ctypes.addressof(slot) - ctypes.addressof(self.slots)) // ctypes.sizeof(Slot)]

    def claimed_slots(self) -> list[Slot]:
        seen = self._seen = self._seen + self.slots[len(self._seen) : self.slots_used]
        return [slot for slot in seen if slot.token]

    def clear(self) -> None:
        """The status comes last: once that is FREE the supervisor may write here."""
        for slot in self.slots[: self.slots_used]:
            ctypes.memset(ctypes.addressof(slot), 0, Slot.entries.offset)
        start = WorkerState.started_up.offset
        ctypes.memset(ctypes.addressof(self) + start, 0, ctypes.sizeof(self) - start)
        self.status = Status.FREE
