"""How far a running job has come."""

import json
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Self

from queuety.errors import Unstorable

MAX_MESSAGE = 1000

_LARGEST = 2**63

Report = tuple[float, float | None, str | None]


@dataclass(frozen=True, slots=True)
class Progress:
    """A job's last `report`: `done`, and optionally `total` and `message`."""

    done: float
    total: float | None = None
    message: str | None = None

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(*json.loads(text)[:3])

    def __str__(self) -> str:
        amount = f"{self.done:,}" if self.total is None else f"{self.done:,} of {self.total:,}"
        share = f" ({self.done / self.total:.0%})" if self.total else ""
        return f"{amount}{share}{f': {self.message}' if self.message else ''}"


def checked(done: object, total: object, message: object) -> Report:
    """This is in a job's tightest loop."""
    if type(done) is not int or not 0 <= done <= _LARGEST:
        done = _amount("done", done)
    if total is not None and (type(total) is not int or not 0 <= total <= _LARGEST):
        total = _amount("total", total)
    if message is not None:
        message = message if type(message) is str else str(message)
        if len(message) > MAX_MESSAGE:
            raise Unstorable(
                f"the message of report() has {len(message):,} characters; shorten it to {MAX_MESSAGE:,}"
            )
    return done, total, message


def encode(report: Report) -> str:
    return json.dumps(report, separators=(",", ":"))


def _amount(name: str, value: Any) -> float:
    with suppress(ArithmeticError):
        if isinstance(value, Real | Decimal) and 0 <= float(value) <= _LARGEST:
            return int(value) if isinstance(value, Integral) else float(value)
    raise Unstorable(f"`{name}` of report() must be a number of 0 or more, not {reprlib.repr(value)}")
