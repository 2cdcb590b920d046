"""What is masked in a job's arguments and steps must not show in the error that repeats it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from queuety.jobs.context import Attempt
from queuety.jobs.payloads import packing
from queuety.jobs.payloads.secrets_in_text import masker

# A step's name says what it does, so under `check_token` such a value is its answer, and no secret.
_PLAIN_WORD = re.compile(r'"[a-z]{1,9}"')


def masker_for(attempt: Attempt) -> Callable[[str], str]:
    """It goes by the stored values too, since the job may have changed its own."""
    return masker(_parsed(attempt.payload_text), attempt.arguments, attempt.passed_on, *_steps(attempt))


def _steps(attempt: Attempt) -> Iterator[dict[str, object]]:
    for steps in attempt.steps, attempt.waits:
        for name, packed in steps.stored_values() if steps else ():
            if not _PLAIN_WORD.fullmatch(text := packing.unpack(packed)[0]):
                yield {name: _parsed(text)}


def _parsed(text: str) -> object:
    with suppress(ValueError, RecursionError):  # the job's own error is the one to report
        return json.loads(text)
    return None
