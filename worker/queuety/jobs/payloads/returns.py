"""What a job returns, as it is stored and as its caller gets it back."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from queuety.errors import PayloadError, Unstorable, UsageError
from queuety.jobs import payloads
from queuety.jobs.payloads import annotations
from queuety.jobs.payloads.conversion import Conversion
from queuety.jobs.payloads.plain import flatten
from queuety.jobs.payloads.quoting import quoted

MAX_RESULT_BYTES = 1024 * 1024


class Returns:
    def __init__(self, job_name: str, body: Callable[..., object]) -> None:
        self._job_name = job_name
        self._body = body
        self._conversion: Conversion | None = None

    def encode(self, value: object) -> str:
        """What does not fit buries the job: running it again would only repeat its effects."""
        try:
            encoded = payloads.encode_value(value, "result", MAX_RESULT_BYTES)
            if self._is_readable:
                shape = next(iter(encoded.shapes.values()), None)
                self._current().checked(value, msgspec.json.decode(encoded.text), shape)
        except PayloadError as error:
            raise Unstorable(str(error)) from None
        except Exception as error:  # also of the code that a class runs when it is read back
            raise Unstorable(f"the result does not fit the return annotation: {quoted(error)}") from None
        return encoded.packed

    def restores(self, value: object) -> bool:
        """Whether the annotation would give this value back from its JSON."""
        with suppress(Exception):
            typed = flatten(value)
            self._current().checked(value, typed.plain, typed.shape)
            return True
        return False

    def decode(self, packed: str) -> Any:
        try:
            stored = payloads.unpack_value(packed)
            return self._current().read(stored.plain, stored.shape)
        except Exception as error:
            raise UsageError(
                f"the result does not fit the return annotation of job {self._job_name}"
                f" ({quoted(error)}); app.jobs.result() gives it as it is stored"
            ) from None

    @cached_property
    def _is_readable(self) -> bool:
        """Not so for a class that no JSON could be converted to. The caller can still get what is stored."""
        with suppress(Exception):
            return bool(self._current())
        return False

    def _current(self) -> Conversion:
        """Made at first use, when the names that the annotation mentions have been defined."""
        if self._conversion is None or self._conversion.is_outdated:
            self._conversion = Conversion(self._body, annotations.RETURN)
        return self._conversion
