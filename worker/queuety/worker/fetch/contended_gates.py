"""Which gates a worker waits for at the start of a fetch. It passes over any other that is in use."""

import logging
import time
from collections.abc import Set

log = logging.getLogger("queuety")

_REMEMBERED_SECONDS = 0.5
_LONG_WAIT_SECONDS = 1

Gates = Set[str]


class ContendedGates:
    """A gate is worth a wait once it alone has left the worker with nothing, and then while jobs need it.

    Where several are in use, enough workers are at them.
    """

    def __init__(self) -> None:
        self._recent: Gates = set()
        self._noted_at = 0.0
        self._awaited: Gates = set()  # by the fetch that is under way, or that has failed
        self._awaited_at = 0.0
        self._waited_in_vain: Gates = set()

    def before(self) -> Gates:
        now = time.monotonic()
        self._waited_in_vain = self._awaited if now - self._awaited_at >= _LONG_WAIT_SECONDS else set()
        self._awaited = self._recent if now - self._noted_at < _REMEMBERED_SECONDS else set()
        self._awaited_at = now
        return self._awaited

    def after(self, needed: Gates, busy: Gates, *, claimed: bool) -> None:
        for gate in self._waited_in_vain & busy:
            log.warning(
                "the lock on %s has been held too long; look for an open transaction or a frozen worker",
                gate,
            )
        # Those are kept too, or two workers whose jobs need two gates would swap them for ever.
        kept = self._awaited & needed
        if claimed:
            self._recent = kept
        else:
            self._recent = kept | busy if len(busy) == 1 else set()
        self._awaited, self._noted_at = set(), time.monotonic()
