"""Telling the primary from a server that has been demoted, and waiting for a switch to end.

A planned switch turns the old primary read-only, and leaves its connections open. It still answers reads, and
takes the writes of a login with the SUPER privilege. So no error would tell that it is out of date.
"""

import time
from typing import ClassVar

# An expression that fails on a read-only server, so that the statements which are sent with it do not run.
# Aurora's readers set only the second variable. As text they are numbers in MySQL, and words in MariaDB.
CHECK = "~0 + (CONCAT(@@read_only, @@innodb_read_only) NOT IN ('00', 'OFFOFF'))"
CHECK_STATEMENT = f"SET @queuety_primary = {CHECK}"
# As a value to insert, which is 0. A replica that is sent the statement, and not its rows, skips the check:
# there the user has no host.
CHECKED_ZERO = f"IF(RIGHT(USER(), 1) IN ('', '@'), 0, ({CHECK}) = 0)"
_OUT_OF_RANGE = 1690
READ_ONLY = (1290, 1792, 1836, 1874)

SWITCH_SECONDS = 5
_PAUSE_SECONDS = 0.1


class Moves:
    """Counts how often new connections have led to another server than the one before."""

    # Those of the worker in this process, for every thread. The app's connections from before one are stale.
    of_worker: ClassVar["Moves | None"] = None

    def __init__(self) -> None:
        self.count = 0
        self._server: str | None = None

    def note(self, server: str) -> None:
        self.count += self._server not in (None, server)
        self._server = server


def has_failed_check(error: BaseException) -> bool:
    return code_of(error) == _OUT_OF_RANGE and "read_only" in str(getattr(error, "orig", error))


def is_read_only(error: BaseException) -> bool:
    """For an error of any driver, which SQLAlchemy may have wrapped, or one of ours that it has caused."""
    return any(
        each is not None and (code_of(each) in READ_ONLY or has_failed_check(each))
        for each in (error, error.__cause__)
    )


def code_of(error: BaseException) -> object:
    return next(iter(getattr(error, "orig", error).args), None)


class Switch:
    """Patience for the seconds in which no server takes writes. After those, callers fail at once."""

    def __init__(self, seconds: float = SWITCH_SECONDS) -> None:
        self._seconds = seconds
        self._began_at = self._seen_at = float("-inf")

    def pause(self) -> float:
        """After a read-only server has refused: how long to wait before the next try, or 0 to give up."""
        now = time.monotonic()
        if now - self._seen_at >= self._seconds:
            self._began_at = now
        self._seen_at = now
        return _PAUSE_SECONDS if now - self._began_at < self._seconds else 0
