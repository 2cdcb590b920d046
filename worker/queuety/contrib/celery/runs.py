"""The task that is running here, and what it holds back until the transaction that settles it.

While its body runs, messages and states are written at once, as Celery does. Those that follow the body are
the task's result, its next step and its chord's count. They become the attempt's effects.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from celery.exceptions import Ignore
from msgspec.structs import replace

from queuety.jobs import context
from queuety.models import Effects, Finality, Result, StoredValue

_current: ContextVar["Run | None"] = ContextVar("queuety_celery_run", default=None)


class Savepoint(NamedTuple):
    effects: Effects
    values: dict[str, StoredValue]
    held_ids: set[str]


class Run:
    """Each attempt has a copy of the context variables, so there is nothing to undo."""

    def __init__(self, request: Any = None) -> None:
        self.attempt = context.attempt()
        self.request = request  # Celery's; None for a job of ours that serves the tasks
        self.effects = Effects()
        self.cipher = self.attempt.cipher  # for all that it stores and publishes
        self.holds_back = False
        self.is_in_body = False
        self.after_body: Savepoint | None = None  # once that has returned
        self.has_succeeded = False
        self.is_replaced = False
        self.held_ids: set[str] = set()  # of the messages in `effects`
        self.added_ids: set[str] = set()  # of the tasks that it has added to its chord
        self._values: dict[str, StoredValue] = {}
        _current.set(self)

    @staticmethod
    def current() -> "Run | None":
        """A thread that a task has started with its context may outlast it."""
        return run if (run := _current.get()) and run.attempt.effects is None else None

    @staticmethod
    def holding_back() -> "Run | None":
        return run if (run := Run.current()) and run.holds_back else None

    @contextmanager
    def holding(self) -> Iterator[None]:
        """All or nothing, so that no half of a group is sent. With `Ignore` a task ends that is replaced."""
        savepoint, before, self.holds_back = self.savepoint(), self.holds_back, True
        try:
            yield
        except Exception as error:
            if not isinstance(error, Ignore):
                self.roll_back(savepoint)
            raise
        finally:
            self.holds_back = before

    def savepoint(self) -> Savepoint:
        now = self.effects
        effects = replace(now, jobs=[*now.jobs], gatherings=[*now.gatherings], parts=[*now.parts])
        return Savepoint(effects, dict(self._values), set(self.held_ids))

    def roll_back(self, to: Savepoint) -> None:
        self.effects, self._values, self.held_ids = to

    def store(self, value: StoredValue) -> None:
        if (earlier := self._values.get(value.name)) is None or earlier.finality is not Finality.FIXED:
            self._values[value.name] = value

    def stored(self, name: str) -> StoredValue | None:
        return self._values.get(name)

    def forget(self, name: str) -> None:
        self._values.pop(name, None)

    def end(self, conclusion: Result | None = None) -> None:
        """The attempt has seen its end."""
        self.effects.values += self._values.values()
        self.attempt.effects, self.attempt.conclusion = self.effects, conclusion
