"""The progress of one worker process and of its claims, for the processes that outlive it.

There are no locks, so a killed process blocks nobody. Instead each field has one writer, named beside it.
Times are on the monotonic clock.
"""

import ctypes
from ctypes import c_bool, c_double, c_int, c_int64, c_uint64
from enum import IntEnum

import msgspec

from queuety.models import Effects, Outcome
from queuety.pool.shared_state import shared_array

OUTCOMES = tuple(Outcome)

KEPT_BYTES = 32_000
NO_ROOM = -1

_Remains = tuple[str | None, str | None, Effects | None]


class Status(IntEnum):
    FREE = 0
    LIVE = 1  # the supervisor has put a process here
    DEAD = 2  # the process is gone, and the maintainer has yet to settle its claims


class Verdict(IntEnum):
    """Why the supervisor killed a worker."""

    NONE = 0
    STUCK = 1  # the jobs that are `stuck` would not stop
    FROZEN = 2  # one of its jobs kept the interpreter, and nothing tells which
    MEMORY = 3  # while other jobs ran in the pool
    MEMORY_ALONE = 4
    SHUTDOWN = 5


class Phase(IntEnum):
    CLAIMED = 0
    RUNNING = 1
    ENDED = 2  # its result is not yet saved


class Kept(ctypes.Structure):
    """What a job has returned, last reported and asked for, so that another process can save it."""

    _fields_ = (("text", ctypes.c_ubyte * KEPT_BYTES),)

    def write(self, output: str | None, progress: str | None, effects: Effects | None) -> int:
        """Returns the size, or NO_ROOM."""
        text = msgspec.msgpack.encode((output, progress, effects))
        if len(text) > KEPT_BYTES:
            return NO_ROOM
        ctypes.memmove(ctypes.addressof(self), text, len(text))
        return len(text)

    def read(self, size: int) -> _Remains:
        if size <= 0:
            return None, None, None
        return msgspec.msgpack.decode(ctypes.string_at(ctypes.addressof(self), size), type=_Remains)


class ClaimState(ctypes.Structure):
    """One claim, from its commit until its result is saved.

    Other processes mark it by writing its token, so a late mark never applies to the next claim here.
    """

    _fields_ = (
        # Written by the worker.
        ("token", c_uint64),  # 0 while there is no claim
        ("job_id", c_uint64),
        ("job", c_int),  # the index of its definition
        ("prefetched", c_bool),
        ("phase", c_int),
        ("claimed_at", c_double),
        ("started_at", c_double),
        ("deadline", c_double),  # 0 for none
        ("limit_seconds", c_double),
        ("limit_source", c_int),
        ("limit_grace", c_double),  # as in `Limit`
        ("in_hook", c_bool),  # the job has ended, and its `failed()` is being called
        ("stalled", c_bool),  # the job waits on the event loop, which another job blocks
        ("outcome", c_int),
        ("seconds", c_double),
        ("memory", c_int64),
        ("kept_size", c_int),  # in its `Kept`, or NO_ROOM
        # Written by the maintainer.
        ("settled_token", c_uint64),  # it settles this claim in the worker's place
        ("lost_token", c_uint64),
        ("lost_at", c_double),
        ("lost_to_cancel", c_bool),
        # Written by the supervisor.
        ("grown", c_int64),  # the most that the job has added, with its subprocesses
        ("grown_token", c_uint64),
        ("stuck_token", c_uint64),
    )

    @property
    def is_running(self) -> bool:
        return bool(self.token and self.phase == Phase.RUNNING)

    @property
    def runs_code(self) -> bool:
        return bool(self.in_hook or self.is_running)

    @property
    def growth(self) -> int:
        return int(self.grown) if self.grown_token == self.token else 0

    @property
    def is_lost(self) -> bool:
        return bool(self.lost_token == self.token and self.is_running)

    @property
    def is_cancelled(self) -> bool:
        return self.is_lost and bool(self.lost_to_cancel)

    def snapshot(self) -> "ClaimState":
        """A copy in which all fields are those of one token."""
        while True:
            token = self.token
            copy = ClaimState.from_buffer_copy(self)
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
        ("fetch_id", c_uint64),  # of the fetch under way, whose claims may be committed already
        ("busy", c_int),  # slots, until their results are saved
        ("states_used", c_int),  # states[states_used:] have never had a claim
        ("has_prefetched", c_bool),  # it holds such a claim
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

    concurrency: int
    states: "ctypes.Array[ClaimState]"  # one for each slot, and for each job that may wait for a slot
    _kept: "ctypes.Array[Kept]"  # apart from the states, which are copied
    _seen: list[ClaimState]  # those used so far: an array makes a new object each time that it is read

    @classmethod
    def create(cls, count: int, concurrency: int, most_waiting: int) -> list["WorkerState"]:
        workers = list(shared_array(cls, count))
        for worker in workers:
            worker.concurrency, worker._seen = concurrency, []
            worker.states = shared_array(ClaimState, concurrency + most_waiting)
            worker._kept = shared_array(Kept, concurrency + most_waiting)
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
        return self.concurrency - self.busy if held else 0

    def kept(self, state: ClaimState) -> Kept:
        offset = ctypes.addressof(state) - ctypes.addressof(self.states)
        return self._kept[offset // ctypes.sizeof(ClaimState)]

    def claims(self) -> list[ClaimState]:
        seen = self._seen = self._seen + self.states[len(self._seen) : self.states_used]
        return [state for state in seen if state.token]

    def clear(self) -> None:
        """The status comes last: once that is FREE the supervisor may write here."""
        ctypes.memset(ctypes.addressof(self.states), 0, self.states_used * ctypes.sizeof(ClaimState))
        start = WorkerState.started_up.offset
        ctypes.memset(ctypes.addressof(self) + start, 0, ctypes.sizeof(self) - start)
        self.status = Status.FREE
