"""What a job can wait for, and how each wait ends."""

from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Protocol

from msgspec import Struct

from queuety.errors import Unstorable
from queuety.models import Claim, NewJob, Reason

# Each is for one job.
MAX_WAITS = 10_000
MAX_CHILDREN = 100_000
MAX_SIGNAL_BYTES = 1024 * 1024
MAX_BYTES_OF_SIGNALS = 16 * 1024 * 1024
MAX_BYTES_OF_RESULTS = 64 * 1024 * 1024


class Kind(StrEnum):
    """The method that made the step. The tables store these."""

    SLEEP = "sleep"
    SIGNAL = "wait_for"
    CALL = "call"
    CALL_MANY = "call_many"
    UNDO = "undo"  # a retried job waits for the undoing of the step with this name

    @property
    def reason(self) -> Reason:
        own = {Kind.SLEEP: Reason.SLEEP, Kind.SIGNAL: Reason.SIGNAL, Kind.UNDO: Reason.UNDO}
        return own.get(self, Reason.CHILD)


CALLS = (Kind.CALL, Kind.CALL_MANY)


class State(IntEnum):
    """Of a child, as its parent knows it."""

    UNFINISHED = 0
    COMPLETED = 1
    BURIED = 2
    CANCELLED = 3


class Child(Struct, frozen=True):
    id: int
    state: State
    outcome: str | None  # its result, packed with its types; or its error


class Wait(Struct, frozen=True):
    """One step of a job, or a signal that has come before its step."""

    number: int
    kind: Kind
    name: str
    age: float | None  # seconds since the job came to it
    is_stale: bool = False  # the job has given up since, so its failed children are to be retried
    # Set once the job has seen it end, which is then for good. It sorts as the job first learnt of the ends.
    ended: tuple[int, float] | None = None
    data: str | None = None  # of a signal, packed with its types
    children: Sequence[Child] = ()  # once it has ended, in the order of the call

    @property
    def is_begun(self) -> bool:
        return self.age is not None and not self.is_stale


class Start(Struct, frozen=True):
    """A step that a job has come to."""

    kind: Kind
    name: str
    due: float | datetime | None = None  # seconds from now, or a moment in UTC
    children: Sequence[NewJob] = ()


class WaitStore(Protocol):
    def advance(self, claim: Claim, start: Start | None, known: int | None) -> list[Wait]:
        """Begin the step, unless it has begun. Then end each wait that is over.

        Returns that step, and the waits that have ended after `known`, which is the first part of an `ended`.
        With None it returns all. It raises what should stop the job, if the claim has ended.
        """


class Waiting(BaseException):
    """Raised in a job to end its run until a wait is over. `except Exception` lets it by."""


def require_room(start: Start, waits: int, children: int) -> None:
    """For a job that has so many already."""
    if waits >= MAX_WAITS:
        raise Unstorable(
            f"step {start.name} would pass the limit of {MAX_WAITS:,} sleeps, signals and calls in one job;"
            " use call_many for many children, or have the job dispatch a successor"
        )
    if children + len(start.children) > MAX_CHILDREN:
        raise too_many_children(start.name)


def too_many_children(name: str) -> Unstorable:
    return Unstorable(
        f"step {name} would pass the limit of {MAX_CHILDREN:,} children of one job;"
        " give each child more of the work, or use a batch"
    )
