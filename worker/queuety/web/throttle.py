"""Slowing down whoever guesses passwords."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

FREE_TRIES = 3
LONGEST_WAIT = 30
MOST_A_MINUTE = 120  # of all addresses together

_FORGOTTEN_AFTER = 15 * 60
_MOST_ADDRESSES = 10_000


@dataclass(frozen=True, slots=True)
class _Record:
    failures: int
    last_at: float

    @property
    def open_at(self) -> float:
        doublings = self.failures - FREE_TRIES
        return self.last_at + (min(1 << min(doublings, 8), LONGEST_WAIT) if doublings >= 0 else 0)


class LoginThrottle:
    """After a few wrong passwords an address must wait, twice as long each time. No thread waits for it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._records: dict[str, _Record] = {}  # the latest last
        self._latest: deque[float] = deque(maxlen=MOST_A_MINUTE)
        self._lock = threading.Lock()

    def attempt(self, address: str) -> float:
        """The seconds that it must wait. With 0 the attempt counts as wrong until it has succeeded."""
        with self._lock:
            now, record = self._clock(), self._records.get(address)
            if record and record.open_at > now:
                return record.open_at - now
            # Whoever gets round the proxy can make up a new address for each guess.
            if len(self._latest) == MOST_A_MINUTE and now - self._latest[0] < 60:
                return self._latest[0] + 60 - now
            self._latest.append(now)
            failures = record.failures if record and now - record.last_at < _FORGOTTEN_AFTER else 0
            self._records.pop(address, None)
            self._records[address] = _Record(failures + 1, now)
            if len(self._records) > _MOST_ADDRESSES:
                del self._records[next(iter(self._records))]
            return 0

    def succeeded(self, address: str) -> None:
        """It takes back only this attempt, or a viewer's own password would buy guesses at the admin's."""
        with self._lock:
            if record := self._records.get(address):
                self._records[address] = _Record(record.failures - 1, record.last_at - LONGEST_WAIT)
