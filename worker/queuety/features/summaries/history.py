"""What has happened lately: attempts over time, and failures by their cause."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from queuety import checks
from queuety.db.database import Database
from queuety.db.session import Session, utc_now
from queuety.errors import DatabaseError, NotFound
from queuety.features import summaries
from queuety.features.summaries import trends
from queuety.features.summaries.sql import error_groups, handler_sums, log_position, minute_sums
from queuety.features.summaries.sql.error_groups import ErrorGroup
from queuety.features.summaries.sql.minute_sums import Sums
from queuety.features.summaries.trends import Comparison

T = TypeVar("T")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Series:
    start: datetime
    step: timedelta
    sums: list[Sums]  # the last is still filling
    unsummed_since: datetime | None  # attempts from then on are missing so far

    @property
    def total(self) -> Sums:
        return sum(self.sums, Sums())


@dataclass(frozen=True, slots=True)
class Error:
    group: ErrorGroup
    buried: int  # of its jobs, now
    capped: bool  # there may be more of those


class History:
    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database

    def now(self) -> datetime:
        """By the database's clock, which all stored times come from."""
        return self._database().run(utc_now)

    def series(self, queue: str | None, *, steps: int, minutes: int, handler: str | None = None) -> Series:
        """The latest `steps` of so many minutes each: of one handler, of one queue or of all."""
        only, step = None if queue is None else checks.queue(queue), timedelta(minutes=minutes)

        def read(db: Session) -> Series:
            start = _EPOCH + ((utc_now(db) - _EPOCH) // step - steps + 1) * step
            if handler is None:
                found = minute_sums.read(db, only, start, minutes)
            else:
                found = handler_sums.read(db, checks.handler(handler), start, minutes)
            sums = [found.get(number, Sums()) for number in range(steps)]
            return Series(start, step, sums, log_position.oldest_unsummed(db))

        return self._summed(read)

    def handlers(self, minutes: int) -> list[Comparison]:
        return self._summed(lambda db: trends.compare(db, minutes))

    def errors(
        self, limit: int, before: tuple[datetime, str] | None = None, handler: str | None = None
    ) -> list[Error]:
        """The latest first. For the next page, give the last one's `last_at` and fingerprint as `before`."""
        cursor = before and (before[0], checks.fingerprint(before[1]))
        return self._summed(
            lambda db: _errors(
                db, error_groups.latest(db, limit, cursor, handler and checks.handler(handler))
            )
        )

    def error_group(self, fingerprint: str) -> ErrorGroup:
        def read(db: Session) -> ErrorGroup:
            if group := error_groups.get(db, checks.fingerprint(fingerprint)):
                return group
            raise NotFound(f"there is no group of errors {fingerprint}; it may have been purged")

        return self._summed(read)

    def _summed(self, read: Callable[[Session], T]) -> T:
        """A pool that has scaled to zero leaves its last attempts for a reader to sum, if that may write."""
        self.now()  # a database that is away is waited for once, not twice
        with suppress(DatabaseError):
            summaries.catch_up(self._database())
        return self._database().run(read)


def _errors(db: Session, groups: list[ErrorGroup]) -> list[Error]:
    buried, is_capped = error_groups.still_buried(db)
    return [Error(group, buried.get(group.fingerprint, 0), is_capped) for group in groups]
