"""What the built-ins that can refuse a job have in common."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, get_args
from uuid import UUID

from queuety.errors import Defer, UsageError
from queuety.jobs import context
from queuety.limits.rules import Rule
from queuety.models import Pace, Reason

WhenBlocked = Literal["defer", "skip", "fail"]
Key = str | int | UUID


class Blocked(Defer):
    """A deferral by a limit. With no delay workers pass the job's lane by, and it keeps its place."""

    def __init__(self, reason: Reason, delay: float | None) -> None:
        super().__init__(delay or 0)
        self.reason = reason
        self.delay = delay


class Gated(ABC):
    reason: ClassVar[Reason]

    def __init__(self, key: Key | None, when_blocked: WhenBlocked) -> None:
        name = type(self).__name__
        if when_blocked not in get_args(WhenBlocked):
            raise UsageError(f"when_blocked of {name} must be defer, skip or fail, not {when_blocked!r}")
        if key is not None and (not isinstance(key, Key) or not str(key).strip()):
            raise UsageError(
                f"key of {name} must be a non-empty string, not {reprlib.repr(key)};"
                " to compute one, make the job's middleware a function of its arguments"
            )
        self.key = None if key is None else str(key)
        self.when_blocked = when_blocked

    @property
    def pace(self) -> Pace | None:
        """How fast this lets a handler's backlog go, where it holds the whole of it back."""
        return None

    @abstractmethod
    def rule(self, handler: str) -> Rule:
        """What a job of this handler needs a permit for."""

    def rule_in(self, handler: str, group: str | None, overriding_rate: Pace | None) -> Rule | None:
        """The same for a job of this group. None if an override has taken its place."""
        return self.rule(handler)

    def handle(self, job: Any, call_next: Callable[[Any], Any]) -> Any:
        attempt = context.attempt()
        if (rule := self.rule_in(attempt.name, attempt.claim.group, attempt.claim.overriding_rate)) is None:
            return call_next(job)
        wait = attempt.acquire(rule)
        if wait is None:
            return self._call(job, call_next, rule)
        # A job that wakes from a wait has started long ago, and must not be dropped halfway.
        if (when_blocked := "defer" if attempt.claim.is_durable else self._when_blocked(wait)) == "defer":
            raise Blocked(self.reason, None if rule.keeps_place else wait)
        if when_blocked == "fail":
            raise self._error(reprlib.repr(self._key_for(attempt.name)))
        return None

    def _when_blocked(self, wait: float) -> WhenBlocked:
        return self.when_blocked

    def _call(self, job: Any, call_next: Callable[[Any], Any], rule: Any) -> Any:
        return call_next(job)

    @abstractmethod
    def _error(self, key: str) -> RuntimeError:
        """What a refusal raises with when_blocked="fail"."""

    def _key_for(self, handler: str) -> str:
        return handler if self.key is None else self.key

    @property
    def _defers(self) -> bool:
        return self.when_blocked == "defer"

    @property
    def _waits_by_lane(self) -> bool:
        """On the default key one refusal speaks for all of the handler's jobs."""
        return self.key is None and self._defers
