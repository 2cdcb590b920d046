"""Telling the primary from a server that has been demoted, and waiting for a switch to end.

A planned switch turns the old primary read-only, and leaves its connections open. It still answers reads, and
takes the writes of a login with the SUPER privilege. So no error would tell that it is out of date.
"""

import time

from pymysql.constants import ER

# An expression that fails on a read-only server, so that the statements which are sent with it do not run.
# Aurora's readers set only the second variable. As text they are numbers in MySQL, and words in MariaDB.
CHECK = "~0 + (CONCAT(@@read_only, @@innodb_read_only) NOT IN ('00', 'OFFOFF'))"
CHECK_STATEMENT = f"SET @queuety_primary = {CHECK}"
CHECK_FAILED = 1690  # a number is out of range
READ_ONLY = (ER.OPTION_PREVENTS_STATEMENT, 1792, 1836, 1874)

SWITCH_SECONDS = 5
_PAUSE_SECONDS = 0.1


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
