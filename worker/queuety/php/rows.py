"""What PHP Queuety means by a row: the reserved keys of its payload, and its attempts."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from msgspec import Struct

from queuety import checks
from queuety.errors import PayloadError
from queuety.jobs.payloads import Payload, decode
from queuety.models import Backoff

T = TypeVar("T")

RUNTIME_KEY = "__queuety_runtime"
_RESERVED_KEYS = (RUNTIME_KEY, "__chain_catch", "__for_each")
_DEFAULT_ATTEMPTS = 3


def max_attempts(of_row: int, of_job: int, *, checked: bool) -> int:
    """PHP writes the default on every row of a batch or chain, and leaves it to the class to know better."""
    return of_job if of_row == _DEFAULT_ATTEMPTS and not checked else of_row


def without_reserved_keys(payload: Payload) -> Payload:
    return {key: value for key, value in payload.items() if key not in _RESERVED_KEYS}


class Runtime(Struct, frozen=True):
    """Settings for one job, which beat its definition's. One that makes no sense is passed over."""

    max_attempts: int | None = None
    timeout: float | None = None
    backoff: Backoff | None = None
    rate_limit: tuple[int, float] | None = None

    @classmethod
    def of(cls, payload_text: str | None) -> Self | None:
        if not payload_text or RUNTIME_KEY not in payload_text:
            return None
        try:
            given = decode(payload_text).get(RUNTIME_KEY)
        except PayloadError:
            return None
        if not isinstance(given, dict):
            return None
        return cls(
            _valid(given.get("max_attempts"), checks.max_attempts),
            _valid(given.get("timeout_seconds"), lambda value: checks.seconds("timeout", value)),
            _valid(given.get("backoff"), lambda value: checks.backoff("backoff", value)),
            _valid(given.get("rate_limit"), _rate_limit),
        )


NO_RUNTIME = Runtime()


def _rate_limit(value: Any) -> tuple[int, float]:
    most, window = value
    return checks.whole("max", most, 2**31), checks.seconds("window", window, positive=True)


def _valid(value: object, check: Callable[[Any], T]) -> T | None:
    with suppress(TypeError, ValueError):
        return check(value)
    return None
