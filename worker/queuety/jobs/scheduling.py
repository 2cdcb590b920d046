"""The options that say which job runs when, and that a job or one dispatch of it may give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self
from uuid import UUID

from queuety import checks
from queuety.errors import UsageError
from queuety.jobs.payloads.parameters import Arguments

KeyOf = Callable[[Arguments], object]
Key = str | KeyOf
# Makes a function of all the arguments from one that names some of them.
Binder = Callable[[str, Callable[..., object]], KeyOf]

OPTIONS = ("expires", "unique", "debounce", "debounce_max", "order_key")

_DEBOUNCE_MAX_FACTOR = 10
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Scheduling:
    expires: float | datetime | None = None
    unique: bool | Key = False
    debounce: float | None = None
    debounce_max: float | None = None  # as it was given
    order_key: Key | None = None

    def given(self, options: Mapping[str, Any], bind: Binder | None = None) -> Self:
        """With these options in the place of its own. Only a job's definition can `bind` a function."""
        changes: dict[str, Any] = {}
        for name in OPTIONS:
            if (value := options.get(name)) is not None:
                changes[name] = _checked(name, value, bind)
        if changes.get("unique") is False:
            changes = {"debounce": None, "debounce_max": None} | changes
        return replace(self, **changes)._consistent() if changes else self

    @property
    def longest_debounce(self) -> float | None:
        if self.debounce is None or self.debounce_max is not None:
            return self.debounce_max
        return min(self.debounce * _DEBOUNCE_MAX_FACTOR, checks.MAX_SECONDS)

    def check_with(self, *, delay: float | None, at: datetime | None, after: int | None) -> None:
        """Refuse the dispatch options that contradict these."""
        if self.debounce is not None and (delay is not None or at is not None):
            raise UsageError("debounce= says when the job is due; leave out delay= and at=")
        if after is not None and self.order_key is not None:
            raise UsageError(
                "order_key cannot be combined with after=, since a buried job could block the key for ever;"
                " give both jobs the order_key"
            )
        if after is not None and self.debounce is not None:
            raise UsageError("a debounced job takes no after=, since each dispatch could name another job")
        now, expires = datetime.now(UTC), self.expires
        due_in = (at - now).total_seconds() if at else delay or 0
        if isinstance(expires, datetime):
            # One that has just passed is no mistake: the job is stored, and expires.
            too_late = due_in > 0 and due_in >= (expires - now).total_seconds()
        else:
            too_late = expires is not None and (due_in or self.debounce or 0) >= expires
        if too_late:
            raise UsageError(
                "the job would expire before it is due; expires= counts from the dispatch, so make it later"
            )

    def _consistent(self) -> Self:
        if self.debounce is not None and not self.unique:
            raise UsageError('debounce needs a key that identifies duplicates; add unique="key"')
        if self.debounce_max is not None and self.debounce is None:
            raise UsageError("debounce_max limits debounce; add debounce=seconds")
        if self.debounce_max is not None and self.debounce_max < (self.debounce or 0):
            raise UsageError(f"debounce_max must be at least debounce, which is {self.debounce:g} s")
        return self


def key_for(name: str, key: Key, arguments: Arguments) -> str | None:
    """A function may return None, for a job that has no key."""
    if isinstance(key, str):
        return key
    return None if (found := key(arguments)) is None else _key(name, found)


def _checked(name: str, value: Any, bind: Binder | None) -> object:
    if name == "expires" and isinstance(value, datetime):
        return checks.moment(name, value) or _LONG_AGO
    if name not in ("unique", "order_key"):
        return checks.seconds(name, value, positive=name == "expires")
    if name == "unique" and not isinstance(value, str | UUID) and not callable(value):
        if value in (True, False):
            return bool(value)
        raise UsageError(f"unique must be True or a key as text, not a {type(value).__name__}; use str()")
    if not callable(value):
        return _key(name, value)
    if bind is None:
        raise UsageError(f"{name} takes a function only in @app.job(); here give the key itself")
    return bind(name, value)


def _key(name: str, value: object) -> str:
    is_id = isinstance(value, int | UUID) and not isinstance(value, bool)
    return checks.name("the unique key" if name == "unique" else name, str(value) if is_id else value, 191)
