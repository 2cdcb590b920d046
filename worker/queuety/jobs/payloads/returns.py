"""What a job returns, as it is stored and as its caller gets it back."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from queuety.errors import PayloadError, Unstorable, UsageError
from queuety.jobs import payloads
from queuety.jobs.payloads import arrival, conversion
from queuety.wording import shortened

MAX_RESULT_BYTES = 1024 * 1024


class Returns:
    def __init__(self, job_name: str, body: Callable[..., object]) -> None:
        self._job_name = job_name
        self._body = body

    def encode(self, value: object) -> str:
        """What does not fit buries the job: running it again would only repeat its effects."""
        try:
            text = payloads.encode_value(value, "result", MAX_RESULT_BYTES)
            if self._is_readable:
                read, annotated = self._reading
                arrival.require_equal(value, read(msgspec.json.decode(text)), annotated=annotated)
        except PayloadError as error:
            raise Unstorable(str(error)) from None
        except Exception as error:  # also of the code that a class runs when it is read back
            raise Unstorable(
                f"the result does not fit the return annotation: {shortened(str(error))}"
            ) from None
        return text

    def decode(self, text: str) -> Any:
        try:
            return self._reading[0](msgspec.json.decode(text))
        except Exception as error:
            raise UsageError(
                f"the result does not fit the return annotation of job {self._job_name}"
                f" ({shortened(str(error))}); app.jobs.result() gives it as plain JSON"
            ) from None

    @cached_property
    def _is_readable(self) -> bool:
        """Not so for a name that only type checkers import. The caller can still get the JSON."""
        with suppress(Exception):
            return bool(self._reading)
        return False

    @cached_property
    def _reading(self) -> tuple[conversion.Reader, bool]:
        written = inspect.signature(self._body).return_annotation
        parameter = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=written)
        annotation = conversion.annotation_of(parameter, self._body)
        return conversion.reader(annotation), conversion.is_complete(annotation)
