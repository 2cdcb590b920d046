"""A job's checkpoints in a test, kept in memory from one run of it to the next."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from queuety.features.steps.checkpoints import MAX_BYTES
from queuety.features.steps.sql import Record, Value, in_order_of_undoing
from queuety.jobs import payloads
from queuety.jobs.sql.table import new_nonce
from queuety.models import CHECKPOINT, Claim, NewJob
from queuety.testing.waits import History


@dataclass(slots=True)
class Checkpoints:
    """A job's checkpoints in memory. Pass the same object to each `run` to test how the job resumes.

    Attributes:
        saved: The last checkpoint.
        once: The values that `once` has saved, by name.
    """

    saved: Any = None
    once: dict[str, Any] = field(default_factory=dict)
    # So the runs that share this object have one idempotency key, as the attempts of a job do.
    _nonce: int = field(default_factory=new_nonce, init=False, repr=False, compare=False)
    _records: dict[str, Record] = field(default_factory=dict, init=False, repr=False, compare=False)
    _history: History = field(default_factory=History, init=False, repr=False, compare=False)


def stored(checkpoints: Checkpoints) -> dict[str, Value]:
    values, unknown = {CHECKPOINT: checkpoints.saved, **checkpoints.once}, Record("")
    return {
        name: Value(
            payloads.pack_value(value, "checkpoint", MAX_BYTES),
            None,
            checkpoints._records.get(name, unknown).position,
        )
        for name, value in values.items()
    }


def give_up(checkpoints: Checkpoints, blamed: tuple[int, ...]) -> list[NewJob]:
    """The job is buried or cancelled. Returns its undo jobs."""
    undos = in_order_of_undoing(checkpoints._records)
    for name, _ in undos:
        checkpoints.once.pop(name, None)
        del checkpoints._records[name]
    checkpoints._history.give_up([name for name, _ in undos], blamed)
    return [job for _, job in undos]


class MemoryStore:
    def __init__(self, checkpoints: Checkpoints, wants_jobs_back: Callable[[], bool]) -> None:
        self.wants_jobs_back = wants_jobs_back
        self._checkpoints = checkpoints

    def count_saved(self, number: int) -> None:
        pass

    def save(self, claim: Claim, name: str | None, record: Record) -> Future[None]:
        if name == CHECKPOINT:
            self._checkpoints.saved = payloads.restored_value(record.text)
        elif name:
            self._checkpoints.once[name] = payloads.restored_value(record.text)
            self._checkpoints._records[name] = record
        done: Future[None] = Future()
        done.set_result(None)
        return done
