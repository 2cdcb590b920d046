"""Summing the log for the dashboard: attempts by the minute, and failures by their cause.

It follows the log from outside the job path, so a job pays nothing for it. Each row is counted once.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.features.summaries.sql import error_groups, handler_sums, log_position, minute_sums
from queuety.features.summaries.sql.error_groups import ErrorGroup, FailedAttempt
from queuety.models import fold
from queuety.service import Service
from queuety.wording import shortened

# An exception group puts a margin before each line.
_FRAME = re.compile(r'^[ |]+File "([^"\n]+)", line (\d+), in (.+)(?:\n[ |]{4,}(?!File ")(.+))?', re.MULTILINE)
_PHRASES = "|".join(each.phrase for each in HTTPStatus if each >= 400)
# Not any such number, or each order's id would get a group of its own.
_HTTP_STATUS = re.compile(
    r"(?:\b(?:HTTP|status|code|response|returned|answered|said|got|error|occurred)\W{1,3}|^)([45]\d\d)\b"
    rf"|\b([45]\d\d)\W{{1,2}}(?:(?:Client|Server) Error|{_PHRASES})",
    re.IGNORECASE,
)
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python\d|^<")


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    line: str
    function: str
    code: str

    @classmethod
    def of(cls, trace: str) -> "Place | None":
        """The last frame of the app's own code, or else the last of all."""
        frames = [cls(*frame) for frame in _FRAME.findall(trace)]
        own = [frame for frame in frames if not _LIBRARY.search(frame.file)]
        return (own or frames)[-1] if frames else None

    def __str__(self) -> str:
        return shortened(f"{self.file}:{self.line} in {self.function}", 300)


def catch_up(database: Database) -> bool:
    """Sum the next page of the log. Returns whether another is waiting."""
    return bool(database.run(log_position.unsummed)) and database.transact(_sum_page)


def _sum_page(db: Session) -> bool:
    if not (span := log_position.lock_next(db)):
        return False
    failures = error_groups.failed_attempts(db, span)
    if len(failures) == error_groups.PAGE:
        span = replace(span, last=failures[-1].log_id, has_more=True)
    minute_sums.add(db, minute_sums.of_log(db, span))
    handler_sums.add(db, handler_sums.of_log(db, span))
    error_groups.add(db, *_grouped(failures))
    log_position.move(db, span.last)
    return span.has_more


def _grouped(failures: Sequence[FailedAttempt]) -> tuple[list[ErrorGroup], dict[int, str]]:
    groups: dict[str, ErrorGroup] = {}
    burials = {}
    for each in failures:
        place = Place.of(each.trace)
        earlier = groups.get(key := _fingerprint(each, place))
        groups[key] = ErrorGroup(
            key,
            each.handler,
            each.error_class,
            failures=earlier.failures + 1 if earlier else 1,
            first_at=earlier.first_at if earlier else each.at,
            last_at=each.at,
            place=str(place) if place else None,
            message=each.message,
            job_id=each.job_id,
        )
        if each.buried and each.job_id:
            burials[each.job_id] = key
    return list(groups.values()), burials


def _fingerprint(failure: FailedAttempt, place: Place | None) -> str:
    """With no directory and no line number, since a release may move the code."""
    where = (place.file.rpartition("/")[2], place.function, place.code or place.line) if place else ()
    return hashlib.sha256(
        "\n".join((fold(failure.handler), failure.error_class, *where, *_status_of(failure))).encode()
    ).hexdigest()[:16]


def _status_of(failure: FailedAttempt) -> list[str]:
    """One line may raise for a 503, which is worth a retry, and for a 402, which is not."""
    found = _HTTP_STATUS.search(failure.message)
    return list(filter(None, found.groups())) if found else []


class Summarizer(Service):
    interval = 5

    def __init__(self, database: Database) -> None:
        self._database = database

    def step(self) -> bool:
        return catch_up(self._database)
