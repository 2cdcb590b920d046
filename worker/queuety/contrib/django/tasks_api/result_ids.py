"""The id of a task's result: its job's id, a hyphen, and a token that cannot be guessed.

Projects put it in URLs with no further check, as they may with Django's own backends.
"""

import hashlib
import re

from queuety.contrib.django.tasks_api.calls import Call
from queuety.jobs.payloads.plain import PlainText

_FORM = re.compile(r"([0-9]{1,19})(-[0-9a-f]{32})?")


class ResultId(PlainText):
    """`int()` of it is the job's id."""

    __slots__ = ()

    def __int__(self) -> int:
        return int(str(self).partition("-")[0])


def of(job_id: int, call: Call, nonce: int) -> ResultId:
    if call.token:
        return ResultId(f"{job_id}-{call.token}")
    if call.enqueued_at:  # by 0.2, which has given out this id
        return ResultId(job_id)
    # A schedule or a dispatch has stored it. Jobs that are stored together share their nonce.
    token = hashlib.sha256(f"result {job_id} {nonce}".encode()).hexdigest()[:32]
    return ResultId(f"{job_id}-{token}")


def parse(given: object) -> ResultId | None:
    return ResultId(given) if _FORM.fullmatch(str(given)) else None
